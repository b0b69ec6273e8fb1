"""Standard output and error, whose reader may go away at any time."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Stream:
    """A text stream that drops what nobody reads any more, as behind `| head`, so that the command still finishes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            # Left in the buffer, the text would fail at exit, where nothing can handle the error.
            self._stream.flush()
        except OSError as error:
            self._discard_from_now_on()
            if not isinstance(error, BrokenPipeError):
                raise
        return len(text)

    def _discard_from_now_on(self) -> None:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, self._stream.fileno())
        os.close(nowhere)


@contextmanager
def surviving_closed_streams() -> Iterator[None]:
    """Python sets a stream to None if the shell closed it, as `>&-` does."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
        output: Any = _Stream(sys.stdout or nowhere)
        errors: Any = _Stream(sys.stderr or nowhere)
        # Units such as µJ are in no ASCII locale, and not all are in the one that Windows gives a redirected output.
        output.reconfigure(encoding="utf-8")
        stack.enter_context(redirect_stdout(output))
        stack.enter_context(redirect_stderr(errors))
        yield
