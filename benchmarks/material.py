"""The data and models that both sides of a benchmark start from."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.measure import Setup
from sweeper.inputs import datasets
from sweeper.space.data_spec import Corpus, Task
from trainables.data.records import SPLITS, Splits
from trainables.data.splits import sample
from trainables.jobs import Pretrained
from trainables.models import scratch
from trainables.models.checkpoint.identity import folder_identity
from trainables.models.shapes import Shape

TINY = Shape(architecture="transformer", layers=1, width=8, heads=1, feed_forward=8)


def task(setup: Setup, name: str, *sizes: int | None) -> Splits:
    """A task, sampled to the three `sizes` of its splits. Without them it is whole."""
    whole = datasets.read(Task(name="synthetic-topic" if setup.tiny else name), setup.data)
    return _sampled(whole, (40, 10, 10) if setup.tiny else sizes or (None,) * 3)


def dialogs(setup: Setup, train: int | None, validation: int) -> Splits:
    whole = datasets.read(Corpus(name="synthetic" if setup.tiny else "dailydialog"), setup.data)
    return _sampled(whole, (12, 4, 1) if setup.tiny else (train, validation, 1))


def _sampled(whole: Splits, sizes: Sequence[int | None]) -> Splits:
    return {split: sample(whole[split], size) for split, size in zip(SPLITS, sizes, strict=True)}


def saved(task: Splits, file: Path) -> Path:
    """Save the task as a user's file, so that every side of a benchmark reads the same data."""
    with file.open("w", encoding="utf-8") as lines:
        for split, part in task.items():
            for *history, text, label in ((*example.turns, example.label) for example in part):
                row = {"history": history, "text": text, "label": label, "split": split}
                print(json.dumps(row), file=lines)
    return file


def vocabulary(setup: Setup, size: int = 50_000) -> Any:
    turns = (turn for dialog in dialogs(setup, None, 1)["train"] for turn in dialog.turns)
    return scratch.learn_vocabulary(turns, size)


def transformer(setup: Setup, name: str, shape: Shape, words: int = 50_000) -> Pretrained:
    """A Transformer with random weights, which take as long to run as trained ones."""
    torch.manual_seed(0)
    model = scratch.build(TINY if setup.tiny else shape, vocabulary(setup, words), dropout=0.1)
    model.save(setup.scratch / name)
    return Pretrained(
        identity=folder_identity(setup.scratch / name), path=str(setup.scratch / name)
    )


def dialog_model(setup: Setup, kind: str, shape: Shape, words: int = 50_000) -> Pretrained:
    name = f"{kind}-{shape.width}"
    if kind == "encoder-decoder":
        return transformer(setup, name, shape, words)
    tokenizer, shape = vocabulary(setup, words), TINY if setup.tiny else shape
    config = hf.GPT2Config(
        vocab_size=len(tokenizer),
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=shape.heads,
        n_inner=shape.feed_forward,
        **dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id),
    )
    torch.manual_seed(0)
    for part in (hf.GPT2LMHeadModel(config), tokenizer):
        part.save_pretrained(setup.scratch / name)
    return Pretrained(
        identity=folder_identity(setup.scratch / name), path=str(setup.scratch / name)
    )


def tiny_llama(setup: Setup) -> str:
    tokenizer, folder = vocabulary(setup), setup.scratch / "llama"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = hf.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)
    for part in (hf.LlamaForCausalLM(config), tokenizer):
        part.save_pretrained(folder)
    return str(folder)
