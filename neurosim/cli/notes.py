"""Whatever is not a command's result goes to standard error."""

import sys
from collections.abc import Iterable

from neurosim.tables import printable


def say(line: str) -> None:
    """It may quote a user's file, control codes and line breaks included."""
    print(printable(line), file=sys.stderr, flush=True)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"note: {note}")


def say_saved(places: Iterable[object]) -> None:
    for place in places:
        say(f"Saved {place}")
