"""Fuzz the reader of spaces and of --set: anything but cells or a BadInput is a fault.

pip install atheris
python -m tests.fuzz.space_reader -max_total_time=600 -timeout=10
"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sweeper"]):
    from sweeper.errors import BadInput
    from sweeper.space import cells, space_file

SPACE = Path((FOLDER := tempfile.TemporaryDirectory()).name, "space.yaml")
SEEDS = (
    "extends: demo\ncorpus: synthetic\nmodels: [bart, majority]\0seeds=2\0models.bart.path=./b",
    "models: [&m {name: m, path: ~/m, finetune: {snapshots: [1]}}, {<<: *m, name: n}]\n"
    "tasks: [{name: t, file: t.csv, columns: {text: x}, limit: 5}]\0tasks.t.limit.test=3",
    "models: [{name: s, scratch: {architecture: rnn, width: 8, layers: 2}, finetune: {}}]\n"
    "tasks: trec\nrepresentations: [layers, layer-1]\nexclude: {method: msp}\0pretrain.epochs=1",
    "models: glove\ntasks: trec\nmethods: [mlp, {name: g, code: g.py:G, probe: {patience: 1}}]\n"
    "search: {sampler: tpe, dropout: {low: 0, high: 0.5}}\0search.learning_rate=[1e-3]",
)
# Mutating bytes seldom puts a value of the wrong kind under a real key, so some inputs gain one.
KEYS = """extends models tasks methods representations search probe exclude corpus pretrain finetune
    resources name path file code columns limit scratch layers width snapshots order dropout low
    learning_rate seeds model task bart m s t g mlp trec 1 null""".split()  # noqa: SIM905
VALUES = [*KEYS, "5.5", "-1", "true", ".nan", "999999999", "2024-01-01", "~no", "''", "x" * 300]


def read(data):
    """A NUL byte separates the file from each --set."""
    text, *overrides = data.split(b"\0")
    SPACE.write_bytes(text)
    try:
        space = space_file.load(SPACE, [o.decode(errors="surrogateescape") for o in overrides])
        assert cells.select(space, {}).cells
    except BadInput as error:
        assert error.problems


def value(draw):
    forms = ("{0}", "{0}", "{0}", "[]", "{{}}", "[{1}]", "[{0}, {1}]", "{{{2}: {1}}}")
    form = draw.choice(forms)
    return form.format(draw.choice(VALUES), value(draw) if "{1}" in form else "", draw.choice(KEYS))


def mutate(data, most, seed):
    draw = random.Random(seed)
    path = ".".join(draw.choices(KEYS, k=draw.randint(1, 3)))
    if draw.random() < 0.5:
        return atheris.Mutate(data, most)
    base = draw.choice([data, draw.choice(SEEDS).encode()])
    if "." in path:
        return (base + f"\0{path}={value(draw)}".encode())[:most]
    return (f"{path}: {value(draw)}\n".encode() + base)[:most]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        for n, seed in enumerate(SEEDS):
            Path(corpus, str(n)).write_text(seed)
        atheris.Setup([*sys.argv, corpus], read, custom_mutator=mutate)
        atheris.Fuzz()
