"""The list of runs, and each run's progress and items."""

from collections import defaultdict

from aiohttp import web

from steelyard.store.browsing import OUTCOMES, Mark, find, item_columns, marks, read_reply, run_metrics
from steelyard.views.web.server import Link, Page
from steelyard.views.web.staging import STAGED
from steelyard.views.web.visits import Visit, redirect, visiting

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Runs", "/", 10))

_RUNS_A_PAGE = 25
ITEMS_A_PAGE = 25
_MOST_MODELS_IN_COLUMNS = 4


@routes.get("/")
@visiting
def runs(visit: Visit) -> web.Response:
    follower = visit.viewed.follower
    newest = list(reversed(follower.runs(visit.store).values()))
    if newest and newest[0].kind == STAGED:
        return redirect(f"/runs/{newest[0].id}")
    if (task := visit.viewed.options.task) is not None:
        newest = [run for run in newest if run.task == task]
    start = visit.integer("start")
    end = start + _RUNS_A_PAGE
    return visit.page(
        "runs.html",
        runs=newest[start:end],
        done={run.id: follower.tally(visit.store, run, "") for run in newest[start:end] if run.finished is None},
        sizes={run.id: follower.items(visit.store, run) for run in newest[start:end]},
        older=end if end < len(newest) else None,
        start=start,
    )


@routes.get("/runs/{run}/models")
@visiting
def models(visit: Visit) -> web.Response:
    """A run's page asks for this once it is drawn, and again until every score is counted."""
    run = visit.run()
    metric = visit.metric(run)
    tally = visit.viewed.follower.tally(visit.store, run, metric.name)
    sign = 1 if metric.lower_is_better else -1
    order = sorted(tally.counts.items(), key=lambda row: (row[1].mean is None, sign * (row[1].mean or 0)))
    return visit.page("run_models.html", run=run, metric=metric, counts=order, caught_up=tally.caught_up)


@routes.get("/runs/{run}")
@visiting
def items(visit: Visit) -> web.Response:
    run = visit.run()
    search = visit.search(run)
    found = find(visit.store, run, search, visit.integer("start"), ITEMS_A_PAGE)
    models = [search.model] if search.model else list(run.models)
    by_item: dict[int, list[Mark]] = defaultdict(list)
    for mark in marks(visit.store, run, models, search.metric, [position for position, _ in found.hits]):
        by_item[mark.position].append(mark)
    return visit.page(
        "items.html",
        run=run,
        size=visit.viewed.follower.items(visit.store, run),
        staged=run.kind == STAGED,
        search=search,
        rows=[(read_reply(visit.store, reply), by_item[position]) for position, reply in found.hits],
        rest=found.rest,
        page_size=ITEMS_A_PAGE,
        start=visit.integer("start"),
        shown=models if len(models) <= _MOST_MODELS_IN_COLUMNS else [],
        metrics=run_metrics(visit.store, run),
        columns=list(item_columns(visit.store, run)),
        outcomes=list(OUTCOMES),
    )


@routes.get("/runs/{run}/{way:after|before}/{position}")
@visiting
def step(visit: Visit) -> web.Response:
    """The next reply that passes the filters, or the list if there is none."""
    run, backwards = visit.run(), visit.text("way") == "before"
    search = visit.search(run)
    start: int | None = visit.integer("position") + (-1 if backwards else 1)
    while start is not None:
        found = find(visit.store, run, search, start, 1, backwards=backwards)
        if found.hits:
            return redirect(visit.link(f"/replies/{found.hits[0][1]}"))
        start = found.rest
    return redirect(visit.link(f"/runs/{run.id}"))
