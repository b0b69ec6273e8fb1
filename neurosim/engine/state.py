"""What the dynamics keep while they run a batch."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Floats, Indices, Ints
from neurosim.engine.jit import inlined
from neurosim.engine.neurons import UNTOUCHED
from neurosim.engine.program import Program
from neurosim.engine.routes import VECTOR
from neurosim.engine.tables import aligned

CURRENT, RISE, SCRATCH, RESTING, HELD = range(5)
_CHECKPOINTS = 12


class State(NamedTuple):
    rings: Floats
    """Each layer's accumulators, one set for every step of delay."""
    potential: Floats
    extra: Floats
    """[CURRENT ... HELD, slot]: state that only some neurons use."""
    fired: Indices
    values: Floats
    """With `fired`, the events of the layer in hand."""
    units: Indices
    pooled: Floats
    pooled_values: Floats
    outputs: Doubles
    """[sample, output neuron]: spikes or potential, summed over the steps."""
    spikes: Ints
    """[step, population], with the steps of the samples in a row, as in a `Batch`."""
    first_steps: Ints
    """Where in that row each sample begins, and then the number of steps."""
    effective_acs: Ints
    """For each population, the non-zero weights through which a spike reached it within its steps."""
    overflows: Ints
    checkpoints: Ints
    early_classes: Indices
    """[sample, checkpoint]: the first output's leading neuron after so many steps."""


def checkpoints(steps: int) -> Ints:
    """Some numbers of steps, closer together at first, where accuracy changes most. The last is all of them."""
    return np.unique(np.ceil(steps * (np.arange(1, _CHECKPOINTS + 1) / _CHECKPOINTS) ** 2).astype(np.int64))


def ring_values(program: Program) -> int:
    return int((program.layers["size"] + VECTOR) @ program.layers["ring_length"]) + VECTOR


def new_state(program: Program, lengths: Ints, longest: int, n_outputs: int) -> State:
    """For samples of the given `lengths`, from a data set whose `longest` sample has so many steps."""
    samples = len(lengths)
    n_layers, n_slots, widest = len(program.layers), len(program.neuron_of_slot), program.layers["size"].max()
    rings = aligned((ring_values(program),), np.float32)
    rings[:] = UNTOUCHED
    stops = checkpoints(longest)
    return State(
        rings=rings,
        potential=np.zeros(n_slots, np.float32),
        extra=np.zeros((HELD + 1, n_slots), np.float32),
        fired=np.zeros(widest, np.uint32),
        values=np.zeros(widest, np.float32),
        units=np.zeros(widest, np.uint32),
        pooled=np.zeros(widest, np.float32),
        pooled_values=np.zeros(widest, np.float32),
        outputs=np.zeros((samples, n_outputs)),
        spikes=np.zeros((lengths.sum(), n_layers), np.int64),
        first_steps=np.concatenate([[0], np.cumsum(lengths)]),
        effective_acs=np.zeros(n_layers, np.int64),
        overflows=np.zeros(n_layers, np.int64),
        checkpoints=stops,
        early_classes=np.zeros((samples, len(stops)), np.uint32),
    )


@inlined
def accumulators(layer: np.void, chip_step: int) -> int:
    """Where in the rings a layer's inputs for a step begin."""
    return int(layer["ring"] + chip_step % layer["ring_length"] * ((layer["size"] + VECTOR - 1) // VECTOR * VECTOR))
