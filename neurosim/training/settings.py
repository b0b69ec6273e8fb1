"""The options of training, conversion and comparison, and the device, threads and memory that torch works with."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from neurosim.common.messages import Option, with_options
from neurosim.engine.activity import thread_count
from neurosim.errors import InputError, suggest

_LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
EVENT_OPTIONS = ("bin", "start", "time_unit", "sensor", "crop", "downsample", "polarity", "on_value", "flip")
READ_OPTIONS = ("layout", "key", "alpha", "classes", "columns")
"""They describe the files at hand, so a trained model does not remember them."""
RUN_OPTIONS = (
    "host",
    "objective",
    "effort",
    "max_cores",
    "pins",
    "numerics",
    "timing",
    "timed_samples",
    "threads",
    "progress",
)
RECIPE = ("epochs", "batch_size", "learning_rate", "shift", "mirror", "seed")
STBP = ("decay", "threshold", "surrogate_width", "spike_penalty")


class TrainingSettings(BaseModel):
    """Each field has the name of its option. None leaves the choice to the data and the model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    test: Any = None
    """Test data, where the data set has no splits of its own."""
    encoding: Annotated[str, _LOWER] | None = None
    steps: int | None = Field(None, ge=1, le=10_000)
    samples: int | None = Field(None, ge=1)
    train_samples: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    step_time: float | str | None = None
    sample_kind: str | None = None
    bin: float | str | None = None
    start: float | str | None = None
    time_unit: str | None = None
    sensor: str | tuple[int, ...] | None = None
    crop: str | tuple[int, ...] | None = None
    downsample: int | None = None
    polarity: str | None = None
    on_value: int | None = None
    flip: str | None = None
    columns: str | tuple[str, ...] | None = None
    layout: str | None = None
    full_scale: float | None = None
    key: str | None = None
    alpha: str | None = None
    classes: str | tuple[str, ...] | None = None

    epochs: int = Field(10, ge=1)
    ann_epochs: int | None = Field(None, ge=1)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(5e-3, gt=0)
    shift: int | None = Field(None, ge=0, le=1024)
    mirror: bool = False
    decay: float = Field(0.5, gt=0, le=1)
    threshold: float = Field(1.0, gt=0)
    surrogate_width: float = Field(1.0, gt=0)
    spike_penalty: float = Field(0.0, ge=0)
    device: Annotated[str, _LOWER] = "cpu"
    resume: bool = False
    overwrite: bool = False

    converted_steps: int | None = Field(None, ge=1, le=10_000)
    percentile: float = Field(99.9, ge=50, le=100)
    reset: Annotated[Literal["zero", "subtract"], _LOWER] | None = None

    objective: str = "edp"
    effort: str = "default"
    max_cores: int | None = None
    pins: Any = None
    host: Any = None
    numerics: str = "chip"
    timing: str = "cycle"
    timed_samples: int | str | None = None
    threads: int | None = None
    progress: Callable[[int, int], None] | None = None
    """Called with the work done and the total, for each epoch and each simulation in turn."""
    log: Callable[[str], None] = lambda line: None
    """Called with a line of text after each epoch, and at the start of each other long task."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "TrainingSettings":
        try:
            return cls(**{key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            if key not in cls.model_fields:
                raise InputError(f"there is no option '{key}'. {suggest(key, cls.model_fields)}") from None
            raise InputError(Option(key, fault["input"]), f": {fault['msg']}.") from None

    def but(self, **changes: Any) -> "TrainingSettings":
        return self.model_copy(update=changes)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


# The device, threads and memory that torch works with. These are global, so the caller gets its own back.


# From glibc's malloc.h, and the values that it works with when left alone.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


@contextmanager
def torch_session(settings: TrainingSettings) -> Iterator[torch.device]:
    device, before, cudnn = _device(settings.device), torch.get_num_threads(), torch.backends.cudnn
    torch.set_num_threads(before if settings.threads is None else thread_count(settings.threads))
    try:
        with cudnn.flags(enabled=cudnn.enabled, deterministic=True), _reusing_memory():
            yield device
    except torch.OutOfMemoryError:
        raise InputError(with_options("the device is out of memory. Lower {batch_size} or {steps}.")) from None
    finally:
        torch.set_num_threads(before)


def _device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InputError(Option("device", name), " is unknown. Choose cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            Option("device", name),
            f": PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA device(s). ",
            with_options("Install its CUDA build, or use {device:cpu}."),
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, and faulting it in again takes half of STBP's time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for option, value in _USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def check_memory(what: str, n_bytes: int, remedy: str) -> None:
    """Memory is granted before it is there, so without this the system would end the process with no message."""
    if hasattr(os, "sysconf") and n_bytes > (present := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(f"{what} needs {n_bytes / 1e9:,.0f} GB, and the machine has {present / 1e9:,.0f} GB. ", remedy)


def seeded(device: torch.device | str, *keys: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
