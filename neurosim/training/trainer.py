"""Training one model by back-propagation or STBP, from the data set to its checkpoints and its file."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosim.common.files import PathLike, check_writable, release
from neurosim.common.messages import Option, respelt, with_options
from neurosim.data.dataset import Dataset
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import simulate, thread_count
from neurosim.errors import InputError, checked_choice
from neurosim.experiment.config import network_and_inputs
from neurosim.network.model import Network
from neurosim.training.ann import TrainedAnn, restore, store
from neurosim.training.chain import Chain, per_output, weigh
from neurosim.training.settings import RECIPE, STBP, TrainingSettings, check_memory, seeded, torch_session
from neurosim.training.splits import Examples, Splits, ann_coding, dense_batches, encoded, snn_coding
from neurosim.training.structure import Structure, parse_structure

# The leaky neuron of STBP, for all steps at once. A tensor's rows are its steps, and within each step its samples.


class Lif(NamedTuple):
    decay: float
    threshold: float
    surrogate_width: float
    steps: int

    def fire(self, current: Tensor, is_still: bool) -> Tensor:
        """A current that `is_still` has the rows of one step, and acts in every step."""
        spikes: Tensor = _Fire.apply(current, self, is_still)  # type: ignore[no-untyped-call]
        return spikes

    def per_step(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.chunk(self.steps)


def over_steps(like: Tensor, steps: int) -> Tensor:
    """An empty tensor with `steps` times the rows."""
    layout = torch.channels_last if like.ndim == 4 else torch.contiguous_format
    return torch.empty((len(like) * steps, *like.shape[1:]), dtype=like.dtype, device=like.device, memory_format=layout)


class _Fire(torch.autograd.Function):
    """u[t] = decay u[t-1] (1 - o[t-1]) + x[t], and o[t] = (u[t] >= threshold).

    Autograd would keep five tensors for each step and pass over each several times. This keeps two.
    """

    @staticmethod
    def forward(ctx: Any, current: Tensor, lif: Lif, is_still: bool) -> Tensor:
        inputs = [current] * lif.steps if is_still else lif.per_step(current)
        potentials, spikes = over_steps(inputs[0], lif.steps), over_steps(inputs[0], lif.steps)
        kept = over_steps(inputs[0], 1).zero_()
        for x, u, o in zip(inputs, lif.per_step(potentials), lif.per_step(spikes), strict=True):
            torch.add(x, kept, alpha=lif.decay, out=u)
            torch.ge(u, lif.threshold, out=o)
            torch.addcmul(u, u, o, value=-1, out=kept)
        ctx.lif, ctx.is_still = lif, is_still
        ctx.save_for_backward(potentials, spikes)
        return spikes

    @staticmethod
    def backward(ctx: Any, from_above: Tensor) -> tuple[Tensor, None, None]:
        lif, (potentials, spikes) = ctx.lif, ctx.saved_tensors
        half, height = lif.surrogate_width / 2, 1 / lif.surrogate_width
        steps = list(zip(*map(lif.per_step, (from_above, potentials, spikes)), strict=True))
        later = torch.zeros_like(steps[0][1])
        gradient = later.clone() if ctx.is_still else torch.empty_like(potentials)
        for t, (direct, u, o) in reversed(list(enumerate(steps))):
            of_spike = torch.addcmul(direct, later, u, value=-lif.decay)
            # The gradient of a clamp is the rectangular window, in one pass.
            windowed = torch.ops.aten.hardtanh_backward(of_spike, u, lif.threshold - half, lif.threshold + half)
            unreset = torch.addcmul(later, later, o, value=-1, out=of_spike)
            now = later if ctx.is_still else lif.per_step(gradient)[t]
            later = torch.add(windowed if height == 1 else windowed.mul_(height), unreset, alpha=lif.decay, out=now)
            if ctx.is_still:
                gradient += later
        return gradient, None, None


LABEL_SMOOTHING = 0.1
"""It also bounds the scores, which a converted network must tell apart by firing rate."""
_NORM_MOMENTUM = 0.05


class Learner(nn.Module):
    """An SNN of `lif` neurons, or without them an ANN of ReLUs."""

    def __init__(self, structure: Structure, lif: Lif | None, generator: torch.Generator) -> None:
        super().__init__()
        self.structure, self.lif = structure, lif
        self.weights = nn.ParameterList(
            (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(math.prod(shape[1:]))
            for shape in structure.weight_shapes
        )
        norms = [(nn.BatchNorm2d if layer.kernel else nn.BatchNorm1d)(layer.width) for layer in structure.layers]
        self.norms = nn.ModuleList(norms)
        if lif:
            # The surrogate's window must catch many potentials from the start, whatever the threshold.
            for norm in norms:
                nn.init.constant_(norm.weight, lif.threshold)
            nn.init.constant_(norms[-1].weight, lif.threshold / 4)
            nn.init.constant_(norms[-1].bias, lif.threshold / 4)

    def before_update(self, updates: int) -> None:
        """Batch norm starts with plain means, so that its initial statistics leave no trace in a short training."""
        for norm in self.norms:
            norm.momentum = max(1 / (updates + 1), _NORM_MOMENTUM)  # type: ignore[assignment]

    def forward(self, values: Tensor, is_still: bool) -> list[Tensor]:
        """What each layer puts out. Input that `is_still` is weighted once, and not in each step."""
        outputs: list[Tensor] = []
        for layer, weight, norm in zip(self.structure.layers, self.weights, self.norms, strict=True):
            values = norm(weigh(layer, values, weight, None))
            if self.lif:
                values = self.lif.fire(values, is_still and not outputs)
            elif len(outputs) + 1 < len(self.norms):
                values = values.relu_()
            outputs.append(values)
        return outputs

    def scores(self, outputs: list[Tensor]) -> Tensor:
        """For an SNN, the firing rates."""
        return torch.unflatten(outputs[-1], 0, (self.lif.steps, -1)).mean(0) if self.lif else outputs[-1]

    def loss(self, outputs: list[Tensor], labels: Tensor, spike_penalty: float) -> Tensor:
        scores = self.scores(outputs)
        if not self.lif:
            return functional.cross_entropy(scores, labels, label_smoothing=LABEL_SMOOTHING)
        loss = (scores - functional.one_hot(labels, scores.shape[1])).square().sum(1).mean() / 2
        if spike_penalty and (hidden := outputs[:-1]):
            loss = loss + spike_penalty * sum(map(torch.sum, hidden)) / sum(map(torch.numel, hidden))
        return loss

    @torch.no_grad()
    def folded(self) -> Chain:
        """With each batch norm as part of the weights and a bias."""
        weights, biases = [], []
        for weight, module in zip(self.weights, self.norms, strict=True):
            norm = module.state_dict()
            factor = norm["weight"] / (norm["running_var"] + module.eps).sqrt()
            weights.append(per_output(factor, weight).cpu())
            biases.append((norm["bias"] - factor * norm["running_mean"]).cpu())
        return Chain(self.structure, weights, biases)


WARM_UP = 0.15
"""The share of training in which the learning rate rises to its peak. It then falls in a line to 0."""
WEIGHT_DECAY = 0.05
_BYTES_PER_NEURON = 16
"""At the least, in each step: what the backward pass keeps of it, and a gradient."""
_START_ANEW = with_options("Start anew with {overwrite:True}, without {resume:True}.")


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
    settings: TrainingSettings
    device: torch.device

    def __post_init__(self) -> None:
        self.learner.to(self.device)
        self.training, self.validation = self.examples.held_out()
        rows = len(self._batches(self.training)[0]) * self.coding["steps"]
        neurons = sum(map(math.prod, self.learner.structure.shapes))
        if self.device.type == "cpu":
            check_memory("a batch", rows * neurons * _BYTES_PER_NEURON, with_options("Lower {batch_size} or {steps}."))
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
                "Repeat the options that it was made with. Or: ",
                _START_ANEW,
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
            raise InputError(
                f"training diverged in epoch {epoch + 1}. ", with_options("Lower {learning_rate}, or scale the input.")
            )
        return float(total) / len(batches)

    @torch.no_grad()
    def _validate(self) -> float:
        self.learner.eval()
        generator, right = seeded(self.device, self.settings.seed, 3), 0
        for batch in self._batches(self.validation):
            outputs, labels = self._forward(batch, generator)
            right += int((self.learner.scores(outputs).argmax(1) == labels).sum())
        return right / len(self.validation)


@dataclass(frozen=True)
class Trained:
    model: Network | TrainedAnn = field(repr=False)
    accuracy: float
    """On the test split. For an SNN it is the engine's, in floating point."""
    samples: int
    history: list[dict[str, float]] = field(repr=False)
    """Each epoch's `loss` and `validation_accuracy`."""
    spikes: dict[str, int] = field(default_factory=dict)
    """Each layer's total on the test split, in the engine."""
    trainer_spikes: dict[str, int] = field(default_factory=dict)
    """The same in the trainer's forward pass."""
    notes: list[str] = field(default_factory=list)
    """On how the test data was read."""


