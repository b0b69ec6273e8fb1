"""Whatever is not a command's result goes to standard error."""

import sys

from neurosim.tables import printable


def say(text: str) -> None:
    """It may quote a user's file, control codes and all."""
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
