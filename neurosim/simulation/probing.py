"""The spikes and potentials of chosen layers, in every step."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from neurosim.deploy.deployment import Numerics, deploy
from neurosim.engine.dynamics import Dynamics
from neurosim.engine.observers import Recorder
from neurosim.engine.runner import stream, thread_count
from neurosim.errors import InputError, choice, suggest
from neurosim.files import PathLike, check_writable, write_whole
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.simulation.arguments import DataLike, HardwareLike, NetworkLike, network_and_inputs

MAX_VALUES = 2**28


def probe(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    layers: str | Sequence[str] | None = None,
    numerics: Numerics = "chip",
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """`LAYER.spikes` and `LAYER.potentials` as [samples, steps, ...], which `out` gets as an `.npz`.

    Potentials are those after each step, in the trained network's units. A layer that does not spike has only them.
    """
    if out is not None:
        check_writable(Path(out), overwrite)
    trained, inputs = network_and_inputs(network, data)
    numerics = choice("--numerics", numerics, get_args(Numerics))
    pipeline = deploy(trained, load_hardware(hardware), inputs.data.real_valued, numerics).pipeline
    deployed = pipeline.network
    every_layer = (layer.name for layer in deployed.populations if not layer.is_input)
    names = [layers] if isinstance(layers, str) else list(layers or every_layer)
    for name in (name for name in names if name not in deployed.index):
        raise InputError(f"--layer {name}: there is no such layer. {suggest(name, deployed.index)}")
    if (values := inputs.samples * inputs.steps * sum(deployed[name].size for name in set(names))) > MAX_VALUES:
        raise InputError(
            f"that is {values:,} neuron steps, past the limit of {MAX_VALUES:,}. Cut it with --layer or --samples."
        )
    dynamics = Dynamics(pipeline, inputs.steps, keep_potentials=True)
    spiking = [name for name in names if not pipeline.sends_values(name)]
    stateful = [name for name in names if name not in spiking or not deployed[name].is_input]
    spikes, potentials = Recorder(dynamics, inputs.samples, spiking), Recorder(dynamics, inputs.samples, stateful, True)
    stream(dynamics, inputs, [[spikes, potentials]] * thread_count(threads))
    arrays: dict[str, Any] = {
        f"{name}.{kind}": flat.astype(dtype, copy=False).reshape(*flat.shape[:2], *deployed[name].shape)
        for kind, recorder, dtype in (("spikes", spikes, np.uint16), ("potentials", potentials, np.float32))
        for name, flat in recorder.traces.items()
    }
    if out is not None:
        file = io.BytesIO()
        np.savez_compressed(file, **arrays)
        write_whole(Path(out), file.getvalue(), overwrite)
    return arrays
