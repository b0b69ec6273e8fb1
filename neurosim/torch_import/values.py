"""The record of a forward pass: how each tensor that depends on the input came about.

Nothing here knows which axis is time. A neuron does, so the record is read backwards from the neurons, by asking
where the elements of one sample in one step came from.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from neurosim.arrays import Floats, Ints, Shape
from neurosim.errors import InputError
from neurosim.torch_import.neurons import Cell


@dataclass(eq=False)
class Value:
    place: str
    shape: Shape
    operands: tuple["Value", ...]

    def __post_init__(self) -> None:
        self.latest: Value = max(self.operands, key=lambda operand: operand.when, default=self)
        inherited = self.latest if self.operands else None
        self.origin: Emission | None = inherited.origin if inherited else None
        self.width: int = inherited.width if inherited else 0
        """The number of elements of one sample in one step."""
        self.weighted: bool = any(operand.weighted for operand in self.operands)
        self.summed: bool = self.sums_steps or any(operand.summed for operand in self.operands)

    @property
    def when(self) -> tuple[int, int]:
        """The last step and layer that it depends on."""
        return (int(self.origin.first_step + len(self.origin.rows)), self.origin.layer.order) if self.origin else (0, 0)

    @property
    def sums_steps(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def positions(self) -> torch.Tensor:
        return torch.arange(self.size).reshape(self.shape)

    def reads(self, elements: Ints) -> list[tuple["Value", Ints]]:
        """The elements of each operand from which these were computed."""
        return [(operand, elements) for operand in self.operands]


class Example(Value):
    """The model's input."""


@dataclass(eq=False)
class Unsupported(Value):
    """Harmless unless a neuron or the output depends on it."""

    reason: str

    def reads(self, elements: Ints) -> list[tuple[Value, Ints]]:
        raise InputError(f"'{self.place}': {self.reason}")


@dataclass(eq=False)
class Move(Value):
    """A reshape, slice, stack or the like. Repeating it on the elements' numbers shows where each went."""

    repeat: Callable[[list[torch.Tensor]], torch.Tensor]

    @cached_property
    def starts(self) -> list[int]:
        return [0, *itertools.accumulate(operand.size for operand in self.operands)]

    @cached_property
    def taken(self) -> Ints:
        numbered = [x.positions + i if i else x.positions for x, i in zip(self.operands, self.starts, strict=False)]
        return self.repeat(numbered).reshape(-1).numpy()


class TimeSum(Move):
    """A sum, mean or maximum over an axis, which stands for its last entry. The check shows whether it was time."""

    @property
    def sums_steps(self) -> bool:
        return True


class Sum(Value):
    @property
    def sums_steps(self) -> bool:
        return len({operand.when[0] for operand in self.operands if operand.origin}) > 1


@dataclass(eq=False)
class Rescale(Value):
    """`factor * x + offset`, where both broadcast to its shape."""

    factor: Any
    offset: Any


@dataclass(eq=False)
class Softmax(Unsupported):
    scores: torch.Tensor


@dataclass(eq=False)
class Operator(Value):
    """A layer of weights or a pool, as the fields of its NIR node. It acts on the last `n_axes` axes."""

    kind: str
    n_axes: int
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.takes, self.gives = self.operands[0].shape[-self.n_axes :], self.shape[-self.n_axes :]
        self.width, self.weighted = math.prod(self.gives), True

    def reads(self, elements: Ints) -> list[tuple[Value, Ints]]:
        rows, rest = divmod(len(elements), self.width)
        if self.kind == "Affine" and rows > 1 and not rest:
            raise InputError(
                f"'{self.place}' is applied to each of a sample's {rows} tokens in a step, and a per-token linear "
                "layer is not supported. Use a Conv1d with a kernel of 1, with the channels before the tokens."
            )
        row = whole_row(elements, self.width, self.place)
        return [(self.operands[0], row_elements(row, math.prod(self.takes)))]


@dataclass(eq=False)
class Layer:
    """A neuron module, and what it did in each step."""

    name: str
    order: int
    cell: Cell
    shape: Shape
    drives: list[tuple[Value, Ints]] = field(default_factory=list)
    """For each step, its input and each sample's row in that."""
    feedback: Value | None = None
    outputs: list[Floats] = field(default_factory=list)
    injected: list[Floats] = field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Emission(Value):
    """What a neuron gave in one call. `rows` holds the row of each step and sample."""

    layer: Layer
    first_step: int
    rows: Ints
    is_potential: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.origin, self.width = self, self.layer.size

    @property
    def is_sent(self) -> bool:
        """A layer sends either its spikes or its potential."""
        return self.is_potential != self.layer.cell.spikes

    def step_of(self, elements: Ints) -> int:
        return self.first_step + int(np.argwhere(self.rows == whole_row(elements, self.width, self.place))[0, 0])


class Piece(NamedTuple):
    value: Value
    elements: Ints
    slots: Ints
    """Where they stand among the elements that were asked for."""


def pieces(value: Value, elements: Ints) -> Iterator[Piece]:
    """The computed values that were moved into these elements."""
    pending = [Piece(value, elements, np.arange(len(elements)))]
    while pending:
        value, elements, slots = piece = pending.pop()
        if not isinstance(value, Move):
            yield piece
            continue
        taken = value.taken[elements]
        owners = np.searchsorted(value.starts, taken, side="right") - 1
        for i in np.unique(owners)[::-1]:
            pending.append(Piece(value.operands[i], taken[owners == i] - value.starts[i], slots[owners == i]))


def row_elements(row: int, width: int) -> Ints:
    return np.arange(row * width, (row + 1) * width)


def whole_row(elements: Ints, width: int, place: str) -> int:
    row = int(elements[0]) // width
    if not np.array_equal(elements, row_elements(row, width)):
        raise InputError(
            f"'{place}' gives {width} values at a time, but they are sliced, reordered or joined with other rows. "
            "Use each sample's values whole and in order, with channels first, and give the example a batch axis."
        )
    return row
