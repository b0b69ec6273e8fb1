"""A chip: its figures as they were written, and the sections that are parsed from them."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from neurosim.errors import InputError, ValidationFault, listed
from neurosim.hardware import derivation, sections
from neurosim.hardware.accelerator import Accelerator
from neurosim.hardware.ann_device import REQUIRED_DEVICE_KEYS, AnnDevice, is_device_key, is_model_key
from neurosim.hardware.dram import DramSection
from neurosim.hardware.event_kinds import Component, Unit, kinds
from neurosim.hardware.floorplan import Floorplan
from neurosim.hardware.quantities import Duration
from neurosim.hardware.value_types import AnyOf, Evidence, Nanometres, OrUnknown, Period, Volts

FORMAT_VERSION = 2
LAYER_BITS = "bits.layers."
"""With a layer's name behind it, a key that sets one entry of `bits.layers`."""
MAX_CORES = 2**20
MAX_EVENT_CYCLES = 2**31
COST_SECTIONS = ("energy.", "time.", "sync.", "power.", "sram.", "area.")
MOVING_TIMES = (*(kind.key for kind in kinds(unit=Unit.LINK)), "link_x", "link_y", "chip_link", "inject", "eject")
"""The times that a packet spends between its sender and its receiver."""
Standing = Literal["measured", "simulated", "fitted", "specified", "assumed"]

_OPERATION_TIMES = (*(kind.key for kind in kinds(component=Component.SYNAPSE)), "readout_op")
NEEDED_BETWEEN_CHIPS = ("energy.chip_hop", "time.chip_hop", "time.chip_link")
_FOR_TRACES = ("energy.trace_update", "time.trace_update")
_FOR_PAIRS = ("learning.trace_bits", "energy.weight_update", "time.weight_update", *_FOR_TRACES)
_FOR_REWARDS = ("energy.reward_update", "time.reward_update", "energy.eligibility_decay", "time.eligibility_decay")
_NEEDED_TO_LEARN = {
    "stdp": _FOR_PAIRS,
    "rstdp": (*_FOR_PAIRS, "learning.eligibility_bits", *_FOR_REWARDS),
    "homeostasis": _FOR_TRACES,
}
_NEEDED_BY_CROSSBARS = (
    *("crossbar.columns", "crossbar.cell_bits", "crossbar.adc_bits"),
    *("energy.cell_op", "energy.array_read", "energy.adc_conversion", "time.read_turn", "time.adc_turn"),
)
_PRICES_AS_EVIDENCE = {
    "evidence": ("energy.", "power.idle"),
    "ann.evidence": ("ann.multiply", "ann.add", "ann.register_per_bit", "ann.sram_per_bit", "ann.idle"),
}
"""Where a file does not state the evidence, it follows from the standings of the keys that begin so."""


class SourcedFigure(sections.ChipSection):
    """A setting as it was written, and where it comes from."""

    value: Any
    source: str | None = None
    standing: Standing | None = None
    range: tuple[Any, Any] | None = None


class FigureError(Exception):
    """The figure of a key is wrong. Only the loader knows where it was written, and so makes the user's error."""

    def __init__(self, key: str, reason: str, end_of_range: SourcedFigure | None = None) -> None:
        super().__init__(reason)
        self.key = key
        self.end_of_range = end_of_range


