"""The rewrite that puts a network's weights into a chip's analog crossbars."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurosim.common.arrays import Doubles
from neurosim.common.messages import RoutineNote
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.errors import listed
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.network.analog import AnalogErrors, AnalogRead
from neurosim.network.model import Projection

WeightLevels = Mapping[tuple[str, int], Doubles]
"""For a layer and one of its inputs, the weight that one level of each neuron's grid is."""

_LAYERS_NAMED = 3


def in_crossbars(deployed: DeployedNetwork, chip: Chip, levels: WeightLevels | None) -> DeployedNetwork:
    """Mark the projections that the chip's crossbars compute. With their `levels`, they get its cells and its ADCs."""
    crossbar = chip.crossbar
    rows = crossbar.active_rows or crossbar.rows
    marked = {}
    for projection in _analog_projections(deployed, chip):
        errors = None
        if levels is not None:
            weight_bits = chip.bits.weight_of(projection.target)
            errors = AnalogErrors(
                level=_level(projection, levels[projection.target, projection.port], weight_bits),
                cell_bits=crossbar.slice_bits(weight_bits),
                n_slices=crossbar.n_slices(weight_bits),
                noise=crossbar.noise,
                adc_step=crossbar.adc_step,
                adc_top=crossbar.adc_top,
            )
        marked[projection] = replace(projection, analog=AnalogRead(rows, crossbar.rows // rows, errors))
    return replace(deployed, network=deployed.network.replacing(marked)) if marked else deployed


def with_noise_drawn(deployed: DeployedNetwork, chip: Chip, draw: int) -> DeployedNetwork:
    """Give each set of arrays a noise of its own. This comes after any rewrite that cuts weights into pieces."""
    core = CoreModel.of(chip)
    marked = {projection: projection.analog for projection in deployed.on_chip if projection.analog}
    # The addends of a sum drive the same cells, and so meet the same noise.
    copy_of = core.copies(list(marked))
    numbers = {projection: number for number, projection in enumerate(marked)}
    drawn = {}
    for projection, analog in marked.items():
        if not core.memory.is_in_crossbars(projection.connectivity):  # It has become a list.
            drawn[projection] = replace(projection, analog=None)
        elif analog.errors:
            errors = replace(analog.errors, seed=(chip.crossbar.seed + draw, numbers[copy_of[projection]]))
            drawn[projection] = replace(projection, analog=replace(analog, errors=errors))
    return replace(deployed, network=deployed.network.replacing(drawn)) if drawn else deployed


def _level(projection: Projection, level_of_layer: Doubles, weight_bits: int) -> Doubles:
    """Weights that have an exponent of their own lie on a grid that is a power of two coarser than their layer's."""
    largest = np.rint(projection.connectivity.largest_weights() / level_of_layer).max(initial=1)
    exponent = max((int(largest) - 1).bit_length() - max(weight_bits - 1, 1), 0)
    return np.ldexp(level_of_layer, exponent)


def _analog_projections(deployed: DeployedNetwork, chip: Chip) -> list[Projection]:
    """A row is driven by spikes alone, and a layer that was added for the chip has no weights to program."""
    memory = CoreModel.of(chip).memory
    return [
        projection
        for projection in deployed.on_chip
        if memory.is_in_crossbars(projection.connectivity)
        and not deployed.multiplies(projection)
        and not (projection.rule or projection.operand)
        and not (projection.is_added or deployed.network[projection.target].is_added)
    ]


def notes_on_crossbars(deployed: DeployedNetwork, chip: Chip) -> list[str]:
    if not chip.crossbar.rows:
        return []
    digital = [p.target for p in deployed.on_chip if p.analog is None and p.weighted and not (p.is_added or p.operand)]
    if not digital:
        return []
    note = (
        f"Some weights into {listed(dict.fromkeys(digital), _LAYERS_NAMED)} are read one by one and added digitally, "
        "as a crossbar takes only spikes, through a dense layer or an ungrouped convolution."
    )
    return [RoutineNote(note) if any(p.analog for p in deployed.on_chip) else note]
