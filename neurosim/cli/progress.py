"""A progress bar on standard error, which appears only when a run is long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress

QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Where standard error is no terminal, a line now and then stands in for the bar."""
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
