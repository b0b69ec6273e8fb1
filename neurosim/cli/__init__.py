"""The `neurosim` command. Only this package prints or exits."""

import logging
import sys

from neurosim.errors import NeurosimError


def main() -> None:
    from neurosim.cli.commands import app
    from neurosim.cli.reporting import arguments

    logging.basicConfig(format="%(message)s")
    # It logs a traceback for a lost connection, which has a message of ours.
    logging.getLogger("distributed.client").disabled = True
    try:
        app(arguments(), prog_name="neurosim")
    except NeurosimError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except MemoryError:
        print("error: out of memory. Try a smaller network, fewer --steps or fewer --threads.", file=sys.stderr)
        sys.exit(NeurosimError.exit_status)
