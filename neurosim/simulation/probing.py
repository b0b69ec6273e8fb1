"""The spikes and potentials of chosen layers, in every step."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np

from neurosim.deploy.deployment import Numerics
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.engine.dynamics import Dynamics
from neurosim.engine.observers import Recorder
from neurosim.engine.runner import stream, thread_count
from neurosim.errors import InputError, choice, suggest
from neurosim.files import PathLike, check_writable, protecting_inputs, write_whole
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.mapper.floorplan import pinned_places
from neurosim.simulation.arguments import (
    DataLike,
    HardwareLike,
    MapperOptions,
    NetworkLike,
    as_goal,
    network_and_inputs,
)
from neurosim.simulation.caveats import notes_on_deploying, notes_on_overflows, notes_on_reading
from neurosim.simulation.deployments import deployments
from neurosim.simulation.fitting import deployment_of_run

MAX_VALUES = 2**28


class Probed(dict[str, Any]):
    """Arrays by name, and the `notes` that `run` would give on the network, the data and the chip's arithmetic."""

    notes: list[str]


@protecting_inputs()
def probe(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    layers: str | Sequence[str] | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **mapper: Unpack[MapperOptions],
) -> Probed:
    """`LAYER.spikes` and `LAYER.potentials` as [samples, steps, ...], which `out` gets as an `.npz`.

    Potentials are those after each step, in the trained network's units. A layer that does not spike has only them.
    The neurons are those that `run` would take with the same options of the `mapper`.
    """
    if out is not None:
        check_writable(Path(out), overwrite)
    trained, inputs = network_and_inputs(network, data)
    numerics = choice("--numerics", numerics, get_args(Numerics))
    chip = load_hardware(hardware)
    goal = as_goal(mapper, inputs)
    asked = [layers] if isinstance(layers, str) else list(layers or ())
    named = [*asked, *dict(goal.pins)]
    offered = deployments(keep_on_host(trained, host), chip, inputs, numerics, named=named)
    deployment = deployment_of_run(offered, goal, inputs)
    pipeline = deployment.pipeline
    deployed = pipeline.network
    pinned_places(goal, deployed, chip)
    every_layer = (layer.name for layer in deployed.populations if not layer.is_input)
    names = asked or list(every_layer)
    for name in (name for name in names if name not in deployed.index):
        raise InputError(f"--layer {name}: there is no such layer. {suggest(name, deployed.index)}")
    if (values := inputs.samples * inputs.steps * sum(deployed[name].size for name in set(names))) > MAX_VALUES:
        raise InputError(
            f"that is {values:,} neuron steps, past the limit of {MAX_VALUES:,}. Cut it with --layer or --samples."
        )
    dynamics = Dynamics(pipeline, inputs, keep_potentials=True)
    spiking = [name for name in names if not pipeline.sends_values(name)]
    stateful = [name for name in names if name not in spiking or not deployed[name].is_input]
    spikes, potentials = Recorder(dynamics, inputs.samples, spiking), Recorder(dynamics, inputs.samples, stateful, True)
    outcome = stream(dynamics, inputs, [[spikes, potentials]] * thread_count(threads))
    arrays: dict[str, Any] = {
        f"{name}.{kind}": flat.astype(dtype, copy=False).reshape(*flat.shape[:2], *deployed[name].shape)
        for kind, recorder, dtype in (("spikes", spikes, np.uint16), ("potentials", potentials, np.float32))
        for name, flat in recorder.traces.items()
    }
    probed = Probed(arrays)
    probed.notes = [
        *notes_on_reading(trained, inputs),
        *notes_on_deploying(deployment, pipeline, chip),
        *notes_on_overflows(chip, int(outcome.overflows.sum())),
    ]
    if out is not None:
        file = io.BytesIO()
        np.savez_compressed(file, **arrays)
        write_whole(Path(out), file.getvalue(), overwrite)
    return probed
