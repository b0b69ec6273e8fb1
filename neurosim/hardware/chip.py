"""A chip, checked as a whole."""

import math
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from neurosim.hardware.quantities import Duration, Evidence, Nanometres, OrUnknown, Period
from neurosim.hardware.sections import (
    Accelerator,
    AreaSection,
    BitsSection,
    ChipSection,
    ChipsSection,
    CoreSection,
    EnergySection,
    IoSection,
    LayerSection,
    MeshSection,
    NeuronSection,
    NocSection,
    PowerSection,
    RowsSection,
    SramSection,
    SyncSection,
    TimeSection,
)

FORMAT_VERSION = 1
MAX_CORES = 2**20
MAX_EVENT_CYCLES = 2**31
Standing = Literal["measured", "simulated", "fitted", "specified", "assumed"]
_BETWEEN_CHIPS = ("energy.chip_hop", "time.chip_hop", "time.chip_link")


class SourcedFigure(ChipSection):
    """A setting as it was written, and where it comes from."""

    value: Any
    source: str | None = None
    standing: Standing | None = None
    range: tuple[Any, Any] | None = None


class SettingError(ValueError):
    """A fault that only shows when several keys are read together."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Chip(ChipSection):
    name: str = Field(min_length=1)
    description: str = ""
    caveat: str = ""
    """Repeated in every result."""
    evidence: Evidence = "model"
    """Where a file leaves it out, it follows from the standings of the prices."""
    process: OrUnknown[Nanometres] = None
    clock: Period
    """The length of a cycle in seconds."""
    mesh: MeshSection
    chips: ChipsSection = ChipsSection()
    core: CoreSection
    rows: RowsSection = RowsSection()
    layer: LayerSection = LayerSection()
    bits: BitsSection
    neuron: NeuronSection
    noc: NocSection
    io: IoSection
    sync: SyncSection
    energy: EnergySection
    time: TimeSection
    power: PowerSection
    sram: SramSection = SramSection()
    area: AreaSection = AreaSection()
    ann: Accelerator = Field(repr=False)
    figures: dict[str, SourcedFigure] = Field(default_factory=dict, repr=False)
    """Every setting that was given, by its dotted key."""
    _ends: list[dict[str, Any]]
    """Of the figures' ranges, the low and the high, as `load_hardware` parsed them."""

    @property
    def system(self) -> MeshSection:
        """The mesh of all the chips together."""
        size = {"width": self.mesh.width * self.chips.width, "height": self.mesh.height * self.chips.height}
        return self.mesh.model_copy(update=size)

    def value(self, key: str) -> Any:
        """Return the parsed value of a dotted key."""
        return attrgetter(key)(self)

    def exact_cycles(self, duration: Duration) -> float:
        return duration.amount if duration.in_cycles else round(duration.amount / self.clock, 6)

    def cycles(self, duration: Duration) -> int:
        """An event that ends within a cycle takes all of it."""
        return math.ceil(self.exact_cycles(duration))

    def event_cycles(self) -> dict[str, int]:
        return {key: self.cycles(duration) for key, duration in self.time if duration}

    def work_cycles(self) -> dict[str, float]:
        """As `event_cycles`. But an op given in cycles keeps its fraction: only a packet's sum is rounded."""
        exact = {key: time.amount for key, time in self.time if key in _OP_TIMES and time and time.in_cycles}
        return {**self.event_cycles(), **exact}

    def rounded_times(self) -> list[str]:
        """The keys whose times were rounded up to whole cycles."""
        kept = {f"time.{key}" for key, cycles in self.work_cycles().items() if cycles % 1}
        rounded = (key for key, duration in self.durations() if self.exact_cycles(duration) % 1 and key not in kept)
        return list(dict.fromkeys(rounded))

    def barrier_cycles(self, tiles_in_use: int) -> int:
        return self.cycles(self.sync.barrier[max(n for n in self.sync.barrier if n <= tiles_in_use)])

    def tick_cycles(self) -> int:
        return self.cycles(self.sync.tick) if self.sync.tick else 0

    @property
    def tick_s(self) -> float:
        """0 without a fixed tick."""
        return self.tick_cycles() * self.clock

    def durations(self) -> list[tuple[str, Duration]]:
        return [
            *((f"time.{key}", duration) for key, duration in self.time if duration),
            *(("sync.barrier", duration) for duration in self.sync.barrier.values()),
            *([("sync.tick", self.sync.tick)] if self.sync.tick else []),
        ]

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        system = self.system
        if system.n_cores > MAX_CORES:
            sides = {
                f"{name}.{side}": getattr(getattr(self, name), side) for name in ("mesh", "chips") for side in _SIDES
            }
            key = max(sides, key=sides.__getitem__)
            raise SettingError(key, f"that makes {system.n_cores:,} cores; keep it within {MAX_CORES:,}")
        for key, tile in (("input_tile", self.io.input_tile), ("output_tile", self.io.output_tile)):
            if tile and (tile[0] >= system.width or tile[1] >= system.height):
                size = f"{system.width} x {system.height}"
                raise SettingError(f"io.{key}", f"choose a tile inside the {size} mesh, counting from 0")
        numbers = [number for variant in self.core.variants for number in variant.cores]
        if len(set(numbers)) < len(numbers) or max(numbers, default=0) >= self.mesh.n_cores:
            raise SettingError("core.variants", f"name each core at most once, from 0 to {self.mesh.n_cores - 1}")
        return self

    @model_validator(mode="after")
    def _check_completeness(self) -> Self:
        for side in _SIDES:
            if getattr(self.chips, side) > 1 and (missing := [k for k in _BETWEEN_CHIPS if k not in self.figures]):
                raise SettingError(f"chips.{side}", f"several chips also need {', '.join(missing)}")
        given = [key for key, value in self.sram if value is not None]
        if given and (missing := [f"sram.{key}" for key, value in self.sram if value is None]):
            raise SettingError(f"sram.{given[0]}", f"the SRAM model also needs {', '.join(missing)}")
        if given and self.core.synapse_memory is None:
            raise SettingError("core.synapse_memory", "the SRAM model needs its size")
        return self

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if 1 not in self.sync.barrier:
            raise SettingError("sync.barrier", "the table must start with the time for 1 tile")
        for key, duration in self.durations():
            if key != "sync.tick" and self.exact_cycles(duration) > MAX_EVENT_CYCLES:
                raise SettingError(key, f"that is over {MAX_EVENT_CYCLES:,} cycles; check its unit and the clock")
        # Every effect must land in a later cycle, or the order of events within one would matter.
        for key, cycles in self.event_cycles().items():
            if cycles == 0 and key in MOVING_TIMES:
                raise SettingError(f"time.{key}", "a packet cannot move in no time; give at least '1 cycle'")
        return self


_SIDES = ("width", "height")
_OP_TIMES = ("dense_op", "sparse_op", "conv_op", "mac", "readout_op")
MOVING_TIMES = ("hop_x", "hop_y", "link_x", "link_y", "inject", "eject", "chip_hop", "chip_link")
