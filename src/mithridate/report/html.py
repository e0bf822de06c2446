"""A page as one self-contained HTML file."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from mithridate.report.charts import to_svg
from mithridate.report.page import Chart, Page


def render_html(page: Page) -> str:
    templates = Environment(
        loader=PackageLoader("mithridate.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html.jinja").render(
        page=page,
        kind=lambda block: type(block).__name__,
        svg=_svg,
        around_flags=re.compile(r"(?<!\S)(--[a-z][a-z-]*)").split,
    )


def _svg(chart: Chart) -> str:
    return to_svg(chart.draw(), salt=chart.caption)
