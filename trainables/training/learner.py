"""One module in training: its curve, its best epoch, when it stops, and its checkpoint."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from trainables.training.progress import typical_epochs

Epoch = dict[str, float]  # train_loss, val_loss and, for a classifier, val_accuracy and `figure`


@dataclass(eq=False)
class Learner:
    module: nn.Module
    learning_rate: float
    max_epochs: int
    patience: int
    keeps_best: bool  # a search trial needs only its figures
    curve: list[Epoch] = field(default_factory=list)
    diverged: bool = False
    best: dict[str, Tensor] = field(default_factory=dict)
    adam: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # by parameter name
    figure: str = "val_accuracy"  # chooses the best epoch, if the curve has this figure
    seed: int = 0
    dropout: float = 0.0  # for a stack, which applies it in place of the module
    steps: int = 0  # taken so far in the current epoch
    resume: dict[str, Tensor] = field(default_factory=dict)  # that epoch's loss and random state

    @property
    def position(self) -> tuple[int, int]:
        return len(self.curve), self.steps

    @property
    def weights(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.module.named_parameters() if p.requires_grad}

    @property
    def state(self) -> dict[str, Tensor]:
        """All that training changes: the weights, and buffers such as batch normalization's."""
        stored = self.module.state_dict().keys()
        buffers = {name: buffer for name, buffer in self.module.named_buffers() if name in stored}
        return buffers | self.weights

    @property
    def best_epoch(self) -> int:
        """The epoch with the best `figure`, from 1. Ties go to the lower loss, then the earlier."""
        ranks = [(-epoch.get(self.figure, 0), epoch["val_loss"]) for epoch in self.curve]
        return ranks.index(min(ranks)) + 1

    @property
    def finished(self) -> bool:
        """True at `max_epochs`, or once neither figure nor loss improves for `patience` epochs."""
        if self.diverged or not self.curve:
            return self.diverged or self.max_epochs == 0
        return len(self.curve) >= min(self.max_epochs, self._last_improved + self.patience)

    @property
    def likely_epochs(self) -> float:
        return typical_epochs(self.max_epochs, self.patience, self._last_improved)

    @property
    def _last_improved(self) -> int:
        if not self.curve:
            return 0
        scores = [epoch.get(self.figure, 0) for epoch in self.curve]
        losses = [epoch["val_loss"] for epoch in self.curve]
        return max(scores.index(max(scores)), losses.index(min(losses))) + 1

    def record(self, epoch: Epoch) -> None:
        self.steps, self.resume = 0, {}
        if not all(map(math.isfinite, epoch.values())):
            self.diverged = True
            return
        self.curve.append(epoch)
        if self.keeps_best and self.best_epoch == len(self.curve):
            self.best = {name: p.detach().to("cpu", copy=True) for name, p in self.state.items()}

    def detach(self) -> None:
        """Give the learner its own copies of tensors that were views of a stack."""
        for name, weight in self.weights.items():
            weight.data = weight.data.clone()
            self.adam[name] = {key: value.clone() for key, value in self.adam[name].items()}

    @torch.no_grad()
    def restore_best(self) -> None:
        state = self.state
        for name, tensor in self.best.items():
            state[name].copy_(tensor)

    def result(self) -> dict[str, Any]:
        result = {"diverged": self.diverged, "finished": self.finished, "curve": self.curve}
        if self.diverged:
            return result
        return result | {"best_epoch": self.best_epoch} | self.curve[self.best_epoch - 1]

    def save(self, file: Path) -> None:
        """Save all that resuming needs. Between epochs, the random state follows from the seed."""
        groups: dict[str, Mapping[str, Tensor]] = {"weights": self.state, "best": self.best}
        groups["resume"] = self.resume
        groups |= {f"adam:{name}": state for name, state in self.adam.items()}
        tensors = {
            f"{group}|{name}": tensor.detach().cpu().contiguous()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        save_file(tensors, file, {"curve": json.dumps(self.curve), "steps": str(self.steps)})

    @torch.no_grad()
    def load(self, file: Path) -> None:
        weights = self.state
        with safe_open(file, "pt") as saved:
            self.curve = json.loads(saved.metadata()["curve"])
            self.steps = int(saved.metadata().get("steps", 0))
            for key in saved.keys():  # noqa: SIM118 (it is no dict)
                group, name = key.split("|")
                tensor = saved.get_tensor(key).clone()
                if group == "weights":
                    weights[name].copy_(tensor)
                elif group.startswith("adam:"):
                    self.adam.setdefault(group.removeprefix("adam:"), {})[name] = tensor
                else:
                    (self.best if group == "best" else self.resume)[name] = tensor
