"""One long-lived node process, which evaluates JavaScript with a time limit."""

import atexit
import json
import math
import queue
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

from steelyard.apps.assertions.values import as_json
from steelyard.records.errors import InputError, ScoringError


class CodeError(ScoringError):
    """The user's code threw an exception."""


def need_node() -> str:
    if path := shutil.which("node"):
        return path
    raise InputError("JavaScript needs the program `node`, which is not on the PATH. Install Node.js.")


class Node:
    """It starts when it is first asked, and again after a time-out or a crash."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._lock = seconds, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, code: dict[str, Any], values: list[Any] | None) -> Any:
        """Call `code` with `values`, or with None only compile it."""
        line = as_json({"code": code, "values": values}).encode(errors="backslashreplace") + b"\n"
        with self._lock:
            process: Any = self._process if self._process and self._process.poll() is None else self._start()
            try:
                process.stdin.write(line)
                process.stdin.flush()
                answer = json.loads(self._answers.get(timeout=self.seconds))
            except (queue.Empty, OSError, ValueError) as error:
                self.close()
                cause = f"gave no answer within {self.seconds:g} s" if isinstance(error, queue.Empty) else "ended node"
                raise ScoringError(f"the JavaScript {cause}") from None
        if "broken" in answer:
            raise InputError(f"cannot load {code.get('file') or 'the JavaScript'}: {answer['broken'][:200]}.")
        if "error" in answer:
            raise CodeError(answer["error"])
        return math.nan if answer["nan"] else answer.get("value")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            atexit.unregister(self.close)
            process.kill()
            process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [need_node(), str(Path(__file__).with_name("node.cjs"))]
        process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._process, self._answers = process, (answers := queue.SimpleQueue[bytes]())

        def listen() -> None:
            with process:
                for line in process.stdout:
                    if line.startswith(b"\x1e"):
                        answers.put(line[1:])
                answers.put(b"")

        threading.Thread(target=listen, daemon=True).start()
        atexit.register(self.close)
        return process  # type: ignore[no-any-return]


NODE = Node(30)
