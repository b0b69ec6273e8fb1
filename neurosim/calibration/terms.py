"""From the counts that a file gives to the prices that they can speak for."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles
from neurosim.calibration.measurements import Run
from neurosim.errors import InputError
from neurosim.hardware.schema import Hardware

# Each total, and its events with the count that each has of its own.
_TOTALS: dict[str, dict[str, str | None]] = {
    "synaptic_ops": {"dense_op": "dense_ops", "sparse_op": "sparse_ops", "conv_op": "conv_ops"},
    "macs": {"mac": None},
    "neuron_updates": {"neuron_update": None},
    "active_updates": {"active_update": None},
    "spike_events": {"spike": None},
    "packets": {"packet_send": None, "input_packet": "input_packets"},
    "packets_received": {"packet_receive": None, "output_packet": "output_packets"},
    "hops": {"hop_x": "hops_x", "hop_y": "hops_y", "chip_hop": "chip_hops"},
}
# The work of added layers is counted apart, but has the same prices.
_ADDED = {"synaptic_ops": "added_ops", "macs": "added_macs", "spikes": "added_spikes"}
_ROUNDING = 1e-4


class Term(NamedTuple):
    keys: tuple[str, ...]
    """Hardware keys. Several share one price where the file gives only their total."""
    amounts: Doubles
    """For each run."""


def event_terms(runs: list[Run], chip: Hardware) -> tuple[list[Term], dict[str, list[str]]]:
    """The terms, and for each count that every run must have had but the file lacks, its keys."""
    counts, terms, missing = _columns(runs, chip), [], {}
    for total, all_events in _TOTALS.items():
        events = {f"energy.{event}": own for event, own in all_events.items() if _can_occur(event, chip)}
        if not events and total in counts and counts[total].any():
            raise InputError(f"it counts {total}, but {chip.name} has one tile. Name the chip that was measured.")
        own_terms = [Term((key,), counts[own]) for key, own in events.items() if own in counts]
        rest = tuple(key for key, own in events.items() if own not in counts)
        terms += own_terms
        if rest and total in counts:
            terms.append(Term(rest, _remainder(total, counts[total], own_terms)))
        elif rest and total != "macs" and not (own_terms and total == "synaptic_ops"):
            missing[total] = list(rest)
    return terms, missing


def _columns(runs: list[Run], chip: Hardware) -> dict[str, Doubles]:
    names = set.intersection(*(set(run.counts) for run in runs))
    counts = {name: np.array([run.counts[name] for run in runs]) for name in names}
    for name in names.intersection(_ADDED):
        counts[name] = counts[name] + [run.counts.get(_ADDED[name], 0) for run in runs]
    if "spikes" in counts and not chip.neuron.graded_spikes:
        counts.setdefault("spike_events", counts["spikes"])
    if "packets" in counts and not chip.noc.multicast:
        counts.setdefault("packets_received", counts["packets"])
    return counts


def _can_occur(event: str, chip: Hardware) -> bool:
    links = {"hop_x": chip.mesh.width, "hop_y": chip.mesh.height, "chip_hop": chip.chips.width * chip.chips.height}
    return links.get(event, 2) > 1


def _remainder(name: str, total: Doubles, parts: list[Term]) -> Doubles:
    rest = total - np.sum([part.amounts for part in parts], axis=0)
    if (rest < -_ROUNDING * total).any():
        raise InputError(f"in a row, {name} is less than the sum of its parts. Correct the counts.")
    return np.where(rest > _ROUNDING * total, rest, 0.0)
