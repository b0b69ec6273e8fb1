"""Energy is counts times the YAML's prices."""

from neurosim.hardware.schema import Hardware
from neurosim.result import Energy, Power

COMPONENTS = {
    "synapse": ("dense_op", "sparse_op", "conv_op", "mac"),
    "soma": ("neuron_update", "active_update", "spike"),
    "network": ("packet_send", "packet_receive", "hop_x", "hop_y", "input_packet", "output_packet"),
}


def static_power(hardware: Hardware, cores: float) -> float:
    return hardware.power.idle * cores / hardware.mesh.n_cores


def price(events: dict[str, int], samples: int, hardware: Hardware, cores: float, latency_s: float) -> Energy:
    """The mean per sample of `events`, with the idle power of so many `cores`."""
    parts = {
        component: sum(events[event] * getattr(hardware.energy, event) for event in priced) / samples
        for component, priced in COMPONENTS.items()
    }
    parts["static"] = static_power(hardware, cores) * latency_s
    return Energy(total=sum(parts.values()), **parts)


def power(energy: Energy, hardware: Hardware, cores: int, latency_s: float) -> Power:
    dynamic = (energy.synapse + energy.soma + energy.network) / latency_s if latency_s else 0.0
    static = static_power(hardware, cores)
    return Power(total=dynamic + static, dynamic=dynamic, static=static, static_whole_chip=hardware.power.idle)
