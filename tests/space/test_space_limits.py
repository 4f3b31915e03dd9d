"""A space that is enormous, or is not what YAML usually holds, is refused quickly and by name."""

import time

import pytest

from sweeper.errors import BadInput
from sweeper.space import cells, space_file, yaml_text

BASE = "models: [bart]\ntasks: [trec]\n"


def tower(first, next_from):
    """Fifteen anchors, each of which repeats the one before it six times."""
    floors = (next_from.format(", ".join([f"*f{n}"] * 6)) for n in range(14))
    return [f"&f0 {first}", *(f"&f{n} {floor}" for n, floor in enumerate(floors, start=1))]


def refusal(folder, text, *overrides):
    (folder / "space.yaml").write_text(text)
    started = time.process_time()
    with pytest.raises(BadInput) as caught:
        cells.select(space_file.load(folder / "space.yaml", overrides), {})
    assert time.process_time() - started < 5
    return str(caught.value)


EXPLOSIONS = {
    "lists": "[" + ", ".join(tower("[x]", "[{}]")) + "]",
    "merges": "[" + ", ".join(tower("{x: 1}", "{{<<: [{}]}}")) + "]",
    "pairs": "!!pairs [" + ", ".join(f"k: {floor}" for floor in tower("[x]", "[{}]")) + "]",
    "omap": "!!omap [" + ", ".join(f"k{n}: {f}" for n, f in enumerate(tower("x", "[{}]"))) + "]",
    "set": "!!set {" + ", ".join(f"? {floor}" for floor in tower("[x]", "[{}]")) + "}",
    "keys": "{" + ", ".join(f"? {floor} : 1" for floor in tower("[x]", "[{}]")) + "}",
    "long text": f"[&t {'x' * 50_000}, {', '.join(['*t'] * 1000)}]",
    "its own merge": "&m {<<: *m}",
    "brackets": "[" * 100_000,
    "a chain": "[&c0 [x], " + ", ".join(f"&c{n + 1} [*c{n}]" for n in range(30)) + "]",
}


@pytest.mark.parametrize("kind", EXPLOSIONS)
def test_yaml_that_explodes_is_refused_in_a_file_and_in_set(tmp_path, kind):
    message = "has over 100,000 values or 20 levels"
    assert message in refusal(tmp_path, f"{BASE}description: {EXPLOSIONS[kind]}")
    assert message in refusal(tmp_path, BASE, f"description={EXPLOSIONS[kind]}")


def test_aliases_and_merges_in_measure_are_read():
    text = "a: &a {x: 1, y: [2]}\nb: {<<: *a, x: 3}\nc: [*a]\nd: !!omap [k: 4]"
    a = {"x": 1, "y": [2]}
    assert yaml_text.parse(text, "s") == {"a": a, "b": a | {"x": 3}, "c": [a], "d": {"k": 4}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 0x" + "f" * 5000, "seeds: this number is too large"),
        ("threads: " + "9" * 30, "threads: this number is too large"),
        ("? 0x" + "f" * 5000 + "\n: 1", "this number is too large"),
        ("seeds: " + "9" * 5000, "not valid YAML"),
        ("seeds: !!bool maybe", "not valid YAML"),
        ("seeds: !!int ''", "not valid YAML"),
        ("probe: !!omap [a: 1, a: 2]", "not valid YAML"),
        ("methods: !!set {mlp}", "methods: a space has no use for"),
        ("description: !!binary aGk=", "description: a space has no use for"),
        ("? [a, b]\n: 1", "a key is a list or a mapping"),
        ("probe: {<<: {patience: 1}, max_epochs: 1, max_epochs: 2}", "line 3: `max_epochs` is a"),
        ('corpus: {name: c, file: "data\\01.csv"}', "corpus.file: 'data\\x001.csv' has an escape"),
        ('description: "\\ud83d"', "has an escape that is not a character"),
        ("corpus: {name: c, file: ~nobody-here/c.csv}", "Cannot reach `~nobody-here/c.csv`"),
        ("extends: " + "x" * 300, "File name too long"),
        ("extends: demo\ncorpus: 5.5", "corpus: should be a mapping, not 5.5"),
        ("function-words: 1", "function-words: unknown key"),
        ("probe: {function-words: 1}", "probe.function-words: unknown key"),
        ("#" * 1_000_000, "has over 1,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_an_odd_value_is_named(tmp_path, text, message):
    assert message in refusal(tmp_path, BASE + text)


@pytest.mark.parametrize("key", ["revision", "path"])
def test_a_name_that_yaml_would_round_needs_quotes(tmp_path, key):
    assert "the number 1.1. Put it in quotes" in refusal(tmp_path, BASE, f"models.bart.{key}=1.10")
    space = space_file.load(tmp_path / "space.yaml", [f"models.bart.{key}='1.10'"])
    assert getattr(space.models[0], key) == "1.10"


def test_a_model_of_a_billion_layers_is_refused(tmp_path):
    model = "{name: m, scratch: {architecture: rnn, width: 8, layers: 1000000000}, finetune: {}}"
    assert "at most 1,000 `layers`" in refusal(tmp_path, BASE, f"models=[{model}]")
