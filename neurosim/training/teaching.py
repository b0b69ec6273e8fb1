"""Training one model, from the data set to its file."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from neurosim.data.inputs import Dataset
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import simulate
from neurosim.engine.runner import thread_count
from neurosim.errors import InputError, choice
from neurosim.files import PathLike, check_writable
from neurosim.network.model import Network
from neurosim.simulation.arguments import network_and_inputs
from neurosim.training.ann import Ann
from neurosim.training.codings import ann_coding, snn_coding
from neurosim.training.epochs import Course
from neurosim.training.examples import Splits, dense_batches
from neurosim.training.learner import Learner
from neurosim.training.neurons import Lif
from neurosim.training.rows import without_split_advice
from neurosim.training.session import seeded, torch_session
from neurosim.training.settings import Settings
from neurosim.training.structure import Structure, parse_structure


@dataclass(frozen=True)
class Trained:
    model: Network | Ann = field(repr=False)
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
    settings, is_ann = Settings.of(options), choice("--model", model, ("snn", "ann")) == "ann"
    if is_ann and (unused := settings.pick("steps", "bin") or (settings.spike_penalty and {"spike-penalty": 0})):
        raise InputError(f"an ANN makes one pass and no spikes, so --{next(iter(unused))} is of no use. Leave it out.")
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
    return replace(trained, notes=without_split_advice(test.notes))


@dataclass(frozen=True)
class Place:
    """Where a model and its checkpoint go, if anywhere."""

    file: Path | None = None
    checkpoint: Path | None = None

    @classmethod
    def of(cls, out: PathLike | None, settings: Settings) -> "Place":
        if out is None:
            if settings.resume:
                raise InputError("--resume needs the --out of the training that it continues.")
            return cls()
        file, checkpoint = Path(out), Path(f"{out}.checkpoint")
        if checkpoint.exists() and not (settings.resume or settings.overwrite):
            raise InputError(
                f"{checkpoint} holds an earlier training. Add --resume to continue it, or --overwrite to start anew."
            )
        check_writable(file, settings.overwrite or checkpoint.exists())
        return cls(file, checkpoint)

    def keep(self, model: Network | Ann) -> None:
        if self.file:
            model.save(self.file, overwrite=True)


def structure_for(text: str, splits: Splits, coding: dict[str, Any]) -> Structure:
    labels: list[Any] = [splits.load(split, **coding).labels for split in ("train", "test")]
    return parse_structure(text, splits.shape, 1 + max(int(own.max()) for own in labels))


def teach_ann(
    title: str, structure: Structure, splits: Splits, coding: dict[str, Any], place: Place, device: torch.device
) -> tuple[Ann, Course]:
    settings = splits.settings.but(epochs=splits.settings.ann_epochs or splits.settings.epochs)
    learner = Learner(structure, None, seeded("cpu", settings.seed))
    course = Course(title, learner, splits.examples("train", **coding), coding, settings, device)
    course.complete(place.checkpoint)
    ann = Ann(learner.folded(), splits.options(**coding))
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
    pipeline = Pipeline.unskewed(network, test.real_valued)
    activity = simulate(pipeline, inputs, thread_count(settings.threads), settings.progress)[0]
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
