PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow-test fault-test cluster-test slurm-test lint env

demo: env
	$(BIN)/python sweep.py --space demo

test: env
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

slow-test: env
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

fault-test: env
	KILLS=100 $(BIN)/pytest -s -k whenever_it_is_killed tests/scenarios/test_interruptions.py

# Needs root, sshd, rsync, tmux and ip, and a checkout outside /tmp, which its hosts hide.
cluster-test: env
	$(BIN)/python tests/cluster/ray_up.py

# Needs root, ip, munge, slurmctld, slurmd and slurm-client, and a checkout outside /tmp.
slurm-test: env
	PYTHONPATH=tests $(BIN)/python tests/cluster/slurm.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

env: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
