"""The options of training, conversion and comparison, checked once."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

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


class Settings(BaseModel):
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
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        try:
            return cls(**{key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            if key not in cls.model_fields:
                raise InputError(f"there is no option '{key}'. {suggest(key, cls.model_fields)}") from None
            raise InputError(f"--{key.replace('_', '-')} {fault['input']}: {fault['msg']}.") from None

    def but(self, **changes: Any) -> "Settings":
        return self.model_copy(update=changes)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}
