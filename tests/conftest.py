import functools
import os
import subprocess
import sys

import namespaces
import pytest

# No test may reach the Hub, or send a report to anybody.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "OMP_NUM_THREADS": "1",
}
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "SWEEPER_STORAGE"):
    os.environ.pop(name, None)
# Whatever this machine sets, the tests see the defaults that users have.
for name in list(os.environ):
    if name.startswith(("HF_HUB_DISABLE_", "HF_HUB_ETAG_", "HF_HUB_DOWNLOAD_", "PYTHONUNBUFFERED")):
        del os.environ[name]


def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is marked `isolated` in another pytest, inside new namespaces."""
    if not pyfuncitem.get_closest_marker("isolated") or os.environ.get("ISOLATED"):
        return None
    if not namespaces.available() and not os.environ.get("CI"):
        pytest.skip("needs Linux namespaces, `unshare` and `ip`")
    folder = pyfuncitem.funcargs["tmp_path"]
    inside = [*namespaces.UNSHARE, *namespaces.PRIVATE, *namespaces.LOOPBACK_ONLY]
    done = subprocess.run(
        [*inside, sys.executable, "-m", "pytest", pyfuncitem.nodeid, "--basetemp", folder],
        cwd=pyfuncitem.config.rootpath,
        env=os.environ | {"ISOLATED": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return True


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a tiny checkpoint, by family."""
    import tiny

    root = tmp_path_factory.mktemp("checkpoints")
    return functools.cache(lambda name: tiny.save(name, root / name))


@pytest.fixture(scope="session")
def load(checkpoint):
    from trainables.models import dialog_model

    return lambda name, **options: dialog_model.load(checkpoint(name), **options)
