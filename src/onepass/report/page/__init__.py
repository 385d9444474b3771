"""Reports as HTML. It holds no script and refers to no other file, so it is safe to mail and shows in any notebook."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from onepass.report import wording
from onepass.report.findings import Findings, bandwidth_share
from onepass.report.page.diagram import diagram
from onepass.report.page.listing import listings


def page(reports: Sequence[Findings], title: str) -> str:
    return _templates().get_template("page.html").render(reports=reports, title=title)


def fragment(reports: Sequence[Findings]) -> str:
    """To put inside another page, whose own look it leaves alone."""
    return _templates().get_template("fragment.html").render(reports=reports)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"diagram": diagram, "listings": listings, "bandwidth_share": bandwidth_share}
    templates.filters |= {f.__name__: f for f in (wording.counted, wording.duration, wording.listed, wording.size)}
    templates.filters["file_name"] = lambda file: Path(file).name
    return templates
