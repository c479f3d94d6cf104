"""A chat server whose agent calls a tool nine times and then answers. It prints its port.

Every reply waits until 200 requests are open, so a run can only finish if it has that many episodes under way.
"""

import asyncio
import json

from aiohttp import web

AT_ONCE, STEPS = 200, 10


async def main() -> None:
    barrier = asyncio.Barrier(AT_ONCE)

    async def answer(request: web.Request) -> web.Response:
        body = await request.json()
        step, message = len(body["messages"]) // 2 + 1, {"role": "assistant", "content": "7"}
        if "tools" in body and step < STEPS:
            function = {"name": "add", "arguments": json.dumps({"a": step, "b": 7})}
            message |= {"content": None, "tool_calls": [{"id": f"c{step}", "type": "function", "function": function}]}
        await asyncio.wait_for(barrier.wait(), 60)
        usage = {"prompt_tokens": 12, "completion_tokens": 2}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
