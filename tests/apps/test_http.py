"""An application behind HTTP, as a model."""

import json
from pathlib import Path

import pytest
from aiohttp import web

import steelyard
from steelyard import InputError
from support.data import codes
from support.server import error

HOSTILE = '"}, "admin": true, {{ 7*7 }} ${BOT_TOKEN} a&b=c/../?#é\\'
TOKEN = "sk-secret-0123456789abcdef"


def task(*rows, **keys):
    return {"data": list(rows) or [{"q": "Hi"}], "prompt": "{{ q }}", "target": "Hi", **keys}


def bot(server, path="/chat", **keys):
    return {"bot": {"model": "http/bot", "base_url": server.url + path, "body": {"q": "{{ prompt }}"}, **keys}}


def test_what_is_filled_in_stays_text_and_the_key_stays_out_of_the_store(server, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", TOKEN)
    server.respond = lambda received: {"answer": f"Hi {TOKEN}"}
    body = {"query": {"text": "{{ prompt }}"}, "n": "{{ n }}", "k": "{{ n | int }}", "all": "{{ messages }}"}
    body |= {"list": [{"auth": "t=${BOT_TOKEN}"}], "fixed": 3}
    headers = {"Authorization": "Bearer ${BOT_TOKEN}", "X-User": "u {{ q }}"}
    model = bot(
        server, "/u/{{ q }}/chat?q={{ q | urlencode }}&v=1", body=body, headers=headers, reply={"text": "answer"}
    )
    run = steelyard.run(task({"q": HOSTILE, "n": 5}), model)
    (got,) = server.received
    turns, auth = [{"role": "user", "content": HOSTILE}], [{"auth": f"t={TOKEN}"}]
    assert got.body == {"query": {"text": HOSTILE}, "n": "5", "k": 5, "all": turns, "list": auth, "fixed": 3}
    assert dict(got.request.query) == {"q": HOSTILE, "v": "1"} and got.request.rel_url.parts[3:] == (HOSTILE, "chat")
    assert (got.headers["X-User"], got.headers["Authorization"]) == (f"u {HOSTILE}", f"Bearer {TOKEN}")
    assert run.scores["output"][0] == "Hi [secret]"
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path(".steelyard").rglob("*") if path.is_file())


@pytest.mark.parametrize(("value", "reason"), [("a\r\nX-Admin: 1", "line break"), ("..", "address's folder")])
def test_a_value_that_cannot_be_sent_as_text_fails_its_call(server, value, reason):
    run = steelyard.run(task({"q": value}), bot(server, "/{{ q }}/chat", headers={"X-User": "{{ q }}"}))
    assert reason in run.failures[0].reason and not server.received


def test_fields_and_tool_calls_reach_scorers_and_exports_ahead_of_the_items_columns(server):
    docs = [{"id": "kb-1", "text": "One."}, {"id": "kb-2", "text": "Two."}]
    server.respond = lambda _: {
        "answer": "Hi",
        "docs": docs,
        "acts": [{"name": "refund", "arguments": {"n": 1}}],
        "t": "new",
    }
    reply = {"text": "answer", "sources": "docs.*.id", "topic": "t", "last": "docs.-1.text", "tool_calls": "acts"}

    def seen(episode):
        (call,) = episode.reply.tool_calls
        return (episode.item.fields["sources"], call.name, call.arguments) == (["kb-1", "kb-2"], "refund", '{"n":1}')

    run = steelyard.run(task({"q": "Hi", "topic": "old"}, scorer=seen), bot(server, reply=reply))
    row = run.scores.row(0, named=True)
    assert (row["score"], json.loads(row["sources"]), row["topic"], row["last"]) == (1, ["kb-1", "kb-2"], "new", "Two.")
    assert steelyard.rescore(None, scorer=seen).models[0].mean == 1
    mapping = {"text": "Hi", "sources": ("kb-1", "kb-2"), "tool_calls": [{"name": "refund", "arguments": {"n": 1}}]}
    assert steelyard.run(task(scorer=seen), lambda request: mapping).models[0].mean == 1