def train_model(text: str, data: Any, model: str, out: PathLike | None, options: dict[str, Any]) -> Trained:
    settings, is_ann = TrainingSettings.of(options), checked_choice(Option("model"), model, ("snn", "ann")) == "ann"
    if is_ann and (unused := settings.pick("steps", "bin") or (settings.spike_penalty and {"spike_penalty": 0})):
        raise InputError(
            "an ANN makes one pass and no spikes, so ", Option(next(iter(unused))), " is of no use. Leave it out."
        )
    place, splits = Place.of(out, settings), Splits(data, settings)
    with torch_session(settings) as device:
        coding = (ann_coding if is_ann else snn_coding)(splits, settings.encoding)
        structure, test = structure_for(text, splits, coding), splits.load("test", **coding)
        test.for_inputs({"input": splits.shape})
        if is_ann:
            ann, course = teach_ann("ANN", structure, splits, coding, place, device)
            trained = Trained(ann, ann.accuracy(test), test.samples, course.history)
        else:
            network, course = teach_snn("STBP", structure, splits, coding, place, device)
            trained = _tested(network, course, test, splits)
    return replace(trained, notes=list(map(respelt, test.notes)))


@dataclass(frozen=True)
class Place:
    """Where a model and its checkpoint go, if anywhere."""

    file: Path | None = None
    checkpoint: Path | None = None

    @classmethod
    def of(cls, out: PathLike | None, settings: TrainingSettings) -> "Place":
        if out is None:
            if settings.resume:
                raise InputError(with_options("{resume:True} needs the {out} of the training that it continues."))
            return cls()
        file, checkpoint = Path(out), Path(f"{out}.checkpoint")
        if checkpoint.exists() and not (settings.resume or settings.overwrite):
            raise InputError(
                f"{checkpoint} holds an earlier training. ",
                with_options("Add {resume:True} to continue it, or {overwrite:True} to start anew."),
            )
        check_writable(file, settings.overwrite or checkpoint.exists())
        return cls(file, checkpoint)

    def keep(self, model: Network | TrainedAnn) -> None:
        if self.file:
            model.save(self.file, overwrite=True)


