"""How a space names a representation."""

from sweeper.space.settings import suggestion
from trainables.models.readout import POOLINGS, Readout


def canonical(name: str) -> str:
    readout = Readout.of(name)
    if ":" in name and readout.pooling not in POOLINGS:
        raise ValueError(
            f"`{name}` has an unknown pooling; write `{readout.vectors}` for the mean of all "
            f"tokens, or {', '.join(f'`{readout.vectors}:{each}`' for each in POOLINGS)}"
        )
    if readout.layer is not None:
        return readout.with_vectors(f"layer-{readout.layer}")
    if readout.vectors not in (known := ("embeddings", "states", "combined", "layers")):
        choices = [readout.with_vectors(vectors) for vectors in (*known, "layer-0")]
        raise ValueError(f"`{name}` is unknown; {suggestion(name, choices)}")
    return name


def expanded(name: str, depth: int) -> list[str]:
    """Expand `layers` to `layer-0` up to `layer-{depth}`. Any other name stays as it is."""
    readout = Readout.of(name)
    if readout.vectors != "layers":
        return [name]
    return [readout.with_vectors(f"layer-{n}") for n in range(depth + 1)]
