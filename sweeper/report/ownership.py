"""Which files in `tables/` and `figures/` are ours. No other is overwritten or deleted."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from sweeper.writing import write_whole

RECORD = ".report-files"  # a line for each file that we wrote

# A folder of store format 1 has no such list. It always has this file, and only the names below.
_CONFUSION = b"model,dialog_training,task,method,representation,perturbation,label,prediction,count"
_FIRST_NAMES = re.compile(
    r"""
    tables/confusion\.csv
    | tables/(accuracy|significance|published|perplexity|correlations|differences|controls|classes)
      \.(md|tex)
    | figures/(
        control-(layers|dynamics)
        | diagnostic-(search|curves|dialog-training|confusion)
        | fit-[a-z0-9-]+-on-(embeddings|states|combined|layer-\d+)
          (-last|-words|-whole|-cumulative)?
          (-random-weights|-random-embeddings|-permuted-labels|-shuffled-words|-no-history)?
        | difference-(
            embeddings-minus-states | combined-minus-glove | ordered-minus-shuffled | msp-minus-mlp
            | trained-weights-minus-random-weights | true-labels-minus-permuted-labels
            | the-whole-dialog-minus-the-current-turn-alone | one-model-minus-another
            | one-model-s-best-probe-minus-another-s | a-snapshot-minus-its-model
            | a-model-s-best-probe-minus-bag-of-words | one-method-minus-another
            | a-layer-minus-the-last | another-pooling-minus-the-mean | unperturbed-minus-perturbed
        )
    )\.(png|pdf)
    """,
    re.VERBOSE,
)


def replace_files(folder: Path, files: Mapping[str, str | bytes]) -> list[str]:
    """Make these our only files, and return the names among them that the user's files hold.

    A figure left from an earlier space could end up in a paper, so it is deleted.
    """
    present = _present(folder)
    before = our_files(folder, files)
    taken = (present - before) & files.keys()
    written = files.keys() - taken
    _record(folder, before | written)  # first, so that a killed writer leaves no orphans
    for name in written:
        write_whole(folder / name, files[name])
    for name in before - written:
        (folder / name).unlink(missing_ok=True)
    _record(folder, written)
    return sorted(taken)


def our_files(folder: Path, coming: Collection[str] = ()) -> set[str]:
    """The files that a report wrote here, relative to the folder."""
    present, confusion = _present(folder), folder / "tables" / "confusion.csv"
    if (folder / RECORD).exists():
        return present & set((folder / RECORD).read_text(errors="replace").splitlines())
    if not (confusion.is_file() and confusion.read_bytes().startswith(_CONFUSION)):
        return set()
    # A scatter plot's name may end in a corpus or a number, which no pattern tells from a user's.
    scatters = {name for name in coming if name.startswith("figures/fit-")}
    return {name for name in present if _FIRST_NAMES.fullmatch(name) or name in scatters}


def _present(folder: Path) -> set[str]:
    paths = [*folder.glob("tables/*"), *folder.glob("figures/*")]
    return {path.relative_to(folder).as_posix() for path in paths}


def _record(folder: Path, names: Collection[str]) -> None:
    write_whole(folder / RECORD, "".join(f"{name}\n" for name in sorted(names)))
