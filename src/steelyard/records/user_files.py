"""The files that a user's code depends on: the modules that it imports, at any depth, and the files that it reads.

Imports are found in the source, so that those inside functions count too. Reads are tracked by Python's audit hook.
"""

import ast
import hashlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, TypeAlias

# From a path to the hash of what was read there, or to None for a file that the code writes.
Files: TypeAlias = dict[str, str | None]

ABSENT = "absent"
# The files of the function that is being called, to which its reads are added.
CALL_FILES: ContextVar[Files | None] = ContextVar("call_files", default=None)

_STEELYARD = str(Path(__file__).parent.parent) + os.sep
_LARGEST_HASHED = 64 * 2**20
_EVENTS = frozenset({"open", "exec", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"})
# Libraries such as Polars open these in compiled code, which the audit hook does not see.
_READ_NATIVELY = (
    *(".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".feather", ".xlsx", ".duckdb"),
    *(".faiss", ".index", ".onnx", ".safetensors", ".gguf"),
)
# For each module, its own hash and what it read, as they were when it was imported.
_AT_IMPORT: dict[str, Files] = {}
_UNTRACKED: set[str] = set()
_OWN_PACKAGES: set[str] = set()
_IN_HOOK = threading.local()


@cache
def track_reads() -> None:
    """Start tracking reads. An audit hook lasts as long as the process, so this waits until user code is loaded."""
    _libraries()
    sys.addaudithook(_audit_hook)


def claim_package(module: str) -> None:
    """Count a package as the user's, though it may be installed among the libraries."""
    for folder in getattr(sys.modules.get(module.partition(".")[0]), "__path__", ()):
        _OWN_PACKAGES.add(folder + os.sep)


def is_user_file(path: str) -> bool:
    if path.startswith((_STEELYARD, "<frozen")):
        return False
    return path.startswith(tuple(_OWN_PACKAGES)) or not (path.startswith(_libraries()) or "-packages" + os.sep in path)


def hash_file(path: str) -> str:
    """A folder is hashed by its names, and a very large file by its size and time."""
    try:
        status = os.stat(path)
        if os.path.isdir(path):
            content = repr(sorted(name for name in os.listdir(path) if not name.startswith((".", "__")))).encode()
        elif os.path.isfile(path) and status.st_size <= _LARGEST_HASHED:
            content = Path(path).read_bytes()
        else:
            content = repr((status.st_size, status.st_mtime_ns)).encode()
    except (OSError, ValueError):
        return ABSENT
    return hashlib.sha256(content).hexdigest()[:32]


def imported_files(modules: Iterable[str]) -> Files:
    """These module files, the user's modules that they import, and what all of them read on import."""
    found: Files = {}
    waiting, seen = list(modules), set()
    while waiting:
        if (path := os.path.abspath(waiting.pop())) in seen:
            continue
        seen.add(path)
        if path not in _AT_IMPORT and any(_file_of(module) == path for module in list(sys.modules.values())):
            _AT_IMPORT[path] = {path: hash_file(path)}
            _UNTRACKED.add(path)
        read = _AT_IMPORT.get(path) or {path: hash_file(path)}
        found |= {name: None if found.get(name, "") is None else hashed for name, hashed in read.items()}
        waiting += [name for name in read if name in _AT_IMPORT]
        waiting += _imports(path, hash_file(path))
    return found


def named_files(modules: Iterable[str]) -> Iterator[str]:
    """Files that modules name and may read untracked: any, if they were imported before tracking began."""
    for path in (path for path in modules if path.endswith(".py")):
        for node in _nodes(path):
            name = node.value if isinstance(node, ast.Constant) else None
            if isinstance(name, str) and len(name) < 200 and (path in _UNTRACKED or name.endswith(_READ_NATIVELY)):
                places = (os.path.abspath(os.path.join(folder, name)) for folder in (os.path.dirname(path), ""))
                yield from filter(os.path.isfile, places)


def module_files(name: str, folders: Iterable[str]) -> Iterator[str]:
    """The user's files that importing `name` would run: its packages', and its own."""
    parts = name.split(".")
    for folder in folders:
        stems = [os.path.join(folder, *parts[:depth]) for depth in range(1, len(parts) + 1)]
        paths = (os.path.abspath(stem + end) for stem in stems for end in (".py", os.sep + "__init__.py"))
        yield from (path for path in paths if is_user_file(path) and os.path.isfile(path))
    if (loaded := _file_of(sys.modules.get(name))) and is_user_file(loaded) and name != "__main__":
        yield loaded


def forget_if_edited(module: str) -> None:
    """Have a module imported anew if anything that it depends on was edited, as happens in a notebook."""
    module = os.path.abspath(module)
    if module not in _AT_IMPORT:
        return
    files = {path: hashed for path, hashed in imported_files([module]).items() if hashed is not None}
    if all(hash_file(path) == hashed for path, hashed in files.items()):
        return
    for name, loaded in list(sys.modules.items()):
        if (path := _file_of(loaded)) in files and name != "__main__":
            del sys.modules[name]
            _AT_IMPORT.pop(path, None)
            with suppress(OSError):  # compiled code passes for current after an edit within the same second
                os.remove(vars(loaded).get("__cached__") or "")


@cache
def _libraries() -> tuple[str, ...]:
    installed = (*map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")), *site.getsitepackages())
    return tuple(folder + os.sep for folder in (*installed, "/proc", "/sys", "/dev"))


def _file_of(module: Any) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


def _nodes(path: str) -> Iterator[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        yield from ast.walk(ast.parse(Path(path).read_bytes()))


def _imports(path: str, hashed: str) -> Iterator[str]:
    for level, name in _imported_names(path, hashed):
        parent = os.path.dirname(path)
        if level:
            package = os.path.normpath(os.path.join(parent, *[os.pardir] * (level - 1)))
            yield from module_files(f"{os.path.basename(package)}.{name}".strip("."), [os.path.dirname(package)])
        elif name.partition(".")[0] not in sys.stdlib_module_names:
            yield from module_files(name, sys.path)


@lru_cache(4096)
def _imported_names(path: str, hashed: str) -> list[tuple[int, str]]:
    """`hashed` renews the cache."""
    names = []
    for node in _nodes(path):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            inner = ("", *(alias.name for alias in node.names))
            names += [(node.level, f"{node.module or ''}.{name}".strip(".")) for name in inner]
    return names


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or getattr(_IN_HOOK, "busy", False):
        return
    _IN_HOOK.busy = True  # hashing a file opens it
    try:
        _record_event(event, arguments, sys._getframe(1))
    except Exception:  # an error here would be raised inside the user's own `open`
        pass
    finally:
        _IN_HOOK.busy = False


def _record_event(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    if event == "exec":
        path = arguments[0].co_filename
        if not (is_user_file(path) and os.path.isfile(path)):
            return
        _AT_IMPORT[path] = {path: hash_file(path)}
        _UNTRACKED.discard(path)
        paths = [path]
    elif frame.f_code.co_filename.startswith(("<frozen importlib", "<frozen zipimport", _STEELYARD)):
        return
    elif event == "subprocess.Popen":
        paths = [path for word in arguments[1] if os.path.isfile(path := os.path.join(arguments[2] or "", word))]
    else:
        paths = [] if isinstance(arguments[0], int) else [arguments[0] or os.curdir]
    writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    for files in (CALL_FILES.get(), _importer(frame, any_function=event == "exec")):
        for name in (os.path.abspath(os.fsdecode(path)) for path in paths if files is not None):
            if files is not None and is_user_file(name) and (writes or name not in files):
                files[name] = None if writes else hash_file(name)


def _importer(frame: FrameType | None, *, any_function: bool) -> Files | None:
    """The record of the user's module that is being imported, or of the one whose function is importing another."""
    while frame and not (code := frame.f_code).co_filename.startswith(_STEELYARD):
        if code.co_filename in _AT_IMPORT and (any_function or code.co_name == "<module>"):
            return _AT_IMPORT[code.co_filename]
        frame = frame.f_back
    return None
