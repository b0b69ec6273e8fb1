"""Relay neurons, for a neuron that reaches more synapses or cores than the chip allows.

Each relay repeats its source's spikes, a step later, to some of the targets. Which relays there are follows from
where the targets sit, so they are added to a finished mapping, in whatever room it leaves.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.deploy.axons import Placement
from neurosim.deploy.limits import RESOURCES
from neurosim.deploy.mapping import RELAY, Mapping
from neurosim.deploy.pipeline import with_added
from neurosim.deploy.synapse_memory import row_bits
from neurosim.deploy.usage import measure_usage
from neurosim.errors import DoesNotFitError, InputError
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Sparse
from neurosim.network.model import COUNTER, HOLDER, Population, Projection
from neurosim.result import Need

_MAX_LEVELS = 8


def can_relay(hardware: Hardware) -> bool:
    """A relay needs a core to share or spare, and a neuron that passes a spike on at once and forgets it."""
    core = hardware.core
    is_possible = not core.whole_layers and hardware.neuron.current != "decays_after_input"
    return is_possible and bool(core.max_fan_out or core.max_target_cores) and core.max_fan_out != 1


def with_relays(placement: Placement, max_cores: int | None = None, given: Mapping | None = None) -> Placement:
    """The placement itself, if it needs none. Relays sit where `given` puts them, if it names them."""
    for layer in placement.pipeline.network.layers if can_relay(placement.hardware) else ():
        for level in range(_MAX_LEVELS):
            if not _needs_relays(placement, layer):
                break
            placement = _relayed(placement, layer, f"{layer.name}{RELAY}{level or ''}", max_cores, given)
    return placement


def _needs_relays(placement: Placement, layer: Population) -> bool:
    core, axons = placement.hardware.core, placement.axons[layer.name]
    if not any(p.source == layer.name for p in placement.pipeline.on_chip):
        return False
    # A max pool must read its source itself.
    if any(placement.pipeline.network[f.projection.target].takes_max for f in axons.fans):
        return False
    reached = np.diff(axons.to_cores.indptr).max()
    counted = (fan.operations if core.synapses_read == "nonzero" else fan.synapses for fan in axons.fans)
    synapses = np.sum([matrix.sum(axis=1) for matrix in counted], axis=0).max()
    return bool(reached > (core.max_target_cores or np.inf) or synapses > (core.max_fan_out or np.inf))


def _relayed(
    placement: Placement, layer: Population, name: str, max_cores: int | None, given: Mapping | None
) -> Placement:
    pipeline, hardware, mapping = placement.pipeline, placement.hardware, placement.mapping
    outgoing = [p for p in pipeline.on_chip if p.source == layer.name]
    lists = [p.connectivity.to_sparse().matrix.tocoo() for p in outgoing]
    sources = np.concatenate([synapses.coords[0] for synapses in lists]).astype(np.int64)
    # Places, unlike the numbers of cores, are the same whether a mapping was found or read.
    rank = np.argsort(np.lexsort(mapping.places.T[::-1]))
    cores = np.concatenate([rank[mapping.layers[p.target][s.coords[1]]] for p, s in zip(outgoing, lists, strict=True)])
    relay, source_of, reached = _deal(sources, cores, hardware)
    size, ends = len(source_of), np.cumsum([synapses.nnz for synapses in lists])
    feed = Sparse.of(sparse.coo_array((np.ones(size), (source_of, np.arange(size))), (layer.size, size)))
    added = [Projection(layer.name, name, feed, is_added=True)]
    for p, synapses, own in zip(outgoing, lists, np.split(relay, ends[:-1]), strict=True):
        matrix = sparse.coo_array((synapses.data, (own, synapses.coords[1])), (size, synapses.shape[1]))
        added.append(replace(p, source=name, connectivity=Sparse.of(matrix)))
    neuron = HOLDER if pipeline.sends_values(layer.name) else COUNTER
    note = f"{layer.name}: its fan-out goes through {size:,} relay neurons."
    relayed = with_added(pipeline, [Population(name, (size,), neuron, is_added=True)], added, outgoing, note)
    if given is None or name not in given.layers:
        homes = _find_room(placement, layer, source_of, reached, max_cores)
    elif len(homes := given.places[given.layers[name]]) != size:
        raise InputError(f"the mapping has {len(homes):,} rows for '{name}', which has {size:,} neurons. Remove them.")
    places = {other: mapping.places[cores] for other, cores in mapping.layers.items()} | {name: homes}
    return Placement(relayed, hardware, Mapping.from_places({p.name: places[p.name] for p in relayed.network.layers}))


def _deal(sources: Ints, cores: Ints, hardware: Hardware) -> tuple[Ints, Ints, Ints]:
    """Each synapse's relay; and each relay's source, and the number of cores that it reaches."""
    order = np.lexsort((cores, sources))
    sources, cores = sources[order], cores[order]
    is_new_source = np.diff(sources, prepend=-1) > 0
    is_new_core = is_new_source | (np.diff(cores, prepend=-1) != 0)
    is_new = is_new_core & (_since(is_new_source, is_new_core) % (hardware.core.max_target_cores or len(order)) == 0)
    is_new |= _since(is_new, np.ones(len(order), bool)) % (hardware.core.max_fan_out or len(order)) == 0
    relay = np.cumsum(is_new) - 1
    return relay[np.argsort(order)], sources[is_new], np.bincount(relay[is_new | is_new_core])


def _since(restarts: np.ndarray, events: np.ndarray) -> Ints:
    """How many events there have been after the latest restart."""
    running = np.cumsum(events)
    since: Ints = running - np.maximum.accumulate(np.where(restarts, running, 0))
    return since


def _find_room(placement: Placement, layer: Population, source_of: Ints, reached: Ints, max_cores: int | None) -> Ints:
    """A place for each relay. Those of one source stay together: on the cores in use, and then on the nearest."""
    hardware, mapping, mesh = placement.hardware, placement.mapping, placement.hardware.system
    extent = (mesh.width, mesh.height, mesh.cores_per_tile)
    free = np.ones(extent, bool)
    free[tuple(mapping.places.T)] = False
    others, centre = np.argwhere(free), mapping.places[mapping.layers[layer.name]].mean(axis=0)
    others = others[np.argsort(np.abs(others - centre)[:, :2].sum(axis=1), kind="stable")]
    places = np.vstack([mapping.places, others])[: max(max_cores or mesh.n_cores, mapping.n_cores)]
    usage = measure_usage(placement)
    bits = int(row_bits(np.array(1), hardware.bits.weight + hardware.bits.synapse_index, hardware))
    names = ("neurons", "synapse_bits", "input_axons", "output_axons")
    room = np.column_stack([RESOURCES[name].limits(hardware, places) for name in names])
    room[: mapping.n_cores] -= np.column_stack([usage[name] for name in names])
    # A source with more relays than a core holds gets another level of them.
    most = max(1, int(min(hardware.core.max_neurons, room[-1, 3] / reached.max(), room[-1, 1] / bits)))
    is_new = _since(np.diff(source_of, prepend=-1) > 0, np.ones(len(source_of), bool)) % most == 0
    team = np.cumsum(is_new) - 1
    sizes = np.bincount(team)
    needs = np.column_stack([sizes, sizes * bits, np.ones(len(sizes)), np.bincount(team, reached)]).cumsum(axis=0)
    homes, done = np.zeros(len(sizes), np.int64), 0
    for core, spare in enumerate(room):
        before = needs[done - 1] if done else np.zeros(4)
        end = max(done, min(int(np.searchsorted(needs[:, i], before[i] + spare[i], "right")) for i in range(4)))
        homes[done:end], done = core, end
        if done == len(sizes):
            homes_of_relays: Ints = places[homes[team]]
            return homes_of_relays
    need = Need.of("relay neurons", "mesh", f"'{layer.name}'", len(team), sizes[:done].sum(), "Add cores")
    raise DoesNotFitError(f"The network does not fit {hardware.name}: {need.explain()}", [need])
