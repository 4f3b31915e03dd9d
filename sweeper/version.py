"""Which version of this program is running."""

import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


@cache
def our_version() -> str:
    """The version number, with the commit for a checkout or an install from a git URL."""
    number, commit = "not installed", ""
    with suppress(PackageNotFoundError):
        installed = distribution("dialog-sweeper")
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        number, commit = installed.version, origin.get("vcs_info", {}).get("commit_id", "")[:12]
    if (CHECKOUT / ".git").exists():
        command = ["git", "describe", "--always", "--abbrev=12", "--dirty= with changes"]
        with suppress(OSError):
            done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
            commit = done.stdout.strip()
    return f"{number}, commit {commit}" if commit else number
