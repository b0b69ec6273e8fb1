"""The work of the layers whose neurons were not trained. It is priced, but is in no count of spikes, ACs or MACs."""

from neurosim.report.cells import Table, number, quantity, whole
from neurosim.result import Result

_COUNTS = ("added_spikes", "added_ops", "added_macs")


def has_added_layers(result: Result) -> bool:
    return any(layer.added for layer in result.layers.values())


def added_lines(result: Result) -> list[tuple[str, str]]:
    if not has_added_layers(result):
        return []
    n_layers = sum(layer.added for layer in result.layers.values())
    spikes, accumulates, macs = (number(result.per_sample[name]) for name in _COUNTS)
    work = f"{spikes} more spikes, {accumulates} ACs and {macs} MACs per sample"
    return [("Added", f"{n_layers:,} layer(s) for pools, sums or relays make {work}, which are in the costs")]


def added_table(result: Result) -> Table:
    """A trained layer is listed too if wires from an added one end on it."""
    rows = []
    for name, layer in result.layers.items():
        counts = [number(layer.per_sample[count]) for count in _COUNTS]
        if layer.added:
            rows.append((name, whole(layer.neurons), *counts, quantity(layer.energy_j.total, "J")))
        elif any(layer.counts[count] for count in _COUNTS):
            rows.append((f"into {name}", "", *counts, ""))
    added = [layer for layer in result.layers.values() if layer.added]
    joules = None if result.energy_j.total is None else sum(layer.energy_j.total or 0 for layer in added)
    totals = (number(result.per_sample[count]) for count in _COUNTS)
    rows.append(("total", whole(sum(layer.neurons for layer in added)), *totals, quantity(joules, "J")))
    return Table("Added layers, per sample", ("layer", "neurons", "spikes", "ACs", "MACs", "energy"), rows)
