"""Real exchanges with the hosted services, served again from loopback."""

import asyncio
import json
import random
from dataclasses import asdict

import pytest
from aiohttp import web

from steelyard.hosted.batches.apis import APIS
from steelyard.hosted.batches.ledger import Batch
from steelyard.models.connection import Response
from steelyard.records.errors import CallError, Fault
from steelyard.records.messages import Message, Request
from support.data import ROOT
from support.wires import as_stream, ask, events_of, provider, send_in_pieces, whole

FILES = {
    path.stem: json.loads(path.read_text()) for path in sorted((ROOT.parent / "shared" / "recorded").glob("*.json"))
}
EXCHANGES = [
    pytest.param(file, exchange, id=f"{name}-{number}")
    for name, file in FILES.items()
    if "batch" not in name
    for number, exchange in enumerate(file["exchanges"])
]
FAULTS = {"missing": Fault.ITEM, "rejected": Fault.REJECTED, "stop_model": Fault.SETUP, "wait": Fault.RATE_LIMIT}
QUESTION = Message("user", "Hello")


def serve(exchange, wire, cut):
    if exchange["status"] != 200 or not (cut or "text" in exchange):
        return lambda _: web.Response(
            status=exchange["status"], headers=exchange["headers"], body=json.dumps(exchange["body"])
        )
    data = (
        exchange["text"].encode()
        if "text" in exchange
        else as_stream(events_of(wire, exchange["body"]), "\r\n", [": a comment", ""])
    )
    cuts = random.Random(len(data)).sample(range(len(data)), 25) if cut else ()
    return lambda received: send_in_pieces(received, data, cuts)


def check_reply(reply, expect):
    assert (reply.text, bool(reply.reasoning)) == (expect["text"], expect["has_reasoning"])
    assert (reply.finish == "length") == (expect["outcome"] == "truncated")
    assert reply.finish in ("stop", "length", "tool_calls")
    assert [{"name": one.name, "arguments": json.loads(one.arguments)} for one in reply.tool_calls] == expect[
        "tool_calls"
    ]
    assert asdict(reply.usage) == expect["usage"]
    assert reply.cost == pytest.approx(expect["billed"])


@pytest.mark.parametrize("cut", [False, True], ids=["as recorded", "as a stream in pieces"])
@pytest.mark.parametrize(("file", "exchange"), EXCHANGES)
def test_an_exchange_replays_to_what_was_expected(server, file, exchange, cut):
    wire, expect = file["wire"], exchange["expect"]
    config = {"model": file["model"], "base_url": server.url, **({"api": wire} if wire == "responses" else {})}
    server.respond = serve(exchange, wire, cut)
    if expect["outcome"] in FAULTS:
        with pytest.raises(CallError) as raised:
            ask(config, Request([QUESTION]))
        assert (raised.value.fault, raised.value.retry_after) == (FAULTS[expect["outcome"]], expect.get("seconds"))
        return
    reply = ask(config, Request([QUESTION]))
    if expect["outcome"] == "model_mistake":
        assert (reply.text, reply.tool_calls, reply.finish) == ("", (), "bad_tool_call")
        return
    check_reply(reply, expect)
    if "logprobs" in file["about"].lower() or "log-prob" in file["about"].lower():
        assert "".join(token["token"] for token in reply.logprobs) == reply.text

    results = [Message("tool", "done", tool_call_id=call.id) for call in reply.tool_calls] or [QUESTION]
    server.respond = lambda _: whole(wire, "Fine")
    for other in (config, {**config, "model": f"{file['model']}-other"}):
        ask(other, Request([QUESTION, reply.message, *results]))
    own, foreign = (json.dumps(got.body) for got in server.received[1:])
    for kept in expect["send_back"]:
        assert json.dumps(kept) in own
        assert json.dumps(kept) not in foreign


@pytest.mark.parametrize("name", [name for name in FILES if "batch" in name])
def test_a_recorded_batch_is_read(name):
    file = FILES[name]
    left = list(file["exchanges"])
    model = provider({"model": file["model"], **({"api": "responses"} if file["wire"] == "responses" else {})})

    async def replay(url, data, _):
        exchange = left.pop(0)
        assert (str(url), data is None) == (exchange["request"]["url"], exchange["request"]["method"] == "GET")
        return Response(200, {}, (exchange.get("text") or json.dumps(exchange["body"])).encode())

    async def go(api):
        batch = Batch("", file["wire"], ["0", "1"], 2, await api.upload([b"{}"]))
        batch_id = await api.post(batch, [b"{}"])
        while not api.has_ended(state := await api.state(batch_id)):
            pass
        return dict(await api.results(state))

    model.connection.send = replay
    results = asyncio.run(go(APIS[model.prefix](model)))
    for key, expect in file["exchanges"][-1]["expect"].items():
        check_reply(model.read(model.wire, Request([QUESTION]), results[key]), expect)
