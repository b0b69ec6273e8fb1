"""The linear maps between neurons, with batch norm and other constants folded into the weights beside them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurosim.arrays import Doubles, Shape


@dataclass(frozen=True, eq=False)
class Term:
    """A NIR node with the terms that add up to its input, or else a `Source`: the input or a layer of neurons.

    A `Scale`, which may have an offset here, and a `Delay` fit any shape, so they have none.
    """

    name: str
    kind: str
    inputs: tuple["Term", ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)
    takes: Shape = ()
    gives: Shape = ()

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.fields

    @property
    def is_padded(self) -> bool:
        padding = self.fields.get("padding", 0)
        return padding != "valid" if isinstance(padding, str) else bool(np.any(padding))

    def changed(self, **fields: Any) -> "Term":
        return replace(self, fields=self.fields | fields)


def per_channel(values: Doubles, channels: int) -> Doubles | None:
    rows = values.reshape(channels, -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


def rescaled(terms: tuple[Term, ...], name: str, factor: Doubles, offset: Doubles) -> tuple[Term, ...]:
    """`factor * sum(terms) + offset`. The offset goes to a term with a bias, if there is one."""
    first, *others = sorted(terms, key=lambda term: not term.is_weighted)
    return _rescaled(first, name, factor, offset), *(_rescaled(term, name, factor, 0 * offset) for term in others)


def _rescaled(term: Term, name: str, factor: Doubles, offset: Doubles) -> Term:
    if (factor == 1).all() and not offset.any():
        return term
    if term.kind == "Scale":
        return term.changed(scale=factor * term.fields["scale"], offset=factor * term.fields["offset"] + offset)
    gains, shifts = (per_channel(x, term.gives[0]) if term.gives else None for x in (factor, offset))
    if gains is not None and shifts is not None:
        if term.is_weighted:
            weight = (term.fields["weight"].T * gains).T
            return term.changed(weight=weight, bias=gains * term.fields["bias"] + shifts)
        is_max = "metadata" in term.fields
        if term.inputs[0].is_weighted and not term.is_padded and (not is_max or (gains > 0).all()):
            window = 1 if is_max or term.kind == "AvgPool2d" else math.prod(term.fields["kernel_size"])
            before = (np.repeat(x, math.prod(term.takes[1:])) for x in (gains, shifts / window))
            return replace(term, inputs=rescaled(term.inputs, name, *before))
    return Term(name, "Scale", (term,), {"scale": factor, "offset": offset})


def absorbing_offset(term: Term) -> Term:
    """Move an offset before a layer of weights into its bias. Padding would need a bias for each pixel."""
    scale, *others = term.inputs
    if others or scale.kind != "Scale" or not term.is_weighted or term.is_padded:
        return term
    if (shifts := per_channel(scale.fields["offset"], term.takes[0])) is None:
        return term
    weight, groups = term.fields["weight"], term.fields.get("groups", 1)
    by_group = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    bias = term.fields["bias"] + np.einsum("goik,gi->go", by_group, shifts.reshape(groups, -1)).ravel()
    return replace(term.changed(bias=bias), inputs=(scale.changed(offset=0 * scale.fields["offset"]),))
