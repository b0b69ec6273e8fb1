"""The sections of a hardware YAML. A key with a default may be left out.

Each key's docstring is also its description in the JSON Schema, which users see in their editors.
"""

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from neurosim.common.arrays import ceil_div
from neurosim.hardware.event_kinds import kinds
from neurosim.hardware.value_types import (
    AnyOf,
    AnyWidth,
    Bits,
    Count,
    Fraction,
    Index,
    Joules,
    Lanes,
    OneOrMore,
    OrNone,
    OrUnknown,
    SquareMillimetres,
    Table,
    TilesOrCount,
    Time,
    TimeByTiles,
    Watts,
    Width,
    Word,
)

Overflow = Word[Literal["saturate", "saturate_each", "wrap"]]
SynapseStorage = Literal["cheapest", "smallest", "dense", "sparse", "written"]
Feature = Literal["floor", "refractory", "adaptation", "late_reset", "bias_into_current", "equations"]
_WeightWidth = Annotated[Width, Field(ge=1, le=32)]
_ADDED_SUFFIXES = re.compile(r"(\.part[0-9]+|\.inhibitory)+$")

if TYPE_CHECKING:
    _EventInCore = str
else:
    _EventInCore = Literal[tuple(kind.key for kind in kinds() if kind.is_in_core)]


class ChipSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class MeshSection(ChipSection):
    width: Count
    """One chip's tiles from west to east."""
    height: Count
    """One chip's tiles from north to south."""
    cores_per_tile: Annotated[Count, Field(le=32)]
    """The cores that share a router."""
    reserved_cores: Index = 0
    """So many of a chip's cores run its system software, and a network may use only as many as are left."""

    @property
    def n_cores(self) -> int:
        return self.width * self.height * self.cores_per_tile


class ChipsSection(ChipSection):
    width: Count = 1
    """Chips side by side, tiled into one larger mesh."""
    height: Count = 1
    """Rows of chips, tiled into one larger mesh."""


class CoreVariant(ChipSection):
    """A kind of core with its own limits, lanes or prices. A chip's cores are numbered by x, then y, then core."""

    cores: OneOrMore[Index]
    max_neurons: Count | None = None
    synapse_memory: Bits | None = None
    max_input_axons: Count | None = None
    max_output_axons: Count | None = None
    synapse_lanes: Lanes | None = None
    neuron_lanes: Lanes | None = None
    energy: Table[_EventInCore, Joules] = ()
    idle: Watts | None = None
    """That of one core."""
    area: SquareMillimetres | None = None


class CoreSection(ChipSection):
    max_neurons: Count
    """The neurons that a core holds."""
    synapse_memory: OrNone[Bits]
    """A core's memory for synapses."""
    max_input_axons: OrNone[Count]
    """The neurons that may send to a core."""
    max_output_axons: OrNone[Count]
    """A core's pairs of one of its neurons and a target core."""
    max_delay_steps: OrNone[Count]
    """The longest delay of a synapse."""
    shared_kernels: bool
    """Whether a core stores a convolution as a kernel, and not as sparse synapses."""
    pooling: Word[Literal["source", "expand"]]
    """source: a layer behind a pool stores its trained weights. expand: one for each unpooled input."""
    synapse_lanes: Lanes = 1
    """The synapses of a packet that a core works on at once."""
    neuron_lanes: Lanes = 1
    """The neurons that a core updates at once."""
    spike_buffer: OrNone[Bits] = None
    """A core's memory for the spikes that pass between layers which run in turns. With none, they go through DRAM."""
    max_fan_in: OrNone[Count] = None
    """The synapses into one neuron."""
    max_fan_out: OrNone[Count] = None
    """The synapses out of one neuron."""
    max_target_cores: OrNone[Count] = None
    """The cores that one neuron reaches."""
    synapses_read: Word[Literal["stored", "nonzero", "all"]] = "stored"
    """What a packet costs: the stored synapses it reaches, the nonzero ones, or all neurons."""
    synapse_storage: Word[SynapseStorage] = "cheapest"
    """Whether weights are stored densely or as sparse lists, or which of the two is chosen."""
    max_sparse_density: Fraction = 0.5
    """The share of non-zero weights up to which a sparse list is the cheaper form."""
    shared_unit: bool = False
    """Whether one unit serves both neurons and synapses."""
    whole_layers: bool = False
    """Whether each layer takes exactly one core."""
    power_of_two: bool = False
    """Whether maps, kernels and channels are rounded up to powers of two in memory."""
    variants: tuple[CoreVariant, ...] = ()
    """Cores with other limits, lanes or prices, numbered by x, then y, then core."""
    max_thresholds: OrNone[Count] = None
    """The different thresholds that a core's neurons may have."""
    max_decays: OrNone[Count] = None
    """The different settings of decays and refractory period that a core's neurons may have."""
    trace_memory: OrNone[Bits] = None
    """A core's memory for the traces of learning."""
    delay_slots: OrNone[Count] = None
    """The steps of input that each neuron of a full core can hold. Longer delays cost neurons."""
    shared_axon_channels: OrNone[Count] = None
    """The channels that share one output axon into a convolution. More need two axons."""
    short_branches: Word[Literal["delayed", "early", "untimed"]] = "delayed"
    """Whether a shortcut's spikes are delayed, arrive early, or are untimed, with no steps."""
    reservoir: bool = False
    """Whether the readout is a layer apart, and its and the inputs' weights are full matrices."""
    aliases: bool = False
    """Whether a hidden neuron's spikes can be copied onto the output of one other."""
    closed_loop: bool = False
    """Whether every spiking neuron takes an input axon of its core, once any feeds another."""
    loops: bool = True
    """Whether layers may be recurrent."""
    weight_signs: Word[Literal["free", "two_axons", "stronger"]] = "free"
    """Whether a source's signs are free, take two axons, or are cut down to the stronger one."""


