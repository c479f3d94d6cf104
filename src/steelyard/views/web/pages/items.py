"""A run's items, filtered and searched."""

from collections import defaultdict

from aiohttp import web

from steelyard.store.browsing import OUTCOMES, Mark, find, item_columns, marks, read_reply, run_metrics
from steelyard.views.web.server import Page
from steelyard.views.web.staging import STAGED
from steelyard.views.web.visits import Visit, redirect, visiting

routes = web.RouteTableDef()
PAGE = Page(routes)

ITEMS_A_PAGE = 25
_MOST_MODELS_IN_COLUMNS = 4


@routes.get("/runs/{run}")
@visiting
def items(visit: Visit) -> web.Response:
    run = visit.run()
    search = visit.search(run)
    found = find(visit.store, run, search, visit.whole("start"), ITEMS_A_PAGE)
    models = [search.model] if search.model else list(run.models)
    by_item: dict[int, list[Mark]] = defaultdict(list)
    for mark in marks(visit.store, run, models, search.metric, [position for position, _ in found.hits]):
        by_item[mark.position].append(mark)
    return visit.page(
        "items.html",
        run=run,
        size=visit.follower.items(visit.store, run),
        staged=run.kind == STAGED,
        search=search,
        rows=[(read_reply(visit.store, reply), by_item[position]) for position, reply in found.hits],
        rest=found.rest,
        page_size=ITEMS_A_PAGE,
        start=visit.whole("start"),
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
    start: int | None = visit.whole("position") + (-1 if backwards else 1)
    while start is not None:
        found = find(visit.store, run, search, start, 1, backwards=backwards)
        if found.hits:
            return redirect(visit.link(f"/replies/{found.hits[0][1]}"))
        start = found.rest
    return redirect(visit.link(f"/runs/{run.id}"))