class Chip(sections.ChipSection):
    """A chip, or several tiled into one mesh. `load_hardware` makes one, and makes another with other settings."""

    name: str = Field(min_length=1)
    """The chip's name; by default the file's."""
    description: str = ""
    """One line about the chip."""
    caveat: str = ""
    """A warning that every result repeats."""
    evidence: Evidence = "model"
    """Whether the chip was built (silicon) or is a model; by default the standings of its prices tell."""
    unpriced: AnyOf[str] = ()
    """The keys that were changed without the prices following. They are recorded by themselves, and results say so."""
    technology: bool = False
    """Whether the chip is built as the technology model has it, so that figures may be derived."""
    process: OrUnknown[Nanometres] = None
    """The process node that its prices are for, such as 14 nm. Only derived figures follow it."""
    voltage: OrUnknown[Volts] = None
    """The supply that its prices are for. Only derived figures follow it."""
    clock: Period  # Once parsed, the length of a cycle in seconds.
    """A frequency or a period. Take a fine one, such as 0.1 ns, for an asynchronous chip."""
    mesh: sections.MeshSection
    chips: sections.ChipsSection = sections.ChipsSection()
    core: sections.CoreSection
    rows: sections.RowsSection = sections.RowsSection()
    crossbar: sections.CrossbarSection = sections.CrossbarSection()
    dram: DramSection = DramSection()
    layer: sections.LayerSection = sections.LayerSection()
    bits: sections.BitsSection
    neuron: sections.NeuronSection
    learning: sections.LearningSection = sections.LearningSection()
    noc: sections.NocSection
    io: sections.IoSection
    sync: sections.SyncSection
    energy: sections.EnergySection
    time: sections.TimeSection
    power: sections.PowerSection
    sram: sections.SramSection = sections.SramSection()
    area: sections.AreaSection = sections.AreaSection()
    ann: Accelerator = Field(repr=False)
    ann_device: AnnDevice = Field(AnnDevice(), repr=False)
    figures: dict[str, SourcedFigure] = Field(repr=False)
    """Every setting that was given, by its dotted key. All the other fields follow from these."""
    _variant_chips: tuple["Chip", ...] = ()
    _at_ends: tuple["Chip", "Chip"]

    @classmethod
    def of(cls, figures: Mapping[str, SourcedFigure]) -> "Chip":
        """Parse and check a complete set of figures, and their ranges."""
        chip = _parsed(figures)
        ranges = {
            key: figure.range
            for key, figure in figures.items()
            if figure.range and key.startswith((*COST_SECTIONS, "ann.", "ann_device."))
        }
        low = _with_ends(figures, {key: low for key, (low, _) in ranges.items()}, end=-1)
        high = _with_ends(figures, {key: high for key, (_, high) in ranges.items()}, end=1)
        for key in ranges:
            amounts = [_amount(own, key) for own in (low, chip, high)]
            if None in amounts or amounts != sorted(amounts):
                raise FigureError(key, "that is outside its range; write [low, high] around it")
        chip._at_ends = low, high
        return chip

    @property
    def figures_in_use(self) -> dict[str, SourcedFigure]:
        """The `figures`, without those of the modelled accelerator if a measured device has taken its place."""
        return {key: own for key, own in self.figures.items() if not (self.ann_device.name and is_model_key(key))}

    def at_ends_of_ranges(self) -> tuple["Chip", "Chip"]:
        """Return the chip with every cost at the low end of its range, and at the high end."""
        return self._at_ends

    @property
    def kinds_of_core(self) -> tuple["Chip", ...]:
        """This chip, and for each of `core.variants` one whose cores are all of that kind.

        If the variants differ in nothing but their limits, with no effect on any cost, there is only this chip.
        """
        return self, *self._variant_chips

    @property
    def floorplan(self) -> Floorplan:
        """Only a chip with `technology` has one."""
        return Floorplan(self)

    def value(self, key: str) -> Any:
        """Return the parsed value of a dotted key."""
        return attrgetter(key)(self)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A section that was changed in a copy would disagree with the figures, from which all results follow."""
        if update:
            raise InputError(
                f"{self.name}: a loaded chip cannot be edited. Change its {listed(update)} with "
                "load_hardware(chip, {key: value})."
            )
        return super().model_copy(deep=deep)

    def cycles(self, duration: Duration) -> int:
        """Return whole cycles. An event that ends within a cycle takes all of it."""
        return math.ceil(duration.cycles_of(self.clock))

    def event_cycles(self) -> dict[str, int]:
        """Return the whole cycles of each key in the `time` section that was given."""
        return dict(_event_cycles(self.time, self.clock))

    def work_cycles(self) -> dict[str, float]:
        """As `event_cycles`, but an operation given in cycles keeps its fraction: only a packet's sum is rounded."""
        exact = {key: duration.amount for key, duration in self.time if duration and self.may_take_fractions(key)}
        return {**self.event_cycles(), **exact}

    def may_take_fractions(self, event: str) -> bool:
        """Return whether a time that was given is an operation's, in cycles."""
        return event in _OPERATION_TIMES and getattr(self.time, event).in_cycles

    def barrier_cycles(self, tiles_in_use: int) -> int:
        _, duration = max(row for row in self.sync.barrier if row[0] <= tiles_in_use)
        return self.cycles(duration)

    def tick_cycles(self) -> int:
        """Return the fixed length of a step, or 0 if it has none."""
        return self.cycles(self.sync.tick) if self.sync.tick else 0

    @property
    def tick_s(self) -> float:
        return self.tick_cycles() * self.clock

    def durations(self) -> Iterator[tuple[str, Duration]]:
        """Yield every time with its dotted key. The barrier's key comes once for each row of its table."""
        yield from ((f"time.{key}", duration) for key, duration in self.time if duration)
        yield from (("sync.barrier", duration) for _, duration in self.sync.barrier)
        if self.sync.tick:
            yield "sync.tick", self.sync.tick

    def rounded_times(self) -> list[str]:
        """Return the keys whose times were rounded up to whole cycles."""
        kept_exact = {f"time.{key}" for key, cycles in self.work_cycles().items() if cycles % 1}
        fractional = dict.fromkeys(key for key, duration in self.durations() if duration.cycles_of(self.clock) % 1)
        return [key for key in fractional if key not in kept_exact]