class RowsSection(ChipSection):
    """A synapse memory that keeps a row for each input axon, in blocks that each start a new word."""

    word: OrNone[AnyWidth] = None
    """Keep a row of synapses for each input axon, in words of this width. With none, there are no rows."""
    block_synapses: OrNone[Count] = None
    """The most synapses in a block of a row. Each block starts a new word."""
    block_header: Annotated[Width, Field(ge=0)] = 0
    """The width of a block's header."""
    min_index: OrNone[Annotated[Width, Field(ge=0)]] = None
    """The narrowest index. It widens with the core's neurons, up to bits.synapse_index."""
    kernel_offsets: OrNone[Count] = None
    """The offsets that an axon may add to the indices of a kernel's row, to share that row."""


class LayerSection(ChipSection):
    max_channels: OrNone[Count] = None
    """The channels of a layer."""
    max_kernel_side: OrNone[Count] = None
    """The longer side of a kernel."""
    max_input_side: OrNone[Count] = None
    """The longer side of a convolution's input."""
    max_output_side: OrNone[Count] = None
    """The longer side of a convolution's output."""
    max_padding: OrNone[Index] = None
    """The padding of a convolution."""
    max_dilation: OrNone[Count] = None
    """The dilation of a convolution."""
    strides: OrNone[OneOrMore[Count]] = None
    """The strides that a convolution may have."""
    pool_sides: OrNone[OneOrMore[Count]] = None
    """The sides that a pooling window may have."""
    one_convolution: bool = False
    """Whether each layer is one convolution, its neurons and then pools, even a dense layer."""
    square_windows: bool = False
    """Whether kernels and pools must be square, and pools must tile the map."""


class BitsSection(ChipSection):
    weight: _WeightWidth
    """The width of a weight. With one bit, a weight is its sign, or 0 or 1 in a layer without negative ones."""
    potential: Annotated[Width, Field(ge=2)]
    """The width of a neuron's state."""
    synapse_index: Annotated[Width, Field(ge=0)]
    """The width of the index that is stored with each sparse synapse."""
    fraction: Annotated[Width, Field(ge=0, le=16)] = 0
    """The state's bits below a threshold's lowest."""
    weight_shift: Annotated[Width, Field(ge=0, le=24)] = 0
    """How far a layer's weights may be shifted left into the state."""
    decay: Annotated[Width, Field(ge=1, le=24)] = 12
    """The width of a decay factor."""
    bias: OrNone[Annotated[Width, Field(ge=2)]] = None
    """The width of a bias's mantissa."""
    layers: Table[str, _WeightWidth] = ()
    """Narrower weights into some layers, by the layer's name, in which * stands for any text."""

    def weight_of(self, layer: str) -> int:
        """Return the width of the weights into a layer. The last name that matches counts."""
        widths = [width for name, width in self.layers if names_layer(name, layer)]
        return widths[-1] if widths else self.weight


def names_layer(name: str, layer: str) -> bool:
    """A layer's partial sums and inhibitory copies hold its weights, and so go by its name."""
    return fnmatchcase(_ADDED_SUFFIXES.sub("", layer).lower(), name.lower().replace("[", "[[]"))


