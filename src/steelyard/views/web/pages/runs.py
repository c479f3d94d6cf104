"""The list of runs, and each run's progress."""

from aiohttp import web

from steelyard.views.web.server import Link, Page
from steelyard.views.web.staging import STAGED
from steelyard.views.web.viewed import VIEWED
from steelyard.views.web.visits import Visit, redirect, visiting

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Runs", "/", 10))

_RUNS_A_PAGE = 25


@routes.get("/")
@visiting
def runs(visit: Visit) -> web.Response:
    newest = list(reversed(visit.follower.runs(visit.store).values()))
    if newest and newest[0].kind == STAGED:
        return redirect(f"/runs/{newest[0].id}")
    if (task := visit.request.app[VIEWED].options.task) is not None:
        newest = [run for run in newest if run.task == task]
    start = visit.whole("start")
    end = start + _RUNS_A_PAGE
    return visit.page(
        "runs.html",
        runs=newest[start:end],
        done={run.id: visit.follower.tally(visit.store, run, "") for run in newest[start:end] if run.finished is None},
        sizes={run.id: visit.follower.items(visit.store, run) for run in newest[start:end]},
        older=end if end < len(newest) else None,
        start=start,
    )


@routes.get("/runs/{run}/models")
@visiting
def models(visit: Visit) -> web.Response:
    """A run's page asks for this once it is drawn, and again until every score is counted."""
    run = visit.run()
    metric = visit.metric(run)
    tally = visit.follower.tally(visit.store, run, metric.name)
    sign = 1 if metric.lower_is_better else -1
    order = sorted(tally.counts.items(), key=lambda row: (row[1].mean is None, sign * (row[1].mean or 0)))
    return visit.page("run_models.html", run=run, metric=metric, counts=order, caught_up=tally.caught_up)
