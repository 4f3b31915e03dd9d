"""Fine-tune dialog models, freeze them and probe what they understand.

>>> result = sweeper.sweep("demo", inline=True)
>>> result.summary

docs/python.md is the manual. The names of `__all__` are public, and so is `sweeper.tables`.
Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sweeper.errors import BadInput

if TYPE_CHECKING:
    from sweeper.api.arrays import encode, probe
    from sweeper.api.exports import load_probe
    from sweeper.api.result import SweepResult, load
    from sweeper.api.sweeps import sweep
    from trainables.data.records import DataError
    from trainables.store.entries import StoreError

__all__ = [
    "BadInput",
    "DataError",
    "StoreError",
    "SweepResult",
    "encode",
    "load",
    "load_probe",
    "probe",
    "sweep",
]

# Each is imported on first use, so that `import sweeper` and --help answer at once.
_HOMES = {
    "DataError": "trainables.data.records",
    "StoreError": "trainables.store.entries",
    "SweepResult": "sweeper.api.result",
    "encode": "sweeper.api.arrays",
    "load": "sweeper.api.result",
    "load_probe": "sweeper.api.exports",
    "probe": "sweeper.api.arrays",
    "sweep": "sweeper.api.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweeper' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
