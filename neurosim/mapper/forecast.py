"""What a number of cores could achieve, before anything is placed on them."""

import math

from neurosim.mapper.workload import Workload
from neurosim.network.connectivity import Kernel


def ideal_score(work: Workload, n_cores: int) -> float:
    """With perfect balance and no packets."""
    return _score(work, n_cores, 0.0, 0.0)


def likely_score(work: Workload, n_cores: int) -> float:
    """With perfect balance, and the packets into dense and sparse layers, whose targets cannot be kept together."""
    network, energy, cycles = work.network, work.tariff.energy, work.tariff.cycles
    total, packets, from_port = work.synapse_cycles.sum() or 1.0, 0.0, 0.0
    for projection in () if work.hardware.noc.multicast else work.pipeline.routed:
        wires, source = projection.connectivity, network[projection.source]
        if not isinstance(wires, Kernel) or wires.is_dense:
            cores = max(n_cores * work.synapse_cycles[network.span(projection.target)].sum() / total, 1)
            reached = -cores * math.expm1(-wires.n_synapses / source.size / cores)
            own = reached * work.scenarios.rate[network.span(source.name)].sum()
            packets, from_port = packets + own, from_port + own * source.off_chip
    hops = 2 / 3 * math.sqrt(n_cores / work.hardware.mesh.cores_per_tile)
    per_packet = energy["packet_send"] + energy["packet_receive"] + hops * energy["hop_x"]
    return _score(work, n_cores, packets * per_packet, from_port * cycles["input_packet"])


def _score(work: Workload, n_cores: int, packet_energy: float, port_cycles: float) -> float:
    busy = max(work.synapse_cycles.sum() / n_cores, work.walk_cycles.sum() / n_cores, port_cycles)
    barrier = work.hardware.barrier_cycles(math.ceil(n_cores / work.hardware.mesh.cores_per_tile))
    return work.tariff.score(work.fixed_energy + packet_energy, max(busy + barrier, work.tariff.tick), n_cores)