class NeuronSection(ChipSection):
    arithmetic: Word[Literal["integer", "float"]]
    """Whether the state is an integer or a float."""
    reset: Annotated[OneOrMore[Word[Literal["zero", "subtract"]]], Field(min_length=1)]
    """What a spike does to the potential: one rule, or a list of those that the chip offers."""
    max_spikes: OrNone[Count]
    """The spikes of one neuron in one step."""
    real_values: bool
    """Whether a packet can carry a real value."""
    graded_spikes: bool = False
    """Whether a neuron's spikes of one step travel as one packet."""
    max_refractory_steps: OrNone[Count] = None
    """The longest refractory period, on a chip that has one."""
    compare: Word[Literal["any", ">", ">="]] = "any"
    """How the potential is compared with the threshold."""
    leak: Word[Literal["multiply", "shift", "constant"]] = "multiply"
    """multiply and round towards zero; shift: subtract v >> k, and at least 1; or only a constant."""
    current: Word[Literal["none", "decays_before_input", "decays_after_input"]] = "decays_before_input"
    """Whether there is a synaptic current, and when it decays."""
    overflow: Overflow = "saturate"
    """What a potential does past its width. saturate_each: after each term of an update, and not only their sum."""
    current_overflow: Overflow = "saturate"
    """What a synaptic current does past its width. saturate_each: after each spike, and not only their sum."""
    features: AnyOf[Word[Feature]] = ()
    """The further behaviours that the neuron has."""
    second_compartment: AnyOf[Word[Literal["subtract", "adaptation"]]] = ()
    """The behaviours that take two of a core's neurons and a synapse between them."""
    bias: bool = True
    """Whether a neuron can have a constant input."""
    signed_potential: bool = True
    """Whether a potential can fall below 0."""
    single_spikes: bool = True
    """Whether a neuron can be held to one spike in a step."""
    loop_weights: Word[Literal["raised", "written"]] = "raised"
    """Whether a bursting loop's weights make up for a current that decays before it acts."""
    max_pool: bool = True
    """Whether a core can take a maximum over what arrives in a step."""


class LearningSection(ChipSection):
    rules: AnyOf[Word[Literal["stdp", "rstdp", "homeostasis"]]] = ()
    """The rules by which the chip learns."""
    epoch_steps: Annotated[Count, Field(le=1024)] = 1
    """The steps after which the rules are applied, to the last spike of each neuron."""
    trace_bits: Annotated[Width, Field(ge=1, le=16)] | None = None
    """The width of a trace, which is unsigned."""
    eligibility_bits: Annotated[Width, Field(ge=2, le=16)] | None = None
    """The width of the signed eligibility that rstdp keeps in each synapse."""
    factor_bits: Annotated[Width, Field(ge=2, le=24)] = 8
    """The width of the signed mantissa by which a rule multiplies a trace."""
    fraction_bits: Annotated[Width, Field(ge=0, le=24)] = 16
    """The bits that a rule computes below a weight's lowest, before it rounds stochastically."""
    shared_kernels: bool = False
    """Whether the shared weights of a convolution can learn."""


class CrossbarSection(ChipSection):
    """Analog arrays in place of a core's weight memory. Without `rows`, the cores are digital."""

    rows: Index = 0
    """Of one array."""
    columns: Count = 1
    """Of one array. A column is a pair of cells in each row, one for each sign."""
    cell_bits: Annotated[Width, Field(ge=1, le=16)] = 1
    """The bits in a cell. A weight with more, besides its sign, takes several columns."""
    active_rows: Count | None = None
    """The neighbouring rows that are read together; by default all."""
    columns_per_adc: Count = 1
    """The columns that take turns at one ADC."""
    skips_unused_columns: bool = True
    """Whether the ADCs pass over the columns of an array that hold no weights."""
    adc_bits: Annotated[Width, Field(ge=2, le=20)] = 8
    """The bits of an ADC, its sign included."""
    adc_full_scale: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """The sum at which an ADC clips, in a cell's levels; by default one level for each of its steps."""
    noise: Fraction = 0.0
    """The deviation of a programmed cell, as a share of its full conductance."""
    seed: Index = 0
    """The seed of the noise."""
    draws: Annotated[Count, Field(le=100)] = 3
    """How many draws of the noise the spread of the accuracy is taken from."""

    def n_slices(self, weight_bits: int) -> int:
        return ceil_div(max(weight_bits - 1, 1), self.cell_bits)

    def slice_bits(self, weight_bits: int) -> int:
        """Return the bits that each cell holds. With fewer than it could, its levels lie further apart."""
        return ceil_div(max(weight_bits - 1, 1), self.n_slices(weight_bits))

    def n_stacks(self, n_rows: int, n_columns: Any) -> Any:
        """Return how many arrays, or stacks of them, lie side by side under a matrix of this size."""
        return ceil_div(n_rows, self.rows) * ceil_div(n_columns, self.columns)

    def array_bits(self, weight_bits: int) -> int:
        """Return the bits of the weights that one array holds."""
        return ceil_div(self.rows * self.columns * weight_bits, self.n_slices(weight_bits))

    @property
    def adcs_per_array(self) -> int:
        return ceil_div(self.columns, self.columns_per_adc)

    @property
    def adc_top(self) -> int:
        """The largest code of either sign."""
        return (1 << (self.adc_bits - 1)) - 1

    @property
    def adc_step(self) -> float:
        return (self.adc_full_scale or self.adc_top) / self.adc_top


