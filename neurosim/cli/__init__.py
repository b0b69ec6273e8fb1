"""The `neurosim` command. Only this package prints or exits."""

import atexit
import gc
import logging
import sys
from typing import NoReturn

from neurosim.cli.console import as_flag, say, stopping_promptly, surviving_closed_streams
from neurosim.common.files import protecting_inputs
from neurosim.common.messages import spelling_as
from neurosim.errors import NeurosimError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    """Run the command in `sys.argv`. A fault of the user's becomes one message and an exit status."""
    # Imports make many objects that all stay. Searching them for garbage, on the way and at exit, would take 0.3 s.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    with surviving_closed_streams():
        try:
            with stopping_promptly(), protecting_inputs(), spelling_as(as_flag):
                _run()
        except NeurosimError as error:
            _fail(str(error), error.exit_status)
        except MemoryError:
            _fail("out of memory. Try a smaller network, fewer --steps or fewer --threads.")
        except OSError as error:
            _fail(f"{error}. Check the path, its permissions and the space on the disk.")


def _run() -> None:
    # Imported here, so that Ctrl-C during the imports is quiet too.
    from neurosim.cli.commands import app
    from neurosim.cli.reports import arguments

    logging.basicConfig(format="%(message)s")
    # Dask logs a traceback for a lost connection, for which we have a message of our own.
    logging.getLogger("distributed.client").disabled = True
    app(arguments(), prog_name="neurosim")


def _fail(message: str, status: int = NeurosimError.exit_status) -> NoReturn:
    for line in f"error: {message}".split("\n"):
        say(line)
    sys.exit(status)
