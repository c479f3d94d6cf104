"""What we send is what each service's own SDK sends for the same conversation, before and after a tool call."""

import base64
import json

import pytest

from steelyard.records.messages import Image, Message, Request, Tool
from support.server import completion
from support.wires import as_stream, ask, events_of, send_in_pieces

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = Tool("weather", "The weather in a city.", SCHEMA)
DECLARED = {"name": TOOL.name, "description": TOOL.description}
PICTURE = base64.b64encode(b"a picture").decode()
DATA_URL = f"data:image/png;base64,{PICTURE}"
SETTINGS = {"temperature": 0.5, "top_p": 0.9, "max_tokens": 99, "reasoning_effort": "low", "json_schema": SCHEMA}
KEY = "key-0123456789"


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def stream(request, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    return request.param


def our_turns(server, wire, body, config, stream, **settings):
    def respond(received):
        return send_in_pieces(received, as_stream(events_of(wire, body))) if stream else body

    server.respond = respond
    config = {"base_url": server.url, "key_env": "THE_KEY", "stream": stream, **config}
    messages = [Message("system", "Be brief."), Message("user", "Rain?", images=(Image(PICTURE),))]
    reply = ask(config, Request(messages, SETTINGS | settings, [TOOL]))
    results = [Message("tool", "Dry", tool_call_id=call.id) for call in reply.tool_calls]
    ask(config, Request([*messages, reply.message, *results], SETTINGS | settings, [TOOL]))


def assert_alike(server, headers, normal=lambda body: body):
    assert len(server.received) == 4
    for ours, theirs in zip(server.received[:2], server.received[2:], strict=True):
        assert ours.path == theirs.path
        assert normal(ours.body) == normal(theirs.body)
        sent = [{name.lower(): value for name, value in one.headers.items()} for one in (ours, theirs)]
        assert [sent[0][name] for name in headers] == [sent[1][name] for name in headers]


def test_chat(server, stream):
    openai = pytest.importorskip("openai")
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
        for n in (1, 2)
    ]
    calls[0]["extra_content"] = {"google": {"thought_signature": "signed"}}
    body = completion("Looking.", "tool_calls", tool_calls=calls, reasoning_content="I should look it up.")
    config = {"model": "openai/m", "max_tokens_field": "max_completion_tokens"}
    our_turns(server, "chat", body, config, stream, seed=1, stop=["END"], logprobs=2)

    client = openai.OpenAI(base_url=server.url, api_key=KEY)
    content = [{"type": "image_url", "image_url": {"url": DATA_URL}}, {"type": "text", "text": "Rain?"}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}]
    server.respond = lambda _: body
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    for _ in range(2):
        raw = client.chat.completions.with_raw_response.create(
            model="m",
            messages=messages,
            temperature=0.5,
            top_p=0.9,
            max_completion_tokens=99,
            seed=1,
            stop=["END"],
            logprobs=True,
            top_logprobs=2,
            reasoning_effort="low",
            response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True}},
            tools=[{"type": "function", "function": {**DECLARED, "parameters": SCHEMA}}],
            **options,
        )
        said = openai.types.chat.ChatCompletion.construct(**json.loads(raw.http_response.read())).choices[0].message
        messages += [said, *({"role": "tool", "tool_call_id": call.id, "content": "Dry"} for call in said.tool_calls)]
    assert_alike(server, ["authorization", "content-type"])


def test_responses(server, stream):
    openai = pytest.importorskip("openai")
    said = [{"type": "output_text", "text": "Looking.", "annotations": []}]
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "phase": "commentary",
            "content": said,
        },
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "weather", "arguments": '{"city":"Oslo"}'},
    ]
    body = {"status": "completed", "output": output, "usage": {"input_tokens": 1, "output_tokens": 1}}
    our_turns(server, "responses", body, {"model": "openai/m", "api": "responses"}, stream)

    client = openai.OpenAI(base_url=server.url, api_key=KEY)
    content = [
        {"type": "input_image", "image_url": DATA_URL, "detail": "auto"},
        {"type": "input_text", "text": "Rain?"},
    ]
    items = [{"role": "user", "content": content}]
    for _ in range(2):
        reply = client.responses.create(
            model="m",
            input=items,
            instructions="Be brief.",
            temperature=0.5,
            top_p=0.9,
            max_output_tokens=99,
            store=False,
            include=["reasoning.encrypted_content"],
            reasoning={"effort": "low"},
            text={"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": True}},
            tools=[{"type": "function", **DECLARED, "parameters": SCHEMA, "strict": False}],
            **({"stream": True} if stream else {}),
        )
        made = [event.item for event in reply if event.type == "response.output_item.done"] if stream else reply.output
        items += [*made, {"type": "function_call_output", "call_id": made[-1].call_id, "output": "Dry"}]
    assert_alike(server, ["authorization", "content-type"])


