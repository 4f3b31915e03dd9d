"""The library in somebody else's process: installed from a wheel, on a watched network."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import namespaces
import pytest
from command import mlflow_runs
from spaces import SMALL, space

import sweeper

ROOT = Path(__file__).parents[2]
PACKAGED = ("sweeper", "trainables", "search_spaces", "pyproject.toml", "README.md", "LICENSE")


def install_wheel(folder):
    (source := folder / "source").mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *offline, "--no-build-isolation", "-w", folder, source], check=True
    )
    [wheel] = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", wheel], check=True)
    return folder / "site"


@pytest.mark.slow
def test_a_wheel_gives_one_table_inline_and_on_ray_and_leaves_no_trace(tmp_path):
    if not namespaces.available() and not os.environ.get("CI"):
        pytest.skip("needs Linux network namespaces, `unshare` and `ip`")
    site, work = install_wheel(tmp_path), tmp_path / "work"
    file = space(work, methods=["mlp", "msp", {"name": "own", "code": "./probes.py:Plain"}])
    program = shutil.copy(Path(__file__).with_name("program.py"), work)
    # None of the tests' own precautions, and a folder in which Ray's sockets would not fit.
    precautions = ("MLFLOW_", "HF_", "RAY_", "PYTEST_", "CI")
    user = {name: value for name, value in os.environ.items() if not name.startswith(precautions)}
    (scratch := tmp_path / ("dossier très long " * 3).strip()).mkdir()
    (home := tmp_path / "home").mkdir()
    (home / ".ray").mkdir(0o700)  # Ray says so when it makes a token, or has to make it private
    (home / ".ray/auth_token").touch(0o600)
    (home / ".ray/auth_token").write_text("0" * 64)
    watched = [*namespaces.UNSHARE, sys.executable, ROOT / "tests/scenarios/lan.py", "network.json"]
    done = subprocess.run(
        [*watched, sys.executable, program, file],
        cwd=work,
        env=user | {"PYTHONPATH": str(site), "TMPDIR": str(scratch), "HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stdout + done.stderr
    tables = [(work / out / "small/results.csv").read_bytes() for out in ("inline", "tuned")]
    assert tables[0] == tables[1]
    assert all(
        Path(m).is_relative_to(site) for m in (work / "modules.txt").read_text().splitlines()
    )
    seen = json.loads((work / "network.json").read_text())
    assert seen["instruments_work"]
    assert seen["packets"] == 0
    assert seen["listening"]
    for address in seen["listening"]:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


@pytest.mark.slow
@pytest.mark.isolated
def test_a_ray_that_is_running_already_is_used_only_when_asked_and_stays(tmp_path):
    import ray

    from sweeper.run import ray_runtime

    with ray_runtime.local(1):
        with pytest.raises(sweeper.BadInput, match="cannot keep that one off the network"):
            sweeper.sweep(SMALL, out=tmp_path)
        assert sweeper.sweep(SMALL, out=tmp_path, address="auto").complete
        assert ray.is_initialized()


def test_a_folder_that_is_deleted_between_two_sweeps_gets_a_new_database(tmp_path):
    for _ in range(2):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        sweeper.sweep(SMALL | {"models": ["majority"]}, "s", tmp_path / "out", inline=True)
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy")  # of what is on disk
    assert len(mlflow_runs(copy, "s")[1]) == 3


def test_the_public_names_are_there_and_cost_nothing_until_they_are_used():
    script = "import sys, sweeper; sweeper.sweep; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "pandas", "numpy", "optuna", "ray"} & set(imported)
    assert all(getattr(sweeper, name).__doc__ for name in sweeper.__all__)


QUIET = """
import logging, warnings
from sweeper.environment import quiet

logging.basicConfig(format="%(message)s")
for when in ("meanwhile", "before"):
    with quiet("log"):
        import transformers

        list(transformers.logging.tqdm([1]))
        logging.getLogger("transformers.a").warning(f"imported {when} at http://me:secret@host")
        warnings.warn(f"warned {when}")
        logging.getLogger("program").warning("mine")
    assert transformers.logging.is_progress_bar_enabled()
logging.getLogger("transformers.a").warning("afterwards")
"""


def test_only_the_libraries_are_silenced_and_only_for_the_time_of_a_call(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CI": ""}
    command = [sys.executable, "-c", QUIET]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stderr.splitlines() == ["mine", "mine", "[transformers] afterwards"]
    log = (tmp_path / "log").read_text()
    assert all(f"{v} {w}" in log for v in ("imported", "warned") for w in ("meanwhile", "before"))
    assert "secret" not in log and "mine" not in log
