"""Random models and synthetic data in a store, and a job of each stage on them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from torch import nn

from trainables.data.records import SPLITS, Splits
from trainables.jobs import (
    Data,
    Features,
    Finetune,
    Job,
    Precision,
    Pretrained,
    Probe,
    Score,
    Snapshot,
    Texts,
    encodings,
)
from trainables.models.checkpoint.identity import folder_identity
from trainables.models.checkpoint.networks import LOADERS, settings_of
from trainables.models.families import family_of
from trainables.models.lstm import LstmConfig
from trainables.models.placing import Map, Place
from trainables.models.scratch import like_bart
from trainables.models.shapes import Lora
from trainables.models.stacks import blocks_of
from trainables.store import examples
from trainables.store.entries import Store

_LIKE_BERT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TINY: dict[str, dict[str, Any]] = {  # by `model_type`
    "bart": like_bart(32, 2, 2, 32),
    "blenderbot": like_bart(32, 2, 2, 32),
    "blenderbot-small": like_bart(32, 2, 2, 32),
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "llama": _LIKE_BERT,
    "bert": _LIKE_BERT,
    LstmConfig.model_type: {"embedding_size": 16, "hidden_size": 16, "attention": True},
}


class Sample(NamedTuple):
    """A model with random weights, and what its jobs need to know of it."""

    model: Pretrained
    kind: str  # of its family


def saved(kind: str, sizes: Mapping[str, Any], tokenizer: Any, folder: Path) -> Sample:
    """Save a model with random weights to `folder`.

    `kind` is a `model_type`. All kinds share the tokenizer, and its end token as a separator.
    """
    end = tokenizer.eos_token_id
    tokens = {"bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": end}
    settings = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, **tokens}
    config = hf.AutoConfig.for_model(kind, **settings | dict(sizes))
    family = family_of(settings_of(config)).kind
    torch.manual_seed(0)
    for part in (LOADERS[family].from_config(config), tokenizer):
        part.save_pretrained(folder)
    model = Pretrained(identity=folder_identity(folder), path=str(folder), separator="{eos}")
    return Sample(model, family)


def with_last_blocks_apart(first: Place, second: Place, network: nn.Module) -> Map:
    """A map with the last block of each stack in the second place."""
    stacks = [
        m for m in network.children() if any(isinstance(p, nn.ModuleList) for p in m.modules())
    ]
    apart = {blocks_of(stack)[-1] for stack in stacks}

    def places(prefix: str, module: nn.Module) -> Iterator[tuple[str, Place]]:
        own = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
        yield from ((prefix + name, first) for name, _ in own)
        for name, part in module.named_children():
            if part in apart or apart.isdisjoint(part.modules()):
                yield prefix + name, second if part in apart else first
            else:
                yield from places(f"{prefix}{name}.", part)

    return dict(places("", network))


def stored(store: Store, splits: Splits) -> Data:
    parts = {split: splits[split] for split in SPLITS}
    return Data(**{s: examples.write(store, p, [False] * len(p)) for s, p in parts.items()})


def bundles(
    sample: Sample,
    corpus: Data,
    task: Texts,
    precision: Precision,
    batch_size: int,
    epochs: int = 1,
    rate: float = 1e-4,
) -> Iterator[tuple[str, list[Job]]]:
    """The jobs of each stage, in an order in which they can run. They use no dropout, since a GPU
    draws other random numbers than a CPU.
    """
    model = sample.model
    training: dict[str, Any] = {
        **{"learning_rate": rate, "dropout": 0.0, "seed": 0, "precision": precision},
        **{"batch_size": batch_size, "max_epochs": epochs, "patience": epochs},
    }
    if sample.kind != "encoder":
        finetune = Finetune(
            base=model, train=corpus.train, validation=corpus.validation, **training
        )
        yield "fine-tune", [finetune]
        yield "score", [Score(model=model, test=corpus.test)]
        if sample.kind == "decoder":
            yield "lora", [finetune.but(lora=Lora(rank=2))]
        if sample.kind == "lstm":
            yield "snapshot", [Snapshot(of=finetune, epochs=0.5)]
    pooled = Features(model=model, representation="states", history=True, precision=precision)
    per_token = pooled.but(per_token=True)
    read = [pooled] if sample.kind == "lstm" else [pooled, per_token]
    yield "encode", [job for features in read for job in encodings(features, task)]
    longer = training | {"max_epochs": 4 * epochs, "patience": 4 * epochs}
    mlp = Probe.of(task, "mlp", features=pooled, **longer)
    yield "mlp", [mlp.replicate(seed) for seed in (0, 1)]
    if sample.kind == "lstm":
        yield "mdl", [mlp.but(online_code=True, by_loss=True, max_epochs=1)]
        return
    prompt, msp = (Probe.of(task, m, features=per_token, **training) for m in ("prompt", "msp"))
    yield "prompt", [prompt.but(learning_rate=each) for each in (rate, 3 * rate)]
    yield "msp", [msp.replicate(seed) for seed in (0, 1)]
