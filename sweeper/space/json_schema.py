"""The JSON Schema of a space file, for editors: `python -m sweeper.space.json_schema` prints it.

pydantic describes a space once it is spelt out. This adds the shorthands that a file may use.
"""

import json
from typing import Any

from sweeper.space.schema import Space

BY_NAME = ("ModelSpec", "Task", "Method", "Corpus")


def schema() -> dict[str, Any]:
    root = _with_single_values(Space.model_json_schema())
    known, keys = root["$defs"], root["properties"]
    for name in ("Corpus", "Shape", "Range"):  # a file may change one key of what it inherits
        known[name].pop("required")
    for name in BY_NAME:
        known[name] = {"anyOf": [{"type": "string"}, known[name]]}
    known["Limit"] = {"anyOf": [{"type": ["integer", "null"], "minimum": 1}, known["Limit"]]}
    for stage in ("pretrain", "finetune"):
        keys[stage] = {"anyOf": [{"$ref": f"#/$defs/{stage.capitalize()}"}, {"type": "null"}]}
    keys["scratch"] = {"$ref": "#/$defs/Shape"}
    keys["extends"] = {"type": "string"}
    root["anyOf"] = [{"required": root.pop("required")}, {"required": ["extends"]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root}


def _with_single_values(node: Any) -> Any:
    """The schema, changed so that a single value is accepted wherever a list is."""
    if isinstance(node, list):
        return [_with_single_values(child) for child in node]
    if not isinstance(node, dict):
        return node
    node = {k: _with_single_values(v) for k, v in node.items() if k not in ("title", "default")}
    return {"anyOf": [node, node["items"]]} if node.get("type") == "array" else node


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1))
