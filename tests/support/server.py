"""A chat server on loopback whose replies and faults a test scripts."""

import asyncio
import inspect
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

DROP = object()


@dataclass
class Received:
    body: dict
    headers: dict
    path: str
    attempt: int
    time: float
    request: web.Request

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def number(self):
        """Which item of the `sums` task this is."""
        return int(re.search(r"\d+", self.prompt)[0])

    @property
    def total(self):
        return str(sum(map(int, re.findall(r"\d+", self.prompt)[:2])))


def completion(content, finish="stop", usage=(10, 5), **message):
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]} if usage else None
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return {"model": "scripted", "choices": [choice], "usage": counts}


def error(status, message="failed", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


class ChatServer:
    """`respond(received)` returns text, a JSON body, an aiohttp response or DROP. By default it adds correctly."""

    def __init__(self, tls=None):
        self.respond = lambda received: received.total
        self.received = []
        self.delay = 0
        self.active = self.most_active = 0
        self._attempts = Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._port = port = asyncio.run_coroutine_threadsafe(self._start(tls), self._loop).result()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/v1"

    def stop(self):
        """Refuse connections, as a server does while it restarts."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def restart(self):
        asyncio.run_coroutine_threadsafe(self._start(None, self._port), self._loop).result()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def add_routes(self, router):
        router.add_post("/{path:.*}", self._handle)

    async def _start(self, tls, port=0):
        app = web.Application(client_max_size=2**26)
        self.add_routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls, backlog=1024).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        key = await request.read()
        self._attempts[key] += 1
        received = Received(
            await request.json(), dict(request.headers), request.raw_path, self._attempts[key], time.time(), request
        )
        self.received.append(received)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            await asyncio.sleep(self.delay)
            reply = self.respond(received)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.active -= 1
        if reply is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response(reply if isinstance(reply, dict) else completion(reply))
