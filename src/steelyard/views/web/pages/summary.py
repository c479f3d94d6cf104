"""The report, inside the viewer."""

from dataclasses import replace

from aiohttp import web

from steelyard.store.scores import read_runs
from steelyard.views.report import report
from steelyard.views.web.server import Link
from steelyard.views.web.viewed import VIEWED
from steelyard.views.web.visits import Visit, visiting

routes = web.RouteTableDef()
NAVIGATION = Link("Report", "/report", 30)


@routes.get("/report")
@visiting
def summary(visit: Visit) -> web.Response:
    """Of the whole source, or with `run` of that run."""
    viewed = visit.request.app[VIEWED]
    source = read_runs(visit.store, [visit.whole("run")]) if visit.text("run") else viewed.source
    options = replace(viewed.options, metric=visit.text("metric") or viewed.options.metric)
    if visit.text("run"):
        options = replace(options, store=viewed.store)
    return visit.page("summary.html", report=report(source, **vars(options)))
