"""NIR's neuron nodes, turned from differential equations into steps."""

import math
from dataclasses import replace

import numpy as np

from neurosim.arrays import Doubles, Shape
from neurosim.errors import InputError
from neurosim.network.conventions import Conventions, Gain
from neurosim.network.model import Neuron, Reset
from neurosim.network.nir_file import Node

NEURON_TYPES = ("IF", "LIF", "CubaLIF", "I", "LI", "CubaLI", "Threshold")
_PARAMETERS = ("r", "tau", "tau_mem", "tau_syn", "w_in", "v_leak", "v_threshold", "v_reset", "threshold")


def population_shape(node: Node, incoming: Shape) -> Shape:
    """The shape that arrives, unless the parameters arrange as many neurons in another way."""
    for key in _PARAMETERS:
        shape = np.shape(node.fields.get(key, 0))
        if len(incoming) != len(shape) and math.prod(shape) == math.prod(incoming) > 1:
            return shape if len(incoming) == 1 or len(shape) == 1 else incoming
    return incoming


def per_neuron(values: Doubles, shape: Shape, key: str) -> Doubles:
    """One value for each neuron, in flat order."""
    if values.size == math.prod(shape) and (values.ndim != len(shape) or values.shape == shape):
        return values.ravel()
    try:
        return np.broadcast_to(values.reshape(()) if values.size == 1 else values, shape).ravel()
    except ValueError:
        raise InputError(
            f"'{key}' has shape {list(values.shape)}, but its input has shape {list(shape)}. "
            "Make the sizes of the two layers agree."
        ) from None


def discretise(node: Node, shape: Shape, rules: Conventions) -> Neuron:
    def parameter(key: str, default: float | None = None) -> Doubles:
        may_be_infinite = key.startswith("tau") or key in ("r", "w_in", "v_threshold")
        return per_neuron(node.numbers(key, default, may_be_infinite), shape, key)

    if node.type == "Threshold":
        return Neuron(decay=0.0, threshold=parameter("threshold"), fires_at_threshold=rules.compare == ">=")
    if node.type in ("I", "IF"):
        neuron = Neuron(gain=integrator_gain(parameter("r"), rules) if rules.gain == "nir" else 1.0)
    else:
        tau_key = "tau_mem" if node.type.startswith("Cuba") else "tau"
        decay, gain = leaky_step(parameter(tau_key), parameter("r"), rules, rules.gain, tau_key)
        rest = parameter("v_leak", 0.0)
        neuron = Neuron(decay, gain, (1 - decay) * rest, v_start=rest if rules.v_start == "v_leak" else 0.0)
    if node.type.startswith("Cuba"):
        decay, gain = leaky_step(parameter("tau_syn"), parameter("w_in", 1.0), rules, rules.syn_gain, "tau_syn")
        neuron = replace(neuron, syn_decay=decay, syn_gain=gain)
    if not node.type.endswith("IF") or rules.reset == "none":
        return neuron
    return _spiking(neuron, parameter("v_threshold"), parameter("v_reset", 0.0), rules)


def _spiking(neuron: Neuron, threshold: Doubles, v_reset: Doubles, rules: Conventions) -> Neuron:
    reset = Reset(rules.reset)
    if rules.multi_spike and reset.looks_back:
        raise InputError(f"reset {reset} allows one spike per step. Add --convention multi_spike=false.")
    if reset.looks_back and (rules.refractory_steps or rules.adaptation):
        raise InputError(f"a refractory or adaptive neuron cannot have reset {reset}. Use zero or subtract.")
    if rules.multi_spike and (threshold <= 0).any():
        raise InputError("several spikes per step need a threshold above 0. Add --convention multi_spike=false.")
    return replace(
        neuron,
        threshold=np.minimum(threshold, np.finfo(np.float32).max),
        v_reset=v_reset,
        v_start=v_reset if rules.v_start == "v_reset" else neuron.v_start,
        v_min=-math.inf if rules.v_min is None else rules.v_min,
        reset=reset,
        fires_at_threshold=rules.compare == ">=",
        multi_spike=rules.multi_spike,
        refractory_steps=rules.refractory_steps or 0,
        adaptation=rules.adaptation or 0.0,
        adaptation_decay=math.exp(-rules.dt / (rules.adaptation_tau or math.inf)),
    )


def integrator_gain(r: Doubles, rules: Conventions) -> Doubles:
    """The input's gain, per step, of `dv/dt = r x`."""
    return _finite(_snap(r * rules.dt), "r") if rules.gain == "nir" else np.ones_like(r)


def leaky_step(tau: Doubles, r: Doubles, rules: Conventions, kind: Gain, key: str) -> tuple[Doubles, Doubles]:
    """The decay and the input's gain, per step, of `tau dv/dt = -v + r x`."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rate = rules.dt / tau
        # snnTorch stores a decay of 1 as tau = r = inf, and one above 1, which it clamps, as both negative.
        nir_gain = np.where(np.isinf(tau) & np.isinf(r), 1.0, r * rate)
        if ((tau < 0) & (r >= 0)).any():
            raise InputError(f"'{key}' is negative. Export the network again with positive time constants.")
        decay = _snap(np.minimum(1 - rate if rules.decay == "euler" else np.exp(-rate), 1.0))
        gain = {"nir": nir_gain, "zoh": r * (1 - decay), "one": np.ones_like(r), "decay": decay}[kind]
    if (decay < -1e-6).any():
        raise InputError(
            f"'{key}' ({tau[decay.argmin()]:g}) is shorter than the step (dt {rules.dt:g}), so the decay would be "
            "negative. Check --from and --dt."
        )
    return np.maximum(decay, 0.0), _snap(_finite(gain, "r"))


def _finite(gain: Doubles, key: str) -> Doubles:
    if not (np.abs(gain) <= np.finfo(np.float32).max).all():
        raise InputError(f"'{key}' gives the input an infinite gain. Check --from and --dt.")
    return gain


def _snap(values: Doubles) -> Doubles:
    """Undo the rounding of float32 time constants, which would flip spikes where v equals the threshold."""
    on_grid = np.round(values * 4096) / 4096
    return np.where(np.isclose(values, on_grid, rtol=1e-6, atol=0), on_grid, values)
