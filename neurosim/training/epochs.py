"""The training loop, and its checkpoints."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from neurosim.errors import InputError
from neurosim.files import release
from neurosim.training.examples import Examples, encoded
from neurosim.training.learner import Learner
from neurosim.training.session import check_memory, seeded
from neurosim.training.settings import RECIPE, STBP, Settings
from neurosim.training.storage import restore, store

WARM_UP = 0.15
"""The share of training in which the learning rate rises to its peak. It then falls in a line to 0."""
WEIGHT_DECAY = 0.05
_BYTES_PER_NEURON = 16
"""At the least, in each step: what the backward pass keeps of it, and a gradient."""
_START_ANEW = "Start anew with --overwrite, without --resume."


def augmented(values: Tensor, shift: int, mirror: bool, generator: torch.Generator) -> Tensor:
    """Each of [samples, steps, channels, height, width] moved by up to `shift` pixels, and half of them mirrored."""
    n, (height, width), device = len(values), values.shape[-2:], values.device
    if mirror:
        chosen = torch.rand(n, 1, 1, 1, 1, generator=generator, device=device) < 0.5
        values = torch.where(chosen, values.flip(-1), values)
    if not shift:
        return values
    top, left = torch.randint(2 * shift + 1, (2, n), generator=generator, device=device)
    windows = functional.pad(values, [shift] * 4).unfold(3, height, 1).unfold(4, width, 1)
    return windows[torch.arange(n, device=device), :, :, top, left]


@dataclass
class Course:
    """Each epoch's randomness depends only on the seed and its number, so a resumed course ends as an unbroken one."""

    title: str
    learner: Learner
    examples: Examples
    coding: dict[str, Any]
    settings: Settings
    device: torch.device

    def __post_init__(self) -> None:
        self.learner.to(self.device)
        self.training, self.validation = self.examples.held_out()
        rows = len(self._batches(self.training)[0]) * self.coding["steps"]
        neurons = sum(map(math.prod, self.learner.structure.shapes))
        if self.device.type == "cpu":
            check_memory("a batch", rows * neurons * _BYTES_PER_NEURON, "Lower --batch-size or --steps.")
        self.history: list[dict[str, float]] = []
        groups = [
            {"params": list(self.learner.weights), "weight_decay": WEIGHT_DECAY},
            {"params": list(self.learner.norms.parameters()), "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)

    def complete(self, checkpoint: Path | None) -> None:
        identity = self._identity() if checkpoint else {}
        if checkpoint and self.settings.resume and checkpoint.exists():
            self._resume(checkpoint, identity)
        while len(self.history) < self.settings.epochs:
            started = time.perf_counter()
            loss, accuracy = self._learn(), self._validate()
            self.history.append({"loss": loss, "validation_accuracy": accuracy})
            if checkpoint:
                state = {"learner": self.learner.state_dict(), "optimiser": self.optimiser.state_dict()}
                store(checkpoint, "checkpoint", {"identity": identity, "history": self.history, **state}, True)
            self.settings.log(
                f"{self.title}, epoch {len(self.history)} of {self.settings.epochs}: loss {loss:.4f}, "
                f"validation accuracy {accuracy:.2%}, {time.perf_counter() - started:.1f} s"
            )

    def _identity(self) -> dict[str, Any]:
        """All that the outcome depends on."""
        model = {"model": "snn" if self.learner.lif else "ann", "structure": self.learner.structure.model_dump_json()}
        options = self.settings.pick(*RECIPE, *(STBP if self.learner.lif else ())) | self.coding
        return model | options | {"training data": self.examples.digest()}

    def _resume(self, checkpoint: Path, identity: dict[str, Any]) -> None:
        saved = restore(checkpoint, "checkpoint", _START_ANEW)
        release(checkpoint)
        if changed := [key for key in identity | saved["identity"] if saved["identity"].get(key) != identity.get(key)]:
            raise InputError(
                f"{checkpoint}: it differs from this training in its {changed[0].replace('_', ' ')}. "
                f"Repeat the options that it was made with. Or: {_START_ANEW}"
            )
        self.learner.load_state_dict(saved["learner"])
        self.optimiser.load_state_dict(saved["optimiser"])
        self.history = saved["history"]
        self.settings.log(f"{self.title}: resuming after epoch {len(self.history)}.")

    def _batches(self, indices: Tensor) -> tuple[Tensor, ...]:
        """None is smaller than the batch size, as batch norm needs several samples."""
        return indices.tensor_split(max(1, len(indices) // self.settings.batch_size))

    def _forward(self, indices: Tensor, generator: torch.Generator) -> tuple[list[Tensor], Tensor]:
        values, labels = (part.to(self.device) for part in self.examples.take(indices))
        if self.learner.training and values.ndim == 5:
            shift = min(values.shape[-2:]) // 16 if self.settings.shift is None else self.settings.shift
            values = augmented(values, shift, self.settings.mirror, generator)
        return self.learner(*encoded(values, self.coding["encoding"], self.coding["steps"], generator)), labels

    def _learn(self) -> float:
        settings, epoch = self.settings, len(self.history)
        order = torch.randperm(len(self.training), generator=seeded("cpu", settings.seed, 1, epoch))
        batches, generator = self._batches(self.training[order]), seeded(self.device, settings.seed, 2, epoch)
        total = torch.zeros((), device=self.device)
        self.learner.train()
        for i, batch in enumerate(batches):
            done = (epoch + (i + 0.5) / len(batches)) / settings.epochs
            for group in self.optimiser.param_groups:
                group["lr"] = settings.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            self.learner.before_update(epoch * len(batches) + i)
            loss = self.learner.loss(*self._forward(batch, generator), settings.spike_penalty)
            self.optimiser.zero_grad()
            torch.autograd.backward(loss)
            self.optimiser.step()
            total += loss.detach()
            if settings.progress:
                settings.progress(i + 1, len(batches))
        if not math.isfinite(total) or not all(x.isfinite().all() for x in self.learner.state_dict().values()):
            raise InputError(f"training diverged in epoch {epoch + 1}. Lower --learning-rate, or scale the input.")
        return float(total) / len(batches)

    @torch.no_grad()
    def _validate(self) -> float:
        self.learner.eval()
        generator, right = seeded(self.device, self.settings.seed, 3), 0
        for batch in self._batches(self.validation):
            outputs, labels = self._forward(batch, generator)
            right += int((self.learner.scores(outputs).argmax(1) == labels).sum())
        return right / len(self.validation)
