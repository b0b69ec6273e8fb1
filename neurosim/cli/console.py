"""The terminal: notes and progress on standard error, streams whose reader may go away, and Ctrl-C."""

import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta
from typing import Any, NoReturn, TextIO

from neurosim.common.files import remove_unfinished
from neurosim.common.messages import Option, printable, respelt


def as_flag(option: Option) -> str:
    """Spell an option as it would be typed."""
    flag = f"--{option.key.replace('_', '-')}"
    if option.value is None or option.value is True:
        return flag
    if isinstance(option.value, Mapping):
        values = [f"{key}={value}" for key, value in option.value.items()]
    else:
        values = option.value if isinstance(option.value, list) else [option.value]
    return " ".join(f"{flag} {shlex.quote(str(value))}" for value in values)


def say(line: str) -> None:
    """It may quote a user's file, control codes and line breaks included."""
    print(printable(line), file=sys.stderr, flush=True)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"note: {respelt(note)}")


def say_saved(places: Iterable[object]) -> None:
    for place in places:
        say(f"Saved {place}")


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


QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Where standard error is no terminal, a line now and then stands in for the bar."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False, speed_estimate_period=3600)
    task = bar.add_task(label)
    last_shown = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal last_shown
        bar.update(task, completed=done, total=total)
        waited = time.monotonic() - last_shown
        if console.is_terminal and done and waited > QUIET_SECONDS:
            bar.start()
        elif not console.is_terminal and done and waited > LOG_SECONDS:
            left = bar.tasks[0].time_remaining
            console.print(f"{label}: {done / total:.0%}" + (f", {timedelta(seconds=left)} left" if left else ""))
            last_shown = time.monotonic()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


# Ctrl-C ends a command promptly and quietly, whatever it is doing.
#
# Python raises KeyboardInterrupt only between bytecodes of the main thread, and then waits for the other threads. So a
# command gets a moment to save what it has, and after that a watching thread ends the process.


GRACE_SECONDS = 1.0
EXIT_STATUS = 128 + signal.SIGINT
_SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def stopping_promptly() -> Iterator[None]:
    # A job that a script starts in the background is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    heard, told = socket.socketpair()
    told.setblocking(False)
    wakeup = signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=_watch, args=(heard,), daemon=True).start()
    try:
        signal.signal(signal.SIGINT, _interrupt)
        yield
    finally:
        # Whatever is being raised by now: an interrupted import or compilation turns it into other errors.
        if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
            _end()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(wakeup)
        told.close()


def _interrupt(*_: Any) -> NoReturn:
    """A second Ctrl-C ends the process at once."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Within a finaliser or a callback from C, the exception would be printed and then dropped.
    sys.unraisablehook = lambda _: None
    raise KeyboardInterrupt


def _watch(heard: socket.socket) -> None:
    """Python writes each signal's number to the socket as it arrives, even during compiled code."""
    with heard:
        while numbers := heard.recv(64):
            if signal.SIGINT in numbers:
                time.sleep(GRACE_SECONDS)
                _end()


def _end() -> NoReturn:
    with suppress(OSError):
        remove_unfinished()
        if os.isatty(2):
            os.write(2, f"{_SHOW_CURSOR}\n".encode())
    # Dying of the signal is what tells a shell to leave its loop.
    if os.name == "posix":
        signal.raise_signal(signal.SIGINT)
    os._exit(EXIT_STATUS)
