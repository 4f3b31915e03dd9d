"""What a frozen model makes of an example: a vector per token, and one pooled vector."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.models.dialog_model import DialogModel
from trainables.models.tokens import Source
from trainables.training.batches import padded


class Represented(NamedTuple):
    tokens: Tensor | None  # [batch, tokens, width]; None where there is only a pooled vector
    pooled: Tensor  # [batch, features]


def source_masks(borders: Tensor, lengths: Tensor, width: int) -> Tensor:
    """[batch, 3, width]: the tokens of the history, of the current turn, and of both.

    The history of a single turn is the turn itself.
    """
    at = torch.arange(width, device=lengths.device)
    everything = at < lengths[:, None]
    current = everything & (at >= borders[:, None])
    history = torch.where(borders[:, None] > 0, everything & ~current, current)
    return torch.stack([history, current, everything], 1)


def means(tokens: Tensor, masks: Tensor) -> Tensor:
    """[batch, masks, width]: the mean of the tokens under each mask."""
    with torch.autocast(tokens.device.type, enabled=False):
        return masks.float() @ tokens.float() / masks.sum(-1, keepdim=True).clamp(min=1)


def represent(
    model: DialogModel, sources: Sequence[Source], names: Collection[str], *, has_history: bool
) -> dict[str, Represented]:
    """Each of the named representations, from one pass of the encoder.

    The opening tokens are read but belong to no turn, so they are left out of the result.
    Without `has_history` both means would be the same, and only one is kept.
    """
    device = model.word_table.weight.device
    opening = model.layout.opening
    ids, mask = (part.to(device) for part in padded([[*opening, *s.ids] for s in sources]))
    borders = torch.tensor([source.border for source in sources], device=device)
    masks = source_masks(borders, mask.sum(1) - len(opening), ids.shape[1] - len(opening))
    masks = masks[:, :2] if has_history else masks[:, 1:2]

    def averaged(tokens: Tensor) -> Represented:
        tokens = tokens[:, len(opening) :]
        return Represented(tokens, means(tokens, masks).flatten(1))

    found = {"embeddings": averaged(model.embed(ids))}
    if set(names) == {"embeddings"}:
        return _finite(found, names)
    if model.family.kind == "lstm":  # whatever the decoder is handed
        # In bf16 a cell stops counting at 256, and a saturated unit has few values left.
        with torch.autocast(device.type, enabled=False):
            outputs, *last = model.network.encode(ids, mask)
        hidden, cell = (state.transpose(0, 1).flatten(1) for state in last)
        first = averaged(outputs).pooled if model.network.config.attention else hidden
        found["states"] = Represented(None, torch.cat([first, cell], 1))
    else:
        layers = {name: int(name.removeprefix("layer-")) for name in names if "layer-" in name}
        output = model.encoder(
            input_ids=ids, attention_mask=mask.long(), output_hidden_states=bool(layers)
        )
        found["states"] = averaged(output.last_hidden_state)
        found |= {name: averaged(output.hidden_states[layer]) for name, layer in layers.items()}
    both = torch.cat([found["embeddings"].pooled, found["states"].pooled], 1)
    return _finite(found | {"combined": Represented(None, both)}, names)


def _finite(found: dict[str, Represented], names: Collection[str]) -> dict[str, Represented]:
    """A mean is finite only if all its tokens are, so the pooled vectors stand for the rest."""
    ordered = sorted(names)
    finite = torch.stack([found[name].pooled.isfinite().all() for name in ordered]).tolist()
    if not all(finite):
        raise ArithmeticError(
            f"the model's `{ordered[finite.index(False)]}` holds values that are not numbers (NaN "
            "or infinity), so nothing can be probed; its weights are damaged or have diverged"
        )
    return found
