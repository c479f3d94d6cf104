"""The report, inside the viewer."""

from pathlib import Path
from typing import Any

from aiohttp import web

from steelyard.reports.building import report
from steelyard.views.web.page_requests import PageRequest, page_handler
from steelyard.views.web.server import Link, Page

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Report", "/report", 30), Path(__file__).parent)


@routes.get("/report")
@page_handler
def summary(request: PageRequest) -> web.Response:
    """Of the whole source, or with `run` of that run."""
    viewed = request.viewed
    options: dict[str, Any] = vars(viewed.options) | {"metric": request.text("metric") or viewed.options.metric}
    return request.page("summary.html", report=report(viewed.source, run=request.text("run") or None, **options))
