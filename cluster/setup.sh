#!/usr/bin/env bash
# `ray up` runs this on every node, with the store's folder or URI as its argument.
set -euo pipefail
store=$1
code=~/dialog-sweeper
venv=~/.venvs/dialog-sweeper

versions=$(cat "$code/pyproject.toml" "$code/constraints.txt" | sha256sum)
if [ "$(cat "$venv/.installed" 2>/dev/null)" != "$versions" ]; then
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --constraint "$code/constraints.txt" --editable "$code[cluster]"
  echo "$versions" >"$venv/.installed"
fi

cat >~/.dialog-sweeper.env <<END
source $(printf %q "$venv")/bin/activate
export SWEEPER_STORAGE=$(printf %q "$store")
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_worker_niceness=0
END
line='source ~/.dialog-sweeper.env'
grep -qxF "$line" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$line" >>~/.bashrc
