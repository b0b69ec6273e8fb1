"""The linear maps between neurons, with batch norm and other constants folded into the weights beside them."""

import math
from collections import Counter
from collections.abc import Iterable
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
    def is_max(self) -> bool:
        return "metadata" in self.fields

    @property
    def has_weights_before(self) -> bool:
        """Whether it is, or comes from, a layer of weights."""
        return self.is_weighted or any(term.has_weights_before for term in self.inputs)

    @property
    def is_padded(self) -> bool:
        padding = self.fields.get("padding", 0)
        return padding != "valid" if isinstance(padding, str) else bool(np.any(padding))

    def changed(self, **fields: Any) -> "Term":
        return replace(self, fields=self.fields | fields)


def per_channel(values: Doubles, channels: int) -> Doubles | None:
    rows = values.reshape(channels, -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


class ConstantFolding:
    """Moves each scale and offset into the weights beside it, unless something else reads those weights' values too.

    Changing those would make a second copy of the weights.
    """

    def __init__(self, roots: Iterable[Term]) -> None:
        self._readers = Counter[Term]()
        pending = list(roots)
        while pending:
            term = pending.pop()
            self._readers[term] += 1
            if self._readers[term] == 1:
                pending += term.inputs
        self._folded: dict[Term, tuple[Term, ...]] = {}
        self._shared: set[Term] = set()

    def folded(self, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """Terms with the same sum."""
        for term in terms:
            if term not in self._folded:
                self._folded[term] = self._fold(term)
                if self._readers[term] > 1:
                    self._shared.update(own for own in self._folded[term] if own.has_weights_before)
        return tuple(own for term in terms for own in self._folded[term])

    def _fold(self, term: Term) -> tuple[Term, ...]:
        if not term.inputs:
            return (term,)
        inputs = self.folded(term.inputs)
        if term.kind == "Scale":
            return self._rescaled_sum(inputs, term.name, term.fields["scale"], term.fields["offset"])
        return (_absorbing_offset(replace(term, inputs=inputs)),)

    def _rescaled_sum(self, terms: tuple[Term, ...], name: str, factor: Doubles, offset: Doubles) -> tuple[Term, ...]:
        """`factor * sum(terms) + offset`. The offset goes to a term with a bias, if there is one."""
        if (factor == 1).all() and not offset.any():
            return terms
        own = sorted((term for term in terms if term not in self._shared), key=lambda term: not term.is_weighted)
        rescaled = []
        for term in own:
            rescaled.append(self._rescaled(term, name, factor, offset))
            offset = 0 * offset
        if shared := tuple(term for term in terms if term in self._shared):
            rescaled.append(Term(name, "Scale", shared, {"scale": factor, "offset": offset}))
        return tuple(rescaled)

    def _rescaled(self, term: Term, name: str, factor: Doubles, offset: Doubles) -> Term:
        if (factor == 1).all() and not offset.any():
            return term
        if term.kind == "Scale":
            return term.changed(scale=factor * term.fields["scale"], offset=factor * term.fields["offset"] + offset)
        gains, shifts = (per_channel(x, term.gives[0]) if term.gives else None for x in (factor, offset))
        if gains is not None and shifts is not None:
            if term.is_weighted:
                weight = (term.fields["weight"].T * gains).T
                return term.changed(weight=weight, bias=gains * term.fields["bias"] + shifts)
            if term.inputs[0].is_weighted and not term.is_padded and (not term.is_max or (gains > 0).all()):
                window = 1 if term.is_max or term.kind == "AvgPool2d" else math.prod(term.fields["kernel_size"])
                before = (np.repeat(x, math.prod(term.takes[1:])) for x in (gains, shifts / window))
                return replace(term, inputs=self._rescaled_sum(term.inputs, name, *before))
        return Term(name, "Scale", (term,), {"scale": factor, "offset": offset})


def _absorbing_offset(term: Term) -> Term:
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
