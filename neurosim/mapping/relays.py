"""Relay neurons, for a neuron that reaches more synapses or cores than the chip allows.

Each relay repeats its source's spikes, a step later, to some of the targets. Which relays there are follows from
where the targets sit, so they are added to a finished mapping, in whatever room it leaves.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Ints
from neurosim.deploy.schedule import with_added_layers
from neurosim.errors import DoesNotFitError, InputError
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import RESOURCES
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import RELAY, CoreMapping
from neurosim.mapping.resources import measure_usage
from neurosim.network.connectivity import Sparse
from neurosim.network.model import COUNTER, HOLDER, Population, Projection
from neurosim.results.schema import ResourceNeed

_MAX_LEVELS = 8


def can_relay(chip: Chip) -> bool:
    """A relay needs a core to share or spare, and a neuron that passes a spike on at once and forgets it."""
    core = chip.core
    is_possible = not core.whole_layers and chip.neuron.current != "decays_after_input"
    return is_possible and bool(core.max_fan_out or core.max_target_cores) and core.max_fan_out != 1


def with_relays(mapped: MappedNetwork, max_cores: int | None = None, given: CoreMapping | None = None) -> MappedNetwork:
    """The mapped network itself, if it needs none. Relays sit where `given` puts them, if it names them."""
    for layer in mapped.deployed.network.layers if can_relay(mapped.chip) else ():
        for level in range(_MAX_LEVELS):
            if not _needs_relays(mapped, layer):
                break
            mapped = _relayed(mapped, layer, f"{layer.name}{RELAY}{level or ''}", max_cores, given)
    return mapped


def _needs_relays(mapped: MappedNetwork, layer: Population) -> bool:
    core, axons = mapped.chip.core, mapped.axons[layer.name]
    if not any(p.source == layer.name for p in mapped.deployed.on_chip):
        return False
    # A max pool must read its source itself.
    if any(mapped.deployed.network[f.projection.target].takes_max for f in axons.fans):
        return False
    reached = np.diff(axons.to_cores.indptr).max()
    counted = (fan.operations if core.synapses_read == "nonzero" else fan.synapses for fan in axons.fans)
    synapses = np.sum([matrix.sum(axis=1) for matrix in counted], axis=0).max()
    return bool(reached > (core.max_target_cores or np.inf) or synapses > (core.max_fan_out or np.inf))


def _relayed(
    mapped: MappedNetwork, layer: Population, name: str, max_cores: int | None, given: CoreMapping | None
) -> MappedNetwork:
    deployed, chip, mapping = mapped.deployed, mapped.chip, mapped.mapping
    outgoing = [p for p in deployed.on_chip if p.source == layer.name]
    lists = [p.connectivity.to_sparse().matrix.tocoo() for p in outgoing]
    sources = np.concatenate([synapses.coords[0] for synapses in lists]).astype(np.int64)
    # Places, unlike the numbers of cores, are the same whether a mapping was found or read.
    rank = np.argsort(np.lexsort(mapping.places.T[::-1]))
    cores = np.concatenate([rank[mapping.layers[p.target][s.coords[1]]] for p, s in zip(outgoing, lists, strict=True)])
    relay, source_of, reached = _deal(sources, cores, chip)
    size, ends = len(source_of), np.cumsum([synapses.nnz for synapses in lists])
    feed = Sparse.of(sparse.coo_array((np.ones(size), (source_of, np.arange(size))), (layer.size, size)))
    added = [Projection(layer.name, name, feed, is_added=True)]
    for p, synapses, own in zip(outgoing, lists, np.split(relay, ends[:-1]), strict=True):
        matrix = sparse.coo_array((synapses.data, (own, synapses.coords[1])), (size, synapses.shape[1]))
        added.append(replace(p, source=name, connectivity=Sparse.of(matrix)))
    neuron = HOLDER if deployed.sends_values(layer.name) else COUNTER
    note = f"{layer.name}: its fan-out goes through {size:,} relay neurons."
    relayed = with_added_layers(deployed, [Population(name, (size,), neuron, is_added=True)], added, outgoing, note)
    if given is None or name not in given.layers:
        homes = _find_room(mapped, layer, source_of, reached, max_cores)
    elif len(homes := given.places[given.layers[name]]) != size:
        raise InputError(f"the mapping has {len(homes):,} rows for '{name}', which has {size:,} neurons. Remove them.")
    places = {other: mapping.places[cores] for other, cores in mapping.layers.items()} | {name: homes}
    return MappedNetwork(
        relayed, chip, CoreMapping.from_places({p.name: places[p.name] for p in relayed.network.layers})
    )


def _deal(sources: Ints, cores: Ints, chip: Chip) -> tuple[Ints, Ints, Ints]:
    """Each synapse's relay; and each relay's source, and the number of cores that it reaches."""
    order = np.lexsort((cores, sources))
    sources, cores = sources[order], cores[order]
    is_new_source = np.diff(sources, prepend=-1) > 0
    is_new_core = is_new_source | (np.diff(cores, prepend=-1) != 0)
    is_new = is_new_core & (_since(is_new_source, is_new_core) % (chip.core.max_target_cores or len(order)) == 0)
    is_new |= _since(is_new, np.ones(len(order), bool)) % (chip.core.max_fan_out or len(order)) == 0
    relay = np.cumsum(is_new) - 1
    return relay[np.argsort(order)], sources[is_new], np.bincount(relay[is_new | is_new_core])


def _since(restarts: np.ndarray, events: np.ndarray) -> Ints:
    """How many events there have been after the latest restart."""
    running = np.cumsum(events)
    since: Ints = running - np.maximum.accumulate(np.where(restarts, running, 0))
    return since


def _find_room(mapped: MappedNetwork, layer: Population, source_of: Ints, reached: Ints, max_cores: int | None) -> Ints:
    """A place for each relay. Those of one source stay together: on the cores in use, and then on the nearest."""
    chip, mapping, mesh = mapped.chip, mapped.mapping, mapped.chip.system
    extent = (mesh.width, mesh.height, mesh.cores_per_tile)
    free = np.ones(extent, bool)
    free[tuple(mapping.places.T)] = False
    others, centre = np.argwhere(free), mapping.places[mapping.layers[layer.name]].mean(axis=0)
    others = others[np.argsort(np.abs(others - centre)[:, :2].sum(axis=1), kind="stable")]
    places = np.vstack([mapping.places, others])[: max(max_cores or mesh.n_cores, mapping.n_cores)]
    usage = measure_usage(mapped)
    bits = mapped.core.memory.lone_synapse_bits
    names = ("neurons", "synapse_bits", "input_axons", "output_axons")
    room = np.column_stack([RESOURCES[name].limits(chip, places) for name in names])
    room[: mapping.n_cores] -= np.column_stack([usage[name] for name in names])
    # A source with more relays than a core holds gets another level of them.
    most = max(1, int(min(chip.core.max_neurons, room[-1, 3] / reached.max(), room[-1, 1] / bits)))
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
    need = ResourceNeed.of("relay neurons", "mesh", f"'{layer.name}'", len(team), sizes[:done].sum(), "Add cores")
    raise DoesNotFitError(f"The network does not fit {chip.name}: {need.explain()}", [need])
