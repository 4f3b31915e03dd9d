"""A dataset of the Hub: pinning its revision, and saving its splits as Parquet files, once."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from unittest import mock
from urllib.parse import quote

import huggingface_hub as hub
from pydantic import StringConstraints

from sweeper.inputs import model_files
from sweeper.inputs.pins import Pins
from sweeper.space.data_spec import DataSpec
from trainables.data.records import SPLIT_NAMES, DataError, Split
from trainables.passwords import hidden

_COMMIT = "^([0-9a-f]{40}|[0-9a-f]{64})$"
Commit = Annotated[str, StringConstraints(pattern=_COMMIT)]

IF_HIDDEN = (
    "If its labels are not published, test on the validation split with "
    "`splits: {train: train, test: validation}`, or have the training split divided for you with "
    "`splits: {train: train}`."
)


def commit_of(spec: DataSpec, pins: Pins | None = None) -> str:
    """The dataset's pinned commit, without a request to the Hub, or else its current commit."""
    if pinned := pins and pins.get(_pin_name(spec), Commit):
        return pinned
    if spec.revision and re.match(_COMMIT, spec.revision):
        return spec.revision
    with _failing(spec, "cannot be found on the Hub"):
        try:
            return model_files.commit_of(str(spec.dataset), spec.revision, "dataset")
        except Exception:  # with no answer from the Hub, the commit that it named last will do
            if last := model_files.last_commit(str(spec.dataset), spec.revision, "dataset"):
                return last
            raise


def pin(spec: DataSpec, commit: str, pins: Pins) -> None:
    if pins.get(_pin_name(spec)) != commit:
        pins.set(_pin_name(spec), commit)


def files_of(spec: DataSpec, commit: str, note: Callable[[str], None]) -> dict[Split, Path]:
    """A file for each split that is used. It makes no request while the Hub's cache has them."""
    cache = hub.cached_assets_path("dialog-sweeper", str(spec.dataset), commit)
    folder = cache / f"subset-{quote(spec.subset or '', safe='')}".removesuffix("-")
    if not folder.is_dir():
        _save(spec, commit, folder)
    published = {file.stem: file for file in sorted(folder.glob("*.parquet"))}
    chosen = spec.splits or _usual_splits(spec, published, note)
    for ours, theirs in chosen.items():
        if theirs not in published:
            raise DataError(
                f"`{spec.dataset}` has no split `{theirs}`. Correct `{ours}` in `splits`: it has "
                f"{', '.join(published)}."
            )
    return {ours: published[theirs] for ours, theirs in chosen.items()}


def _save(spec: DataSpec, commit: str, folder: Path) -> None:
    """Download the dataset, and save each split in `folder` as a Parquet file.

    The `datasets` library runs no code of a repository, and refuses one that needs its script.
    """
    import datasets
    from datasets.packaged_modules.cache.cache import Cache

    datasets.disable_progress_bar()  # until `quiet` ends
    with (
        _failing(spec, "cannot be loaded"),
        # `datasets` would report each load to a host of its own, whatever HF_ENDPOINT says.
        mock.patch.object(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
    ):
        name = f"hf://datasets/{spec.dataset}"  # never a folder of that name
        builder = datasets.load_dataset_builder(name, spec.subset, revision=commit)
        if isinstance(builder, Cache):
            # When the Hub is unreachable, `datasets` uses the revision and subset it read last.
            raise ConnectionError("the Hub did not deliver this revision")
        builder.download_and_prepare()
        splits = builder.as_dataset()
    with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
        for split, rows in splits.items():
            rows.to_parquet(Path(draft, f"{split}.parquet"))
        if not folder.is_dir():  # another sweep may have been faster
            Path(draft).rename(folder)


def _usual_splits(
    spec: DataSpec, published: Mapping[str, Path], note: Callable[[str], None]
) -> dict[Split, str]:
    known = [name for name in published if name.casefold() in SPLIT_NAMES]
    chosen = {SPLIT_NAMES[name.casefold()]: name for name in known}
    others = [name for name in published if name not in chosen.values()]
    if len(chosen) < len(known) or not (
        {"train", "test"} <= chosen.keys() or chosen.keys() == published.keys() == {"train"}
    ):
        train = chosen.get("train") or next(iter(published))
        test = next((name for name in published if name != train), None)
        example = f"`splits: {{train: {train}, test: {test}}}`, or with " if test else ""
        raise DataError(
            f"`{spec.dataset}` has the splits {', '.join(published)}. Say which to use, with "
            f"{example}`splits: {{train: {train}}}` to have that one divided for you."
        )
    if others:
        note(f"`{spec.dataset}` also has {', '.join(others)}, which only `splits` would select.")
    return chosen


def _pin_name(spec: DataSpec) -> str:
    return f"{spec.dataset}@{spec.revision or 'main'} (dataset)"


@contextmanager
def _failing(spec: DataSpec, fault: str) -> Iterator[None]:
    """Turn any error into a `DataError`: the libraries' own, httpx's, Arrow's or the system's."""
    try:
        yield
    except Exception as error:
        said = " ".join(str(error).partition("Example of usage")[0].split())
        raise DataError(
            f"`{spec.dataset}`, the `dataset` of `{spec.name}`, {fault}: {hidden(said):.500}\n"
            "Check `dataset`, `subset`, `revision` and the connection. A private or gated dataset "
            "needs `hf auth login`. Or save its splits as Parquet files and name those in `file`."
        ) from error
