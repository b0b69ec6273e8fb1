"""From an ANN's weights to those of integrate-and-fire neurons with a threshold of 1, a layer at a time.

Each layer is fitted on the spikes that the converted layers before it really send, so it makes up for their errors.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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
_TUNING_VALUES = 2**26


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
            scale, shift = fit.for_output() if is_last else fit.for_hidden()
            weights.append(weight / scale)
            biases.append((bias + shift.flatten()) / scale)
            arriving = [self.spikes((current + shift) / scale).flatten(0, 1) for current in fit.currents()]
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

    def decoded(self, currents: Tensor, threshold: float) -> Tensor:
        """The activations that the firing rates stand for."""
        count = torch.zeros_like(currents[0])
        for fired in self._firing(currents, threshold):
            count += fired
        return count * (threshold / self.steps)


@dataclass(frozen=True)
class _LayerFit:
    """Finds a layer's threshold, and the shift of each channel's bias, in the units of the ANN's activations."""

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

    def for_hidden(self) -> tuple[float, Tensor]:
        """Bias and threshold depend on each other, so the shift is found for each threshold, and then refined."""
        n_chunks = math.ceil(_TUNING_VALUES / len(THRESHOLD_FACTORS) / (self.neurons.steps * self.exact[0].numel()))
        trials, peak = list(itertools.islice(zip(self.currents(), self.exact, strict=True), n_chunks)), self._peak()
        none = torch.zeros_like(self.bias).reshape(-1, *[1] * (self.exact[0].ndim - 2))
        fits = []
        for threshold in (factor * peak for factor in THRESHOLD_FACTORS):
            shift = self._compensated(trials, threshold, none)
            error = sum(float((self.neurons.decoded(x + shift, threshold) - y).square().sum()) for x, y in trials)
            fits.append((error, threshold, shift))
        _, threshold, shift = min(fits, key=lambda fit: fit[0])
        for _ in range(2):
            shift = self._compensated(zip(self.currents(), self.exact, strict=True), threshold, shift)
        return threshold, shift

    def _compensated(self, pairs: Iterable[tuple[Tensor, Tensor]], threshold: float, shift: Tensor) -> Tensor:
        """Noisy input makes a neuron fire where the ReLU is silent, and a reset to zero loses charge.

        Either moves a channel's mean rate, which its bias takes back.
        """
        errors = torch.cat([exact - self.neurons.decoded(current + shift, threshold) for current, exact in pairs])
        return shift + errors.transpose(0, 1).flatten(1).mean(1).reshape(shift.shape)

    def for_output(self) -> tuple[float, Tensor]:
        """Only the winner matters here, so this is tuned to give the ANN's class most often, with no tie."""
        currents, exact = torch.cat(list(self.currents()), 1), torch.cat(self.exact)
        peak, classes = self._peak(), exact.argmax(1, keepdim=True)

        def merit(choice: tuple[float, float]) -> float:
            rates = self.neurons.decoded(currents - choice[1], choice[0])
            lead = rates.gather(1, classes)[:, 0] - rates.scatter(1, classes, 0).amax(1)
            # Counting a lead of one spike as less than a safe one keeps the choice steady on few samples.
            return float((lead * self.neurons.steps / choice[0]).clamp(-2, 2).mean())

        choices = itertools.product((f * peak for f in THRESHOLD_FACTORS), (f * peak for f in OUTPUT_FLOORS))
        threshold, floor = max(choices, key=merit)
        return threshold, torch.full_like(self.bias, -floor)
