"""OpenAI's and Anthropic's batch APIs on loopback. It bills each call that a batch holds."""

import json
import time
from datetime import UTC, datetime
from functools import partial

from aiohttp import web

from support.server import ChatServer, Received
from support.wires import whole


class BatchServer(ChatServer):
    """`answer(received)` gives a body, or (status, error), or None for a call that expires.

    `on_post(request)` and `after_post(request)` may return a response that replaces the usual one.
    """

    def __init__(self):
        self.files, self.batches, self.results, self.calls = {}, [], {}, []
        self.ends, self.posts, self.asked_about = True, 0, set()
        self.answer = lambda got: whole("messages" if "messages/" in got.path else "chat", got.total)
        self.on_post = self.after_post = lambda request: None
        super().__init__()

    def add_routes(self, router):
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{id}/content", partial(self._lines, self.files))
        router.add_get("/v1/messages/batches/{id}/results", partial(self._lines, self.results))
        for path in ("/v1/batches", "/v1/messages/batches"):
            router.add_post(path, self._post)
            router.add_get(path, self._list)
            router.add_get(path + "/{id}", self._state)
        super().add_routes(router)

    def add_batch(self, size, path="messages", **fields):
        now, counts = time.time(), {"processing": size, "succeeded": 0}
        made = datetime.fromtimestamp(now, UTC).isoformat() if "messages" in path else int(now)
        self.batches.append(
            {"id": f"batch_{len(self.batches)}", "created_at": made, "request_counts": counts, **fields}
        )
        return self.batches[-1]

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch"
        self.files[name := f"file_{len(self.files)}"] = [json.loads(line) for line in form["file"].file]
        return web.json_response({"id": name})

    async def _post(self, request):
        self.posts += 1
        if (response := self.on_post(request)) is not None:
            return response
        body = await request.json()
        lines = body.get("requests") or self.files[body["input_file_id"]]
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert all(line.get("url") == body.get("endpoint") for line in lines)
        batch = self.add_batch(len(lines), request.path, input_file_id=body.get("input_file_id"))
        done, failed = [], []
        for line in reversed(lines):
            got = Received(line.get("params") or line["body"], {}, line.get("url") or request.path, 1, 0, request)
            assert "stream" not in got.body
            self.calls.append(got)
            outcome = self.answer(got)
            result = _anthropic(outcome) if "params" in line else _openai(outcome)
            (done if isinstance(outcome, dict) else failed).append({"custom_id": line["custom_id"], **result})
        self.results[batch["id"]] = failed + done
        for kind, rows in (("output", done), ("error", failed)):
            batch[f"{kind}_file_id"] = f"{kind}_{batch['id']}" if rows else None
            self.files[f"{kind}_{batch['id']}"] = rows
        response = self.after_post(request)
        return web.json_response(batch) if response is None else response

    async def _list(self, request):
        listed = self.batches[::-1]
        if after := request.query.get("after") or request.query.get("after_id"):
            listed = listed[[batch["id"] for batch in listed].index(after) + 1 :]
        return web.json_response({"data": listed[:2], "has_more": len(listed) > 2})

    async def _state(self, request):
        self.asked_about.add(request.match_info["id"])
        batch = next(batch for batch in self.batches if batch["id"] == request.match_info["id"])
        states = ("completed", "ended") if self.ends else ("in_progress", "in_progress")
        return web.json_response({"status": states[0], "processing_status": states[1], **batch})

    async def _lines(self, files, request):
        return web.Response(text="".join(json.dumps(line) + "\n" for line in files[request.match_info["id"]]))


def _openai(outcome):
    if outcome is None:
        return {"response": None, "error": {"code": "batch_expired", "message": "expired"}}
    status, body = (200, outcome) if isinstance(outcome, dict) else (outcome[0], {"error": outcome[1]})
    return {"response": {"status_code": status, "body": body}, "error": None}


def _anthropic(outcome):
    if isinstance(outcome, tuple):
        return {"result": {"type": "errored", "error": {"type": "error", "error": outcome[1]}}}
    return {"result": {"type": "succeeded", "message": outcome} if outcome else {"type": "expired"}}
