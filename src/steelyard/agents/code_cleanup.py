"""Reduce a reply's Python to what its checks need: no cut-off end, and no examples that could fail or wait."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterator, Sequence

DEFINITION = re.compile(r"^(?:async +def|def|class) +(\w+)", re.M)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
LONGEST_PARSED = 100_000

_INTERACTIVE = ("input", "stdin.read", "stdin.readline", "stdin.readlines", "unittest.main", "pytest.main")
_STATEMENT_START = re.compile(r"^[^\s#)\]}]", re.M)
_MAX_CUTS_TRIED = 4


def try_parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= LONGEST_PARSED else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def compiles(source: str) -> bool:
    return len(source) <= LONGEST_PARSED and _faulty_line(source) is None


def without_broken_end(source: str) -> str:
    """Leave out a last function or example that does not compile, if a whole definition comes before it."""
    if len(source) > LONGEST_PARSED or (line := _faulty_line(source)) is None:
        return source
    reached = "\n".join(source.split("\n")[:line])
    starts = [found.start() for found in _STATEMENT_START.finditer(reached)]
    for start in reversed(starts[-_MAX_CUTS_TRIED:]):
        head = source[:start]
        if DEFINITION.search(head) and not DEFINITION.search(source, len(reached)) and compiles(head):
            return head
    return source


def without_examples(program: str) -> str:
    """Leave out what reads input, starts a test runner, or only prints or asserts. Other examples run, and may fail."""
    tree = try_parse(program)
    if not tree or not any(isinstance(node, DEFINITIONS) for node in tree.body):
        return program
    body = _without_interaction(tree.body)
    examples = _find_examples(body)
    if len(body) == len(tree.body) and not examples:
        return program
    kept = [
        _wrap_in_try(node) if node in examples else node
        for node in body
        if not (node in examples and _only_prints(node))
    ]
    try:
        return ast.unparse(ast.fix_missing_locations(ast.Module(kept, [])))
    except (RecursionError, ValueError):
        return program


def names_read(*nodes: ast.AST) -> set[str]:
    names = (one for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name))
    return {one.id for one in names if isinstance(one.ctx, ast.Load)}


def names_bound(*nodes: ast.AST) -> set[str]:
    bound = set()
    for one in (one for node in nodes for one in ast.walk(node)):
        if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store):
            bound.add(one.id)
        elif isinstance(one, ast.alias):
            bound.add((one.asname or one.name).partition(".")[0])
        elif isinstance(one, ast.arg):
            bound.add(one.arg)
        elif isinstance(one, DEFINITIONS):
            bound.add(one.name)
    return bound


def _find_examples(body: Sequence[ast.stmt]) -> set[ast.stmt]:
    """The top-level statements that try out the definitions, with those that feed them or use their results."""
    definitions = [node for node in body if isinstance(node, DEFINITIONS)]
    own = {node.name for node in definitions}
    needed = {name for node in definitions for name in names_read(node) - names_bound(node)}
    others = [node for node in body if not isinstance(node, DEFINITIONS) and not names_bound(node) & (needed - own)]
    examples, results, inputs = set[ast.stmt](), set(own), set[str]()
    results |= names_read(*others) - names_bound(*body) - vars(builtins).keys()  # an example may misname its function
    for node in others:
        imports_itself = isinstance(node, ast.ImportFrom) and (
            any(alias.name in own for alias in node.names)
            or ("*" in names_bound(node) and node.lineno > definitions[0].lineno)
        )
        if imports_itself or isinstance(node, ast.Assert) or names_read(node) & results or _calls_own_method(node, own):
            examples.add(node)
            results |= names_bound(node)
    for node in reversed(others):
        if node in examples or names_bound(node) & inputs:
            examples.add(node)
            inputs |= names_read(node)
    return examples


def _calls_own_method(node: ast.stmt, own: set[str]) -> bool:
    """As in `import my_module` and then `my_module.add(1, 2)`."""
    return any(name.partition(".")[2] in own for name in _called(node))


def _only_prints(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assert) or (isinstance(node, ast.Expr) and next(_called(node), "") == "print")


def _wrap_in_try(node: ast.stmt) -> ast.stmt:
    handler = ast.ExceptHandler(ast.parse("Exception, SystemExit", mode="eval").body, None, [ast.Pass()])
    return ast.Try([node], [handler], [], [])


def _without_interaction(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Leave out the statements that read input or start a test runner, and those that need their results."""
    callers: dict[str, list[str]] = {}
    for function in (node for node in body if isinstance(node, ast.FunctionDef)):
        for name in _called(function):
            callers.setdefault(name, []).append(function.name)
    calls, lost, kept = list(_INTERACTIVE), set[str](), []
    for name in calls:
        calls += callers.pop(name, [])
    interactive = set(calls)
    for node in body:
        if not isinstance(node, DEFINITIONS) and (names_read(node) & lost or interactive.intersection(_called(node))):
            lost |= names_bound(node)
        else:
            kept.append(node)
    return kept


def _called(node: ast.AST) -> Iterator[str]:
    for function in (one.func for one in ast.walk(node) if isinstance(one, ast.Call)):
        if isinstance(function, ast.Name):
            yield function.id
        elif isinstance(function, ast.Attribute):
            yield f"{getattr(function.value, 'id', getattr(function.value, 'attr', ''))}.{function.attr}"


def _faulty_line(source: str) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "program", "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return getattr(error, "lineno", None) or 0
    return None
