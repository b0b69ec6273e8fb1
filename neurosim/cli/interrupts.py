"""Ctrl-C ends a command promptly and quietly, whatever it is doing.

Python raises KeyboardInterrupt only between bytecodes of the main thread, and then waits for the other threads.
So a command gets a moment to save what it has, and after that a watching thread ends the process.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from neurosim.files import remove_unfinished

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
