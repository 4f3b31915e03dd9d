"""The baselines, as a competent user writes them with the libraries' defaults."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetClassifier
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from trainables.data.records import Example, Splits
from trainables.models import dialog_model
from trainables.models.representations import means, source_masks
from trainables.models.tokens import tokenize
from trainables.probes.decoder import DecoderProbe
from trainables.probes.methods import MSP
from trainables.training.batches import padded

Arrays = tuple[np.ndarray, np.ndarray]  # features, and class indices


def _mlp(train: Arrays, dropout: float) -> nn.Module:
    sizes = train[0].shape[1], int(train[1].max()) + 1
    return nn.Sequential(
        nn.Linear(sizes[0], 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, sizes[1])
    )


def skorch_probe(train: Arrays, valid: Arrays, rate: float, dropout: float, epochs: int) -> float:
    """These three return the best epoch's validation accuracy."""
    net = NeuralNetClassifier(
        _mlp(train, dropout),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=rate,
        max_epochs=epochs,
        batch_size=128,
        iterator_train__shuffle=True,
        train_split=predefined_split(Dataset(*valid)),
        verbose=0,
    )
    return 100 * max(net.fit(*train).history[:, "valid_acc"])


def sklearn_probe(train: Arrays, valid: Arrays, rate: float, dropout: float, epochs: int) -> float:
    """It has no dropout, so it does a little less."""
    net = MLPClassifier((128,), learning_rate_init=rate, batch_size=min(128, len(train[1])))
    classes = np.unique(train[1])
    return 100 * max(net.partial_fit(*train, classes=classes).score(*valid) for _ in range(epochs))


def torch_probe(train: Arrays, valid: Arrays, rate: float, dropout: float, epochs: int) -> float:
    net, (x, y) = _mlp(train, dropout), map(torch.from_numpy, train)
    optimizer, scores = torch.optim.Adam(net.parameters(), rate), []
    for _ in range(epochs):
        net.train()
        for batch in torch.randperm(len(y)).split(128):
            optimizer.zero_grad()
            cross_entropy(net(x[batch]), y[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            scores.append(
                (net.eval()(torch.from_numpy(valid[0])).argmax(1).numpy() == valid[1]).mean()
            )
    return 100 * max(scores)


class Frozen:
    """A task, and an encoder that is run whenever a batch of it is needed."""

    def __init__(self, folder: str, task: Splits, dropout: float | None = None) -> None:
        self.model = dialog_model.load(Path(folder), dropout=dropout)
        self.classes = sorted({example.label for example in task["train"]})
        self.rows = {split: list(self._rows(part)) for split, part in task.items()}

    def _rows(self, part: Sequence[Example]) -> Iterator[tuple[Any, int]]:
        for turns, example in zip(
            tokenize(self.model.tokenizer, (e.turns for e in part)), part, strict=True
        ):
            known = example.label in self.classes
            yield (
                self.model.layout.source(turns),
                self.classes.index(example.label) if known else -100,
            )

    def batches(self, split: str, size: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """At random, each padded to its longest: states, source masks and targets."""
        rows = self.rows[split]  # type: ignore[index]
        for batch in torch.randperm(len(rows)).split(size):
            sources, targets = zip(*(rows[n] for n in batch), strict=True)
            ids, mask = padded([source.ids for source in sources])
            with torch.no_grad():
                states = self.model.encoder.eval()(ids, mask.long()).last_hidden_state
            borders = torch.tensor([source.border for source in sources])
            yield states, source_masks(borders, mask.sum(1), ids.shape[1]), torch.tensor(targets)

    def pooled(self, split: str) -> Arrays:
        sides = slice(2) if any(source.border for source, _ in self.rows["train"]) else slice(1)
        parts = [(means(s, m[:, sides]).flatten(1), y) for s, m, y in self.batches(split, 32)]
        features, targets = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        return features[targets >= 0], targets[targets >= 0]


def msp(
    folder: str, task: Splits, rate: float, dropout: float, epochs: int, size: int, seed: int = 0
) -> float:
    """It shares our probe module, so it is spared the vocabulary's logits too."""
    frozen = Frozen(folder, task, dropout)
    torch.manual_seed(seed)
    probe = DecoderProbe(frozen.model, frozen.classes, MSP, dropout)
    optimizer, scores = torch.optim.Adam(probe.parameters(), rate), []
    for _ in range(epochs):
        probe.train()
        for states, masks, targets in frozen.batches("train", size):
            optimizer.zero_grad()
            cross_entropy(probe(states, masks), targets).backward()
            optimizer.step()
        probe.eval()
        with torch.no_grad():
            hits = [probe(s, m).argmax(1) == y for s, m, y in frozen.batches("validation", size)]
        scores.append(100 * float(torch.cat(hits).float().mean()))
    return max(scores)


def trainer(
    folder: str, corpus: Splits, rate: float, size: int, output: Path, seed: int = 0
) -> float:
    """One epoch with an example per response. Returns the validation perplexity."""
    model = dialog_model.load(Path(folder))
    end, layout = model.tokenizer.eos_token_id, model.layout

    def rows(dialogs: Sequence[Example]) -> Iterator[dict[str, list[int]]]:
        for turns in tokenize(model.tokenizer, (dialog.turns for dialog in dialogs)):
            for n in range(1, len(turns)):
                source, response = layout.source(turns[:n]).ids, [*turns[n], end]
                if model.family.kind == "decoder":
                    source, response = source + response, [-100] * len(source) + response
                yield {"input_ids": source, "labels": response}

    valid = list(rows(corpus["validation"]))
    collate = hf.DataCollatorForSeq2Seq(model.tokenizer)
    arguments = hf.TrainingArguments(
        output,
        num_train_epochs=1,
        seed=seed,
        per_device_train_batch_size=size,
        learning_rate=rate,
        lr_scheduler_type="constant",  # as ours, so that the perplexities compare
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    training = hf.Trainer(model.network, arguments, collate, list(rows(corpus["train"])))
    training.remove_callback(hf.PrinterCallback)
    training.train()
    nats = tokens = 0.0
    with torch.no_grad():
        for start in range(0, len(valid), size):
            batch = collate(valid[start : start + size]).to(model.network.device)
            count = int((batch["labels"] != -100).sum())
            nats, tokens = nats + count * float(model.network.eval()(**batch).loss), tokens + count
    return math.exp(nats / tokens)
