"""Changes to a chip that are worth trying, as the settings that make them."""

from collections.abc import Iterator

from neurosim.hardware.schema import Hardware
from neurosim.hardware.values import Duration
from neurosim.result import Result

Settings = dict[str, str]
LEAST_SHARE = 0.02
"""A cause of less than this share of the time or the energy is left alone."""

# Each time, with the count that says whether the run needs it.
_SYNAPSE_UNIT = {"dense_op": "dense_ops", "sparse_op": "sparse_ops", "conv_op": "conv_ops", "mac": "macs"}
_SYNAPSE_UNIT |= {"packet_receive": "packets_received"}
_NEURON_UNIT = {"neuron_update": "neuron_updates", "active_update": "active_updates", "spike": "spike_events"}
_NEURON_UNIT |= {"packet_send": "packets"}
_PORTS = {"input_packet": "input_packets", "output_packet": "output_packets"}
_LINKS = {f"{kind}_{axis}": f"hops_{axis}" for kind in ("hop", "link") for axis in "xy"}
_LINKS |= {"chip_hop": "chip_hops", "chip_link": "chip_hops"}


def chip_changes(chip: Hardware, result: Result) -> dict[str, Settings]:
    """By what they do, in words. None of them alters a spike or breaks a limit."""
    return {what: settings for what, share, settings in _candidates(chip, result) if share >= LEAST_SHARE and settings}


def _candidates(chip: Hardware, result: Result) -> Iterator[tuple[str, float, Settings]]:
    def faster(times: dict[str, str]) -> Settings:
        counts = result.counts | {"macs": result.counts["macs"] + result.counts["added_macs"]}
        needed = {key: getattr(chip.time, key) for key, count in times.items() if counts[count]}
        if any(chip.cycles(time) == 1 for time in needed.values()):
            return {}
        return {f"time.{key}": _halved(chip, time) for key, time in needed.items() if time.amount}

    assert result.details
    shares, cores, energy = result.time_shares, result.details.core_time, result.energy_j
    yield "synapse units twice as fast", shares["synapse_units"], faster(_SYNAPSE_UNIT)
    yield "neuron units twice as fast", sum(cores.neuron_bound[:-2]), faster(_NEURON_UNIT)
    yield "ports twice as fast", cores.neuron_bound[-2] + cores.synapse_bound[-1], faster(_PORTS)
    yield "links twice as fast", shares["network"], faster(_LINKS)
    # What takes one cycle gets faster only with the clock.
    unit_times = (getattr(chip.time, key) for key in (*_SYNAPSE_UNIT, *_NEURON_UNIT))
    if any(time.in_cycles and time.amount == 1 for time in unit_times):
        yield "a clock twice as fast", 1 - shares["idle"], {"clock": f"{2e-6 / chip.clock:.9g}MHz"}
    yield "buffers four times as large", shares["network"], {"noc.buffer_packets": str(4 * chip.noc.buffer_packets)}
    barrier = ", ".join(f"{tiles}: {_halved(chip, time)}" for tiles, time in chip.sync.barrier.items())
    yield "a barrier twice as fast", shares["barrier"], {"sync.barrier": f"{{{barrier}}}"}
    yield "no fixed tick", shares["idle"], {"sync.tick": "none"}
    if not chip.noc.multicast:
        traffic = (energy.network or 0) / (energy.total or 1)
        yield "multicast", max(shares["network"], traffic), {"noc.multicast": "true"}
    if chip.core.shared_unit:
        units = min(shares["neuron_units"], shares["synapse_units"])
        yield "separate neuron and synapse units", units, {"core.shared_unit": "false"}


def _halved(chip: Hardware, time: Duration) -> str:
    """In whole cycles, rounded up."""
    cycles = -(-chip.cycles(time) // 2)
    return f"{cycles}cycles" if time.in_cycles else f"{cycles * chip.clock * 1e9:.9g}ns"