def test_an_absent_path_or_an_error_is_a_failed_call_and_the_default_is_the_whole_body(server):
    server.respond = lambda _: {"detail": "busy"}
    run = steelyard.run(task(), bot(server, reply={"text": "answer"}))
    assert run.failures[0].reason == "the reply has no answer (for reply.text); it has the keys detail"
    server.respond = lambda _: error(422, "no such field")
    assert "HTTP 422: no such field" in steelyard.run(task(), bot(server)).failures[0].reason
    server.respond = lambda _: web.Response(text="Hi", status=201)
    assert steelyard.run(task(), bot(server)).models[0].mean == 1


def test_an_app_is_called_anew_unless_it_has_a_revision(server, monkeypatch):
    server.respond = lambda _: web.Response(text="Hi")
    assert [steelyard.run(task(), bot(server), dry_run=dry).calls for dry in (False, False, True)] == [1, 1, 1]
    calls = []
    for commit, topic in (("a1", "x"), ("a1", "x"), ("b2", "x"), ("b2", "y")):
        monkeypatch.setenv("GIT_SHA", commit)
        model = bot(server, revision="${GIT_SHA}", body={"q": "{{ prompt }}", "topic": "{{ topic }}"})
        calls.append(steelyard.run(task({"q": "Hi", "topic": topic}), model).calls)
    assert calls == [1, 0, 1, 1]


def test_scripted_turns_share_a_session_and_what_is_not_sent_is_reported(server):
    server.respond = lambda received: web.Response(text=received.body["q"])
    scripted = {"data": [{"turns": [{"user": "One"}, {"user": last}]} for last in ("Hi", "No")], "target": "Hi"}
    scripted["data"][1]["turns"][0]["user"] = "Two"
    run = steelyard.run(scripted, bot(server, body={"q": "{{ prompt }}", "id": "{{ session_id }}"}))
    sessions = {got.body["q"]: got.body["id"] for got in server.received}
    assert sessions["One"] == sessions["Hi"] != sessions["Two"] == sessions["No"]
    assert run.models[0].mean == 0.5 and "not_sent" not in codes(run)
    assert "not_sent" in codes(steelyard.run(scripted, bot(server)))
    earlier = task({"q": "Hi", "before": [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}]})
    stateful = bot(server, body={"q": "{{ prompt }}", "id": "{{ session_id }}"})
    assert "not_sent" in codes(steelyard.run(earlier | {"history": "before"}, stateful))


def test_a_short_key_that_the_app_echoes_is_blanked(server):
    server.respond = lambda received: web.Response(text=received.headers["Authorization"])
    run = steelyard.run(task(), bot(server, headers={"Authorization": "Bearer tok9911zz"}))
    assert run.scores["output"][0] == "Bearer [secret]"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"body": {"q": "{{ qq }}"}}, "sends the column 'qq', which an item lacks. Did you mean 'q'"),
        ({"base_url": "http://{{ q }}.localhost/chat"}, "only after its host"),
        ({"base_url": "${NO_SUCH_URL}/chat"}, "needs the variable NO_SUCH_URL"),
        ({"base_url": None}, "set base_url"),
        ({"body": {"q": "{{ prompt "}}, "bot: body.q"),
    ],
)
def test_a_mistake_is_found_before_any_call(server, keys, message):
    with pytest.raises(InputError, match=message):
        steelyard.run(task(), bot(server, **keys))
    assert not server.received


def test_a_list_of_prompts_makes_a_grid():
    Path("short.txt").write_text("{{ q }}\n")
    models = {"echo": lambda request: request.prompt, "mute": lambda request: ""}
    run = steelyard.run(task(prompt=["file://short.txt", "Say {{ q }} twice"]), models)
    means = {"echo [short.txt]": 1, "echo [Say {{ q }} twice]": 0, "mute [short.txt]": 0, "mute [Say {{ q }} twice]": 0}
    assert {row.model: row.mean for row in run.models} == means
    again = steelyard.run(task(prompt={"a": "file://short.txt", "b": "{{ q }}!"}), {"echo": models["echo"]})
    assert ([row.model for row in again.models], again.cached) == (["echo [a]", "echo [b]"], 1)
