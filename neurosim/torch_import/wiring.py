"""From the record of a pass to what feeds each layer. It reads the last step, in which every loop has closed."""

import itertools
import math
from dataclasses import replace

import numpy as np

from neurosim.arrays import Ints, Shape
from neurosim.errors import InputError
from neurosim.torch_import.neurons import doubles
from neurosim.torch_import.passes import Pass
from neurosim.torch_import.terms import ConstantFolding, Term
from neurosim.torch_import.values import (
    Emission,
    Example,
    Layer,
    Move,
    Operator,
    Piece,
    Rescale,
    Unsupported,
    Value,
    pieces,
    row_elements,
)

INPUT = Term("", "Source")


class Wiring:
    def __init__(self, recorded: Pass) -> None:
        self.layers, self._example_shape = recorded.layers, tuple(recorded.example.shape)
        self._step, self._in_readout = recorded.steps - 1, False
        self._seen: dict[tuple[Value, int], tuple[Term, ...]] = {}
        self._frames: set[range] = set()
        feeds = {layer.name: self._feed(layer) for layer in self.layers}
        self._in_readout = True
        readouts = {i: self._readout(recorded.returned[i].value) for i in _chosen_outputs(recorded)}
        constants = ConstantFolding(itertools.chain(*feeds.values(), *readouts.values()))
        self.feeds = {name: constants.folded(terms) for name, terms in feeds.items()}
        self.readouts = {i: constants.folded(terms) for i, terms in readouts.items()}
        """Keyed by their place among the tensors that the model returns. The first classifies."""
        if len(self._frames) > 1:
            raise InputError("a step uses several parts of the input. Use one whole frame in each step.")
        self.frames = self._frames_shown()
        """The elements of the example that each sample sees in each step."""
        self.input_shape = self._frame_shape(next(iter(self._frames)))

    def _feed(self, layer: Layer) -> tuple[Term, ...]:
        drive, rows = layer.drives[-1]
        terms = self._terms(drive, row_elements(rows[-1], layer.size))
        if layer.feedback is None:
            return terms
        # The feedback was recorded apart, on spikes from step -1.
        step, self._step = self._step, -1 if layer.cell.feedback_starts_late else 0
        feedback = self._terms(layer.feedback, np.arange(layer.size))
        self._step = step
        if layer.cell.feedback_starts_late:
            feedback = tuple(_delayed(term, 1) for term in feedback)
        return terms + feedback

    def _readout(self, value: Value) -> tuple[Term, ...]:
        value = _head(value)
        return self._terms(value, np.arange(value.size)[-value.width :])

    def _terms(self, value: Value, elements: Ints) -> tuple[Term, ...]:
        (piece, *others) = pieces(value, elements)
        if others:
            raise InputError(
                f"'{value.place}': signals are concatenated, which is supported only before a linear layer. "
                "Give each its own convolution or neurons, and add the results."
            )
        key = piece.value, hash(piece.elements.tobytes())
        if key not in self._seen:
            self._seen[key] = self._computed(piece.value, piece.elements)
        return self._seen[key]

    def _computed(self, value: Value, elements: Ints) -> tuple[Term, ...]:
        if isinstance(value, Example):
            self._frames.add(_as_frame(elements))
            return (INPUT,)
        if isinstance(value, Emission):
            return (_delayed(_source(value), self._step - value.step_of(elements)),)
        if self._in_readout and (value.sums_steps or _averages(value)):
            return self._terms(value.latest, elements)
        reads = value.reads(elements)
        if isinstance(value, Operator):
            return self._operator(value, *reads[0])
        terms = tuple(term for read in reads for term in self._terms(*read))
        if isinstance(value, Rescale):
            where = np.unravel_index(elements, value.shape)
            factor, offset = (np.broadcast_to(doubles(x), value.shape)[where] for x in (value.factor, value.offset))
            return (Term(value.place, "Scale", terms, {"scale": factor, "offset": offset}),)
        return terms

    def _operator(self, value: Operator, operand: Value, elements: Ints) -> tuple[Term, ...]:
        term = Term(value.place, value.kind, (), value.fields, value.takes, value.gives)
        if term.is_weighted:
            weight, bias = doubles(value.fields["weight"]), value.fields["bias"]
            term = term.changed(weight=weight, bias=np.zeros(len(weight)) if bias is None else doubles(bias))
        if value.kind == "Conv1d" or value.kind == "Conv2d":
            term = term.changed(input_shape=np.squeeze(value.takes[1:]))
        if value.kind != "Affine":
            return (replace(term, inputs=self._terms(operand, elements)),)
        return tuple(self._columns(term, piece, i == 0) for i, piece in enumerate(pieces(operand, elements)))

    def _columns(self, dense: Term, piece: Piece, with_bias: bool) -> Term:
        """The part of a linear layer that one of several concatenated or permuted signals meets."""
        order = np.argsort(piece.elements)
        part = dense.changed(
            weight=dense.fields["weight"][:, piece.slots[order]], bias=dense.fields["bias"] * with_bias
        )
        inputs = self._terms(piece.value, piece.elements[order])
        return replace(part, inputs=inputs, takes=(len(order),))

    def _frame_shape(self, frame: range) -> Shape:
        shape, width = self._example_shape[: None if frame.step == 1 else -1], len(frame)
        tails = [shape[i:] for i in range(len(shape)) if math.prod(shape[i:]) == width]
        if not tails:
            raise InputError(
                f"a step takes {width} values of an example of shape {list(self._example_shape)}. Crop the data "
                "outside the model."
            )
        return next((tail for tail in tails if len(tail) == 3 and len(tails[-1]) == 2), tails[-1])

    def _frames_shown(self) -> Ints:
        layer = self.layers[0]
        shown = [[_frame(drive, row_elements(row, layer.size)) for row in rows] for drive, rows in layer.drives]
        if any(None in step for step in shown):
            raise InputError(
                f"'{layer.name}' does not get the input in every step. Give each layer a neuron module of its own, "
                "and run each once in every step."
            )
        return np.array([[np.arange(x.start, x.stop, x.step) for x in step if x] for step in shown]).swapaxes(0, 1)


