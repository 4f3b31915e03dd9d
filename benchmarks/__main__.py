import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import transformers
from threadpoolctl import threadpool_limits

from benchmarks import estimate, halving, large_model, parity, scale, space, stages
from benchmarks.measure import Setup
from sweeper.config.environment import NO_TELEMETRY
from trainables.data.download import default_folder
from trainables.training.device import describe

BENCHMARKS = {
    "mlp": stages.mlp,
    "msp-sgd": partial(stages.msp, name="sgd", examples=1280),
    "msp-trec": partial(stages.msp, name="trec", examples=2560),
    "encoder-decoder": partial(stages.dialog, kind="encoder-decoder", dialogs=160, size=32),
    "decoder-only": partial(stages.dialog, kind="decoder-only", dialogs=120, size=16),
    "space": space.run,
    "parity-trec": partial(parity.msp, name="trec", examples=2560, epochs=6),
    "parity-sgd": partial(parity.msp, name="sgd", examples=1280, epochs=6),
    "parity-encoder-decoder": partial(parity.dialog, kind="encoder-decoder"),
    "parity-decoder-only": partial(parity.dialog, kind="decoder-only"),
    "large-corpus": scale.corpus,
    "large-task": scale.task,
    "large-model": large_model.run,
    "many-cells": scale.cells,
    "estimate": estimate.run,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("SWEEPER_DATA_DIR"))
    parser.add_argument("--tiny", action="store_true", help="only see that they run")
    parser.add_argument("--halving", type=Path, metavar="OUT", help="replay the named sweeps there")
    given = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if given.halving:
        halving.run(given.halving.resolve(), given.names)
        return
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    print(describe())
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        setup = Setup((given.data_dir or default_folder()).resolve(), given.tiny, Path(scratch))
        for name in given.names or BENCHMARKS:
            BENCHMARKS[name](setup)


if __name__ == "__main__":
    main()
