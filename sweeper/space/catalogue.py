"""The catalogue of models, and how a space's entries override it."""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sweeper.space.settings import layered

STAGES = {"pretrain": "wikitext-103", "finetune": "dailydialog"}  # with their default corpora
SOURCES = ("path", "scratch", "vectors")
FORMATS = ("plain", "chat")  # besides `auto`
# Trained on dialog by their makers, so they count in a correlation without any fine-tuning here.
DIALOG_MODELS = ("blenderbot-small", "blenderbot-medium", "dialogpt-small", "dialogpt-medium")


@cache
def entries() -> dict[str, dict[str, Any]]:
    return YAML(typ="safe", pure=True).load(Path(__file__).with_suffix(".yaml"))


def is_dialog_model(path: str | None, name: str = "") -> bool:
    """Whether it is one of `DIALOG_MODELS`, or under its `name` a copy of one."""
    return name in DIALOG_MODELS or any(entries()[own]["path"] == path for own in DIALOG_MODELS)


def fill_in(entry: dict[str, Any], space: dict[str, Any]) -> dict[str, Any]:
    """A model's entry in full: the catalogue's, then the space's shared settings, then its own."""
    known = entries().get(str(entry.get("name")), {})
    if any(entry.get(source) and source not in known for source in SOURCES):  # another source
        known = {key: value for key, value in known.items() if key not in (*SOURCES, "pretrain")}
    full = layered(known, entry)
    if full.get("path") and full.get("separator") is None and space.get("format") in FORMATS:
        full.setdefault("format", space["format"])
    if isinstance(full.get("scratch"), dict) and isinstance(space.get("scratch"), dict):
        full["scratch"] = known.get("scratch", {}) | space["scratch"] | entry.get("scratch", {})
    for stage, default_corpus in STAGES.items():
        if stage in full and stage not in entry and space.get(stage, {}) is None:
            full[stage] = None
        if isinstance(full.get(stage), dict):
            corpus = (space.get("corpus") if stage == "finetune" else None) or {
                "name": default_corpus
            }
            layers = [{"corpus": corpus}, known.get(stage), space.get(stage), entry.get(stage)]
            full[stage] = layered(*(layer for layer in layers if isinstance(layer, dict)))
    return full
