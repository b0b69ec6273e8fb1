"""One self-contained HTML page for one or more results."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from neurosim.errors import InputError
from neurosim.files import PathLike, check_writable, write_whole
from neurosim.report import charts, tables
from neurosim.result import Result, load_result

DEFAULT_PATH = "reports/report.html"


def write_report(
    results: Result | PathLike | Sequence[Result | PathLike], out: PathLike = DEFAULT_PATH, overwrite: bool = False
) -> Path:
    """Each result is a `Result`, a result file or its folder."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a report is an HTML page. Give a name that ends in .html.")
    given = results if isinstance(results, Sequence) and not isinstance(results, str) else [results]
    loaded = [result if isinstance(result, Result) else load_result(result) for result in given]
    check_writable(Path(out), overwrite)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("neurosim.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("page.html").render(results=loaded, tables=tables, charts=charts)
    return write_whole(Path(out), page, overwrite)