@lru_cache
def _event_cycles(time: sections.TimeSection, clock: float) -> dict[str, int]:
    return {key: math.ceil(duration.cycles_of(clock)) for key, duration in time if duration}


def _dotted_fields() -> Iterator[tuple[str, FieldInfo]]:
    for name, field in Chip.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, sections.ChipSection):
            yield from ((f"{name}.{key}", own) for key, own in field.annotation.model_fields.items())
        elif name != "figures":
            yield name, field


FIELDS = dict(_dotted_fields())
"""Each key that a hardware YAML may have, with its type and its meaning."""


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(FIELDS[key].rebuild_annotation())


def is_chip_key(key: str) -> bool:
    return key in FIELDS or key.startswith(LAYER_BITS)


def parse_value(key: str, value: object) -> Any:
    """Check one value of a key apart from the rest of a chip, or raise a `ValidationError`."""
    return _adapter("bits.weight" if key.startswith(LAYER_BITS) else key).validate_python(value)


def _parsed(figures: Mapping[str, SourcedFigure], end: int = 0) -> Chip:
    """An `end` of -1 or 1 puts the derived figures at the low or the high end of their ranges."""
    derived = [key for key in derivation.RULES if key in figures and derivation.is_derived(figures[key].value)]
    values = {key: _evidence(figures, prices) for key, prices in _PRICES_AS_EVIDENCE.items()}
    values |= {key: figure.value for key, figure in figures.items()}
    values |= {key: derivation.stand_in(key) for key in derived}
    tree: dict[str, Any] = {"figures": {key: figures[key] for key in FIELDS if key in figures}}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        parent = tree.setdefault(section, {}) if section else tree
        parent[name] = value
    try:
        chip = Chip.model_validate(tree)
    except ValidationError as error:
        fault = ValidationFault.of(error)
        raise FigureError(".".join(fault.path[:2]), fault.reason) from None
    _check_layout(chip)
    _check_completeness(chip)
    _check_dram(chip)
    _check_crossbar(chip)
    if chip.technology:
        chip = _with_derived(chip, derived, end)
    elif derived:
        raise FigureError(derived[0], "only a chip with 'technology: true' can derive a figure")
    _check_learning(chip)
    _check_times(chip)
    own_figures = [_figures_of_variant(chip, variant) for variant in chip.core.variants]
    if any(own_figures):
        chip._variant_chips = tuple(_variant_chip(chip, own, end) for own in own_figures)
    return chip


def _figures_of_variant(chip: Chip, variant: sections.CoreVariant) -> dict[str, SourcedFigure]:
    """Return those of a variant's figures that change a cost, by the chip's keys."""
    values: dict[str, Any] = {f"energy.{event}": f"{joules} J" for event, joules in variant.energy}
    if variant.idle is not None:
        values |= {"power.idle": f"{variant.idle * chip.mesh.n_cores} W", "power.per_cycle": "none"}
    if variant.area is not None:
        values["area.core"] = f"{variant.area:.15f} mm2"
    limits = ("max_neurons", "synapse_memory", "max_input_axons", "max_output_axons") if chip.technology else ()
    for name in ("synapse_lanes", "neuron_lanes", *limits):
        if amount := getattr(variant, name):
            values[f"core.{name}"] = f"{amount} bit" if name == "synapse_memory" else amount
    return {key: SourcedFigure(value=value) for key, value in values.items()}


