"""Where two models disagree, side by side. The two may come from different runs."""

from collections.abc import Mapping

from aiohttp import web

from steelyard.records.errors import InputError, suggest
from steelyard.store.browsing import Metric, StoredReply, disagreements, marks, read_reply, run_metrics
from steelyard.store.runs import RunRecord
from steelyard.views.web.conversations import turns
from steelyard.views.web.server import Link, Page
from steelyard.views.web.visits import Visit, visiting

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Disagreements", "/disagreements", 20))

Side = tuple[RunRecord, str]

_ITEMS_A_PAGE = 10
_RUNS_OFFERED = 20


@routes.get("/disagreements")
@visiting
def side_by_side(visit: Visit) -> web.Response:
    runs = list(reversed(visit.viewed.follower.runs(visit.store).values()))
    offered = {f"{model}@{run.id}": (run, model) for run in runs[:_RUNS_OFFERED] for model in run.models}
    a = _side(visit, "a") or next(iter(offered.values()), None)
    b = a and (_side(visit, "b") or _rival(a, offered))
    if not a or not b:
        message = "It takes two models, or two runs of one, on the same task."
        return visit.page("error.html", heading="Nothing to compare yet", message=message)
    metric, winner = visit.metric(a[0]), visit.text("winner")
    found = disagreements(visit.store, a, b, metric, winner, visit.integer("start"), _ITEMS_A_PAGE)
    chosen = {f"{model}@{run.id}": (run, model) for run, model in (a, b)}
    return visit.page(
        "disagreements.html",
        sides=offered | chosen,
        a=f"{a[1]}@{a[0].id}",
        b=f"{b[1]}@{b[0].id}",
        several_runs=len(runs) > 1,
        metric=metric,
        metrics=run_metrics(visit.store, a[0]),
        winner=winner,
        pairs=[_most_unlike(visit, metric, (a, b), positions) for positions in found.hits],
        turns=turns,
        rest=found.rest,
        total=a[0].items,
        page_size=_ITEMS_A_PAGE,
        start=visit.integer("start"),
    )


def _side(visit: Visit, name: str) -> Side | None:
    if not (given := visit.text(name)):
        return None
    model, _, number = given.rpartition("@")
    runs = visit.viewed.follower.runs(visit.store).values()
    named = [(run, model) for run in runs if str(run.id) == number and model in run.models]
    if not (found := named or [(run, given) for run in runs if given in run.models]):
        known = dict.fromkeys(model for run in runs for model in run.models)
        raise InputError(f"There is no model {given!r}. {suggest(given, known)}")
    return found[-1]


def _rival(a: Side, offered: Mapping[str, Side]) -> Side | None:
    """Another model of the same run if there is one, or else of the same task."""
    sides = [*((a[0], model) for model in a[0].models), *offered.values()]
    return next((side for side in sides if side != a and side[0].task == a[0].task), None)


def _most_unlike(
    visit: Visit, metric: Metric, sides: tuple[Side, Side], positions: tuple[int, int]
) -> list[StoredReply]:
    """With repeats, the highest-scoring reply of the model whose mean is higher, and the other's lowest."""
    scores = [
        {mark.reply: mark.score for mark in marks(visit.store, run, [model], metric, [at]) if mark.score is not None}
        for (run, model), at in zip(sides, positions, strict=True)
    ]
    means = [sum(side.values()) / len(side) for side in scores]
    picks = (max, min) if means[0] > means[1] else (min, max)
    return [read_reply(visit.store, pick(side, key=side.__getitem__)) for pick, side in zip(picks, scores, strict=True)]
