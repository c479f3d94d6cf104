"""A loopback server for promptfoo's configs, and a recorder of what real promptfoo makes of them.

npm install --prefix DIR promptfoo@0.121.20
PATH=DIR/node_modules/.bin:$PATH python tests/support/promptfoo.py [CONFIG ...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONFIGS = Path(__file__).parents[1] / "apps" / "promptfoo"


def texts(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for one in inner for text in texts(one)]


def answer(path, body):
    """Every model says what its prompt holds between « and ». `NAME(ARGUMENTS)` there is a tool call."""
    if path.endswith("/embeddings"):
        text = "".join(texts(body["input"]))
        return {"data": [{"embedding": [text.count(letter) for letter in "aeiou"]}], "usage": {"prompt_tokens": 1}}
    if path.endswith(":embedContent"):
        return {"embedding": {"values": answer("/embeddings", {"input": body["content"]})["data"][0]["embedding"]}}
    said = next(iter(re.findall("«(.*?)»", "\n".join(texts(body)), re.S)), "nothing")
    call = re.fullmatch(r"(\w+)\((.*)\)", said)
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "input_tokens": 1000, "output_tokens": 100}
    if path.endswith("/chat/completions"):
        made = call and [{"id": "c1", "type": "function", "function": {"name": call[1], "arguments": call[2]}}]
        message = {"role": "assistant", **({"content": None, "tool_calls": made} if call else {"content": said})}
        if call and "functions" in body:
            message["function_call"] = message.pop("tool_calls")[0]["function"]
        if "audio" in body:
            message = {"role": "assistant", "content": None, "audio": {"transcript": said, "data": ""}}
        finish = "tool_calls" if call else "length" if said.endswith("...") else "stop"
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": {**usage, "total_tokens": 1100}}
    if path.endswith("/responses"):
        text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
        part = {"type": "function_call", "call_id": "c1", "name": call[1], "arguments": call[2]} if call else text
        return {"status": "completed", "output": [part], "usage": usage}
    if path.endswith("/messages"):
        part = call and {"type": "tool_use", "id": "c1", "name": call[1], "input": json.loads(call[2])}
        ending = {"stop_reason": "tool_use" if call else "end_turn", "usage": usage}
        return {"type": "message", "role": "assistant", "content": [part or {"type": "text", "text": said}], **ending}
    if "generateContent" in path:
        part = {"functionCall": {"name": call[1], "args": json.loads(call[2])}} if call else {"text": said}
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    return {"answer": said, "docs": [{"id": "kb-1"}, {"id": "kb-2"}], "path": path, "sent": body}


class Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append((self.path, dict(self.headers), body))
        data = json.dumps(answer(self.path if "/app" in self.path else self.path.partition("?")[0], body)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`url` is its address, and `seen` lists each request's path, headers and body."""
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def variables(url):
    return {"MOCK_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "test-key", "GREETING": "hello"}


def promptfoo_environment(url, home):
    """With telemetry off it still reports that once, so its proxy is our server, which refuses to tunnel."""
    off = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}
    own = {"PROMPTFOO_CONFIG_DIR": str(home), "PROMPTFOO_PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
    proxy = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    return {"PATH": os.environ["PATH"], "HOME": str(home), **off, **own, **proxy, **variables(url)}


def tested_requests(server):
    """What chat models and apps were sent. Graders, whose prompts are our own, are all named `grader`."""
    bodies = [body for path, _, body in server.seen if re.search("/chat/|/app", path) and body.get("model") != "grader"]
    return sorted({json.dumps(body, sort_keys=True).replace(": 0.0", ": 0") for body in bodies})


def record(config):
    """Keep, as CONFIG.jsonl, the parts of promptfoo's log that its reader needs, and as CONFIG.sent the requests."""
    with serving() as server, tempfile.TemporaryDirectory() as home:
        command = ["promptfoo", "eval", "-c", config.name, "--no-cache", "--no-table", "-o", f"{home}/log.json"]
        done = subprocess.run(
            command, cwd=config.parent, env=promptfoo_environment(server.url, home), capture_output=True
        )
        if done.returncode not in (0, 100):
            sys.exit((done.stdout + done.stderr).decode())
        results = json.loads(Path(home, "log.json").read_text())["results"]["results"]
    lines = []
    for result in sorted(results, key=lambda result: (result["promptIdx"], result["testIdx"])):
        kept = {key: result[key] for key in ("success", "score", "vars", "promptIdx", "testIdx", "provider")}
        kept |= {key: result[key] for key in ("namedScores", "failureReason") if result.get(key)}
        kept |= {
            "prompt": {"label": result["prompt"]["label"]},
            "testCase": {"assert": result["testCase"].get("assert")},
        }
        lines.append(json.dumps(kept, ensure_ascii=False, separators=(",", ":")).replace(server.url, "MOCK_URL"))
    (config.parent / "recorded").mkdir(exist_ok=True)
    (config.parent / "recorded" / f"{config.stem}.jsonl").write_text("\n".join(lines) + "\n", "utf-8")
    if sent := tested_requests(server):
        (config.parent / "recorded" / f"{config.stem}.sent").write_text("\n".join(sent) + "\n", "utf-8")
    print(config.name, len(lines), "cases")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(CONFIGS.glob("*.yaml"))):
        record(path.resolve())
