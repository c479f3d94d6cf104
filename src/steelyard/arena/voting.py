"""The voting page's routes, as pages and as JSON. `_visible` alone decides what a voter may see of a ballot."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import quote, unquote

from aiohttp import web

from steelyard.arena.duels import LONGEST_PROMPT, NoDuel
from steelyard.arena.polling import Poll
from steelyard.records.errors import InputError, StoreError
from steelyard.records.jsonio import storable
from steelyard.views.web.server import render

POLL, RATER = web.AppKey("poll", Poll), web.AppKey("rater", str)
routes = web.RouteTableDef()

_BLIND = ("prompt", "output_a", "output_b", "winner")
_NAMES = ("model_a", "model_b", "via_a", "via_b")
_LONGEST_NAME = 100
_COOKIE_SECONDS = 365 * 24 * 3600


@routes.get("/")
async def home(request: web.Request) -> web.StreamResponse:
    if request.app[POLL].duels.typed:
        return _remembering(render(request, "arena_ask.html", longest=LONGEST_PROMPT), _voter(request, request.query))
    return await _deal(request, request.query)


@routes.post("/ask")
async def ask(request: web.Request) -> web.StreamResponse:
    return await _deal(request, await _fields(request))


@routes.get("/ballot/{key}")
async def ballot(request: web.Request) -> web.Response:
    shown = await _visible(request, request.match_info["key"])
    ranking = await request.app[POLL].leaderboard() if shown["winner"] else None
    return render(request, "arena_ballot.html", ballot=shown, ranking=ranking)


@routes.post("/vote")
async def vote(request: web.Request) -> web.Response:
    shown = await _cast(request)
    return _see(f"/ballot/{shown['ballot']}")


@routes.get("/leaderboard")
async def leaderboard(request: web.Request) -> web.Response:
    return render(request, "arena_leaderboard.html", ranking=await request.app[POLL].leaderboard())


def _as_json(handler: Callable[[web.Request], Awaitable[Any]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    @wraps(handler)
    async def answer(request: web.Request) -> web.Response:
        try:
            return web.json_response(await handler(request))
        except InputError as error:
            return web.json_response({"error": str(error)}, status=400)
        except (NoDuel, StoreError) as error:
            return web.json_response({"error": str(error)}, status=503)

    return answer


@routes.post("/api/ballot")
@_as_json
async def api_ballot(request: web.Request) -> dict[str, Any]:
    fields = await _fields(request)
    rater, group = _voter(request, fields).values()
    return await _visible(request, await request.app[POLL].deal(rater, group, _text(fields, "prompt")))


@routes.post("/api/vote")
@_as_json
async def api_vote(request: web.Request) -> dict[str, Any]:
    return await _cast(request)


@routes.get("/api/leaderboard")
@_as_json
async def api_leaderboard(request: web.Request) -> dict[str, Any]:
    ranking = await request.app[POLL].leaderboard()
    return ranking.to_dict() if ranking else {"models": [], "votes": 0}


async def _visible(request: web.Request, key: str) -> dict[str, Any]:
    """A ballot's texts, and its names only once its vote is stored."""
    if (found := await request.app[POLL].ballot(key)) is None:
        raise InputError("There is no such ballot.")
    return {"ballot": key} | {name: found[name] for name in (*_BLIND, *(_NAMES if found["winner"] else ()))}


async def _cast(request: web.Request) -> dict[str, Any]:
    fields = await _fields(request)
    key = _text(fields, "ballot")
    counted = await request.app[POLL].vote(key, _text(fields, "winner"))
    return await _visible(request, key) | {"repeat": not counted}


async def _deal(request: web.Request, fields: Mapping[str, Any]) -> web.StreamResponse:
    voter = _voter(request, fields)
    try:
        key = await request.app[POLL].deal(voter["rater"], voter["group"], _text(fields, "prompt"))
    except NoDuel as error:
        return render(request, "error.html", status=503, heading="No pair to show", message=str(error))
    return _remembering(_see(f"/ballot/{key}"), voter)


def _voter(request: web.Request, fields: Mapping[str, Any]) -> dict[str, str | None]:
    """The rater and group that a link or an earlier visit gave. A new browser gets a random name."""
    rater, group = (
        storable(_text(fields, name) or unquote(request.cookies.get(f"steelyard-{name}", "")))[:_LONGEST_NAME]
        for name in ("rater", "group")
    )
    return {"rater": request.app[RATER] or rater or f"voter-{secrets.token_hex(6)}", "group": group or None}


def _remembering(response: web.Response, voter: Mapping[str, str | None]) -> web.Response:
    for name, value in voter.items():
        if value:
            text = quote(value, safe="")
            response.set_cookie(f"steelyard-{name}", text, max_age=_COOKIE_SECONDS, httponly=True, samesite="Lax")
    return response


def _see(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


async def _fields(request: web.Request) -> Mapping[str, Any]:
    try:
        fields = await (request.json() if request.content_type == "application/json" else request.post())
    except (ValueError, LookupError, RecursionError):
        fields = None
    if not isinstance(fields, Mapping):
        raise InputError("Send a form or a JSON object.")
    return fields


def _text(fields: Mapping[str, Any], name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str | None):
        raise InputError(f"The {name} must be text.")
    return storable(value or "")
