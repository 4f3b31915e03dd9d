"""The Python API, of which the command line is a client. `sweeper` exports its names."""

import warnings

# Optuna imports tqdm.auto, which in a notebook without widgets warns about bars that we never draw.
with warnings.catch_warnings(action="ignore"):
    import tqdm.auto  # noqa: F401
