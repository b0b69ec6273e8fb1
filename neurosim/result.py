"""What a run reports, and its JSON file. Opening one needs neither Numba nor the network."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from neurosim.errors import InputError
from neurosim.files import PathLike, read_text, write_whole
from neurosim.hardware.schema import Figure

FORMAT_VERSION = 1
FILE_NAME = "result.json"


class Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Energy(Part):
    """Joules per sample. The other four add up to `total`."""

    total: float
    synapse: float
    soma: float
    network: float
    static: float


class Power(Part):
    total: float
    dynamic: float
    static: float
    static_whole_chip: float


class Memory(Part):
    weights: int
    potentials: int
    spikes: int


class AnnMemory(Part):
    weights: int
    activations: int


class Ann(Part):
    """The same network as an ANN, for one pass."""

    macs: int
    adds: int
    energy_j: float
    memory_bits: AnnMemory


class Counted(Part):
    counts: dict[str, int]
    """Totals over all samples."""
    per_sample: dict[str, float]
    energy_j: Energy


class Layer(Counted):
    """Synaptic work counts for the layer that receives it, and packets for the layer that sends them."""

    neurons: int
    cores: int
    depth: int
    spikes: int
    memory_bits: Memory
    ann: Ann


class Core(Part):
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


class Trained(Part):
    """The network as its framework runs it."""

    accuracy: float | None
    spikes: int
    agreement: float
    """The share of samples for which the deployed network gives the same class."""


class WallTime(Part):
    load: float
    map: float
    simulate: float


class Setup(Part):
    """What the numbers rest on."""

    neurosim_version: str
    network: str
    conventions: dict[str, Any]
    input: str
    encoding: str
    seed: int
    hardware: str
    figures: dict[str, Figure]
    numerics: str
    timing: str
    mapping: str
    ann_basis: str


class Result(Counted):
    format_version: int = FORMAT_VERSION
    samples: int
    steps: int
    chip_steps: int
    cores_used: int
    cores_available: int
    accuracy: float | None
    ties: int
    silent: int
    trained: Trained
    latency_s: float
    throughput_per_s: float | None
    power_w: Power
    memory_bits: Memory
    ann: Ann
    layers: dict[str, Layer] = Field(repr=False)
    inputs: dict[str, Counted] = Field(repr=False)
    cores: list[Core] = Field(repr=False)
    predictions: list[int] = Field(repr=False)
    notes: list[str]
    setup: Setup = Field(repr=False)
    wall_s: WallTime

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        return write_whole(Path(folder) / FILE_NAME, self.to_json(), overwrite)

    def flat(self) -> dict[str, Any]:
        """The figures by dotted key, without the lists and the setup."""
        return dict(_flatten(self.model_dump(exclude={"cores", "predictions", "notes", "setup"}), ""))


def _flatten(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def load_result(path: PathLike) -> Result:
    """From a result file, or the folder that holds one."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    remedy = "Make one with 'neurosim run --out FOLDER'."
    try:
        tree = json.loads(read_text(file))
        if tree["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{file}: its format version is {tree['format_version']}, but this neurosim reads up to "
                f"{FORMAT_VERSION}. Upgrade neurosim."
            )
        return Result.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{file}: this result is damaged at '{key}' ({fault['msg']}). {remedy}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{file}: this is not a neurosim result, or it is cut short. {remedy}") from None
