"""Each framework's neuron modules, read into one form."""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from neurosim.common.arrays import Doubles, Shape
from neurosim.errors import InputError

UNREACHABLE = 1e6
"""A threshold this high is how people make a readout of a neuron that has no switch for it."""

Layout = Literal["one_step", "time_first", "batch_first", "squeezed"]


def doubles(values: Any) -> Doubles:
    return np.array(values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values, dtype=np.float64)


@dataclass(frozen=True)
class NeuronCell:
    """The terms of `network.model.Neuron`, as the module holds them. Without a threshold it puts out its potential."""

    layout: Layout
    decay: Any
    threshold: Any
    gain: Any = 1.0
    v_reset: float = 0.0
    v_leak: float = 0.0
    syn_decay: Any = None
    syn_gain: Any = 1.0
    conventions: dict[str, Any] = field(default_factory=dict)
    feedback: Callable[[torch.Tensor], torch.Tensor] | None = None
    """Gives the current that the last step's spikes add."""
    feedback_starts_late: bool = False
    """The feedback's bias does not act in the first step."""
    has_leak: bool = False
    """It is a leaky neuron even where its decay is 1. snnTorch reads an IF node with a decay of 0.9."""

    @property
    def spikes(self) -> bool:
        return self.threshold is not None and bool(doubles(self.threshold).min() < UNREACHABLE)

    def node(self, shape: Shape) -> dict[str, Any]:
        """The NIR node that gives these terms by Euler steps of length 1."""
        fields = {"r": doubles(self.gain)}
        if self.syn_decay is not None:
            kind = "CubaLI"
            fields["tau_mem"], fields["r"] = _time_constant(self.decay, self.gain)
            fields["tau_syn"], fields["w_in"] = _time_constant(self.syn_decay, self.syn_gain)
        elif self.has_leak or (doubles(self.decay) != 1).any():
            kind = "LI"
            fields["tau"], fields["r"] = _time_constant(self.decay, self.gain)
        else:
            kind = "I"
        if kind != "I":
            fields["v_leak"] = doubles(self.v_leak)
        if self.spikes:
            fields |= {"v_threshold": doubles(self.threshold), "v_reset": doubles(self.v_reset)}
        return {"type": kind + "F" * self.spikes} | {key: _spread(value, shape) for key, value in fields.items()}


def _time_constant(decay: Any, gain: Any) -> tuple[Doubles, Doubles]:
    with np.errstate(divide="ignore", invalid="ignore"):
        tau = 1 / (1 - doubles(decay))
        return tau, doubles(gain) * tau


def _spread(values: Doubles, shape: Shape) -> Doubles:
    try:
        return np.broadcast_to(values, (1, *shape)).reshape(shape).copy()
    except ValueError:
        raise InputError(
            f"a parameter has shape {list(values.shape)}, but one sample has {list(shape)}. "
            "Give the example a batch axis, and all samples the same parameters."
        ) from None


def _refuse(**options: Any) -> None:
    for option, used in options.items():
        if used:
            raise InputError(f"its {option} is not supported. Train it with the default {option}.")


def _snntorch(module: Any, kind: str) -> NeuronCell:
    graded = (doubles(module.graded_spikes_factor) != 1).any()
    _refuse(inhibition=module.inhibition, state_quant=module.state_quant, graded_spikes_factor=graded)
    late = getattr(module, "reset_delay", True) or kind == "RSynaptic"
    # The constructor binds the rule, so a later change of `reset_mechanism` does nothing.
    reset = {
        "_base_sub": "subtract_late" if late else "subtract_recheck",
        "_base_zero": "zero_late" if late and kind != "Leaky" else "zero",
    }.get(module.state_function.__name__)
    decay, gain = module.beta.clamp(0, 1), 1.0
    if kind == "Lapicque":
        decay, gain = 1 - module.time_step / (module.R * module.C), module.time_step / module.C
    return NeuronCell(
        "one_step",
        decay,
        module.threshold if reset else None,
        gain,
        syn_decay=module.alpha.clamp(0, 1) if kind.endswith("Synaptic") else None,
        conventions={"reset": reset} if reset else {},
        feedback=getattr(module, "recurrent", None),
        has_leak=True,
    )


def _spikingjelly(module: Any, kind: str) -> NeuronCell:
    rest, decay, gain = module.v_reset or 0.0, 1.0, 1.0
    if kind == "CUBALIFNode":
        decay = module.v_decay
    elif kind != "IFNode":
        rate = 1 / module.tau if kind == "LIFNode" else module.w.sigmoid()
        decay, gain = 1 - rate, rate if module.decay_input else 1.0
    return NeuronCell(
        "time_first" if module.step_mode == "m" else "one_step",
        decay,
        module.v_threshold,
        gain,
        v_reset=rest,
        v_leak=0.0 if kind == "CUBALIFNode" else rest,
        syn_decay=getattr(module, "c_decay", None),
        conventions={"reset": "subtract" if module.v_reset is None else "zero", "compare": ">=", "v_start": "v_reset"},
    )


