"""The leaky neuron of STBP, for all steps at once. A tensor's rows are its steps, and within each step its samples."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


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
