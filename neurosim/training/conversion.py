"""Converting an ANN to an SNN for a chip, and what that then achieves and costs by its number of steps."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from neurosim.api import run
from neurosim.common.files import PathLike, check_writable, write_whole
from neurosim.common.messages import Option
from neurosim.data.dataset import Dataset
from neurosim.data.options import bin_ns
from neurosim.deploy.deployment import Numerics
from neurosim.engine.noc.simulator import TimingModel
from neurosim.errors import InputError, checked_choice
from neurosim.experiment.config import ChipLike
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.mapping.search.goal import MapperGoal
from neurosim.network.model import Network
from neurosim.results.schema import Result
from neurosim.training.ann import AnnLike, MeasuredAnn, TrainedAnn, fitted_to, opened, verdicts_on
from neurosim.training.chain import Chain, weigh
from neurosim.training.rows import ModelRow, as_json
from neurosim.training.settings import EVENT_OPTIONS, RUN_OPTIONS, TrainingSettings, seeded, torch_session
from neurosim.training.splits import FOR_CONVERTED, Splits, choose, encoded
from neurosim.training.structure import LayerSpec, Structure

# From an ANN's weights to those of integrate-and-fire neurons with a threshold of 1, a layer at a time.
#
# Each layer is fitted on the spikes that the converted layers before it really send, so it makes up for their errors.


START = 0.5
"""Starting half way to the threshold rounds a spike count to the nearest whole number, not down."""
THRESHOLD_FACTORS = (1.4, 1.2, 1.0, 0.85, 0.7, 0.55, 0.4, 0.3)
OUTPUT_FLOORS = (0.0, 0.15, 0.3)
"""The output neurons may ignore scores below such a share of the percentile."""
_KEPT_SPIKES = 2**28
_CHUNK_VALUES = 2**21
_TUNING_VALUES = 2**23


def calibration_samples(structure: Structure, steps: int) -> int:
    """As many as keep one layer's spikes, at a byte each, within a fixed memory."""
    return int(np.clip(_KEPT_SPIKES // (steps * max(map(math.prod, structure.shapes))), 32, 2048))


@dataclass(frozen=True)
class Calibrator:
    encoding: str
    steps: int
    subtracts: bool
    percentile: float

    @torch.no_grad()
    def converted(self, ann: Chain, frames: Tensor, generator: torch.Generator) -> Chain:
        """`frames` is [samples, 1, ...]."""
        size = max(1, _CHUNK_VALUES // (self.steps * max(map(math.prod, ann.structure.shapes))))
        chunks = torch.split(frames, size)
        exact = [chunk[:, 0].float() for chunk in chunks]
        arriving = [encoded(chunk, self.encoding, self.steps, generator)[0] for chunk in chunks]
        weights, biases, scale = [], [], 1.0
        for i, layer in enumerate(ann.structure.layers):
            weight, bias, is_last = ann.weights[i], ann.biases[i], i + 1 == len(ann.weights)
            if is_last and len(weight) > 1:
                # The class depends only on the differences between scores, and this makes the highest positive.
                weight, bias = weight - weight.mean(0), bias - bias.mean()
            exact = [weigh(layer, values, weight, bias).relu_() for values in exact]
            weight = weight * scale
            fit = _LayerFit(self, layer, weight, bias, arriving, exact)
            threshold, shift, scale, _ = fit.for_output() if is_last else fit.for_hidden()
            weights.append(weight / threshold)
            biases.append((bias + shift.flatten()) / threshold)
            arriving = [self.spikes((current + shift) / threshold).flatten(0, 1) for current in fit.currents()]
        return Chain(ann.structure, weights, biases)

    def _firing(self, currents: Tensor, threshold: float) -> Iterator[Tensor]:
        """`currents` is [steps, samples, ...]. Each step's spikes are overwritten by the next."""
        potential, fired = torch.full_like(currents[0], START * threshold), torch.empty_like(currents[0])
        for current in currents:
            yield torch.ge(potential.add_(current), threshold, out=fired)
            if self.subtracts:
                potential.sub_(fired, alpha=threshold)
            else:
                potential.addcmul_(potential, fired, value=-1)

    def spikes(self, currents: Tensor) -> Tensor:
        return torch.stack([fired.bool() for fired in self._firing(currents, 1.0)])

    def rates(self, currents: Tensor, threshold: float) -> Tensor:
        count = torch.zeros_like(currents[0])
        for fired in self._firing(currents, threshold):
            count += fired
        return count / self.steps


class _WeightFit(NamedTuple):
    """In the units of the ANN's activations."""

    threshold: float
    shift: Tensor
    """Of each channel's bias."""
    unit: float
    """What a spike in every step stands for."""
    error: float = math.inf


@dataclass(frozen=True)
class _LayerFit:
    neurons: Calibrator
    layer: LayerSpec
    weight: Tensor
    bias: Tensor
    arriving: list[Tensor]
    exact: list[Tensor]

    def currents(self) -> Iterator[Tensor]:
        for values, exact in zip(self.arriving, self.exact, strict=True):
            current = weigh(self.layer, values.float(), self.weight, self.bias)
            yield torch.unflatten(current, 0, (-1, len(exact))).expand(self.neurons.steps, *exact.shape)

    def _peak(self) -> float:
        """A percentile and not the maximum, so that one outlier does not slow every neuron down."""
        active = torch.cat([exact[exact > 0] for exact in self.exact]).cpu().numpy()
        return float(np.percentile(active, self.neurons.percentile)) if active.size else 1.0

    def for_hidden(self) -> _WeightFit:
        """The threshold that comes nearest to the ANN's activations, once the rest is compensated for it."""
        n_chunks = math.ceil(_TUNING_VALUES / (self.neurons.steps * self.exact[0].numel()))
        trials, peak = list(itertools.islice(self._pairs(), n_chunks)), self._peak()
        no_shift = torch.zeros_like(self.bias).reshape(-1, *[1] * (self.exact[0].ndim - 2))
        fits = [_WeightFit(factor * peak, no_shift, factor * peak) for factor in THRESHOLD_FACTORS]
        for _ in range(2):
            fits = [self._compensated(trials, fit) for fit in fits]
        best = min(fits, key=lambda fit: fit.error)
        return self._compensated(self._pairs(), self._compensated(self._pairs(), best))

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.currents(), self.exact, strict=True)

    def _compensated(self, pairs: Iterable[tuple[Tensor, Tensor]], fit: _WeightFit) -> _WeightFit:
        """A reset to zero loses charge, which the next layer's weights make up for.

        Noisy input makes a neuron fire where the ReLU is silent, which its channel's bias takes back.
        """
        found = [(self.neurons.rates(current + fit.shift, fit.threshold), exact) for current, exact in pairs]
        rates, exact = (torch.cat(part) for part in zip(*found, strict=True))
        unit = float((rates * exact).sum() / rates.square().sum().clamp(min=1e-12)) or fit.threshold
        errors = exact - unit * rates
        shift = fit.shift + errors.transpose(0, 1).flatten(1).mean(1).reshape(fit.shift.shape) * fit.threshold / unit
        return _WeightFit(fit.threshold, shift, unit, float(errors.square().mean()))

    def for_output(self) -> _WeightFit:
        """Only the winner matters here, so this is tuned to give the ANN's class most often, with no tie."""
        currents, exact = torch.cat(list(self.currents()), 1), torch.cat(self.exact)
        peak, classes = self._peak(), exact.argmax(1, keepdim=True)

        def merit(choice: tuple[float, float]) -> float:
            rates = self.neurons.rates(currents - choice[1], choice[0])
            lead = rates.gather(1, classes)[:, 0] - rates.scatter(1, classes, 0).amax(1)
            # Counting a lead of one spike as less than a safe one keeps the choice steady on few samples.
            return float((lead * self.neurons.steps).clamp(-2, 2).mean())

        choices = itertools.product((f * peak for f in THRESHOLD_FACTORS), (f * peak for f in OUTPUT_FLOORS))
        threshold, floor = max(choices, key=merit)
        return _WeightFit(threshold, torch.full_like(self.bias, -floor), threshold)


STEPS = 32
_FEWEST_STEPS = 4


@dataclass(frozen=True)
class Converted:
    network: Network = field(repr=False)
    rows: list[ModelRow]
    """The ANN, and then the SNN for more and more steps."""
    verdicts: list[str]
    """Of the longest run against the ANN."""
    notes: list[str]
    results: list[Result] = field(repr=False)
    """The whole result behind each row of the SNN."""

    def to_json(self) -> str:
        return as_json(self.rows, verdicts=self.verdicts, notes=self.notes)


def figure_beside(network_file: PathLike) -> Path:
    return Path(f"{network_file}.svg")


def convert_model(
    given: AnnLike, data: Any, hardware: ChipLike, out: PathLike | None, options: dict[str, Any]
) -> Converted:
    from neurosim.common.plot_style import render_figure
    from neurosim.training.figures import steps_figure

    settings, chip, model = checked_settings(options), load_hardware(hardware), opened(given)
    for file in () if out is None else (Path(out), figure_beside(out)):
        check_writable(file, settings.overwrite)
    splits = splits_for(model, data, settings)
    with torch_session(settings) as device:
        ann = fitted_to(splits, model)
        coding = converted_coding(splits, ann, settings.encoding, settings.steps or settings.converted_steps)
        test = splits.load("test", **coding)
        network = convert_ann(ann, splits, coding, chip, device)
        if out is not None:
            network.save(out, settings.overwrite)
        baseline = MeasuredAnn.of("ANN", ann, splits, chip)
    lengths = sorted({max(coding["steps"] >> i, min(_FEWEST_STEPS, coding["steps"])) for i in range(16)})
    results = [run_on(chip, network, replace(test, requested_steps=n, accounts={}), settings) for n in lengths]
    rows = [baseline.row(results), *(ModelRow.of_snn("converted", result) for result in results)]
    if out is not None:
        write_whole(figure_beside(out), render_figure(lambda: steps_figure(rows)), settings.overwrite)
    verdicts = verdicts_on([baseline], {f"{results[-1].steps} steps": results[-1]})
    return Converted(network, rows, verdicts, [*baseline.notes(results), *results[-1].notes], results)


def checked_settings(options: dict[str, Any]) -> TrainingSettings:
    """A mistyped option of the last stage must not cost a training."""
    settings = TrainingSettings.of(options)
    checked_choice(Option("numerics"), settings.numerics, get_args(Numerics))
    checked_choice(Option("timing"), settings.timing, get_args(TimingModel))
    bin_ns(settings.bin)
    MapperGoal.of(**{key: getattr(settings, key) for key in ("objective", "effort", "max_cores", "pins", "seed")})
    return settings


def splits_for(model: object, data: Any, settings: TrainingSettings) -> Splits:
    """Recordings are cropped, flipped and so on as they were when the ANN was trained, unless told otherwise."""
    known = model.data_options if isinstance(model, TrainedAnn) else {}
    inherited = {key: known[key] for key in EVENT_OPTIONS if key in known and getattr(settings, key) is None}
    return Splits(data, settings.but(**inherited))


def converted_coding(splits: Splits, ann: TrainedAnn | None, encoding: str | None, steps: int | None) -> dict[str, Any]:
    trained_on = ann.data_options.get("encoding") if ann and splits.kind == "events" else None
    if trained_on and encoding not in (None, trained_on):
        raise InputError(
            "the ANN was trained with ", Option("encoding", trained_on), f", not {encoding}. Leave the option out."
        )
    chosen = choose(splits, FOR_CONVERTED, encoding or trained_on, "a converted SNN")
    return {"encoding": chosen, "steps": steps or STEPS, "bin": None}


def convert_ann(ann: TrainedAnn, splits: Splits, coding: dict[str, Any], chip: Chip, device: torch.device) -> Network:
    """Calibrated on samples from all over the training split, with the reset that the chip has."""
    settings, encoding, steps = splits.settings, coding["encoding"], coding["steps"]
    resets = (*chip.neuron.reset, *chip.neuron.second_compartment)
    can_subtract = settings.numerics.lower() == "float" or "subtract" in resets
    reset = settings.reset or ("subtract" if can_subtract else "zero")
    examples = splits.examples("train", **coding | {"steps": 1})
    order = torch.randperm(len(examples.labels), generator=seeded("cpu", settings.seed))
    frames = examples.values[order[: calibration_samples(ann.chain.structure, steps)]]
    settings.log(f"Converting for {steps} steps and reset '{reset}', on {len(frames):,} training samples.")
    calibrator = Calibrator(encoding, steps, reset == "subtract", settings.percentile)
    chain = calibrator.converted(ann.chain.to(device), frames.to(device), seeded(device, settings.seed))
    network = chain.network("converted", v_rest=START, reset=reset)
    return splits.remembered_by(network, **coding)


def run_on(chip: Chip, network: Network, test: Dataset, settings: TrainingSettings) -> Result:
    settings.log(f"Running {network.name} on {chip.name}: {test.samples:,} samples of {test.requested_steps} steps.")
    if test.step_time_s is None:
        # No row uses the ANN's rate, so it is no reason to refuse a run after all the training.
        chip = load_hardware(chip, {"ann.rate": "none"}) if chip.ann.rate else chip
    return run(network, test, chip, **settings.pick(*RUN_OPTIONS))