def _sinabs(module: Any, kind: str) -> NeuronCell:
    decay, syn_decay = module.alpha_mem_calculated, module.alpha_syn_calculated
    _refuse(min_v_mem=module.min_v_mem is not None and (not module.spike_fn or np.ptp(doubles(module.min_v_mem))))
    return NeuronCell(
        "squeezed" if kind.endswith("Squeeze") else "batch_first",
        decay,
        module.spike_threshold if module.spike_fn else None,
        1 - decay if module.norm_input else 1.0,
        syn_decay=syn_decay,
        syn_gain=syn_decay,
        conventions=_sinabs_spiking(module) if module.spike_fn else {},
        feedback=getattr(module, "rec_connect", None),
        feedback_starts_late=True,
    )


def _sinabs_spiking(module: Any) -> dict[str, Any]:
    spike, reset = module.spike_fn, module.reset_fn
    named = {"SingleSpike": 1, "MultiSpike": None}.get(getattr(spike, "__name__", ""), math.nan)
    cap = getattr(spike, "max_num_spikes_per_bin", named)
    rule = {"MembraneSubtract": "subtract", "MembraneReset": "zero"}.get(type(reset).__name__)
    taken = getattr(reset, "subtract_value", None)
    takes_another = taken is not None and not np.allclose(doubles(taken), doubles(module.spike_threshold))
    _refuse(spike_fn=cap not in (1, None), reset_fn=not rule or takes_another or getattr(reset, "reset_value", 0))
    floor = None if module.min_v_mem is None else float(module.min_v_mem.min())
    return {"reset": rule, "compare": ">=", "multi_spike": cap is None, "v_min": floor}


_FRAMEWORKS: dict[str, tuple[tuple[str, ...], Callable[[Any, str], NeuronCell], str]] = {
    "snntorch": (("SpikingNeuron",), _snntorch, "Leaky Synaptic RLeaky RSynaptic Lapicque"),
    "spikingjelly": (("BaseNode", "NonSpikingBaseNode"), _spikingjelly, "IFNode LIFNode ParametricLIFNode CUBALIFNode"),
    "sinabs": (
        ("StatefulLayer",),
        _sinabs,
        "IAF LIF ExpLeak IAFSqueeze LIFSqueeze ExpLeakSqueeze IAFRecurrent LIFRecurrent",
    ),
}
_TESTED_VERSIONS = {"snntorch": "snnTorch 1.0", "spikingjelly": "SpikingJelly 2.0", "sinabs": "Sinabs 3.1"}
_NEURON_MODULES = re.compile(r"snntorch\._neurons\b|spikingjelly\.\w+\.neuron\b")


def _framework_classes(module: torch.nn.Module) -> list[tuple[str, str]]:
    """By name, so that no framework is imported."""
    classes = [(cls.__module__.partition(".")[0], cls.__name__) for cls in type(module).__mro__]
    return [(package, name) for package, name in classes if package in _FRAMEWORKS]


def is_neuron(module: torch.nn.Module) -> bool:
    """Some, such as `LeakyParallel` and `PSN`, lack their framework's base class, but stand among its neurons."""
    if any(name in _FRAMEWORKS[package][0] for package, name in _framework_classes(module)):
        return True
    return any(
        _NEURON_MODULES.match(cls.__module__) and cls.__name__ != "RecurrentOneToOne" for cls in type(module).__mro__
    )


def read_cell(module: torch.nn.Module) -> NeuronCell:
    package, kind = _framework_classes(module)[0]
    _, read, supported = _FRAMEWORKS[package]
    if any(cls.__module__.startswith("spikingjelly.clock_driven") for cls in type(module).__mro__):
        raise InputError(
            "it is from SpikingJelly's older API, clock_driven, which is not supported. Build the model with "
            "spikingjelly.activation_based, and load the same state_dict into it."
        )
    if kind not in supported.split():
        raise InputError(f"this neuron is not supported. Replace it with one of: {', '.join(supported.split())}.")
    try:
        return read(module, kind)
    except AttributeError as error:
        version = getattr(sys.modules.get(package), "__version__", "in this version")
        raise InputError(
            f"{package} {version} is not supported, as its neurons have no "
            f"'{error.name}'. Build the model with {_TESTED_VERSIONS[package]}, and load the same state_dict into it."
        ) from error


def clear_state(module: Any) -> None:
    """Bind new tensors, since the frameworks' own resets write into the user's."""
    for name in ("mem", "syn", "spk", "v_mem", "i_syn") if is_neuron(module) else ():
        if (state := module._buffers.get(name)) is not None:
            module._buffers[name] = state.new_zeros(0)
    for name, start in vars(module).get("_memories_rv", {}).items():
        module._memories[name] = start.clone() if isinstance(start, torch.Tensor) else start
