"""Whatever is not a command's result goes to standard error."""

import sys

from neurosim.tables import printable


def say(line: str) -> None:
    """It may quote a user's file, control codes and line breaks included."""
    print(printable(line), file=sys.stderr, flush=True)
