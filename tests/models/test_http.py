import asyncio
import ssl
from pathlib import Path

import pytest
import trustme
from aiohttp import web

import steelyard
from steelyard.models.prices import list_price
from steelyard.records.messages import Usage
from support.data import sums
from support.server import ChatServer, completion, error
from support.wires import send_in_pieces

KEY = "sk-test-0123456789abcdef"


def test_the_usual_key_goes_only_to_the_usual_endpoint(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    steelyard.run(sums(1), "openai/a", base_url=server.url)
    steelyard.run(sums(1), "openai/b", base_url=server.url, key_env="OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    steelyard.run(sums(1), "openai/c")
    assert [got.headers.get("Authorization") for got in server.received] == [None, f"Bearer {KEY}", f"Bearer {KEY}"]


def test_a_missing_key_is_named_before_any_call():
    with pytest.raises(steelyard.SteelyardError, match="set OPENAI_API_KEY"):
        steelyard.run(sums(1), "openai/gpt-4o-mini")


def test_headers_body_and_query_are_sent_and_no_secret_is_kept(server, cli):
    Path(".env").write_text(f"AZURE_KEY={KEY}\nTEAM=team-{KEY[::-1]}\n")
    Path("steelyard.toml").write_text(
        f'[models.azure]\nmodel = "openai/m"\nbase_url = "{server.url}?api-version=1&sig=signed-0123456789"\n'
        'key_env = "AZURE_KEY"\nkey_header = "api-key"\nheaders.X-Team = "${TEAM}"\nbody.reasoning_effort = "low"\n'
        'max_tokens_field = "max_completion_tokens"\n'
    )
    server.respond = lambda got: error(400, f"{got.headers} {got.path}"[-280:]) if got.number else f"{got.headers}"
    outcome = cli("run", sums(2), "-m", "azure", "--max-tokens", 5, "--json")
    got = server.received[0]
    assert (got.headers["api-key"], got.body["reasoning_effort"], got.body["max_completion_tokens"]) == (KEY, "low", 5)
    assert got.path == "/v1/chat/completions?api-version=1&sig=signed-0123456789"
    kept = b"".join(path.read_bytes() for path in Path(".steelyard").iterdir()) + (outcome.out + outcome.err).encode()
    assert not any(secret.encode() in kept for secret in (KEY, KEY[::-1], "signed-0123456789"))


def test_secrets_in_the_address_and_the_body_are_sent_and_not_kept(server, monkeypatch):
    monkeypatch.setenv("SIGNED", "SECRET/aaaaaaaa==")
    body = {"api_key": "SECRETbbbbbbbb", "auth": {"user": "${SIGNED}"}}
    server.respond = lambda got: error(400, f"{got.path} {got.body['api_key']} {got.body['auth']}")
    result = steelyard.run(sums(1), {"m": {"model": "openai/m", "base_url": server.url + "?k=${SIGNED}", "body": body}})
    assert server.received[0].body["auth"] == {"user": "SECRET/aaaaaaaa=="}
    assert b"SECRET" not in str(result).encode() + b"".join(path.read_bytes() for path in Path(".steelyard").iterdir())


def test_a_body_field_cannot_overrule_a_setting_unseen(server):
    with pytest.raises(steelyard.SteelyardError, match="temperature both"):
        steelyard.run(
            sums(1), {"m": {"model": "openai/m", "body": {"temperature": 1}}}, base_url=server.url, temperature=0
        )


def test_a_header_cannot_smuggle_another(server):
    with pytest.raises(steelyard.SteelyardError, match="line break"):
        steelyard.run(sums(1), {"m": {"model": "openai/m", "base_url": server.url, "headers": {"A": "b\r\nC: d"}}})


def test_a_redirect_is_not_followed(server):
    server.respond = lambda got: web.Response(status=307, headers={"Location": f"{server.url}/elsewhere"})
    with pytest.raises(steelyard.SteelyardError, match="HTTP 307"):
        steelyard.run(sums(1), "openai/m", base_url=server.url)
    assert len(server.received) == 1


def test_a_proxy_carries_the_calls(server):
    behind = ChatServer()
    try:
        steelyard.run(
            sums(2), {"m": {"model": "openai/m", "base_url": behind.url, "proxy": server.url.removesuffix("/v1")}}
        )
    finally:
        behind.close()
    assert (len(behind.received), [f"http://{got.headers['Host']}/v1" for got in server.received]) == (
        0,
        [behind.url] * 2,
    )


def test_a_private_certificate_authority_must_be_named():
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    secure = ChatServer(tls)
    try:
        with pytest.raises(steelyard.SteelyardError, match="ca_file"):
            steelyard.run(sums(1), "openai/m", base_url=secure.url)
        result = steelyard.run(sums(1), {"m": {"model": "openai/m", "base_url": secure.url, "ca_file": "ca.pem"}})
    finally:
        secure.close()
    assert result.models[0].mean == 1


def test_cached_and_reasoning_tokens_are_counted_once(server):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    server.respond = lambda got: (
        completion("1") | {"usage": usage | {"completion_tokens_details": {"reasoning_tokens": 60}}}
    )
    model = {"model": "openai/m", "base_url": server.url, "price": {"input": 10, "output": 100, "cache_read": 1}}
    assert steelyard.run(sums(1), {"m": model}).cost == pytest.approx((600 * 10 + 400 + 100 * 100) / 1e6)


@pytest.mark.parametrize("tokens", [1000, 300_000])
@pytest.mark.parametrize(("model", "provider"), [("gpt-4o-mini", "openai"), ("gemini-2.5-pro", "google")])
def test_list_prices_match_their_source(model, provider, tokens):
    import genai_prices

    reference = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=tokens, output_tokens=50), model, provider_id=provider
    )
    assert list_price(model, "http://127.0.0.1/v1", provider).cost(Usage(tokens, 50)) == pytest.approx(
        float(reference.total_price)
    )


def test_anthropic_messages(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    server.respond = lambda got: {
        "content": [
            {"type": "thinking", "thinking": "Answer: 1", "signature": "s"},
            {"type": "text", "text": got.total},
        ],
        "stop_reason": "max_tokens" if got.number else "end_turn",
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 7},
    }
    result = steelyard.run(sums(2, system="Add.", settings={"stop": "END"}), "anthropic/m")
    got = server.received[0]
    assert (got.path, got.headers["x-api-key"], got.body["system"], got.body["stop_sequences"]) == (
        "/v1/messages",
        KEY,
        "Add.",
        ["END"],
    )
    assert (result.models[0].mean, result.models[0].truncated, result.input_tokens) == (1, 1, 50)
    with pytest.raises(steelyard.SteelyardError, match="no seed setting"):
        steelyard.run(sums(2, settings={"seed": 1}), "anthropic/m")


def test_each_call_has_its_own_time_limit_which_covers_a_slow_stream(server):
    async def respond(got):
        if got.number == 0:
            return await send_in_pieces(got, b": waiting\n" * 100, range(100), 0.05)
        await asyncio.sleep(0.25)
        return got.total

    server.respond = respond
    result = steelyard.run(sums(8), "openai/m", base_url=server.url, timeout=0.9, concurrency=2, retries=0)
    assert [(one.item, one.reason) for one in result.failures] == [("q0", "no reply within 0.9 s (see --timeout)")]
