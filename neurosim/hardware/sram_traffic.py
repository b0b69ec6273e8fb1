"""What a chip's `sram` section prices: the bits that its memories hold, and those that each event moves.

Moved bits are weighted by how much dearer they are than a bit of the reference memory, so that their energy is that
number times `sram.energy_per_bit`.
"""

from typing import NamedTuple

from neurosim.hardware.chip import Chip
from neurosim.hardware.derivation import read_per_bit
from neurosim.hardware.event_kinds import EVENT_KINDS, Component, SramAccess, kinds
from neurosim.hardware.floorplan import BankedMemory, Floorplan
from neurosim.hardware.technology import READ_SIZE_EXPONENT

_ROUTER_QUEUES = 4
"""One for each neighbour."""
_CORE_QUEUES = 2
"""One each way."""
_STATES_PER_NEURON = 2
"""A potential, and an accumulator for its input."""
_READ_AND_WRITE = 2


class SramTraffic(NamedTuple):
    moved_bits: dict[str, float]
    """By the kind of event."""
    core_bits: int
    router_bits: int

    @classmethod
    def of(cls, chip: Chip) -> "SramTraffic":
        """All is zero on a chip without an `sram` section."""
        if chip.sram.reference_size is None:
            return cls(dict.fromkeys(EVENT_KINDS, 0.0), core_bits=0, router_bits=0)
        return _by_the_word(chip.floorplan) if chip.technology else _by_the_bit(chip)


def _by_kind(access_bits: dict[SramAccess, float]) -> dict[str, float]:
    return {kind.key: sum(access_bits.get(access, 0.0) for access in kind.accesses) for kind in kinds()}


def _by_the_bit(chip: Chip) -> SramTraffic:
    """Without a technology model, a core has three memories, and an access costs by the bits that it needs."""
    sram = chip.sram
    synapse_memory = chip.core.synapse_memory
    assert sram.reference_size and sram.packet_size and synapse_memory
    neuron_memory = _STATES_PER_NEURON * chip.core.max_neurons * chip.bits.potential
    queue_memory = chip.noc.buffer_packets * sram.packet_size
    synapse_factor, neuron_factor, queue_factor = (
        (size / sram.reference_size) ** (sram.size_exponent or 0)
        for size in (synapse_memory, neuron_memory, queue_memory)
    )
    access_bits = {
        SramAccess.WEIGHT: chip.bits.weight * synapse_factor,
        SramAccess.INDEX: chip.bits.synapse_index * synapse_factor,
        SramAccess.STATE: _READ_AND_WRITE * chip.bits.potential * neuron_factor,
        SramAccess.QUEUE: _READ_AND_WRITE * sram.packet_size * queue_factor,
    }
    core_bits = synapse_memory + neuron_memory + (chip.core.spike_buffer or 0) + _CORE_QUEUES * queue_memory
    moved = _by_kind(access_bits) | {"buffer_bit": synapse_factor}
    return SramTraffic(moved, core_bits, _ROUTER_QUEUES * chip.noc.channels * queue_memory)


def _by_the_word(plan: Floorplan) -> SramTraffic:
    """Queues are flip-flops here, and so belong to the logic."""
    chip = plan.chip
    sram = chip.sram
    reference_bit = read_per_bit(plan.technology, sram.reference_size)

    def read_and_write(memory: BankedMemory) -> tuple[float, float]:
        assert sram.reference_size and sram.size_exponent is not None
        # A file may give another exponent than the fitted one.
        steeper = (memory.bits / memory.banks / sram.reference_size) ** (sram.size_exponent - READ_SIZE_EXPONENT)
        bank = memory.bank(plan.technology)
        return bank.read * steeper / reference_bit, bank.write * steeper / reference_bit

    word, word_write = read_and_write(plan.weights)
    accumulator_read, accumulator_write = read_and_write(plan.accumulators)
    potential_read, potential_write = read_and_write(plan.potentials)
    moved = _by_kind(
        {
            SramAccess.WEIGHT: word * chip.bits.weight / plan.weights.word,
            SramAccess.INDEX: word * chip.bits.synapse_index / plan.weights.word,
            SramAccess.STATE: potential_read + potential_write,
        }
    )
    # The weights of synaptic operations are counted apart, in whole words.
    accumulating = [kind for kind in kinds(component=Component.SYNAPSE) if SramAccess.STATE in kind.accesses]
    moved |= {kind.key: accumulator_read + accumulator_write for kind in accumulating}
    moved["weight_word"] = word
    moved["buffer_bit"] = word_write / plan.weights.word
    moved["neuron_update"] = potential_read + accumulator_read
    moved["active_update"] = potential_write + accumulator_write
    return SramTraffic(moved, core_bits=sum(memory.bits for memory in plan.memories), router_bits=0)
