"""The errors that a user can cause. Each message names the place and the remedy."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar, cast

from neurosim.common.messages import Message, Option, respelt

if TYPE_CHECKING:
    pass


_Word = TypeVar("_Word", bound=str)


class NeurosimError(Exception):
    """Base of every error that is not a bug in neurosim."""

    exit_status = 2

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(Message(*parts))

    def __str__(self) -> str:
        return respelt(self.message)

    @property
    def message(self) -> str:
        """Its text with the options still in it, to be made a part of another message."""
        return cast(str, self.args[0])


class InputError(NeurosimError):
    """A file, an option or an argument is wrong."""


class DoesNotFitError(NeurosimError):
    """The network, or the given mapping of it, breaks a limit of the chip."""

    exit_status = 3

    def __init__(self, message: str, needs: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.needs = list(needs)
        """A `neurosim.result.Need` for each resource that was judged."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a wrong one, or else the choices."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {listed(choices, 20)}."


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def checked_choice(option: Option, value: _Word, choices: Sequence[str]) -> _Word:
    """One of the `choices`, however its letters are cased."""
    if (word := str(value).strip().lower()) not in choices:
        raise InputError(replace(option, value=str(value)), f" is unknown. {suggest(word, choices)}")
    return cast(_Word, word)


def at_least(option: Option, value: int | None, least: int) -> int | None:
    if value is not None and value < least:
        raise InputError(option, f" is {value}, but must be at least {least}.")
    return value


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Put `place` in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(place if isinstance(place, str | Option) else str(place), ": ", error.message) from None


def need_torch(task: str) -> None:
    if find_spec("torch") is None:
        raise InputError(f"{task} needs PyTorch. Install it with: pip install torch")