class NocSection(ChipSection):
    buffer_packets: Count
    """The size of each router input and of each core's inbox."""
    multicast: bool = False
    """Whether a spike is one packet, which branches along its XY tree."""
    topology: Literal["mesh", "torus"] = "mesh"
    """A torus also links opposite edges, and each router input has two virtual channels with a buffer each."""

    @property
    def channels(self) -> int:
        """The virtual channels of a port. A ring needs a second, or its full buffers could wait for each other."""
        return 2 if self.topology == "torus" else 1


class IoSection(ChipSection):
    input_tile: tuple[Index, Index]
    """[x, y] of the input port."""
    output_tile: OrNone[tuple[Index, Index]]
    """[x, y] of the output port. With none, outputs send no packet."""
    input_ports: TilesOrCount = 1
    """The ports that share the input: their number, on the tiles from input_tile northwards, or a list of tiles."""
    output_ports: TilesOrCount = 1
    """The same for the output, from output_tile."""
    max_inputs: OrNone[Count] = None
    """The input channels."""
    max_outputs: OrNone[Count] = None
    """The output channels."""
    max_input_spikes: OrNone[Count] = None
    """The spikes of one input channel in one step."""
    max_output_spikes: OrNone[Count] = None
    """The spikes of one output channel in one step."""
    input_currents: bool = True
    """Whether the host can write a real input into the neurons' biases."""
    reads_potentials: bool = True
    """Whether the host can read the potentials of a layer that does not spike."""


class SyncSection(ChipSection):
    barrier: TimeByTiles
    """The time that ends each step, or a table from the number of tiles in use to that time."""
    tick: OrNone[Time]
    """A fixed length for each step, or none."""
    clear: OrNone[Time] = None
    """The time for which the chip stops between two samples of a pipeline, to clear its state."""


def _key_for_each_event(what: str, required_type: Any, optional_type: Any) -> Any:
    """Return a section that gives the energy or the time of each kind of event, with the optional keys last."""
    fields: dict[str, Any] = {}
    for kind in sorted(kinds(), key=lambda kind: kind.is_optional):
        meaning = f"The {what} for {kind.meaning}."
        if what == "time" and kind.unit is None:
            continue
        if kind.is_optional:
            fields[kind.key] = optional_type, Field(kind.default_j, description=meaning)
        else:
            fields[kind.key] = required_type, Field(description=meaning)
    return create_model("EventSection", __base__=ChipSection, **fields)


class EnergySection(_key_for_each_event("energy", OrUnknown[Joules], OrUnknown[Joules])):  # type: ignore[misc]
    """The energy of each kind of event."""


class TimeSection(_key_for_each_event("time", Time, Time | None)):  # type: ignore[misc]
    """The time of each kind of event, and the times that have no energy of their own."""

    link_x: Time
    """How long a packet keeps an east-west link busy."""
    link_y: Time
    """How long a packet keeps a north-south link busy."""
    inject: Time
    """The latency from a core to its router."""
    eject: Time
    """The latency from a router to a core."""
    chip_link: Time | None = None
    """How long a packet keeps a link between chips busy."""
    readout_op: Time | None = None
    """With core.reservoir, the time for each readout weight that a spike reaches."""
    readout_update: Time | None = None
    """With core.reservoir, the time for each readout neuron in each step, with its firing."""
    input_channel: Time | None = None
    """The time to look at each input channel in each step."""


class PowerSection(ChipSection):
    idle: OrUnknown[Watts]
    """One chip's idle power."""
    per_cycle: OrNone[Joules] = None
    """One chip's energy for each cycle of the clock."""
    gated: OrNone[Fraction] = None
    """The share of its idle power that an unused core still takes, on a chip that can switch cores off."""
    embedded: OrNone[Watts] = None
    """The power of one chip's embedded processors while it runs. Results show it apart, and in no total."""


class SramSection(ChipSection):
    """Costs that follow from the memories' sizes and widths, on top of `energy`, `power` and `area`."""

    reference_size: Bits | None = None
    """The size of the memory that energy_per_bit is given for."""
    energy_per_bit: Joules | None = None
    """The energy to read or write a bit, on top of the energy section."""
    size_exponent: Annotated[float, Field(ge=0, le=2)] | None = None
    """A bit's energy grows as its memory's size to this power."""
    leakage_per_bit: Watts | None = None
    """The idle power of a stored bit, on top of power.idle."""
    area_per_bit: SquareMillimetres | None = None
    """The area of a stored bit, on top of area.core."""
    packet_size: Bits | None = None
    """The size of a packet in a queue."""


class AreaSection(ChipSection):
    core: OrUnknown[SquareMillimetres] = None
    """The area of a core, with its share of a router."""
    port: SquareMillimetres = 0.0
    """The area of an input or output port, with its pads."""