def structure_for(text: str, splits: Splits, coding: dict[str, Any]) -> Structure:
    labels: list[Any] = [splits.load(split, **coding).labels for split in ("train", "test")]
    return parse_structure(text, splits.shape, 1 + max(int(own.max()) for own in labels))


def teach_ann(
    title: str, structure: Structure, splits: Splits, coding: dict[str, Any], place: Place, device: torch.device
) -> tuple[TrainedAnn, Course]:
    settings = splits.settings.but(epochs=splits.settings.ann_epochs or splits.settings.epochs)
    learner = Learner(structure, None, seeded("cpu", settings.seed))
    course = Course(title, learner, splits.examples("train", **coding), coding, settings, device)
    course.complete(place.checkpoint)
    ann = TrainedAnn(learner.folded(), splits.options(**coding))
    place.keep(ann)
    return ann, course


def teach_snn(
    title: str, structure: Structure, splits: Splits, coding: dict[str, Any], place: Place, device: torch.device
) -> tuple[Network, Course]:
    settings = splits.settings
    lif = Lif(settings.decay, settings.threshold, settings.surrogate_width, coding["steps"])
    learner = Learner(structure, lif, seeded("cpu", settings.seed))
    course = Course(title, learner, splits.examples("train", **coding), coding, settings, device)
    course.complete(place.checkpoint)
    chain = learner.folded()
    network = splits.remembered_by(chain.network(title, lif.decay, threshold=lif.threshold), **coding)
    place.keep(network)
    return network, course


def _tested(network: Network, course: Course, test: Dataset, splits: Splits) -> Trained:
    settings, inputs = splits.settings, network_and_inputs(network, test)[1]
    settings.log(f"Testing on {test.samples:,} samples.")
    deployed = DeployedNetwork.unscheduled(network, test.real_valued)
    activity = simulate(deployed, inputs, thread_count(settings.threads), settings.progress)[0]
    accuracy = float((activity.classify()[0] == test.labels).mean())
    own = _own_spikes(course.learner.cpu().eval(), test)
    return Trained(network, accuracy, test.samples, course.history, activity.layer_spikes(), own)


@torch.no_grad()
def _own_spikes(learner: Learner, test: Dataset) -> dict[str, int]:
    """On the CPU, as a GPU may multiply in fewer bits."""
    totals: Counter[str] = Counter()
    shapes = learner.structure.shapes
    for batch in dense_batches(test, shapes[0], max(map(math.prod, shapes))):
        outputs = learner(batch.transpose(0, 1).flatten(0, 1), False)
        totals.update({name: int(x.sum()) for name, x in zip(learner.structure.names, outputs, strict=True)})
    return dict(totals)
