import functools
import os

import pytest

# No test may reach the Hub, or send a report to anybody.
os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "OMP_NUM_THREADS": "1",
}
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)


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
