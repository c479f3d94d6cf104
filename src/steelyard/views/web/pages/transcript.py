"""One reply in full, and a person's correction of its score."""

import json
from typing import Any

from aiohttp import web

from steelyard.records.errors import InputError
from steelyard.store.browsing import StoredReply, item_columns, marks, read_reply
from steelyard.store.corrections import IDENTITY, correct, corrections, withdraw
from steelyard.store.runs import RunRecord
from steelyard.views.web.conversations import turns
from steelyard.views.web.server import Page
from steelyard.views.web.staging import STAGED
from steelyard.views.web.visits import Visit, redirect, visiting

routes = web.RouteTableDef()
PAGE = Page(routes)


@routes.get("/replies/{reply}")
@visiting
def transcript(visit: Visit) -> web.Response:
    viewed, reply = visit.viewed, read_reply(visit.store, visit.integer("reply"))
    run = visit.run(reply.run)
    metric, state = visit.metric(run), {} if run.kind == STAGED else reply.episode.state
    return visit.page(
        "transcript.html",
        run=run,
        reply=reply,
        turns=turns(reply.episode),
        state=json.dumps(state, indent=2, ensure_ascii=False) if state else "",
        metric=metric,
        others=marks(visit.store, run, list(run.models), metric, [reply.position]),
        corrections=corrections(viewed.store, _identity(run, reply)),
        columns=item_columns(visit.store, run),
        rater=viewed.rater,
    )


@routes.post("/replies/{reply}")
@visiting
def correct_score(visit: Visit) -> web.Response:
    viewed, reply = visit.viewed, read_reply(visit.store, visit.integer("reply"))
    run = visit.run(reply.run)
    metric, identity = visit.metric(run), _identity(run, reply)
    if "withdraw" in visit.form:
        withdraw(viewed.store, identity, metric, viewed.rater)
    else:
        original = reply.scores.get(metric.name, {}).get("score")
        rating, reason = _number(visit.form.get("score", "")), visit.form.get("reason", "").strip()
        correct(viewed.store, identity, metric, viewed.rater, rating, reason=reason, original=original)
    return redirect(visit.link(f"/replies/{reply.id}"))


def _identity(run: RunRecord, reply: StoredReply) -> dict[str, Any]:
    episode, item = reply.episode, reply.episode.item
    model, run_id, sample = episode.model, str(run.id), episode.sample
    if run.kind == STAGED:
        model, run_id, sample = episode.state["source"]
    return dict(zip(IDENTITY, (run_id, item.task, item.id, item.variant, sample, model), strict=True))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"A corrected score is a number, not {text!r}.") from None
