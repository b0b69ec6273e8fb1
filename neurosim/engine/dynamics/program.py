"""A deployed network, flattened into the arrays that the dynamics kernel reads."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Floats, Indices, Ints, Records, ceil_div, without_repeats
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.dynamics.addends import Addend, addends_of
from neurosim.engine.dynamics.converters import ConverterTableBuilder, ConverterTables
from neurosim.engine.dynamics.equations import EquationTableBuilder, EquationTables
from neurosim.engine.dynamics.mailboxes import mailbox_order, mailbox_synapses
from neurosim.engine.dynamics.neurons import LayerRecord, NeuronParameters
from neurosim.engine.dynamics.products import operand_slots
from neurosim.engine.dynamics.slots import by_slot, slots_within
from neurosim.engine.dynamics.synapses import TOUCH, UNTOUCHED, VECTOR, SynapseTableBuilder, SynapseTables
from neurosim.engine.jit.arrays import ArrayBuilder
from neurosim.network.connectivity import Kernel, Sparse
from neurosim.network.model import READOUTS, Population, Projection
from neurosim.network.neurons import COUNTER, Neuron, Parameter, Reset
from neurosim.network.products import Product

SUM, LAST, MAX = range(len(READOUTS))
NOT_AN_OUTPUT = -1
_UNLIMITED_SPIKES = 2**24  # The end of the whole numbers that a float32 holds exactly.


class Program(NamedTuple):
    layers: Records
    parameters: NeuronParameters
    neuron_of_slot: Indices  # Counted within the population.
    recorded_slots: Indices  # Its inverse, for a recording, whose neurons are in the model's order.
    bias_steps: Ints  # The step from which each bias holds, until its layer's next takes over.
    bias_values: Floats  # For each bias, a value for each input and slot of its layer.
    equations: EquationTables
    synapses: SynapseTables
    converters: ConverterTables
    ring_size: int  # The accumulators of all layers, then the held sums, and one vector to read past the last.
    extra_steps: int  # The most by which any layer outlasts the input.
    keeps_steps: bool  # A head needs the outputs of every step, so the kernel leaves the readout to it.


class ProgramBuilder:
    """Makes the program for samples of at most so many `steps`."""

    def __init__(self, deployed: DeployedNetwork, steps: int) -> None:
        self.deployed = deployed
        self.network = deployed.network
        # Nothing sent through a longer delay would arrive before the sample ends.
        longest = steps + self.network.extra_steps
        self.projections = [p for p in self.network.projections if p.delay < longest or p.rule]
        self.records: dict[Projection, int] = {}  # The number of each in the synapse tables.
        self.mailboxes = {layer.name: mailbox_order(deployed, layer, self.projections) for layer in self.network.layers}
        self.addends: dict[Projection, Addend] = {}
        for layer in self.network.populations:
            if not self.mailboxes.get(layer.name):
                self.addends |= addends_of(deployed, layer, self.network.into(layer.name))
        self.n_slots = int(self.network.starts[-1])
        self.parameters = NeuronParameters(*np.zeros((len(NeuronParameters._fields), self.n_slots), np.float32))
        self.equations = EquationTableBuilder()
        self.synapses = SynapseTableBuilder(self.network)
        self.converters = ConverterTableBuilder(self.synapses)
        self.bias_steps = ArrayBuilder(np.int64)
        self.bias_values = ArrayBuilder(np.float32)

    def program(self) -> Program:
        layers = LayerRecord.zeros(len(self.network.populations))
        neuron_of_slot = np.zeros(self.n_slots, np.uint32)
        for layer, population in zip(layers, self.network.populations, strict=True):
            neurons = np.arange(population.size, dtype=np.uint32)
            neuron_of_slot[self.network.span(population.name)] = by_slot(self.network, population.name, neurons)
            self._describe_population(layer, population)
            self._add_projections(layer, population)
            if population.neuron is not None:
                self._add_neurons(layer, population, population.neuron)
                self._add_biases(layer, population)
                self._add_mailbox(layer, population)
            if population.product:
                self._add_product(layer, population.name, population.product)
        layers["padded_size"] = _in_vectors(layers["size"])
        layers["set_size"] += layers["padded_size"] * layers["n_inputs"] + _in_vectors(layers["mailbox_size"])
        ring_sizes = layers["set_size"] * layers["ring_length"]
        layers["ring_start"] = np.cumsum(ring_sizes) - ring_sizes
        synapses = self.synapses.tables()
        n_accumulators = int(ring_sizes.sum())
        for projection in filter(self._holds_sums, self.projections):
            synapses.projections[self.records[projection]].first_held = n_accumulators
            n_accumulators += _in_vectors(self.network[projection.target].size)
        return Program(
            layers,
            self.parameters,
            neuron_of_slot,
            self._recorded_slots(),
            self.bias_steps.array(),
            self.bias_values.array(),
            self.equations.tables(),
            synapses,
            self.converters.tables(),
            n_accumulators + VECTOR,
            self.network.extra_steps,
            self.network.head is not None,
        )

    def _holds_sums(self, projection: Projection) -> bool:
        """A still picture gives the same sums in every step, so they are computed once if no others join them."""
        source = self.network[projection.source]
        target = self.network[projection.target]
        is_alone = len(self.network.into(target.name)) == target.n_inputs == 1
        is_plain = not (projection.rule or projection.delay or target.is_operation or self.mailboxes.get(target.name))
        return source.is_input and self.deployed.sends_values(source.name) and is_alone and is_plain

    def _describe_population(self, layer: LayerRecord, population: Population) -> None:
        name = population.name
        layer.start = self.network.span(name).start
        layer.size = population.size
        layer.n_inputs = population.n_inputs
        layer.depth = self.deployed.depths[name]
        layer.extra_steps = population.extra_steps
        layer.is_input = population.is_input
        layer.on_host = population.on_host
        layer.sends_values = self.deployed.sends_values(name)
        layer.max_spikes = population.max_spikes or _UNLIMITED_SPIKES
        layer.first_output = NOT_AN_OUTPUT
        if population.recording:
            layer.first_recorded = self._first_recorded(population.recording)
        outputs = self.network.outputs
        if name in outputs:
            layer.first_output = sum(self.network[earlier].size for earlier in outputs[: outputs.index(name)])
            layer.readout = SUM if self.network.head else list(READOUTS).index(self.network.readout)

    def _recorded_slots(self) -> Indices:
        slots = np.zeros(self.n_slots, np.uint32)
        for layer in self.network.populations:
            if layer.recording:
                slots[self.network.span(layer.name)] = layer.in_model_order(slots_within(self.network, layer.name))
        return slots

    def _first_recorded(self, name: str) -> int:
        earlier = [self.network[other] for other in self.network.recordings if other < name]
        return sum(population.size for population in (*self.network.inputs, *earlier))

    def _add_projections(self, layer: LayerRecord, source: Population) -> None:
        layer.first_projection = self.synapses.projections.length
        for projection in self.projections:
            if projection.source == source.name:
                target = self.network.index[projection.target]
                delay = self.deployed.chip_delay(projection)
                self.records[projection] = self.synapses.projections.length
                if projection in self.mailboxes.get(projection.target, ()):
                    self.synapses.add(projection, target, delay, self._places(projection), Sparse.identity(source.size))
                elif projection.operand and (product := self.network[projection.target].product):
                    slots = _in_vectors(product.size) + operand_slots(product)
                    # The product itself counts its effective operations.
                    self.synapses.add(
                        replace(projection, is_added=True), target, delay, slots, projection.operand.wires
                    )
                elif projection.analog and projection.analog.errors:
                    is_integer = self.network[projection.target].model.fixed_point is not None
                    self.converters.add(
                        projection, target, delay, slots_within(self.network, projection.target), is_integer
                    )
                else:
                    record = self.synapses.add(projection, target, delay, slots_within(self.network, projection.target))
                    record.pool_channels = self._pool_channels(projection)
                    if addend := self.addends.get(projection):
                        record.first_sum = _in_vectors(self.network[projection.target].size) + addend.start
                        record.n_pooled_senders = record.n_pooled_senders or addend.end - addend.start
                        record.waits = not addend.is_last
                        record.has_real_values = addend.has_real_values
        layer.end_projection = self.synapses.projections.length

    def _pool_channels(self, projection: Projection) -> int:
        """Return the channels of a max pool if they fill a vector, and its source lays them out alike. Otherwise 0."""
        kernel = projection.connectivity
        if not self.network[projection.target].takes_max or not isinstance(kernel, Kernel):
            return 0
        layout = self.network.channels_and_pixels(projection.source)
        is_alike = kernel.positions is None and layout == (kernel.groups, kernel.source_pixels)
        return kernel.groups if is_alike and kernel.groups >= VECTOR and kernel.targets_per_group == 1 else 0

    def _places(self, projection: Projection) -> Ints:
        """Return where in a set of the target's accumulators its mailbox counts each source neuron."""
        in_order = self.mailboxes[projection.target]
        earlier = sum(self.network[other.source].size for other in in_order[: in_order.index(projection)])
        first = _in_vectors(self.network[projection.target].size) + earlier
        return np.arange(first, first + self.network[projection.source].size)

    def _add_mailbox(self, layer: LayerRecord, population: Population) -> None:
        if in_order := self.mailboxes.get(population.name):
            synapses = mailbox_synapses(in_order)
            layer.mailbox_size = synapses.matrix.shape[0]
            layer.mailbox_synapses = self.synapses.projections.length
            self.synapses.add_mailbox(synapses, slots_within(self.network, population.name))

    def _add_neurons(self, layer: LayerRecord, population: Population, neuron: Neuron) -> None:
        if population.recording:
            neuron = COUNTER
        if population.is_operation and not layer.sends_values:
            # A max pool or a product of spikes passes on as many as it comes to.
            neuron = replace(neuron, threshold=1.0, fires_at_threshold=True, multi_spike=True)
        delays = [self.deployed.chip_delay(p) for p in self.projections if p.target == population.name]
        addends = filter(None, map(self.addends.get, self.network.into(population.name)))
        layer.set_size = _in_vectors(max((addend.end for addend in addends), default=0))
        layer.ring_length = max(delays, default=0) + 1
        _describe_neuron(layer, neuron)
        if neuron.equations:
            self.equations.add(layer, neuron.equations, slots_within(self.network, population.name))

        span = self.network.span(population.name)
        values = _parameter_values(neuron)
        shared = {name for name, value in values.items() if _is_shared(value)}
        for name, value in values.items():
            if name not in shared:
                getattr(self.parameters, name)[span] = by_slot(self.network, population.name, np.asarray(value))
            elif first := np.asarray(value).flat[0]:
                # The arrays start as zeros, which take no memory until they are written.
                getattr(self.parameters, name)[span] = first
        # A chip's neurons often differ only in their thresholds and floors, since each has a scale of its own.
        layer.has_one_decay = shared >= {"decay", "gain", "leak"}
        layer.has_one_integer_decay = shared >= {"integer_decay", "integer_leak"}
        layer.has_one_threshold = shared >= {"threshold", "v_min"} and not layer.adapts

    def _add_product(self, layer: LayerRecord, name: str, product: Product) -> None:
        layer.is_driven_by_spikes = not any(map(self.deployed.multiplies, self.network.into(name)))
        layer.product_groups = product.groups
        layer.product_inner = product.inner
        layer.product_channels = product.channels
        layer.set_size = _in_vectors(product.n_elements)
        offsets = np.zeros(product.n_elements)
        offsets[operand_slots(product)] = product.offsets
        layer.first_offset = self.bias_values.append(offsets)

    def _add_biases(self, layer: LayerRecord, population: Population) -> None:
        layer.first_bias = self.bias_steps.length
        layer.first_bias_value = self.bias_values.length
        total = np.zeros((population.n_inputs, population.size))
        # A recording has had its biases. They keep its neurons active, as a bias of +0.0 does.
        for first_step, bias in sorted(population.biases.items()):
            total += bias
            self.bias_steps.append(np.array([first_step]))
            values = np.where(total == 0, UNTOUCHED, TOUCH if population.recording else total.astype(np.float32))
            self.bias_values.append(by_slot(self.network, population.name, values).ravel())
        layer.end_bias = self.bias_steps.length


