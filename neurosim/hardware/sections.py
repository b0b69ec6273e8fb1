"""The sections of a hardware YAML. A key with a default may be left out; no price has one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from neurosim.hardware.event_kinds import kinds
from neurosim.hardware.quantities import (
    Count,
    Evidence,
    Hertz,
    Index,
    Joules,
    Nanometres,
    OneOrMore,
    Optional,
    OrChips,
    OrUnknown,
    Size,
    SquareMillimetres,
    Time,
    TimeByTiles,
    Watts,
    Width,
    Word,
)

Overflow = Word[Literal["saturate", "wrap"]]
SynapseStorage = Literal["cheapest", "smallest", "dense", "sparse", "written"]
Feature = Literal["floor", "refractory", "adaptation", "late_reset", "bias_into_current"]


class ChipSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class MeshSection(ChipSection):
    width: Count
    height: Count
    cores_per_tile: Annotated[Count, Field(le=32)]

    @property
    def n_cores(self) -> int:
        return self.width * self.height * self.cores_per_tile


class ChipsSection(ChipSection):
    width: Count = 1
    height: Count = 1


class CoreVariant(ChipSection):
    """Other limits for some cores, which are numbered within the chip by x, then y, then core."""

    cores: OneOrMore[Index]
    max_neurons: Count | None = None
    synapse_memory: Size | None = None
    max_input_axons: Count | None = None
    max_output_axons: Count | None = None


class CoreSection(ChipSection):
    max_neurons: Count
    synapse_memory: Optional[Size]
    max_input_axons: Optional[Count]
    max_output_axons: Optional[Count]
    max_delay_steps: Optional[Count]
    shared_kernels: bool
    pooling: Word[Literal["source", "expand"]]
    max_fan_in: Optional[Count] = None
    max_fan_out: Optional[Count] = None
    max_target_cores: Optional[Count] = None
    synapses_read: Word[Literal["stored", "nonzero", "all"]] = "stored"
    synapse_storage: Word[SynapseStorage] = "cheapest"
    max_sparse_density: Annotated[float, Field(ge=0, le=1)] = 0.5
    shared_unit: bool = False
    whole_layers: bool = False
    power_of_two: bool = False
    variants: tuple[CoreVariant, ...] = ()
    max_thresholds: Optional[Count] = None
    max_decays: Optional[Count] = None
    delay_slots: Optional[Count] = None
    shared_axon_channels: Optional[Count] = None
    short_branches: Word[Literal["delayed", "early", "untimed"]] = "delayed"
    reservoir: bool = False
    aliases: bool = False
    closed_loop: bool = False
    loops: bool = True
    weight_signs: Word[Literal["free", "two_axons", "stronger"]] = "free"


class RowsSection(ChipSection):
    """A synapse memory that keeps a row for each input axon, in blocks that each start a new word."""

    word: Optional[Annotated[Width, Field(ge=1)]] = None
    block_synapses: Optional[Count] = None
    block_header: Annotated[Width, Field(ge=0)] = 0
    min_index: Optional[Annotated[Width, Field(ge=0)]] = None
    kernel_offsets: Optional[Count] = None


class LayerSection(ChipSection):
    max_channels: Optional[Count] = None
    max_kernel_side: Optional[Count] = None
    max_input_side: Optional[Count] = None
    max_output_side: Optional[Count] = None
    max_padding: Optional[Index] = None
    max_dilation: Optional[Count] = None
    strides: Optional[OneOrMore[Count]] = None
    pool_sides: Optional[OneOrMore[Count]] = None
    one_convolution: bool = False
    square_windows: bool = False


class BitsSection(ChipSection):
    weight: Annotated[Width, Field(ge=2, le=32)]
    potential: Annotated[Width, Field(ge=2)]
    synapse_index: Annotated[Width, Field(ge=0)]
    fraction: Annotated[Width, Field(ge=0, le=16)] = 0
    weight_shift: Annotated[Width, Field(ge=0, le=24)] = 0
    decay: Annotated[Width, Field(ge=1, le=24)] = 12
    bias: Optional[Annotated[Width, Field(ge=2)]] = None


class NeuronSection(ChipSection):
    arithmetic: Word[Literal["integer", "float"]]
    reset: Annotated[OneOrMore[Word[Literal["zero", "subtract"]]], Field(min_length=1)]
    max_spikes: Optional[Count]
    real_values: bool
    graded_spikes: bool = False
    max_refractory_steps: Optional[Count] = None
    compare: Word[Literal["any", ">", ">="]] = "any"
    leak: Word[Literal["multiply", "shift", "constant"]] = "multiply"
    current: Word[Literal["none", "decays_before_input", "decays_after_input"]] = "decays_before_input"
    overflow: Overflow = "saturate"
    current_overflow: Overflow = "saturate"
    features: OneOrMore[Word[Feature]] = ()
    second_compartment: OneOrMore[Word[Literal["subtract", "adaptation"]]] = ()
    bias: bool = True
    signed_potential: bool = True
    single_spikes: bool = True
    loop_weights: Word[Literal["raised", "written"]] = "raised"
    max_pool: bool = True


class NocSection(ChipSection):
    buffer_packets: Count
    multicast: bool = False


class IoSection(ChipSection):
    input_tile: tuple[Index, Index]
    output_tile: Optional[tuple[Index, Index]]
    max_inputs: Optional[Count] = None
    max_outputs: Optional[Count] = None
    max_input_spikes: Optional[Count] = None
    max_output_spikes: Optional[Count] = None
    input_currents: bool = True
    reads_potentials: bool = True


class SyncSection(ChipSection):
    barrier: TimeByTiles
    tick: Optional[Time]


def _section_of_events(required_type: Any, optional_type: Any) -> Any:
    """Return a section that has a key for each kind of event, with the optional ones last."""
    required = {kind.key: (required_type, ...) for kind in kinds() if not kind.is_optional}
    optional = {kind.key: (optional_type, None) for kind in kinds() if kind.is_optional}
    fields: dict[str, Any] = required | optional
    return create_model("EventSection", __base__=ChipSection, **fields)


class EnergySection(_section_of_events(OrUnknown[Joules], OrUnknown[Joules])):  # type: ignore[misc]
    """The energy of each kind of event."""


class TimeSection(_section_of_events(Time, Time | None)):  # type: ignore[misc]
    """The time of each kind of event, and the times that have no energy of their own."""

    link_x: Time
    link_y: Time
    inject: Time
    eject: Time
    chip_link: Time | None = None
    readout_op: Time | None = None
    readout_update: Time | None = None
    input_channel: Time | None = None


class PowerSection(ChipSection):
    idle: OrUnknown[Watts]
    per_cycle: Optional[Joules] = None


class SramSection(ChipSection):
    """Costs that follow from the memories' sizes and widths, on top of `energy`, `power` and `area`."""

    reference_size: Size | None = None
    energy_per_bit: Joules | None = None
    size_exponent: Annotated[float, Field(ge=0, le=2)] | None = None
    leakage_per_bit: Watts | None = None
    area_per_bit: SquareMillimetres | None = None
    packet_size: Size | None = None


