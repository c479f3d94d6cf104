"""Rate, blind, the replies that `judge correct --pick` drew."""

import asyncio
from pathlib import Path

from aiohttp import web

from steelyard.judges.blind_rating import load_queue, save_rating
from steelyard.views.web.context import VIEWER_CONTEXT
from steelyard.views.web.server import Link, Page, render

routes = web.RouteTableDef()
PAGE = Page(routes, Link("Rate", "/rate"), Path(__file__).parent)


@routes.get("/rate")
async def next_reply(request: web.Request) -> web.Response:
    viewed = request.app[VIEWER_CONTEXT]
    queue = await asyncio.to_thread(load_queue, viewed.store, viewed.rater, request.query.get("again"))
    return render(request, "rate.html", queue=queue, sheet=queue.sheet, rater=viewed.rater)


@routes.post("/rate")
async def rate(request: web.Request) -> web.Response:
    viewed, form = request.app[VIEWER_CONTEXT], await request.post()
    labels = [str(value) for name, value in form.items() if name.startswith("answer")]
    await asyncio.to_thread(save_rating, viewed.store, viewed.rater, str(form.get("key", "")), labels)
    raise web.HTTPSeeOther("/rate")