def _is_shared(value: Parameter) -> bool:
    distinct = without_repeats(np.asarray(value))
    return bool(distinct.min() == distinct.max())


def _in_vectors(sizes: Any) -> Any:
    return ceil_div(sizes, VECTOR) * VECTOR


def _describe_neuron(layer: LayerRecord, neuron: Neuron) -> None:
    layer.takes_max = neuron.takes_max
    layer.reset = list(Reset).index(neuron.reset)
    layer.fires_at_threshold = neuron.fires_at_threshold
    layer.multi_spike = neuron.multi_spike
    layer.refractory_steps = neuron.refractory_steps
    layer.has_current = neuron.syn_decay is not None
    layer.adapts = bool(np.any(neuron.adaptation))
    layer.adaptation_decay = np.float32(neuron.adaptation_decay)
    if fixed_point := neuron.fixed_point:
        layer.is_integer = True
        layer.state_span = np.float32(2.0**fixed_point.bits)
        layer.leaks_by_shift = fixed_point.leaks_by_shift
        layer.current_decays_after_input = fixed_point.current_decays_after_input
        layer.potential_wraps = fixed_point.potential_wraps
        layer.current_wraps = fixed_point.current_wraps
        layer.potential_saturates_each = fixed_point.potential_saturates_each


def _parameter_values(neuron: Neuron) -> dict[str, Parameter]:
    """Return the neuron's values for the fields of `NeuronParameters`. Those left out are zero."""
    names = ("decay", "gain", "leak", "v_reset", "v_start", "v_min", "syn_gain", "adaptation")
    values = {name: getattr(neuron, name) for name in names}
    values["threshold"] = np.inf if neuron.threshold is None else neuron.threshold
    values["syn_decay"] = 0.0 if neuron.syn_decay is None else neuron.syn_decay
    values["unit"] = 1.0
    if neuron.fixed_point:
        # The integer pass leaves the new potential in the accumulator, and the common pass only copies it.
        values |= {"integer_decay": neuron.decay, "integer_leak": neuron.leak, "decay": 0.0, "leak": 0.0}
        values["unit"] = neuron.fixed_point.unit
    return values
