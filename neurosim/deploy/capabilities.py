"""What a layer needs of a chip, where no nearest neuron can stand in for it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from neurosim.deploy.pipeline import Pipeline
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware
from neurosim.hardware.sections import NeuronModel
from neurosim.network.model import Population
from neurosim.result import Need

_LAYERS_NAMED = 4


class Capability(NamedTuple):
    key: str
    """Of the hardware YAML, which says whether a chip has it."""
    resource: str
    """The layers that need it, for a table of needs."""
    lack: str
    """What is true of a chip without it."""
    remedy: str


POOL_OF_VALUES = Capability(
    "neuron.real_values",
    "max pools of real values",
    "carries only spikes between layers",
    "Train with each max pool behind its neurons, or with an average pool, which folds into the weights",
)
REAL_VALUES = Capability(
    "neuron.real_values",
    "layers that take real values",
    "carries only spikes between layers",
    "Train with spiking neurons before every layer of weights and every shortcut",
)
REAL_INPUT = Capability(
    "neuron.real_values",
    "layers that weight a real input",
    "cannot multiply",
    "Give the input as spikes, for example with --encoding bernoulli",
)
INPUT_CURRENTS = Capability(
    "io.input_currents",
    "layers that take a current",
    "takes only spikes as its input",
    "Give the input as spikes, for example with --encoding bernoulli",
)
MAX_POOL = Capability(
    "neuron.max_pool",
    "max pools",
    "cannot take a maximum",
    "Train with a sum pool or an average pool, which folds into the weights",
)
POTENTIALS = Capability(
    "io.reads_potentials",
    "readouts that do not spike",
    "puts out only spikes",
    "Keep the readout off the chip with --host, or train it to spike",
)


class Obstacle(NamedTuple):
    layer: str
    capability: Capability
    reason: str
    """What the layer does that needs it."""


class UnsupportedError(DoesNotFitError):
    """The network needs something that the chip lacks, however large the chip is made."""

    def __init__(self, message: str, needs: Sequence[Need] = (), layers: Sequence[str] = ()) -> None:
        super().__init__(message, needs)
        self.layers = list(layers)
        """Those that the chip cannot run."""


def obstacles(pipeline: Pipeline, hardware: Hardware, layer: Population) -> Iterator[Obstacle]:
    """Why the chip cannot run this layer, if it cannot."""
    incoming = pipeline.network.into(layer.name)
    currents = [p.source for p in incoming if pipeline.is_current(p)]
    values = [p.source for p in incoming if pipeline.sends_values(p.source) and not pipeline.is_current(p)]
    if currents and not hardware.io.input_currents:
        yield Obstacle(layer.name, INPUT_CURRENTS, f"takes '{currents[0]}' as a current")
    if values and not hardware.neuron.real_values:
        yield _of_real_values(layer, pipeline.network[values[0]])
    if layer.takes_max and not _takes_maxima(hardware.neuron):
        yield Obstacle(layer.name, MAX_POOL, "is a max pool")
    is_read_out = pipeline.sends_values(layer.name) and layer in pipeline.leaving
    if is_read_out and not (hardware.io.reads_potentials or hardware.neuron.real_values):
        yield Obstacle(layer.name, POTENTIALS, "puts out its potential")


def _of_real_values(layer: Population, source: Population) -> Obstacle:
    if layer.takes_max:
        return Obstacle(layer.name, POOL_OF_VALUES, f"is a max pool of the real values of '{source.name}'")
    if source.takes_max:
        capability = POOL_OF_VALUES
    elif source.is_input:
        capability = REAL_INPUT
    else:
        capability = REAL_VALUES
    return Obstacle(layer.name, capability, f"takes the real values of '{source.name}'")


def _takes_maxima(neuron: NeuronModel) -> bool:
    """Of single spikes, the maximum is a neuron that fires at once on any input and keeps nothing of it."""
    fires_and_forgets = "zero" in neuron.reset and neuron.current != "decays_after_input"
    return neuron.max_pool and (neuron.real_values or fires_and_forgets)


def refuse_unsupported(pipeline: Pipeline, hardware: Hardware, others: Iterable[Obstacle] = ()) -> None:
    """Raise an `UnsupportedError` that names every kind of obstacle at once, with any `others`."""
    found = [obstacle for layer in pipeline.network.layers for obstacle in obstacles(pipeline, hardware, layer)]
    found += others
    if not found:
        return
    sentences = []
    needs = []
    for capability in dict.fromkeys(obstacle.capability for obstacle in found):
        own = [obstacle for obstacle in found if obstacle.capability == capability]
        sentences.append(f"{_reasons(own)}, but the chip {capability.lack} ({capability.key}). {capability.remedy}.")
        needs.append(Need.of(capability.resource, capability.key, f"'{own[0].layer}'", len(own), 0, capability.remedy))
    message = f"The network does not fit {hardware.name}: {' Also, '.join(sentences)}"
    raise UnsupportedError(message, needs, list(dict.fromkeys(obstacle.layer for obstacle in found)))


def _reasons(found: list[Obstacle]) -> str:
    reasons = [f"'{obstacle.layer}' {obstacle.reason}" for obstacle in found[:_LAYERS_NAMED]]
    if len(found) > _LAYERS_NAMED:
        reasons.append(f"{len(found) - _LAYERS_NAMED} more layer(s) do the like")
    *first, last = reasons
    return f"{', '.join(first)} and {last}" if first else last