def test_messages(server, stream):
    anthropic = pytest.importorskip("anthropic")
    content = [
        {"type": "thinking", "thinking": "I should look it up.", "signature": "signed"},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "c2", "name": "weather", "input": {"city": "Rome"}},
    ]
    body = {
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    our_turns(server, "messages", body, {"model": "anthropic/m"}, stream, stop=["END"])

    client = anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), api_key=KEY)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    messages, cached = [{"role": "user", "content": [image, {"type": "text", "text": "Rain?"}]}], {"type": "ephemeral"}
    for _ in range(2):
        request = {
            "model": "m",
            "messages": messages,
            "max_tokens": 99,
            "stop_sequences": ["END"],
            "cache_control": cached,
            "system": [{"type": "text", "text": "Be brief.", "cache_control": cached}],
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
            "tools": [{**DECLARED, "input_schema": SCHEMA}],
            "extra_body": {"temperature": 0.5, "top_p": 0.9},  # the SDK's own version of the API has dropped these
        }
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        results = [
            {"type": "tool_result", "tool_use_id": use, "content": "Dry", "is_error": False} for use in ("c1", "c2")
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    assert_alike(server, ["content-type"])
    assert server.received[0].headers["x-api-key"] == KEY  # as the version that we pin has it


def test_gemini(server, stream):
    genai = pytest.importorskip("google.genai")
    types = genai.types
    parts = [
        {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": "c2lnbmVk"},
        {"functionCall": {"id": "c2", "name": "weather", "args": {"city": "Rome"}}},
    ]
    body = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    config = {"model": "gemini/m", "base_url": f"{server.url}beta"}
    our_turns(server, "gemini", body, config, stream, seed=1, stop=["END"], logprobs=2)

    client = genai.Client(
        api_key=KEY, http_options={"base_url": server.url.removesuffix("/v1"), "api_version": "v1beta"}
    )
    asked = [types.Part.from_bytes(data=b"a picture", mime_type="image/png"), types.Part(text="Rain?")]
    contents = [types.Content(role="user", parts=asked)]
    settings = types.GenerateContentConfig(
        system_instruction="Be brief.",
        temperature=0.5,
        top_p=0.9,
        max_output_tokens=99,
        seed=1,
        stop_sequences=["END"],
        logprobs=2,
        response_logprobs=True,
        thinking_config=types.ThinkingConfig(thinking_level="low"),
        response_mime_type="application/json",
        response_json_schema=SCHEMA,
        tools=[
            types.Tool(function_declarations=[types.FunctionDeclaration(**DECLARED, parameters_json_schema=SCHEMA)])
        ],
    )
    for _ in range(2):
        request = {"model": "m", "contents": contents, "config": settings}
        chunks = (
            client.models.generate_content_stream(**request) if stream else [client.models.generate_content(**request)]
        )
        made = [part for chunk in chunks for part in chunk.candidates[0].content.parts if part.function_call]
        results = [
            types.FunctionResponse(id=part.function_call.id, name="weather", response={"result": "Dry"})
            for part in made
        ]
        answers = [types.Part(function_response=result) for result in results]
        contents += [types.Content(role="model", parts=made), types.Content(role="user", parts=answers)]

    def in_camel_case(body):  # the API takes both spellings, and the SDK mixes them
        text = json.dumps(body)
        for snake, camel in (
            ("thinking_level", "thinkingLevel"),
            ("parameters_json_schema", "parametersJsonSchema"),
            ("mime_type", "mimeType"),
        ):
            text = text.replace(snake, camel)
        return json.loads(text)

    assert_alike(server, ["x-goog-api-key", "content-type"], in_camel_case)
