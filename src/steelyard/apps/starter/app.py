"""A small support bot that answers from kb.json. Replace it with your own application.

It finds the articles that share most words with the question, and quotes the best one. No model is involved.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KNOWLEDGE = Path(__file__).with_name("kb.json")
COMMON = {"a", "and", "are", "can", "do", "for", "how", "i", "in", "is", "my", "of", "the", "to", "what", "you", "your"}


def words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.lower()) if word not in COMMON}


def answer(question: str) -> dict[str, Any]:
    articles = json.loads(KNOWLEDGE.read_text(encoding="utf-8"))
    shared = {article["id"]: len(words(question) & words(article["text"])) for article in articles}
    found = sorted((one for one in articles if shared[one["id"]]), key=lambda one: -shared[one["id"]])[:2]
    actions = []
    if order := re.search(r"cancel.*?(\d+)", question, re.I):
        actions.append({"name": "cancel_order", "arguments": {"order": int(order[1])}})
    text = found[0]["text"] if found else "I do not know. Shall I find a person to help?"
    return {"answer": text, "docs": found, "actions": actions}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(answer(request["messages"][-1]["content"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler)
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
