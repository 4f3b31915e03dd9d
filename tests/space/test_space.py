import csv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeper
from sweeper.errors import BadInput
from sweeper.space import cells, space_file
from sweeper.space.coordinates import Coordinates
from sweeper.space.schema import ProbeSettings, Space

BASE = "models: [bart]\ntasks: [trec]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "space.yaml").write_bytes(text.encode())
        return space_file.load(tmp_path / "space.yaml", overrides)

    return load


def problems(load, text, *overrides):
    with pytest.raises(BadInput) as caught:
        cells.select(load(text, *overrides), {})
    return str(caught.value)


def test_5e_minus_5_is_a_number_and_no_is_a_word(load):
    space = load(
        "models: [bart]\ntasks: [{name: no, file: a.csv}]\nsearch: {learning_rate: [5e-5]}",
        "exclude=[{task: no, method: msp}]",
        "search.dropout=1e-1",
    )
    assert (space.search.learning_rate, space.search.dropout) == ([0.00005], [0.1])
    assert space.tasks[0].name == "no"
    assert {cell.method for cell in cells.select(space, {}).cells} == {"mlp", "prompt"}


def test_the_defaults_are_lis(load):
    space = load(BASE)
    assert [method.name for method in space.methods] == ["mlp", "prompt", "msp"]
    assert (space.representations, space.seeds) == (["embeddings", "states"], 5)
    assert space.search.learning_rate == [5e-5, 1e-4, 2e-4, 3e-4, 5e-4]
    assert space.search.dropout == [0.1, 0.2, 0.3, 0.4, 0.5]


def test_a_file_saved_on_windows_is_the_same_space(load):
    assert load("\ufeff" + BASE.replace("\n", "\r\n")) == load(BASE)


def test_mappings_merge_lists_replace_and_paths_follow_their_file(load, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/a.yaml").write_text(
        "extends: msp\nmodels: [{name: m, path: ./m}]\ntasks: [{name: t, file: t.csv}]"
    )
    space = load("extends: base/a.yaml\nsearch: {dropout: [0.2]}")
    assert [model.path for model in space.models] == [str(tmp_path / "base/m")]
    assert space.tasks[0].file == str(tmp_path / "base/t.csv")
    assert (len(space.search.learning_rate), space.search.dropout) == (5, [0.2])


def test_a_stage_that_names_another_corpus_does_not_inherit_the_file(load, tmp_path):
    own = "finetune: {corpus: {name: mine, file: c.jsonl}}"
    (tmp_path / "a.yaml").write_text(f"extends: msp\n{own}")
    corpus = load("extends: a.yaml\nfinetune: {corpus: dailydialog}").models[0].finetune.corpus
    assert (corpus.name, corpus.file) == ("dailydialog", None)


def test_set_finds_entries_by_name(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    space = load(
        "models: [dialogpt-small, {name: v1.5, path: a/b}]\ntasks: [trec]",
        "models.dialogpt-small.path=./mine",
        "models.v1.5.batch_size=4",
        "methods.msp.probe.max_epochs=3",
        "tasks.trec.limit=10",
    )
    first, second = space.models
    assert (first.path, first.batch_size) == (str(tmp_path / "here/mine"), 16)
    assert first.finetune.epochs == 20
    assert (second.path, second.batch_size) == ("a/b", 4)
    assert [method.probe.max_epochs for method in space.methods] == [None, None, 3]
    assert space.tasks[0].limit.test == 10


def test_a_models_own_settings_lie_over_the_spaces_and_those_over_the_catalogues(load):
    space = load(
        "models: [bart, rnn-small, {name: transformer, finetune: {epochs: 1}}]\n"
        "tasks: [trec]\nfinetune: {epochs: 2}\ncorpus: synthetic"
    )
    bart, rnn, transformer = (model.finetune for model in space.models)
    assert bart is None
    assert (rnn.epochs, rnn.warmup, rnn.corpus.name) == (2, 4000, "synthetic")
    assert (transformer.epochs, transformer.full_search.dropout) == (1, [0.3])


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (BASE + "seed: 3", None, "seed: unknown key; did you mean `seeds`?"),
        (
            BASE,
            "models.bart.finetune.epoch=3",
            "models.bart.finetune.epoch: unknown key; did you mean `epochs`",
        ),
        (BASE, "search.dropout=[0.1, 1.5]", "search.dropout: should be less than 1, not 1.5"),
        (BASE, "search.dropout={low: 0, hihg: 0.5}", "did you mean `high`"),
        (BASE, "search.dropout={low: 0, high: 0.5}", "set `sampler: tpe`"),
        (BASE, "seeds=0", "seeds: should be greater than 0"),
        (BASE, "seeds=true", "seeds: should be a valid integer"),
        (BASE, "methods=[mps]", "did you mean `msp`"),
        (BASE, "tasks=[trek]", "did you mean `trec`"),
        (BASE, "tasks=[trec, trec]", "trec is listed twice"),
        (BASE, "models=[brat]", "not in the catalogue"),
        (BASE, "models.brat.path=x", "did you mean `bart`"),
        (BASE, "representations=[state]", "did you mean `states`"),
        (BASE, "seeds", "write KEY=VALUE"),
        (BASE, "exclude=[{model: bart}]", "no cell left"),
        (BASE + "seeds: 1\nseeds: 2", None, "duplicate key"),
        ("models: [bart]", None, "tasks: this key is required"),
        (
            BASE + "methods: [{name: mlp, search: {dropout: 0.1}}]",
            "search.dropout=0",
            "would change nothing",
        ),
        ("", None, "must be a mapping"),
        ("extends: space.yaml", None, "cycle"),
        ("a: " + "[" * 500 + "]" * 500, None, "levels"),
        ("a: &a [*a]", None, "levels"),
    ],
)
def test_a_mistake_is_named(load, text, override, message):
    assert message in problems(load, text, *filter(None, [override]))


