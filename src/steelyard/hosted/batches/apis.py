"""The two batch APIs: how to post a batch, find it again, and read its results."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

import aiohttp

from steelyard.hosted.batches.ledger import Batch
from steelyard.models.connection import Response
from steelyard.models.faults import classify
from steelyard.models.http import HttpProvider
from steelyard.models.wire import WIRES, below
from steelyard.records.errors import CallError, Fault, NoReplyError
from steelyard.records.jsonio import dumps, loads

_LARGEST_RESULTS = 2**31
# A server's Date header counts whole seconds.
_CLOCK_ERROR = 2.0

Outcomes = Iterator[tuple[str, Response | CallError]]


class BatchApi:
    most_calls: ClassVar[int]
    most_bytes: ClassVar[int]
    path: ClassVar[str]
    page_after: ClassVar[str]

    def __init__(self, provider: HttpProvider) -> None:
        self._provider, self._connection = provider, provider.connection
        self._clock_ahead = 0.0

    def line(self, key: str, payload: Mapping[str, Any]) -> bytes:
        raise NotImplementedError

    async def upload(self, lines: Sequence[bytes]) -> str | None:
        """Do what comes before the post. That costs nothing, so it may be repeated."""
        return None

    async def post(self, batch: Batch, lines: Sequence[bytes]) -> str:
        raise NotImplementedError

    async def find(self, batch: Batch, taken: set[str]) -> str | None:
        """The id of a batch whose post went unanswered, if it arrived."""
        raise NotImplementedError

    def has_ended(self, state: Any) -> bool:
        raise NotImplementedError

    async def results(self, state: Any) -> Outcomes:
        raise NotImplementedError

    def why_unanswered(self, state: Any) -> CallError:
        """The error of a call that the results leave out."""
        return CallError("its batch ended without a result for it", Fault.ITEM)

    async def state(self, batch_id: str) -> Any:
        return await self._json(f"{self.path}/{batch_id}")

    async def _listed_since(self, posted: float) -> AsyncIterator[tuple[float, Any]]:
        """The account's batches, newest first, each with its seconds after `posted`."""
        query = {"limit": "100"}
        while True:
            page = await self._json(self.path, **query)
            for listed in page["data"]:
                made = listed["created_at"]
                made = datetime.fromisoformat(made).timestamp() if isinstance(made, str) else made
                yield made - self._clock_ahead - posted, listed
            if not (page.get("has_more") and page["data"]) or made - self._clock_ahead < posted - 3600:
                return
            query[self.page_after] = page["data"][-1]["id"]

    async def _json(self, path: str, data: Any = None, **query: str) -> Any:
        return loads(await self._send(path, data, **query))

    async def _send(self, path: str, data: Any = None, **query: str) -> bytes:
        url = below(self._connection.root, path).update_query(query)
        status, headers, body, _ = await self._connection.send(url, data, _LARGEST_RESULTS)
        if status >= 300:
            said: Any = self._connection.redact(body).decode(errors="replace")
            try:
                said = loads(said)
            except ValueError:
                said = said[:2000]
            if status == 404:
                raise CallError(f"HTTP 404: {path} was not found.", Fault.SETUP)
            raise classify(status, headers, said)
        if "Date" in headers:
            ahead = parsedate_to_datetime(headers["Date"]).timestamp() + 0.5 - time.time()
            self._clock_ahead = ahead if abs(ahead) > 1 else 0.0
        return self._connection.redact(body, is_reply=True)

    async def _lines(self, path: str) -> list[Any]:
        try:
            return [loads(line) for line in (await self._send(path)).splitlines() if line.strip()]
        except ValueError:
            raise NoReplyError("the batch's results are not JSON lines") from None


class OpenAIBatches(BatchApi):
    most_calls, most_bytes = 50_000, 200 * 10**6
    path, page_after = "/batches", "after"

    def line(self, key: str, payload: Mapping[str, Any]) -> bytes:
        return dumps({"custom_id": key, "method": "POST", "url": f"/v1{self._provider.wire.path}", "body": payload})

    async def upload(self, lines: Sequence[bytes]) -> str:
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", b"\n".join(lines) + b"\n", filename="batch.jsonl", content_type="application/jsonl")
        return str((await self._json("/files", form))["id"])

    async def post(self, batch: Batch, lines: Sequence[bytes]) -> str:
        endpoint = f"/v1{WIRES.load(batch.wire).path}"
        body = {"input_file_id": batch.file_id, "endpoint": endpoint, "completion_window": "24h"}
        return str((await self._json(self.path, dumps(body)))["id"])

    async def find(self, batch: Batch, taken: set[str]) -> str | None:
        async for _, listed in self._listed_since(batch.posted):
            if listed.get("input_file_id") == batch.file_id and listed["id"] not in taken:
                return str(listed["id"])
        return None

    def has_ended(self, state: Any) -> bool:
        return state["status"] in ("completed", "expired", "cancelled", "failed")

    async def results(self, state: Any) -> Outcomes:
        files = filter(None, (state.get("output_file_id"), state.get("error_file_id")))
        lines = [line for file in files for line in await self._lines(f"/files/{file}/content")]
        return ((line["custom_id"], self._outcome(line)) for line in lines)

    def why_unanswered(self, state: Any) -> CallError:
        said = "; ".join(str(one.get("message")) for one in ((state.get("errors") or {}).get("data") or ())[:3])
        return CallError(
            f"its batch ended as {state['status']}, without a result for it. {said}"[:400].strip(), Fault.ITEM
        )

    def _outcome(self, line: Any) -> Response | CallError:
        if response := line.get("response"):
            return Response(response["status_code"], {}, dumps(response["body"]))
        return CallError(f"its batch did not run it: {line['error'].get('message')}"[:400], Fault.ITEM)


class AnthropicBatches(BatchApi):
    most_calls, most_bytes = 100_000, 256 * 10**6
    path, page_after = "/v1/messages/batches", "after_id"

    def line(self, key: str, payload: Mapping[str, Any]) -> bytes:
        return dumps({"custom_id": key, "params": payload})

    async def post(self, batch: Batch, lines: Sequence[bytes]) -> str:
        return str((await self._json(self.path, b'{"requests":[' + b",".join(lines) + b"]}"))["id"])

    async def find(self, batch: Batch, taken: set[str]) -> str | None:
        """Nothing of ours is listed, so this is the first batch of the right size that was made during the post."""
        alike = [
            ((after < 0, abs(after)), str(listed["id"]))
            async for after, listed in self._listed_since(batch.posted)
            if -_CLOCK_ERROR <= after <= max(self._provider.setup.timeout, 60) + _CLOCK_ERROR
            and sum(listed["request_counts"].values()) == batch.size
            and listed["id"] not in taken
        ]
        return min(alike)[1] if alike else None

    def has_ended(self, state: Any) -> bool:
        return bool(state["processing_status"] == "ended")

    async def results(self, state: Any) -> Outcomes:
        # Not from its results_url, since the key goes only to the address that the user gave.
        lines = await self._lines(f"{self.path}/{state['id']}/results")
        return ((line["custom_id"], self._outcome(line["result"])) for line in lines)

    def _outcome(self, result: Any) -> Response | CallError:
        if result["type"] == "succeeded":
            return Response(200, {}, dumps(result["message"]))
        if result["type"] == "errored":
            return Response(200, {}, dumps({"error": result["error"].get("error", result["error"])}))
        return CallError(f"its batch did not run it: {result['type']}", Fault.ITEM)


APIS: dict[str, type[BatchApi]] = {"openai": OpenAIBatches, "anthropic": AnthropicBatches}
