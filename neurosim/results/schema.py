"""What a run reports, and its JSON file. Opening one needs neither Numba nor the network."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    computed_field,
    field_validator,
    model_validator,
)

from neurosim.common.files import PathLike, read_text, write_whole
from neurosim.common.messages import Message, joined
from neurosim.errors import InputError
from neurosim.hardware.chip import SourcedFigure
from neurosim.results.details import CAUSES, Details

FORMAT_VERSION = 1
FILE_NAME = "result.json"
_Saved = TypeVar("_Saved", bound=BaseModel)


class ResultPart(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_arrays_and_messages(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """In a sweep, a figure that follows from varied prices is an array, with a value for each point.

        A message keeps its options until it reaches the user, which pydantic would otherwise drop.
        """
        return value if isinstance(value, np.ndarray | Message) else validate(value)


class Energy(ResultPart):
    """Joules per sample. The other four add up to `total`. None where the chip's prices are unknown."""

    total: float | None
    synapse: float | None
    soma: float | None
    network: float | None
    static: float | None


class Power(ResultPart):
    total: float | None
    dynamic: float | None
    static: float | None
    static_whole_chip: float | None


class ResourceNeed(ResultPart):
    """A resource, where it is tightest."""

    resource: str
    key: str
    """Of its limit in the hardware YAML."""
    where: str
    need: int
    limit: int | None
    use: float
    """Need over limit."""
    remedy: str

    @classmethod
    def of(cls, resource: str, key: str, where: str, need: float, limit: float | None, remedy: str) -> "ResourceNeed":
        bound = None if limit is None or limit == math.inf else int(limit)
        use = 0.0 if bound is None else need / bound if bound else need + bool(need)
        return cls(resource=resource, key=key, where=where, need=int(need), limit=bound, use=use, remedy=remedy)

    def explain(self) -> str:
        return (
            f"{self.where} needs {self.need:,} {self.resource}, and the limit ({self.key}) is {self.limit:,}. "
            f"{self.remedy}, or raise the limit."
        )


class Fit(ResultPart):
    needs: list[ResourceNeed]
    binding: str
    """The resource that is nearest to its limit."""

    @classmethod
    def of(cls, needs: list[ResourceNeed]) -> "Fit":
        return cls(needs=needs, binding=max(needs, key=lambda need: need.use).resource)


class Certainty(ResultPart):
    assumed_share: float
    """The part that rests on figures whose standing is `assumed`."""
    low: float
    high: float


class Trust(ResultPart):
    energy_j: Certainty | None
    latency_s: Certainty


class Interval(ResultPart):
    low: float
    high: float


class TimedSamples(ResultPart):
    """The samples that were timed, and the 95 % confidence intervals of the means over all samples."""

    samples: PositiveInt
    latency_s: Interval
    energy_j: Interval | None
    """Only its static part is uncertain."""


class Memory(ResultPart):
    weights: int
    potentials: int
    spikes: int


class AnnMemory(ResultPart):
    weights: int
    activations: int


class AnnEnergy(ResultPart):
    arithmetic: float
    registers: float
    weights: float
    activations: float
    static: float


class AnnCost(ResultPart):
    """The same network as an ANN, per sample."""

    macs: int | float
    adds: int | float
    """Whole, unless the samples differ in their passes."""
    energy_j: float
    """Like for like: on the accelerator of the chip's `ann` section."""
    energy_parts_j: AnnEnergy
    customary_energy_j: float
    """32-bit float arithmetic at 45 nm, and nothing else."""
    memory_bits: AnnMemory


class Span(ResultPart):
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, value: float | None, *ends: float | None) -> "Span":
        low, high = ends or (value, value)
        return cls(value=value, low=low, high=high)

    @classmethod
    def of_ratio(cls, top: float, certainty: Certainty, bottom: float, low: float, high: float) -> "Span":
        """Divide one figure by another, which lies from `low` to `high`. A ratio to zero is None."""
        pairs = ((top, bottom), (certainty.low, high), (certainty.high, low))
        return cls.of(*(above / below if below else None for above, below in pairs))


class BreakEven(ResultPart):
    """Where the SNN stops winning: 0 if it never wins, and None if the run cannot tell."""

    spikes_per_synapse: Span
    steps: Span


