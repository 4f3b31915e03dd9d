import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import transformers
from threadpoolctl import threadpool_limits

from benchmarks import (
    calls,
    estimate,
    large_model,
    papers,
    pruning,
    question,
    scale,
    space,
    stages,
    turns,
)
from benchmarks.measure import Setup
from sweeper.environment import NO_TELEMETRY
from trainables.data.builtin.download import default_folder
from trainables.training.device import describe, has_bf16

BENCHMARKS = {
    "mlp": stages.mlp,
    "msp": stages.msp,
    "encoder-decoder": partial(stages.dialog, kind="encoder-decoder", dialogs=80, size=32),
    # 13 responses are two dialogs, so that both sides take as many steps.
    "decoder-only": partial(stages.dialog, kind="decoder-only", dialogs=120, size=13),
    "fits": question.fits,
    "acts-smollm": partial(question.run, model=question.SMOLLM, task="acts"),
    **{
        task: partial(question.run, model=question.PYTHIA, task=task)
        for task in ("abuse", "abuse-300", "acts", "banking")
    },
    "space": space.run,
    "papers": papers.run,
    "calls": calls.run,
    "large-corpus": scale.corpus,
    "long-dialogs": turns.long_dialogs,
    "many-turns": turns.many_turns,
    "workers": turns.workers,
    "encoding": turns.encoding,
    "large-model": large_model.run,
    "many-cells": scale.cells,
    "estimate": estimate.run,
}
# At tiny size, these are `abuse` or `long-dialogs` again.
ALIKE = ("abuse-300", "acts", "banking", "many-turns", "workers")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("SWEEPER_DATA_DIR"))
    parser.add_argument("--tiny", action="store_true", help="only see that they run")
    parser.add_argument("--precision", choices=["fp32", "bf16"], help="by default the faster")
    parser.add_argument("--prune", choices=["auto", "halving"], help="try it on the named sweeps")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where those sweeps are")
    given = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if given.prune:
        pruning.run(given.out.resolve(), given.names, given.prune)
        return
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if set(given.names) != {"papers"}:  # the baselines run on a CPU, so ours must too
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    print(describe())
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        data = (given.data_dir or default_folder()).resolve()
        precision = given.precision or ("bf16" if has_bf16() else "fp32")
        setup = Setup(data, given.tiny, Path(scratch), precision)
        for name in given.names or [n for n in BENCHMARKS if not (given.tiny and n in ALIKE)]:
            BENCHMARKS[name](setup)


if __name__ == "__main__":
    main()
