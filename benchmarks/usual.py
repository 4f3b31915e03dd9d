"""The baselines, as an expert writes them with the libraries' own tools.

Each has our precision, cached states, batches of like length and fused Adam, stops when ours does,
and reads a dialog in one row if its model is causal.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers.trainer_pt_utils import get_length_grouped_indices

from trainables.data.records import Example, Splits
from trainables.models import dialog_model
from trainables.models.representations import means, source_masks
from trainables.models.text.tokens import tokenize
from trainables.probes.methods import MSP
from trainables.probes.msp.decoder import DecoderProbe
from trainables.training.batches import padded

Batches = Callable[[str], Iterable[tuple[Sequence[Tensor], Tensor]]]  # a split's inputs and targets


class Run(NamedTuple):
    learning_rate: float
    dropout: float
    seed: int
    batch_size: int
    max_epochs: int
    patience: int
    precision: str


class Scores(NamedTuple):
    """Accuracies of the best epoch. Only a replicate is tested."""

    validation: float
    test: float = math.nan


def _autocast(precision: str) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")


class Cached:
    """A task, run through the frozen encoder once."""

    def __init__(self, folder: str, task: Splits, precision: str) -> None:
        self.folder, self.classes = folder, sorted({example.label for example in task["train"]})
        model = dialog_model.load(Path(folder))
        self.states: dict[str, list[Tensor]] = {}
        self.spans: dict[str, Tensor] = {}  # [examples, 2]: the border and the length
        self.targets: dict[str, Tensor] = {}
        number = {label: n for n, label in enumerate(self.classes)}
        for split, part in task.items():
            dialogs = tokenize(model.tokenizer, (example.turns for example in part))
            sources = [model.layout.source(turns) for turns in dialogs]
            self.spans[split] = torch.tensor([(s.border, len(s.ids)) for s in sources])
            self.targets[split] = torch.tensor([number.get(e.label, -100) for e in part])
            found = {}
            for batch in self.spans[split][:, 1].argsort().split(32):
                ids, mask = padded([sources[n].ids for n in batch])
                with torch.no_grad(), _autocast(precision):
                    states = model.encoder.eval()(ids, mask.long()).last_hidden_state
                states = states.bfloat16() if precision == "bf16" else states
                found |= {
                    int(n): row[real] for n, row, real in zip(batch, states, mask, strict=True)
                }
            self.states[split] = [found[n] for n in range(len(sources))]
        sides = slice(2) if self.spans["train"][:, 0].any() else slice(1)
        self.pooled = {
            split: torch.cat(
                [
                    means(states, masks[:, sides]).flatten(1)
                    for batch in torch.arange(len(part)).split(32)
                    for states, masks in [self.padded(split, batch)]
                ]
            )
            for split, part in task.items()
        }

    def padded(self, split: str, batch: Tensor) -> tuple[Tensor, Tensor]:
        states = pad_sequence([self.states[split][n] for n in batch.tolist()], batch_first=True)
        borders, lengths = self.spans[split][batch].T
        return states, source_masks(borders, lengths, states.shape[1])


def mlp(data: Cached, run: Run, *, tested: bool = False) -> Scores:
    def batches(split: str) -> Iterator[tuple[list[Tensor], Tensor]]:
        x, y = data.pooled[split], data.targets[split]
        if split != "train":
            yield [x], y
            return
        yield from (([x[rows]], y[rows]) for rows in torch.randperm(len(y)).split(run.batch_size))

    torch.manual_seed(run.seed)
    hidden = nn.Linear(data.pooled["train"].shape[1], 128), nn.ReLU(), nn.Dropout(run.dropout)
    return _fit(nn.Sequential(*hidden, nn.Linear(128, len(data.classes))), batches, run, tested)


def msp(data: Cached, run: Run, *, tested: bool = False) -> Scores:
    """It shares our probe module, so it is spared the vocabulary's logits too."""

    def batches(split: str) -> Iterator[tuple[Sequence[Tensor], Tensor]]:
        lengths = data.spans[split][:, 1]
        order = lengths.argsort()
        if split == "train":  # as `Trainer` groups them
            order = torch.tensor(get_length_grouped_indices(lengths.tolist(), run.batch_size))
        for batch in order.split(run.batch_size):
            yield data.padded(split, batch), data.targets[split][batch]

    model = dialog_model.load(Path(data.folder), dropout=run.dropout)
    torch.manual_seed(run.seed)
    probe = DecoderProbe(model, data.classes, MSP, run.dropout)
    if run.precision == "bf16":  # on a CPU it is the faster, and ours has it too
        probe.decoder.set_attn_implementation("eager")
    return _fit(probe, batches, run, tested)


