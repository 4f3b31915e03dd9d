"""Writing a space for the user, and helping an editor with theirs."""

import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import search_spaces
from sweeper.space import question, space_file
from sweeper.space.json_schema import schema


def test_a_question_becomes_a_space_that_works_from_any_folder(tmp_path, monkeypatch):
    for run in ("a", "b"):
        (tmp_path / "mes modèles" / run / "last").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    models = ["mes modèles/a/last", "mes modèles/b/last", "bart", "someone/transformer"]
    file = question.save(models, ["no: 1.csv", "trec"], tmp_path / "runs")
    monkeypatch.chdir("/")
    space = space_file.load(file)
    assert [(model.name, model.path, model.finetune) for model in space.models] == [
        ("last-1", str(tmp_path / "mes modèles/a/last"), None),
        ("last-2", str(tmp_path / "mes modèles/b/last"), None),
        ("bart", "facebook/bart-base", None),
        ("transformer-own", "someone/transformer", None),
        ("bag-of-words", None, None),
        ("majority", None, None),
    ]
    assert [task.file for task in space.tasks] == [str(tmp_path / "no: 1.csv"), None]


def test_a_saved_space_that_was_edited_is_kept(tmp_path):
    first = question.save(["bart"], ["trec"], tmp_path)
    assert question.save(["bart"], ["trec"], tmp_path) == first
    first.write_text("mine")
    assert question.save(["bart"], ["trec"], tmp_path).name == "bart-trec-2.yaml"
    assert first.read_text() == "mine"


def test_the_published_schema_is_current():
    published = Path(search_spaces.__file__).with_name("space.schema.json")
    assert json.loads(published.read_text()) == schema(), "run: python -m sweeper.space.json_schema"


@pytest.mark.parametrize("name", space_file.built_in())
def test_the_schema_takes_each_built_in_space(name):
    jsonschema.validate(YAML(typ="safe", pure=True).load(space_file.built_in()[name]), schema())


@pytest.mark.parametrize(
    "mistake", [{"sedes": 3}, {"search": {"dropout": 2}}, {"finetune": {"epoch": 1}}]
)
def test_the_schema_refuses_mistakes(mistake):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"extends": "msp"} | mistake, schema())
