"""A chat server that adds two numbers at once. Asked for a stream, it sends 100 pieces. It prints its port."""

import asyncio
import json
import re

from aiohttp import web


async def answer(request: web.Request) -> web.Response:
    body = await request.json()
    total = sum(map(int, re.findall(r"\d+", str(body["messages"][-1]["content"]))[:2]))
    reply = {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": str(total)}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 14},
    }
    if body.get("stream"):
        return web.Response(text=as_stream(reply, str(total)), content_type="text/event-stream")
    return web.Response(text=json.dumps(reply), content_type="application/json")


def as_stream(reply: dict, text: str) -> str:
    deltas = [{"delta": {"content": piece}, "finish_reason": None} for piece in [" "] * 99 + [text]]
    chunk = {**reply, "object": "chat.completion.chunk", "usage": None}
    chunks = [chunk | {"choices": [{"index": 0, **one}]} for one in [*deltas, {"delta": {}, "finish_reason": "stop"}]]
    chunks.append(chunk | {"choices": [], "usage": reply["usage"]})
    return "".join(f"data: {json.dumps(one)}\n\n" for one in chunks) + "data: [DONE]\n\n"


async def main() -> None:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