def _fit(probe: nn.Module, batches: Batches, run: Run, tested: bool) -> Scores:
    @torch.no_grad()
    def judged(split: str) -> tuple[float, float]:
        probe.eval()
        with _autocast(run.precision):
            pairs = [(probe(*inputs).float(), targets) for inputs, targets in batches(split)]
        logits, targets = map(torch.cat, zip(*pairs, strict=True))
        accuracy = 100 * float((logits.argmax(1) == targets).float().mean())
        return accuracy, float(cross_entropy(logits, targets))

    optimizer = torch.optim.Adam(probe.parameters(), run.learning_rate, fused=True)
    best, least_loss, improved, weights = (-1.0, 0.0), math.inf, 0, {}
    for epoch in range(run.max_epochs):
        probe.train()
        for inputs, targets in batches("train"):
            optimizer.zero_grad()
            with _autocast(run.precision):
                loss = cross_entropy(probe(*inputs), targets)
            loss.backward()
            optimizer.step()
        accuracy, val_loss = judged("validation")
        if accuracy > best[0] or val_loss < least_loss:
            improved, least_loss = epoch, min(val_loss, least_loss)
        if (accuracy, -val_loss) > best:
            best = accuracy, -val_loss
            weights = {k: v.clone() for k, v in probe.state_dict().items()} if tested else {}
        if epoch - improved >= run.patience:
            break
    if not tested:
        return Scores(best[0])
    probe.load_state_dict(weights)
    return Scores(best[0], judged("test")[0])


def trainer(folder: str, corpus: Splits, run: Run, output: Path) -> float:
    """Returns the validation perplexity. A batch has `batch_size` responses, on average."""
    model = dialog_model.load(Path(folder), dropout=run.dropout)
    end, layout = model.tokenizer.eos_token_id, model.layout
    causal = model.family.kind == "decoder"

    def rows(dialogs: Sequence[Example]) -> Iterator[dict[str, list[int]]]:
        for turns in tokenize(model.tokenizer, (dialog.turns for dialog in dialogs)):
            if causal:
                first, ids = len(layout.source(turns[:1]).ids), layout.source(turns).ids.tolist()
                yield {"input_ids": ids, "labels": [-100] * first + ids[first:]}
            else:
                for n in range(1, len(turns)):
                    yield {
                        "input_ids": layout.source(turns[:n]).ids.tolist(),
                        "labels": [*turns[n], end],
                    }

    train, valid = (list(rows(corpus[split])) for split in ("train", "validation"))
    responses = sum(len(dialog.turns) - 1 for dialog in corpus["train"])
    size = max(1, round(run.batch_size * len(train) / responses))
    arguments = hf.TrainingArguments(
        output,
        num_train_epochs=run.max_epochs,
        seed=run.seed,
        per_device_train_batch_size=size,
        learning_rate=run.learning_rate,
        lr_scheduler_type="constant",  # as ours, so that the perplexities compare
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        bf16=run.precision == "bf16",
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    if run.precision == "bf16":
        model.network.set_attn_implementation("eager")
    collate = hf.DataCollatorForSeq2Seq(model.tokenizer)
    training = hf.Trainer(model.network, arguments, collate, train)
    training.remove_callback(hf.PrinterCallback)
    training.train()
    return _perplexity(model.network, valid, collate, size)


@torch.no_grad()
def _perplexity(network: Any, rows: list[dict[str, list[int]]], collate: Any, size: int) -> float:
    rows = sorted(rows, key=lambda row: len(row["input_ids"]))
    nats = tokens = 0.0
    for start in range(0, len(rows), size):
        batch = collate(rows[start : start + size])
        count = int((batch["labels"] != -100).sum())
        nats, tokens = nats + count * float(network.eval()(**batch).loss), tokens + count
    return math.exp(nats / tokens)
