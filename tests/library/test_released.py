"""Programs written against a release keep working. `surface.py` listed the names of each."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from library.surface import arguments
from spaces import space

from sweeper.config.schema import schema
from sweeper.released import RELEASED

SURFACE = Path(__file__).with_name("f676e6f.txt").read_text().splitlines()


def fault(line):
    name, is_callable, listed = line.partition("(")
    try:
        thing = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        return str(error)
    then, now = listed.rstrip(")").split(), arguments(thing) if is_callable else []
    names = [argument.strip("*=") for argument in now]
    for position, argument in enumerate(then):
        plain = argument.strip("*=")
        if plain not in names:
            return f"{name} has lost `{plain}`"
        today = now[names.index(plain)]
        if argument[0] != "*" and (names.index(plain) != position or today[0] == "*"):
            return f"{name} has moved `{plain}`"
        if argument[-1] == "=" != today[-1]:
            return f"{name} now requires `{plain}`"
    new = [a for a in now if a[-1] != "=" and a.strip("*") not in [t.strip("*=") for t in then]]
    return f"{name} now requires {new}" if new else None


def test_every_released_name_is_there_and_takes_its_arguments():
    assert len(SURFACE) > 800
    assert [found for found in map(fault, SURFACE) if found] == []


@pytest.mark.parametrize(
    "line",
    [
        "sweeper.nowhere:",
        "sweeper.plan:Nothing",
        "sweeper.plan:Plan(inputs results more)",
        "sweeper.plan:Plan(results inputs)",
        "sweeper.plan:Plan(inputs results=)",
        "sweeper.plan:Plan(inputs)",
    ],
)
def test_each_kind_of_break_would_be_noticed(line):
    assert fault(line)


def test_a_released_name_is_the_very_object_of_today():
    for released, today in RELEASED.items():
        assert pkgutil.resolve_name(released) is pkgutil.resolve_name(today)


def test_the_table_imports_nothing_until_it_is_asked():
    script = "import sys, sweeper.space; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "sweeper.config.space" in imported
    assert not {"sweeper.planning", "sweeper.summary", "torch"} & set(imported)


def test_a_released_module_still_runs_as_a_program():
    printed = subprocess.check_output([sys.executable, "-m", "sweeper.schema"])
    assert json.loads(printed) == schema()


def test_a_program_of_the_first_release_runs_a_sweep(tmp_path):
    from sweeper.inputs import Inputs
    from sweeper.plan import Plan
    from sweeper.results import Results

    from sweeper import folder, run, space_file

    inputs = Inputs(name="small", space=space_file.load(space(tmp_path)))
    assert run.sweep(inputs, run.Options(out=tmp_path, dry_run=True)) is True
    assert Plan(inputs, Results(folder.open_store(inputs, tmp_path))).advance()
