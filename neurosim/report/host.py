"""The work of the layers on the host, which no other figure of a result includes."""

from neurosim.report.cells import Table, number, whole
from neurosim.result import Host, Result

_LAYERS_NAMED = 6


def host_lines(result: Result) -> list[tuple[str, str]]:
    if (host := result.host) is None:
        return []
    names = [f"'{name}'" for name in host.layers]
    more = f" and {len(names) - _LAYERS_NAMED} more" if len(names) > _LAYERS_NAMED else ""
    mean = {name: number(value) for name, value in host.per_sample.items()}
    work = f"{mean['macs']} MACs, {mean['synaptic_ops']} ACs, {mean['neuron_updates']} neuron updates"
    ports = f"{mean['events_to_chip']} events go to the chip and {mean['events_from_chip']} come from it"
    return [
        ("Host", f"runs {', '.join(names[:_LAYERS_NAMED])}{more}: {work} per sample"),
        ("", f"{ports}; the costs below are the chip's alone"),
    ]


def host_table(host: Host) -> Table:
    header = ("layer", "neurons", "weights", "spikes", "ACs", "MACs", "updates")
    rows = []
    for name, work in (*host.layers.items(), ("total", host)):
        means = (work.per_sample[key] for key in ("spikes", "synaptic_ops", "macs", "neuron_updates"))
        rows.append((name, whole(work.neurons), whole(work.weights), *map(number, means)))
    return Table("On the host, per sample (not priced)", header, rows)