class OpenQuestion(ResultPart):
    """Something that stands in the way of naming a winner."""

    topic: str
    reason: str
    """A clause, such as "the chip is real and the accelerator a model"."""
    remedy: str
    """A sentence."""


class AnnBaseline(AnnCost):
    """The whole ANN, and how the SNN stands against it."""

    passes: int | float
    """For a mean sample."""
    passes_low: int | float = Field(default_factory=lambda fields: fields.get("passes"))
    passes_high: int | float = Field(default_factory=lambda fields: fields.get("passes"))
    """The two differ if the data could be one picture or a series."""
    energy_low_j: float
    energy_high_j: float
    energy_ratio: Span = Span.of(None)
    """The SNN's energy over the ANN's."""
    customary_snn_energy_j: float
    spikes_per_synapse: float | None
    snn_lead: int | None
    """1 if the SNN needs less energy over the whole of both ranges, -1 if the ANN does, and otherwise 0."""
    open_questions: list[OpenQuestion] = Field(default_factory=list)
    break_even: BreakEven
    customary_break_even: BreakEven

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        return {1: "snn", -1: "ann", 0: "undecided", None: "unknown"}[self.snn_lead]

    @property
    def reasons(self) -> str:
        """Those of all the open questions, as one clause."""
        return ", and ".join(question.reason for question in self.open_questions)

    @property
    def remedies(self) -> str:
        return joined(" ", (question.remedy for question in self.open_questions))


class PricedCounts(ResultPart):
    counts: dict[str, int]
    """Totals over all samples."""
    per_sample: dict[str, float]
    energy_j: Energy

    @model_validator(mode="after")
    def _has_a_mean_for_each_count(self) -> Self:
        if self.counts.keys() != self.per_sample.keys():
            raise ValueError("counts and per_sample differ in their keys")
        return self


class LayerResult(PricedCounts):
    """Synaptic work counts for the layer that receives it, and packets for the layer that sends them."""

    neurons: int
    cores: int
    depth: int
    spikes: int
    added: bool = False
    """Its neurons were not trained, so its spikes count as `added_spikes`."""
    memory_bits: Memory
    ann: AnnCost


class HostWork(ResultPart):
    neurons: int
    weights: int
    counts: dict[str, int]
    """Totals over all samples."""
    per_sample: dict[str, float]


class Host(HostWork):
    """The layers that run beside the chip. None of the result's other counts, costs and memories includes them."""

    memory_bits: Memory
    """At the chip's widths, so that it adds up with the chip's to the whole model's."""
    layers: dict[str, HostWork]


class CoreResult(ResultPart):
    x: int
    y: int
    core: int
    layers: dict[str, int]
    """Its neurons, by layer."""
    usage: dict[str, int]
    memory_bits: Memory
    """What it stores: synapses, neuron states, and the packets that its inbox can hold."""
    counts: dict[str, int]
    energy_j: Energy


class StageAccuracy(ResultPart):
    """The network on its way from the framework to the chip."""

    accuracy: float | None
    spikes: int | None
    """None if it diverges."""
    layer_spikes: dict[str, int]
    agreement: float | None
    """The share of samples for which it gives the trained network's class."""


class WallTime(ResultPart):
    load: float
    map: float
    simulate: float
    compare: float
    explain: float = 0.0
    advise: float = 0.0


class Setup(ResultPart):
    """What the numbers rest on."""

    neurosim_version: str
    network: str
    conventions: dict[str, Any]
    input: str
    encoding: str
    seed: int
    hardware: str
    figures: dict[str, SourcedFigure]
    numerics: str
    timing: str
    mapping: str
    goal: dict[str, Any] | None = None
    """What the mapper was asked for; None with a given mapping."""
    ann_basis: str
    versions: dict[str, str] = Field(default_factory=dict)
    hashes: dict[str, str] = Field(default_factory=dict)
    """SHA-256, of files and of what was simulated."""
    command: str | None = None
    """None for a run from Python."""