def _variant_chip(chip: Chip, own: Mapping[str, SourcedFigure], end: int) -> Chip:
    """All kinds of core have one clock and one format of packet."""
    common = {"core.variants": SourcedFigure(value=[]), "clock": SourcedFigure(value=f"{chip.clock!r} s")}
    if chip.sram.packet_size:
        common["sram.packet_size"] = SourcedFigure(value=f"{chip.sram.packet_size} bit")
    try:
        return _parsed({**chip.figures, **common, **own}, end)
    except FigureError as error:
        raise FigureError("core.variants", str(error)) from None


def _with_derived(chip: Chip, keys: list[str], end: int) -> Chip:
    if fault := derivation.unmodelled(chip):
        raise FigureError(*fault)
    for rules in (derivation.SETTINGS, derivation.CLOCK, derivation.COSTS):
        plan = chip.floorplan
        # A range is one of costs, so the structure and the clock stay as they are.
        own_end = end if rules is derivation.COSTS else 0
        chip = _replaced(chip, {key: derivation.derive(key, plan, own_end) for key in keys if key in rules})
    if reason := derivation.too_fast(chip.floorplan):
        raise FigureError("clock", reason)
    return chip


def _replaced(chip: Chip, values: Mapping[str, Any]) -> Chip:
    """Return a copy with some parsed values, by their dotted keys."""
    by_section: dict[str, dict[str, Any]] = {"": {}}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        by_section.setdefault(section, {})[name] = value
    update = by_section.pop("")
    update |= {section: chip.value(section).model_copy(update=own) for section, own in by_section.items()}
    return BaseModel.model_copy(chip, update=update)


def _evidence(figures: Mapping[str, SourcedFigure], prices: tuple[str, ...]) -> str:
    standings = [figure.standing for key, figure in figures.items() if key.startswith(prices)]
    is_from_silicon = [standing in ("measured", "fitted") for standing in standings]
    if all(is_from_silicon):
        return "silicon"
    return "mixed" if any(is_from_silicon) else "model"


def is_silicon(figures: Mapping[str, SourcedFigure]) -> bool:
    """Whether figures that have yet to be parsed describe a chip that was built."""
    stated = figures.get("evidence")
    return (str(stated.value).lower() if stated else _evidence(figures, _PRICES_AS_EVIDENCE["evidence"])) == "silicon"


def _with_ends(figures: Mapping[str, SourcedFigure], ends: Mapping[str, Any], end: int) -> Chip:
    """Return the chip with some keys at an end of their range."""
    moved = {key: SourcedFigure(value=value, standing=figures[key].standing) for key, value in ends.items()}
    try:
        return _parsed({**figures, **moved}, end)
    except FigureError as error:
        raise FigureError(error.key, str(error), end_of_range=moved.get(error.key)) from None


def _amount(chip: Chip, key: str) -> Any:
    """Return a key's value as a number that can be compared. A time is in cycles, and a table is its longest time."""
    value = chip.value(key)
    if key == "sync.barrier":
        return max(duration.cycles_of(chip.clock) for _, duration in value)
    return value.cycles_of(chip.clock) if isinstance(value, Duration) else value


def _check_layout(chip: Chip) -> None:
    width = chip.mesh.width * chip.chips.width
    height = chip.mesh.height * chip.chips.height
    n_cores = width * height * chip.mesh.cores_per_tile
    if n_cores > MAX_CORES:
        longest_side = max(("mesh.width", "mesh.height", "chips.width", "chips.height"), key=chip.value)
        raise FigureError(longest_side, f"that makes {n_cores:,} cores; keep it within {MAX_CORES:,}")
    for key in ("io.input_tile", "io.output_tile"):
        tile = chip.value(key)
        if tile and (tile[0] >= width or tile[1] >= height):
            raise FigureError(key, f"choose a tile inside the {width} x {height} mesh, counting from 0")
    for key in ("io.input_ports", "io.output_ports"):
        ports = chip.value(key)
        if isinstance(ports, int) and ports > width * height:
            raise FigureError(key, f"a tile has at most one, and there are {width * height:,} tiles")
        if isinstance(ports, tuple) and (
            len(set(ports)) < len(ports) or any(x >= width or y >= height for x, y in ports)
        ):
            raise FigureError(key, f"choose different tiles inside the {width} x {height} mesh, counting from 0")
    if chip.io.output_tile is None and chip.io.output_ports != 1:
        raise FigureError("io.output_ports", "the chip has no output port; give io.output_tile too")
    if any(bits > chip.bits.weight for _, bits in chip.bits.layers):
        raise FigureError("bits.layers", f"the lanes take at most bits.weight, which is {chip.bits.weight}; raise that")
    numbers = [number for variant in chip.core.variants for number in variant.cores]
    if len(set(numbers)) < len(numbers) or max(numbers, default=0) >= chip.mesh.n_cores:
        raise FigureError("core.variants", f"name each core at most once, from 0 to {chip.mesh.n_cores - 1}")


