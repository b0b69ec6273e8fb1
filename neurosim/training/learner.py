"""A chain while it learns, with a batch norm after each layer's weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurosim.training.chain import Chain, per_output, weigh
from neurosim.training.neurons import Lif
from neurosim.training.structure import Structure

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
