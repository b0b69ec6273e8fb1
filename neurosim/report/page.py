"""A report as one self-contained HTML page, or as a part of a notebook's."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache

import jinja2
from markupsafe import Markup

from neurosim.report.document import Article, Chart
from neurosim.report.text_formats import is_numeric


def chart_bytes(chart: Chart, kind: str) -> bytes | None:
    """None for a saved SVG in another format."""
    if chart.draw is None:
        return chart.saved_svg if kind == "svg" else None
    from neurosim.drawing import rendered

    return rendered(chart.draw, kind)


def _picture(chart: Chart) -> Markup:
    svg = chart_bytes(chart, "svg") or b""
    if chart.draw is None:
        # As an image, a file from a folder can neither run a script nor load anything.
        return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(
            chart.caption, b64encode(svg).decode()
        )
    text = svg.decode()
    return Markup(text[text.index("<svg") :])


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("neurosim.report", "")
    options = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options)  # type: ignore[arg-type]
    return environment.get_template("page.html", globals={"picture": _picture, "is_numeric": is_numeric})


def html(articles: Sequence[Article], whole_page: bool = True) -> str:
    return _template().render(articles=articles, whole_page=whole_page)