def _check_completeness(chip: Chip) -> None:
    """Refuse a key that only works together with others that are missing."""
    missing = [key for key in NEEDED_BETWEEN_CHIPS if key not in chip.figures]
    for side in ("chips.width", "chips.height"):
        if missing and chip.value(side) > 1:
            raise FigureError(side, f"several chips also need {', '.join(missing)}")
    missing = [key for key in ("time.neuron_op", "time.state_access") if chip.value(key) is None]
    if missing and "equations" in chip.neuron.features:
        raise FigureError("neuron.features", f"equations also need {', '.join(missing)}")
    missing = [key for key in REQUIRED_DEVICE_KEYS if key not in chip.figures]
    if missing and (of_device := next(filter(is_device_key, chip.figures), None)):
        raise FigureError(of_device, f"a measured device also needs {', '.join(missing)}")
    given = [f"sram.{key}" for key, value in chip.sram if value is not None]
    missing = [f"sram.{key}" for key, value in chip.sram if value is None]
    if given and missing:
        raise FigureError(given[0], f"the SRAM model also needs {', '.join(missing)}")
    if given and chip.core.synapse_memory is None:
        raise FigureError("core.synapse_memory", "the SRAM model needs its size")


def _check_learning(chip: Chip) -> None:
    needed = dict.fromkeys(key for rule in chip.learning.rules for key in _NEEDED_TO_LEARN[rule])
    if missing := [key for key in needed if key not in chip.figures]:
        raise FigureError("learning.rules", f"these rules also need {', '.join(missing)}")


def _check_crossbar(chip: Chip) -> None:
    crossbar = chip.crossbar
    if not crossbar.rows:
        given = [key for key in chip.figures if key.startswith("crossbar.")]
        if given and "crossbar.rows" not in given:
            raise FigureError(given[0], "a crossbar also needs crossbar.rows")
        return
    if missing := [key for key in _NEEDED_BY_CROSSBARS if key not in chip.figures]:
        least = "the least are 0 pJ for an energy, 1 cycle for a time and 1 for a size"
        preset = "The preset crossbar has them all"
        raise FigureError("crossbar.rows", f"a crossbar also needs {', '.join(missing)}; {least}. {preset}")
    if crossbar.rows % (crossbar.active_rows or 1):
        raise FigureError("crossbar.active_rows", f"give a number that divides the {crossbar.rows} rows")
    if chip.rows.word or not chip.core.shared_kernels:
        raise FigureError("crossbar.rows", "a crossbar needs 'core.shared_kernels: true', and no rows section")
    array_bits = crossbar.array_bits(chip.bits.weight)
    if (chip.core.synapse_memory or array_bits) < array_bits:
        raise FigureError("core.synapse_memory", f"that is less than one array; give at least {array_bits} bit")


def _check_dram(chip: Chip) -> None:
    given = [key for key in chip.figures if key.startswith("dram.")]
    if given and "dram.bandwidth" not in given:
        raise FigureError(given[0], "a DRAM also needs dram.bandwidth, such as 14.4 GB/s; the least is 1 bit/s")
    if not chip.dram.bandwidth:
        return
    if "energy.dram_bit" not in chip.figures:
        raise FigureError("dram.bandwidth", "a DRAM also needs energy.dram_bit, such as 10.8 pJ; the least is 0 pJ")


def _check_times(chip: Chip) -> None:
    if 1 not in dict(chip.sync.barrier):
        raise FigureError("sync.barrier", "the table must start with the time for 1 tile")
    for key, duration in chip.durations():
        if key != "sync.tick" and duration.cycles_of(chip.clock) > MAX_EVENT_CYCLES:
            raise FigureError(key, f"that is over {MAX_EVENT_CYCLES:,} cycles; check its unit and the clock")
    # Every effect must land in a later cycle, or the order of events within one would matter.
    for key, cycles in chip.event_cycles().items():
        if cycles == 0 and key in MOVING_TIMES:
            raise FigureError(f"time.{key}", "a packet cannot move in no time; give at least '1 cycle'")
