"""The errors that a user can cause, and the phrases that they share. Each message names the place and the remedy."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from neurosim.common.messages import Message, Option, respelt

if TYPE_CHECKING:
    from pydantic import ValidationError

_Word = TypeVar("_Word", bound=str)

_MOST_CHOICES_SHOWN = 20


class NeurosimError(Exception):
    """The base of every error that is not a bug in neurosim. Its parts are those of a `Message`."""

    exit_status = 2

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(Message(*parts))

    def __str__(self) -> str:
        return respelt(self.message)

    @property
    def message(self) -> str:
        """The text with its options not yet spelt, to be made a part of another message."""
        return cast(str, self.args[0])


class InputError(NeurosimError):
    """A file, an option or an argument is wrong."""


class DoesNotFitError(NeurosimError):
    """The network, or the given mapping of it, breaks a limit of the chip."""

    exit_status = 3

    def __init__(self, message: str, needs: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.needs = list(needs)
        """The need and the limit of each resource that was judged, as in a result's `fit.needs`."""


class ValidationFault(NamedTuple):
    """The first value that pydantic refused."""

    path: tuple[str, ...]
    """The keys that lead to it. Empty if the fault is with the model as a whole."""
    value: Any
    reason: str
    """A clause without a full stop, such as "it should be greater than 0"."""
    cause: Exception | None
    """What our own validator raised, if the fault was found by one."""

    @classmethod
    def of(cls, error: "ValidationError") -> "ValidationFault":
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error")
        reason = fault["msg"].replace("Input should", "it should") if cause is None else str(cause)
        return cls(tuple(map(str, fault["loc"])), fault["input"], reason, cause)


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Put `place` in front of any input error that is raised within the block. An empty place adds nothing."""
    try:
        yield
    except InputError as error:
        if place == "":
            raise
        prefix = place if isinstance(place, str | Option) else str(place)
        raise InputError(prefix, ": ", error.message) from None


def listed(names: Iterable[str], most: int = 10) -> str:
    """Return the names joined by commas, as in "a, b and 3 more" if there are more than `most`."""
    names = list(names)
    shown = ", ".join(names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most:,} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a wrong one, or else all the choices."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {listed(choices, _MOST_CHOICES_SHOWN)}."


def checked_choice(option: Option, value: _Word, choices: Sequence[str]) -> _Word:
    """Return the one of the `choices` that `value` names in any letter case, or refuse it."""
    word = str(value).strip().lower()
    if word not in choices:
        raise InputError(replace(option, value=str(value)), f" is unknown. {suggest(word, choices)}")
    return cast(_Word, word)


def at_least(option: Option, value: int | None, least: int) -> int | None:
    """Return the option's value, or refuse one below `least`. None stands for an option that was not given."""
    if value is not None and value < least:
        raise InputError(option, f" is {value}, but must be at least {least}.")
    return value


def parse_assignments(option: Option, texts: Iterable[str] | None) -> dict[str, str]:
    """Return the values by key of an option that is written as KEY=VALUE, any number of times."""
    pairs = []
    for text in texts or ():
        key, _, value = map(str.strip, text.partition("="))
        if not key or not value:
            raise InputError(option, f" {text}: write it as KEY=VALUE.")
        pairs.append((key, value))
    return by_key(option, pairs)


def by_key(option: Option, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return an option's pairs as a dict, or refuse a key that comes twice."""
    values = {}
    for key, value in pairs:
        if key in values:
            raise InputError(option, f" names {key} twice. Keep one.")
        values[key] = value
    return values


def need_torch(task: str) -> None:
    """Refuse the task if PyTorch, which is an optional dependency, is not installed."""
    if find_spec("torch") is None:
        raise InputError(f"{task} needs PyTorch. Install it with: pip install torch")