@pytest.mark.parametrize(
    ("part", "whole"),
    [
        ("models.glove.vectors=glove.6B.50d", "models=[glove]"),
        ("search.dropout=0.1", "search={learning_rate: 1e-3}"),
    ],
)
def test_a_set_that_a_later_one_would_undo_is_refused(load, part, whole):
    text = "models: [glove, bart]\ntasks: [trec]"
    assert f"--set {part} would change nothing" in problems(load, text, part, whole)
    assert load(text, whole, part) != load(text, whole)


def test_a_name_with_a_dot_is_no_part_of_a_shorter_name(load):
    text = "models: [{name: m, path: a/b}, {name: m.v2, path: a/c}]\ntasks: [trec]"
    space = load(text, "models.m.v2.path=x/y", "models.m={path: x/z}", " corpus.limit=3")
    assert [model.path for model in space.models] == ["x/z", "x/y"]
    assert (space.corpus.name, space.corpus.limit.test) == ("dailydialog", 3)


def test_a_corpus_that_is_a_fraction_is_named_under_extends(load):
    assert "corpus: should be a mapping, not 5.5" in problems(load, "extends: msp\ncorpus: 5.5")


def test_set_takes_the_forms_that_people_type(load):
    space = load(
        "extends: msp\nmodels: [dialogpt-small]\ntasks: [{name: trec, limit: 10}]",
        "tasks.trec.limit.test=5",
        "finetune.corpus.limit=7",
        "exclude=null",
        "probe.patience=null",
    )
    assert dict(space.tasks[0].limit) == {"train": 10, "validation": 10, "test": 5}
    corpus = space.models[0].finetune.corpus
    assert (corpus.name, corpus.limit.train) == ("dailydialog", 7)
    assert ProbeSettings(patience=3).under(space.probe).patience == 3
    assert (
        load("models: [dialogpt-small]\ntasks: [trec]", "finetune=null").models[0].finetune is None
    )


def test_a_linear_probe_has_no_dropout_to_search(load):
    space = load(BASE + "methods: [linear, mlp]")
    assert [len(space.search_of(method).dropout) for method in space.methods] == [1, 5]


def test_all_mistakes_are_listed_at_once(load):
    found = problems(load, "models: [brat, bret]\ntasks: [trek]\nseed: 1").splitlines()
    assert len(found) == 4


def test_combinations_without_meaning_are_left_out_with_a_reason(load):
    selection = cells.select(load("models: [glove, rnn-small, majority]\ntasks: [trec]"), {})
    assert [(cell.model, cell.method, cell.representation) for cell in selection.cells] == [
        ("glove", "mlp", "embeddings"),
        ("rnn-small", "mlp", "embeddings"),
        ("rnn-small", "mlp", "states"),
        ("majority", "majority", "none"),
    ]
    assert [line.split(":")[0] for line in selection.left_out] == ["glove", "glove, rnn-small"]
    assert "no decoder probe" in problems(load, "models: [glove]\ntasks: [trec]\nmethods: [msp]")


def test_an_exclusion_that_names_nothing_is_pointed_out(load):
    [note] = cells.select(load(BASE + "exclude: [{method: promt}]"), {}).unmatched
    assert "did you mean `prompt`" in note


def test_every_published_figure_is_a_cell_of_the_space_for_its_table():
    spaces = {
        ("li2023", "1"): "msp",
        ("li2023", "2"): "msp-scale",
        ("li2023", "3"): "msp-perturbations",
        ("li2023", "6"): "msp-lms",
        **{("li2023", table): "msp-ablation" for table in "457"},
        **{("saleh2020", table): "saleh-small" for table in "24"},
        **{("saleh2020", table): "saleh-large" for table in "35"},
    }
    have = {
        name: set(cells.select(space_file.load(file), {}).cells)
        for name, file in space_file.built_in().items()
    }
    with (Path(sweeper.__file__).parent / "stats/published_accuracy.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 758
    for row in rows:
        cell = Coordinates(*(row[axis] for axis in Coordinates._fields))
        assert cell in have[spaces[row["paper"], row["table"]]]
    assert have["saleh"] == have["saleh-small"] | have["saleh-large"]


@pytest.mark.parametrize("name", space_file.built_in())
def test_a_saved_space_opens_as_the_same_space(name):
    space = space_file.load(space_file.built_in()[name])
    saved = Space.model_validate(space.model_dump(mode="json", exclude_unset=True))  # as recorded
    assert saved.model_dump() == space.model_dump()
    assert list(map(saved.search_of, saved.methods)) == list(map(space.search_of, space.methods))


KEYS = (
    "models tasks methods search finetune corpus exclude name path file limit scratch probe dropout"
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, 0.5, "", "bart", "trec", "mlp", "transformer"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(key=st.sampled_from(KEYS.split()[:7]), value=VALUES, by_flag=st.booleans())
def test_any_value_gives_a_space_or_a_message(tmp_path_factory, key, value, by_flag):
    import json

    file = tmp_path_factory.getbasetemp() / "any.yaml"
    given = {"extends": "msp"} | ({} if by_flag else {key: value})
    file.write_text(json.dumps(given))
    try:
        space = space_file.load(file, [f"{key}={json.dumps(value)}"] if by_flag else [])
    except BadInput as error:
        assert error.problems
    else:
        assert space.models and space.tasks