def _as_frame(elements: Ints) -> range:
    """They are spaced out if time is the example's last axis."""
    gaps = np.diff(elements) if len(elements) > 1 else np.ones(1, int)
    if gaps[0] < 1 or (gaps != gaps[0]).any():
        raise InputError("it crops or reorders its input. Do that outside the model, and put the channels first.")
    return range(elements[0], elements[-1] + 1, gaps[0])


def _frame(value: Value, elements: Ints) -> range | None:
    for piece in pieces(value, elements):
        if isinstance(piece.value, Example):
            return _as_frame(np.sort(piece.elements))
        for read in piece.value.reads(np.sort(piece.elements)) if piece.value.operands else ():
            if (frame := _frame(*read)) is not None:
                return frame
    return None


def _averages(value: Value) -> bool:
    """It divides a sum over the steps by a number, which does not change the class."""
    return (
        isinstance(value, Rescale)
        and value.summed
        and doubles(value.factor).size == 1
        and not doubles(value.offset).any()
    )


def _delayed(term: Term, steps: int) -> Term:
    if steps < 0:
        raise InputError(f"'{term.name}' is read before it has run. Run each neuron module once in every step.")
    return Term(f"{term.name}.delay", "Delay", (term,), {"delay": steps}) if steps else term


def _source(emission: Emission) -> Term:
    if emission.is_sent:
        return Term(emission.layer.name, "Source")
    if emission.is_potential:
        raise InputError(
            f"the potential of '{emission.place}' is used, but a layer that fires sends only its spikes. Use those, "
            "or make it a readout, with reset_mechanism='none' or an infinite threshold."
        )
    raise InputError(
        f"the spikes of '{emission.place}' are used, but it has no reset or cannot fire, so it sends its potential. "
        "Use that, or give it a reset and a threshold."
    )


def _chosen_outputs(recorded: Pass) -> list[int]:
    """Models also return hidden spikes and potentials, for their loss. The deepest result and any other heads count."""
    values = {i: value for i, (value, _) in enumerate(recorded.returned) if value.origin and value.size > 1}
    if not values:
        raise InputError("it returns nothing that comes from its neurons. Return the last layer's output.")

    def depth(i: int) -> tuple[int, bool, bool]:
        origin = values[i].origin
        assert origin is not None
        return origin.layer.order, values[i].weighted, origin.is_sent

    first = max(values, key=depth)
    chosen, currents = {_head(values[first]): first}, {_head(layer.drives[-1][0]) for layer in recorded.layers}
    for i, value in values.items():
        if value.weighted and (head := _head(value)) not in currents and not isinstance(head, Unsupported):
            chosen.setdefault(head, i)
    return list(chosen.values())


def _head(value: Value) -> Value:
    """What was computed in the last step, before the steps were stacked or summed."""
    while isinstance(value, Move) or value.sums_steps or _averages(value):
        value = value.latest
    return value
