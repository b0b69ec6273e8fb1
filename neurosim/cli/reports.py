"""`neurosim report`, and the `--report` of other commands."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import neurosim
from neurosim.cli.console import say_saved
from neurosim.cli.options import Overwrite

DEFAULT_PATH = Path("reports/report.html")
_FORMATS = "The suffix chooses: .html, .md, .tex, .csv (each table), or .svg, .pdf, .png (each figure)."
ReportOption = Annotated[
    list[Path] | None,
    Option("--report", metavar="[FILE]", help=f"Write a report; by default {DEFAULT_PATH}. {_FORMATS}"),
]
_NO_EFFECT_ON_RESULT = {"--json": 0, "--overwrite": 0, "--out": 1, "--report": 1, "--threads": 1, "--scheduler": 1}
"""With the number of values that each takes."""


def arguments() -> list[str]:
    """The command line, with the default file after a bare `--report`, as Typer has no optional values."""
    words = []
    for word, following in zip(sys.argv[1:], [*sys.argv[2:], "-"], strict=False):
        words += [word, str(DEFAULT_PATH)] if word == "--report" and following.startswith("-") else [word]
    return words


def command_to_repeat(*kept: str) -> str:
    words, shown = iter(arguments()), ["neurosim"]
    for word in words:
        name, has_value, _ = word.partition("=")
        if name not in _NO_EFFECT_ON_RESULT or name in kept:
            shown.append(word)
        elif _NO_EFFECT_ON_RESULT[name] and not has_value:
            next(words, None)
    return shlex.join(shown).encode(errors="backslashreplace").decode()


def check_reports(paths: list[Path] | None, overwrite: bool) -> None:
    for path in paths or ():
        from neurosim.report.formats import check_destination

        check_destination(path, overwrite)


def write_reports(source: Any, paths: list[Path] | None, overwrite: bool, command: str | None = None) -> list[str]:
    """Write each report, and return where it went. Commands do this before they print, which may fail or wait."""
    places = []
    for path in dict.fromkeys(paths or ()):
        first, *others = neurosim.write_report(source, path, overwrite, command=command)
        places.append(f"{first}, and {len(others)} more beside it" if others else str(first))
    return places


@contextmanager
def reporting_refusal(paths: list[Path] | None, overwrite: bool) -> Iterator[None]:
    """That the network does not fit is an answer too, though one without figures."""
    try:
        yield
    except neurosim.DoesNotFitError as error:
        with_text = [path for path in paths or () if path.suffix.lower() not in (".svg", ".pdf", ".png", ".csv")]
        say_saved(write_reports(error, with_text, overwrite))
        raise


def report(
    results: Annotated[
        list[Path], Argument(metavar="RESULT...", help="Saved results or their folders, or one sweep's folder.")
    ],
    out: Annotated[
        list[Path] | None, Option(metavar="FILE", help=f"By default {DEFAULT_PATH}. {_FORMATS} May be repeated.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an energy report from saved results, with no new simulation. Several stand side by side."""
    say_saved(write_reports(results, out or [DEFAULT_PATH], overwrite))