class Result(PricedCounts):
    format_version: int = FORMAT_VERSION
    samples: PositiveInt
    steps: PositiveInt
    """Of the longest sample, like `chip_steps`."""
    mean_steps: float = Field(default_factory=lambda fields: fields.get("steps"))
    chip_steps: PositiveInt
    cores_used: int
    cores_available: int
    accuracy: float | None
    ties: int
    silent: int
    agreement: float | None
    trained: StageAccuracy
    stages: dict[str, StageAccuracy] = Field(repr=False)
    """After the chip's `neuron_model`, then its `weights`, then its `state`."""
    loss: dict[str, float]
    """What each of those costs in accuracy or, without labels, in agreement."""
    fit: Fit = Field(repr=False)
    latency_s: float
    timed: TimedSamples | None = None
    """Where a file has none, every sample was timed."""
    throughput_per_s: float | None
    time_shares: dict[str, float]
    power_w: Power
    area_mm2: float | None
    trust: Trust
    memory_bits: Memory
    ann: AnnBaseline
    layers: dict[str, LayerResult] = Field(repr=False)
    inputs: dict[str, PricedCounts] = Field(repr=False)
    host: Host | None = Field(default=None, repr=False)
    """None if the chip runs every layer."""
    cores: list[CoreResult] = Field(repr=False)
    predictions: list[int] = Field(repr=False)
    notes: list[str]
    setup: Setup = Field(repr=False)
    details: Details | None = Field(default=None, repr=False)
    wall_s: WallTime

    @field_validator("time_shares")
    @classmethod
    def _has_every_cause(cls, shares: dict[str, float]) -> dict[str, float]:
        if set(shares) != set(CAUSES):
            raise ValueError(f"it needs {', '.join(CAUSES)}")
        return shares

    @model_validator(mode="after")
    def _has_details_for_its_cores(self) -> Self:
        if self.details and len(self.details.core_time.neuron_busy) != len(self.cores) + 2:
            raise ValueError("its cores and their details differ in number")
        return self

    @model_validator(mode="after")
    def _has_an_energy_ratio(self) -> Self:
        """The first release's files have only the two energies."""
        ann, total, certainty = self.ann, self.energy_j.total, self.trust.energy_j
        if "energy_ratio" not in ann.model_fields_set and total is not None and certainty:
            ann.energy_ratio = Span.of_ratio(total, certainty, ann.energy_j, ann.energy_low_j, ann.energy_high_j)
        return self

    @property
    def mean_chip_steps(self) -> float:
        return self.mean_steps + self.chip_steps - self.steps

    @property
    def is_silent(self) -> bool:
        """Whether the deployed network was silent on all its input, so that its costs are those of doing nothing."""
        return any(question.topic == "silent" for question in self.ann.open_questions)

    @property
    def estimate(self) -> TimedSamples | None:
        """`timed`, if some samples were not."""
        return self.timed if self.timed and self.timed.samples < self.samples else None

    def tables(self) -> dict[str, list[dict[str, object]]]:
        """The report's tables, as rows of exact numbers."""
        from neurosim.report.formats import report_tables

        return report_tables(self)

    def _repr_html_(self) -> str:
        from neurosim.report.formats import report_html

        return report_html(self, brief=True)

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        return write_whole(Path(folder) / FILE_NAME, self.to_json(), overwrite)

    def flat(self) -> dict[str, Any]:
        """The figures by dotted key, without the lists, the setup and the details."""
        left_out = ("setup", "details") if self.host else ("setup", "details", "host")
        return dict(_flatten({key: value for key, value in self if key not in left_out}, ""))


def _flatten(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict | ResultPart):
            yield from _flatten(dict(value), f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, value


def load_result(path: PathLike) -> Result:
    """From a result file, or the folder that holds one."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    return load_saved(Result, file, FORMAT_VERSION, "Run it again, and save its result.")


def load_saved(model: type[_Saved], file: Path, version: int, remedy: str) -> _Saved:
    try:
        tree = json.loads(read_text(file))
        if tree["format_version"] > version:
            raise InputError(
                f"{file}: its format version is {tree['format_version']}, but this neurosim reads up to "
                f"{version}. Upgrade neurosim."
            )
        return model.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "details"
        raise InputError(f"{file}: this result is damaged at '{key}' ({fault['msg']}). {remedy}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{file}: this is not a neurosim result, or it is cut short. {remedy}") from None
