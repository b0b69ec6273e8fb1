"""From results to files. A file's suffix chooses the format."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from neurosim.errors import DoesNotFitError, InputError
from neurosim.files import PathLike, check_writable, write_whole
from neurosim.report import page, sections, text_formats
from neurosim.report.document import Article, prefixed
from neurosim.report.side_by_side import side_by_side
from neurosim.result import FILE_NAME, Result, load_result

if TYPE_CHECKING:
    from neurosim.sweep.outcome import Sweep

DEFAULT_PATH = "reports/report.html"
_ONE_FILE: dict[str, Any] = {
    "html": page.html,
    "htm": page.html,
    "md": text_formats.markdown,
    "tex": text_formats.latex,
}
_KINDS = ("html", "md", "tex", "csv", "svg", "pdf", "png")


@runtime_checkable
class Reportable(Protocol):
    """Such as a comparison."""

    def articles(self, command: str | None) -> list[Article]: ...


Source: TypeAlias = "Result | PathLike | Sequence[Result | PathLike] | Sweep | Reportable | DoesNotFitError"


def write_report(
    results: Source, out: PathLike = DEFAULT_PATH, overwrite: bool = False, *, command: str | None = None
) -> list[Path]:
    """From results, their files or folders, a sweep or its folder, a comparison, or a `DoesNotFitError`.

    `.html`, `.md` and `.tex` make one file. `.csv` makes one for each table, and `.svg`, `.pdf` and `.png` one for each
    figure, as `NAME-energy.csv` and so on. `command` is the one that made a sweep or a comparison. Gives the files.
    """
    try:
        return _write(results, out, overwrite, command)
    except (LookupError, ValueError, TypeError, ArithmeticError) as error:
        # A file can hold the right types and still lack a count, or name a layer that it does not have.
        given = results if isinstance(results, list | tuple) else [results]
        if not (files := [str(one) for one in given if isinstance(one, str | os.PathLike)]):
            raise
        raise InputError(
            f"{' or '.join(files)}: this result is damaged, as its parts do not agree ({error!r}). Run it again."
        ) from error


def _write(results: Source, out: PathLike, overwrite: bool, command: str | None) -> list[Path]:
    path, kind = _destination(out)
    if kind in _ONE_FILE:
        check_writable(path, overwrite)
        return [write_whole(path, _ONE_FILE[kind](_articles(results, command)), overwrite)]
    parts: dict[Path, Any] = {
        path.with_stem(f"{path.stem}-{prefix}{name}"): part
        for prefix, article in prefixed(_articles(results, command, with_data=kind == "csv"))
        for name, part in (article.tables() if kind == "csv" else article.charts()).items()
    }
    for file in parts:
        check_writable(file, overwrite)
    contents = [text_formats.csv(part) if kind == "csv" else page.chart_bytes(part, kind) for part in parts.values()]
    if not contents:
        raise InputError(f"{out}: nothing fits, so there is nothing to draw. Write an .html report.")
    if None in contents:
        raise InputError(
            f"{out}: a sweep's folder keeps its figures as SVG. Add --report {out} to the sweep's command."
        )
    return [write_whole(file, content or "", overwrite) for file, content in zip(parts, contents, strict=True)]


def check_destination(out: PathLike, overwrite: bool) -> None:
    """Refuse before the work what `write_report` would refuse after it."""
    path, kind = _destination(out)
    if kind in _ONE_FILE:
        return check_writable(path, overwrite)
    earlier = (file for file in path.parent.glob(f"*{path.suffix}") if file.name.startswith(f"{path.stem}-"))
    return check_writable(next(earlier, path.with_stem(f"{path.stem}-summary")), overwrite)


def report_tables(results: Source) -> dict[str, list[dict[str, object]]]:
    """Each table as rows of exact numbers, which `pandas.DataFrame` takes."""
    return {
        prefix + name: [dict(zip(header, row, strict=True)) for row in rows]
        for prefix, article in prefixed(_articles(results, with_data=True))
        for name, table in article.tables().items()
        for header, rows in [table.values()]
    }


def report_html(results: Source, brief: bool = False) -> str:
    """For a notebook. A `brief` one has only a result's answer and its main tables."""
    is_brief = brief and isinstance(results, Result)
    return page.html([sections.answer(results)] if is_brief else _articles(results), whole_page=False)  # type: ignore[arg-type]


def _destination(out: PathLike) -> tuple[Path, str]:
    path = Path(out)
    if path.is_dir() or not path.suffix:
        path /= Path(DEFAULT_PATH).name
    if (kind := path.suffix[1:].lower()) not in (*_KINDS, *_ONE_FILE):
        raise InputError(f"{out}: a report's name ends in one of: {', '.join(f'.{own}' for own in _KINDS)}.")
    return path, kind


def _articles(source: Any, command: str | None = None, with_data: bool = False) -> list[Article]:
    """A sweep's modules load Numba, which takes longer than a report, so only a sweep imports them."""
    if isinstance(source, DoesNotFitError):
        return [sections.refusal(source)]
    if isinstance(source, Reportable):
        return source.articles(command)
    if hasattr(source, "best_metric"):
        from neurosim.report.sweeps import sweep_article

        return [sweep_article(source, command)]
    given = list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    paths = [None if isinstance(one, Result) else Path(one) for one in given]
    if not given:
        raise InputError("there is no result to report. Give at least one.")
    if sweeps := [p for p in paths if p and (p / "results.csv").exists() and not (p / FILE_NAME).exists()]:
        if len(given) > 1:
            raise InputError(f"{sweeps[0]} is a sweep, which has a report of its own. Give it alone.")
        from neurosim.report.sweeps import saved_sweep_article

        return [saved_sweep_article(sweeps[0])]
    results = [one if isinstance(one, Result) else load_result(one) for one in given]
    if len(results) == 1:
        return [sections.article(results[0], with_data=with_data)]
    return side_by_side(results, [None if path is None else _name(path.resolve()) for path in paths], with_data)


def _name(path: Path) -> str:
    return path.parent.name if path.name == FILE_NAME else path.name
