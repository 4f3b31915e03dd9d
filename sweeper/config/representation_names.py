"""How a space names a representation."""

from sweeper.config.settings import suggestion


def canonical(name: str) -> str:
    layer = name.removeprefix("layer-")
    if layer != name and layer.isdecimal():
        return f"layer-{int(layer)}"
    if name not in (known := ("embeddings", "states", "combined", "layers")):
        raise ValueError(f"`{name}` is unknown; {suggestion(name, [*known, 'layer-0'])}")
    return name
