"""From an ANN's weights to those of integrate-and-fire neurons with a threshold of 1, a layer at a time.

Each layer is fitted on the spikes that the converted layers before it really send, so it makes up for their errors.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neurosim.training.chain import Chain, weigh
from neurosim.training.examples import encoded
from neurosim.training.structure import Layer, Structure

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


class _Fit(NamedTuple):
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
    layer: Layer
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

    def for_hidden(self) -> _Fit:
        """The threshold that comes nearest to the ANN's activations, once the rest is compensated for it."""
        n_chunks = math.ceil(_TUNING_VALUES / (self.neurons.steps * self.exact[0].numel()))
        trials, peak = list(itertools.islice(self._pairs(), n_chunks)), self._peak()
        no_shift = torch.zeros_like(self.bias).reshape(-1, *[1] * (self.exact[0].ndim - 2))
        fits = [_Fit(factor * peak, no_shift, factor * peak) for factor in THRESHOLD_FACTORS]
        for _ in range(2):
            fits = [self._compensated(trials, fit) for fit in fits]
        best = min(fits, key=lambda fit: fit.error)
        return self._compensated(self._pairs(), self._compensated(self._pairs(), best))

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.currents(), self.exact, strict=True)

    def _compensated(self, pairs: Iterable[tuple[Tensor, Tensor]], fit: _Fit) -> _Fit:
        """A reset to zero loses charge, which the next layer's weights make up for.

        Noisy input makes a neuron fire where the ReLU is silent, which its channel's bias takes back.
        """
        found = [(self.neurons.rates(current + fit.shift, fit.threshold), exact) for current, exact in pairs]
        rates, exact = (torch.cat(part) for part in zip(*found, strict=True))
        unit = float((rates * exact).sum() / rates.square().sum().clamp(min=1e-12)) or fit.threshold
        errors = exact - unit * rates
        shift = fit.shift + errors.transpose(0, 1).flatten(1).mean(1).reshape(fit.shift.shape) * fit.threshold / unit
        return _Fit(fit.threshold, shift, unit, float(errors.square().mean()))

    def for_output(self) -> _Fit:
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
        return _Fit(threshold, torch.full_like(self.bias, -floor), threshold)
