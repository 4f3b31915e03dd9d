"""Which folder under --out a sweep gets, so that it replaces nobody's files and no other sweep."""

from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sweeper.errors import BadInput
from sweeper.inputs.pinned import SweepInputs
from sweeper.results import record
from sweeper.results.folder import DRAWN, LOG, saved_in
from sweeper.space.schema import Space

WITHOUT_EFFECT = ("description", "resources", "threads", "keep_weights")  # on any table
WIDENING = ("seeds", "trials", "mdl")  # a larger value only adds results


def placed(asked: SweepInputs, out: Path, *, is_named: bool) -> SweepInputs:
    """`asked` under the name of its folder: its own name, or else that with a number.

    A sweep keeps its folder when its file is edited or moved, and when it is widened. One that
    `is_named` by the user replaces any earlier sweep of that name.
    """
    if is_named:
        return _under_its_name(asked, out)
    taken = {}
    for name in (f"{asked.name}-{n}" if n > 1 else asked.name for n in count(1)):
        if _is_free(out / name):
            break
        taken[name] = saved_in(out / name)
    sweeps = {name: last for name, last in taken.items() if last}
    choices = [name for name, last in sweeps.items() if _is_same(asked, last)]
    choices += [name for name, last in sweeps.items() if _covers(asked.space, last)]
    choices += [name for name in taken if name not in sweeps and _is_ours(out / name)]
    if (name := (*choices, name)[0]) == asked.name:
        return asked
    holds = "another sweep" if asked.name in sweeps else "other files"
    note = f"{out / asked.name} holds {holds}, so this sweep is called `{name}`."
    return asked.model_copy(update={"name": name, "folder_note": note})


def _under_its_name(asked: SweepInputs, out: Path) -> SweepInputs:
    folder = out / asked.name
    last = saved_in(folder)
    if not (last or _is_free(folder) or _is_ours(folder)):
        raise BadInput(f"{folder} holds files that no sweep wrote. Choose another name or --out.")
    if last and not _is_same(asked, last) and not _covers(asked.space, last):
        note = (
            f"this sweep replaces the tables of the earlier `{asked.name}`, whose results stay in "
            "the store. To keep its tables too, choose another name."
        )
        return asked.model_copy(update={"folder_note": note})
    return asked


def _is_free(folder: Path) -> bool:
    """Whether the folder has nothing, or only what a dry run or a failed check leaves."""
    if not folder.is_dir():
        return not folder.exists()
    return {file.name for file in folder.iterdir()} <= {LOG, "pins.json"}


def _is_ours(folder: Path) -> bool:
    """Whether a sweep wrote the folder, though its `sweep.json` may be damaged or gone."""
    return (folder / LOG).exists() and any(
        (folder / name).exists() for name in (record.FILE, DRAWN)
    )


def _is_same(asked: SweepInputs, last: dict[str, Any]) -> bool:
    """Whether it is the same command again, though its file may have been edited or moved."""
    is_rerun = (asked.source, asked.overrides) == (last.get("source"), last.get("overrides"))
    is_equal = asked.space.model_dump(mode="json", exclude_unset=True) == last["space"]
    return is_equal or bool(asked.source and is_rerun)


def _covers(new: Space, last: dict[str, Any]) -> bool:
    """Whether the new space has all the last one's cells, with the same settings or more search."""
    try:
        old = Space.model_validate(last["space"])
    except ValidationError:
        return False
    is_no_narrower = all(rule in old.exclude for rule in new.exclude)
    wide, narrow = (each.model_dump(exclude={"exclude"}) for each in (new, old))
    return is_no_narrower and _has(wide, narrow)


def _has(new: Any, old: Any, key: str = "") -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        keys = (new.keys() | old.keys()).difference(WITHOUT_EFFECT)
        return all(_has(new.get(key), old.get(key), key) for key in keys)
    if isinstance(new, list) and isinstance(old, list):
        return all(any(_has(mine, theirs) for mine in new) for theirs in old)
    return new >= old if key in WIDENING and None not in (new, old) else new == old
