"""The report, inside the viewer."""

from typing import Any

from aiohttp import web

from steelyard.views.report import report
from steelyard.views.web.server import Link, Page
from steelyard.views.web.visits import Visit, visiting

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Report", "/report", 30))


@routes.get("/report")
@visiting
def summary(visit: Visit) -> web.Response:
    """Of the whole source, or with `run` of that run."""
    viewed = visit.viewed
    options: dict[str, Any] = vars(viewed.options) | {"metric": visit.text("metric") or viewed.options.metric}
    return visit.page("summary.html", report=report(viewed.source, run=visit.text("run") or None, **options))
