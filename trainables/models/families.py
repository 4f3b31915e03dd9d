"""Everything that differs between model families. It imports no torch: the planner reads it too."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["encoder-decoder", "decoder", "encoder", "lstm", "vectors"]


@dataclass(frozen=True)
class Family:
    """In a text field, `{eos}`, `{bos}`, `{sep}` and `{cls}` are the tokenizer's own tokens."""

    kind: Kind
    dropouts: tuple[str, ...]  # the configuration's fields that a searched dropout replaces
    separator: str = "{eos}"  # after each turn
    opening: str = ""  # before the first turn, where pre-training always had one
    closing: str | None = None  # after the last turn, if not the separator
    cross_attention: bool = True  # whether its own code has or can add it; see `trainables.probes`
    has_head: bool = True  # a reward model is causal, and yet cannot predict words

    @property
    def generates(self) -> bool:
        return self.has_head and self.kind in ("encoder-decoder", "decoder", "lstm")


FAMILIES = {
    # The scratch Transformer is a BART too. Its tokenizer has no `bos`, so it gets no opening.
    "bart": Family("encoder-decoder", ("dropout",), opening="{bos}"),
    "t5": Family("encoder-decoder", ("dropout_rate",)),
    # Its tokenizer starts each turn with a space, giving the two spaces that it was trained on.
    "blenderbot": Family("encoder-decoder", ("dropout",), separator=" ", closing="{eos}"),
    "blenderbot-small": Family("encoder-decoder", ("dropout",), separator="__newln__"),
    "gpt2": Family("decoder", ("resid_pdrop", "embd_pdrop", "attn_pdrop")),
    "bert": Family(
        "encoder",
        ("hidden_dropout_prob", "attention_probs_dropout_prob"),
        separator="{sep}",
        opening="{cls}",
    ),
    "dialog-lstm": Family("lstm", ("dropout",), cross_attention=False),
    "word-vectors": Family("vectors", (), separator="", cross_attention=False),
}
CAUSAL = "sweeper_causal"  # a field that `trainables.models.checkpoint.networks.implied` adds
# The names under which a configuration gives its position limit. The first two are the usual ones.
LIMITS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "context_length",
    "model_max_length",
    "max_target_positions",
)
NO_LIMIT = 2**20
T5_ENCODERS = {
    "t5": "T5EncoderModel",
    "mt5": "MT5EncoderModel",
    "umt5": "UMT5EncoderModel",
    "longt5": "LongT5EncoderModel",
    "switch_transformers": "SwitchTransformersEncoderModel",
}


def t5_encoder(config: Mapping[str, Any]) -> str | None:
    """transformers' class for a T5, or one of its kin, that was saved without its decoder."""
    name = T5_ENCODERS.get(config.get("model_type", ""))
    named = name in (config.get("architectures") or ())
    return name if named or config.get("is_encoder_decoder") is False else None


def family_of(config: Mapping[str, Any]) -> Family:
    """The family of a `config.json`. An unlisted family is inferred from the configuration."""
    if t5_encoder(config):
        return Family("encoder", ("dropout_rate",), cross_attention=False)
    listed = FAMILIES.get(config.get("model_type", ""))
    if listed and not (listed.kind == "decoder" and reads_both_ways(config)):
        return listed
    dropouts = tuple(
        name
        for name, value in config.items()
        if re.search("dropout|pdrop", name) and isinstance(value, int | float)
    )
    if config.get("is_encoder_decoder"):
        return Family("encoder-decoder", dropouts, cross_attention=False)
    if (names_a_causal_model(config) or CAUSAL in config) and not reads_both_ways(config):
        has_head = config.get(CAUSAL) != "without head"
        return Family(
            "decoder", dropouts, opening="{bos}", cross_attention=False, has_head=has_head
        )
    return Family("encoder", dropouts, separator="{sep}", opening="{cls}", cross_attention=False)


def names_a_causal_model(config: Mapping[str, Any]) -> bool:
    return any(re.search("CausalLM|LMHead", name) for name in config.get("architectures") or ())


def reads_both_ways(config: Mapping[str, Any]) -> bool:
    """Whether the configuration makes an encoder of a decoder, as those of embedding models do."""
    is_bidirectional = config.get("use_bidirectional_attention") in (True, "all")
    return is_bidirectional or config.get("is_causal") is False


def named_limit(config: Mapping[str, Any]) -> int | None:
    return next((config[key] for key in LIMITS if (config.get(key) or 0) > 0), None)


def has_unusual_limit(config: Mapping[str, Any]) -> bool:
    return not any(map(config.get, LIMITS[:2])) and position_limit(config) != 512


def position_limit(config: Mapping[str, Any]) -> int:
    """The most tokens that a model reads."""
    limit = named_limit(config)
    if limit is None:  # Mamba and BLOOM have none, and T5 was trained on 512
        return NO_LIMIT if family_of(config).kind == "decoder" else 512
    # RoBERTa and its kin number positions from after the padding id.
    offset = re.search("roberta|camembert|mpnet|longformer", config.get("model_type", ""))
    return limit - 2 if offset else limit


def short_context(config: Mapping[str, Any]) -> int | None:
    """With LongRoPE, the length beyond which one row changes the positions of its whole batch."""
    rope = config.get("rope_parameters") or {}
    for own in (rope, *rope.values()):  # it may differ by the type of layer
        if isinstance(own, dict) and own.get("rope_type") == "longrope":
            return own["original_max_position_embeddings"]
    return None