class AreaSection(ChipSection):
    core: OrUnknown[SquareMillimetres] = None


_BitWidth = Annotated[Width, Field(ge=1)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=1e9)]
Exponent = Annotated[float, Field(ge=0, le=3)]


class Accelerator(ChipSection):
    evidence: Evidence = "model"
    """Where a file leaves it out, it follows from the standings of the prices."""
    process: Nanometres
    scaled_to: Optional[Nanometres] = None
    process_exponent: Exponent
    weight_bits: OrChips[_BitWidth]
    activation_bits: OrChips[_BitWidth]
    accumulator_bits: _BitWidth
    multiply: Joules
    add: Joules
    register_per_bit: Joules
    sram_per_bit: Joules
    sram_reference_size: Size
    sram_size_exponent: Exponent
    overhead: Factor
    weight_memory: OrChips[Size]
    activation_memory: Size
    weight_reuse: Factor
    activation_reuse: Factor
    skips_zeros: bool
    nonzero_activations: _Fraction
    nonzero_inputs: _Fraction
    idle: Watts
    mac_rate: Hertz
    event_rate: Hertz
    rate: Optional[Hertz] = None

    @property
    def node(self) -> float:
        """The process for which it is priced, after any scaling."""
        return self.scaled_to or self.process

    @property
    def scale(self) -> float:
        """The factor on its dynamic energy that takes it to that node."""
        return float((self.node / self.process) ** self.process_exponent)

    def sram_bit_j(self, memory_bits: int) -> float:
        """Return the energy to read or write one bit of a memory of that size."""
        return float(self.sram_per_bit * (memory_bits / self.sram_reference_size) ** self.sram_size_exponent)
