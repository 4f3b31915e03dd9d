"""The one rule by which settings override others: in `extends`, over the catalogue, and between
a space, its methods and its models.
"""

from typing import Any


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Each layer overrides those before it. A `corpus` with a name of its own is another corpus,
    so it inherits neither the file nor the limit of the one before.
    """
    settings: dict[str, Any] = {}
    for layer in layers:
        if isinstance(corpus := layer.get("corpus"), dict) and "name" in corpus:
            settings.pop("corpus", None)
        settings = merged(settings, layer)
    return settings


def merged(base: Any, over: Any) -> Any:
    """Merge mappings key by key; any other value of `over` replaces that of `base`.

    Data with another name does not inherit the `file` or `dataset`.
    """
    if isinstance(base, dict) and isinstance(over, dict):
        has_source = "name" in base and ("file" in base or "dataset" in base)
        if has_source and over.get("name", base["name"]) != base["name"]:
            return over
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over
