"""What a hardware YAML holds. Energies are in joules, times in seconds or cycles, sizes in bits."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from neurosim.hardware import units

FORMAT_VERSION = 1
MAX_CORES = 2**20
MAX_EVENT_CYCLES = 2**31
Standing = Literal["measured", "simulated", "fitted", "specified", "assumed"]


class Duration(NamedTuple):
    amount: float
    in_cycles: bool


def _duration(value: object) -> Duration:
    if str(value).strip().endswith(("cycle", "cycles")):
        cycles = units.parse_count(value, ("cycles", "cycle"))
        if cycles < 0:
            raise ValueError("a time cannot be negative")
        return Duration(cycles, in_cycles=True)
    return Duration(units.parse(value, "s"), in_cycles=False)


def _period(value: object) -> float:
    is_frequency = str(value).strip().endswith("Hz")
    number = units.parse(value, "Hz" if is_frequency else "s")
    if number == 0:
        raise ValueError("a clock cannot be 0")
    return 1 / number if is_frequency else number


def _word(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _absent_as_none(value: object) -> object:
    return None if _word(value) in ("none", "null", "unlimited", "~") else value


_T = TypeVar("_T")
Optional = Annotated[_T | None, BeforeValidator(_absent_as_none)]
Word = Annotated[_T, BeforeValidator(_word)]
Index = Annotated[int, BeforeValidator(units.parse_count), Field(ge=0)]
Count = Annotated[Index, Field(ge=1)]
Width = Annotated[int, BeforeValidator(lambda value: units.parse_count(value, ("bits", "bit"))), Field(le=64)]
Size = Annotated[int, BeforeValidator(units.parse_bits), Field(ge=1)]
Joules = Annotated[float, BeforeValidator(lambda value: units.parse(value, "J"))]
Watts = Annotated[float, BeforeValidator(lambda value: units.parse(value, "W"))]
Time = Annotated[Duration, PlainValidator(_duration)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Mesh(Section):
    width: Count
    height: Count
    cores_per_tile: Annotated[Count, Field(le=32)]

    @property
    def n_cores(self) -> int:
        return self.width * self.height * self.cores_per_tile


class Core(Section):
    max_neurons: Count
    synapse_memory: Optional[Size]
    max_input_axons: Optional[Count]
    max_output_axons: Optional[Count]
    max_delay_steps: Optional[Count]
    shared_kernels: bool
    pooling: Word[Literal["source", "expand"]]


class Bits(Section):
    weight: Annotated[Width, Field(ge=2)]
    potential: Annotated[Width, Field(ge=2)]
    synapse_index: Annotated[Width, Field(ge=0)]


class NeuronModel(Section):
    reset: Word[Literal["any", "zero", "subtract"]]
    multi_spike: bool
    real_values: bool


class Noc(Section):
    buffer_packets: Count


class Io(Section):
    input_tile: tuple[Index, Index]
    output_tile: Optional[tuple[Index, Index]]


class Sync(Section):
    barrier: Annotated[
        dict[Count, Time], BeforeValidator(lambda value: value if isinstance(value, dict) else {1: value})
    ]
    tick: Optional[Time]


class Energy(Section):
    dense_op: Joules
    sparse_op: Joules
    conv_op: Joules
    mac: Joules
    neuron_update: Joules
    active_update: Joules
    spike: Joules
    packet_send: Joules
    packet_receive: Joules
    hop_x: Joules
    hop_y: Joules
    input_packet: Joules
    output_packet: Joules


class Times(Section):
    dense_op: Time
    sparse_op: Time
    conv_op: Time
    mac: Time
    neuron_update: Time
    active_update: Time
    spike: Time
    packet_send: Time
    packet_receive: Time
    hop_x: Time
    hop_y: Time
    link_x: Time
    link_y: Time
    inject: Time
    eject: Time
    input_packet: Time
    output_packet: Time


class Power(Section):
    idle: Watts


class Figure(Section):
    """A setting as it was written, and where it comes from."""

    value: Any
    source: str | None = None
    standing: Standing | None = None


class SettingError(ValueError):
    """A fault that only shows when several keys are read together."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Hardware(Section):
    name: str
    description: str = ""
    clock: Annotated[float, BeforeValidator(_period)]
    """The length of a cycle in seconds."""
    mesh: Mesh
    core: Core
    bits: Bits
    neuron: NeuronModel
    noc: Noc
    io: Io
    sync: Sync
    energy: Energy
    time: Times
    power: Power
    figures: dict[str, Figure] = Field(default_factory=dict, repr=False)
    """Every setting by its dotted key."""

    def exact_cycles(self, duration: Duration) -> float:
        return duration.amount if duration.in_cycles else round(duration.amount / self.clock, 6)

    def cycles(self, duration: Duration) -> int:
        """An event that ends within a cycle takes all of it."""
        return math.ceil(self.exact_cycles(duration))

    def barrier_cycles(self, tiles_in_use: int) -> int:
        return self.cycles(self.sync.barrier[max(n for n in self.sync.barrier if n <= tiles_in_use)])

    def durations(self) -> list[tuple[str, Duration]]:
        return [
            *((f"time.{key}", duration) for key, duration in self.time),
            *(("sync.barrier", duration) for duration in self.sync.barrier.values()),
            *([("sync.tick", self.sync.tick)] if self.sync.tick else []),
        ]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mesh.n_cores > MAX_CORES:
            key = "mesh.width" if self.mesh.width >= self.mesh.height else "mesh.height"
            raise SettingError(key, f"the mesh has {self.mesh.n_cores:,} cores; keep it within {MAX_CORES:,}")
        for key, tile in self.io:
            if tile and (tile[0] >= self.mesh.width or tile[1] >= self.mesh.height):
                size = f"{self.mesh.width} x {self.mesh.height}"
                raise SettingError(f"io.{key}", f"choose a tile inside the {size} mesh, counting from 0")
        if 1 not in self.sync.barrier:
            raise SettingError("sync.barrier", "the table must start with the time for 1 tile")
        for key, duration in self.durations():
            if key != "sync.tick" and self.exact_cycles(duration) > MAX_EVENT_CYCLES:
                raise SettingError(key, f"that is over {MAX_EVENT_CYCLES:,} cycles; check its unit and the clock")
        # Every effect must land in a later cycle, or the order of events within one would matter.
        for key in ("hop_x", "hop_y", "link_x", "link_y", "inject", "eject"):
            if self.cycles(getattr(self.time, key)) == 0:
                raise SettingError(f"time.{key}", "a packet cannot move in no time; give at least '1 cycle'")
        return self
