"""Find the program in a reply."""

import ast
import html
import re
import textwrap
import warnings
from collections.abc import Iterator

from steelyard.agents.fences import OUTSIDE, PYTHON, in_language, open_string, sections, tagged
from steelyard.records.episodes import Episode
from steelyard.records.reasoning import without_reasoning

_DEFINITION = re.compile(r"^(?:async +def|def|class) +(\w+)", re.M)
_IMPORTS = re.compile(r"(?:\s*+(?:import|from) [^\n]*+)++\s*+")
_CODE_LINE = re.compile(
    r"(?:def|class|import|from|if|elif|else|for|while|try|except|finally|with|async|return|raise|assert)\b"
    r"|[@#)\]}]|[\w.]++(?:\(|(?:: [\w\[\], |.]{1,80}?)? ?[-+*/|]?= ?).*[(\[{,\\\"']$|.*[,\\]$(?<![a-z],)"
    r"|[\"'(\[{].*[,\])}]$"
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INTERACTIVE = ("input", "stdin.read", "stdin.readline", "stdin.readlines", "unittest.main", "pytest.main")
_LONGEST_TRIED = 100_000


def written(episode: Episode) -> str:
    """The last reply without its reasoning, and with the indentation of its first line."""
    return without_reasoning(episode.reply.text, episode.reasoning_tags).replace("\r\n", "\n")


def python_program(text: str) -> str:
    """The blocks that define or import something, in order, or else the first; without demonstrations and tests."""
    blocks = _python_blocks(text)
    defining = [block for block in blocks if _DEFINITION.search(block)]
    if not defining:
        return _without_demonstration(blocks[0]) if blocks else ""
    defining = [block for block in defining if _compiles(block)] or defining
    kept = set([block for block in defining if not _only_tests(block)] or defining)
    return _without_demonstration("\n\n".join(one for one in blocks if one in kept or _IMPORTS.fullmatch(one)))


def _python_blocks(text: str) -> list[str]:
    if len(text) > _LONGEST_TRIED:
        return in_language(sections(text), (*PYTHON, "")) or [text]
    if _DEFINITION.search(text) and _compiles(text):
        return [_without_prose(text)]
    found = sections(text)
    if labelled := in_language(found, PYTHON):
        return labelled
    in_tags = [one if _parsed(one) else html.unescape(one) for one in tagged(text) if "\n" in one or "return" in one]
    for texts in (in_language(found, [""]), in_tags, in_language(found, [OUTSIDE])):
        if blocks := [block for block in map(_without_prose, texts) if block.strip()]:
            return blocks
    return []


def _without_prose(text: str) -> str:
    """Leave out each unindented line that is not Python, and what is indented under it once there is code."""
    if (tree := _parsed(text)) and all(map(_is_code, tree.body[:1] + tree.body[-1:])):
        return text
    kept: list[str] = []
    quote, in_prose, has_definition = "", False, bool(_DEFINITION.search(text))
    for line in text.split("\n"):
        if line[:1].strip() and not quote:
            tree = _parsed(line)
            in_prose = not (_CODE_LINE.match(line) or (tree and any(map(_is_code, tree.body))))
        elif line.strip() and not has_definition and not "".join(kept[-50:]).strip():
            in_prose = False  # a function's body, after its introduction
        if not in_prose:
            kept.append(line)
            quote = open_string(line, quote)
    return "\n".join(kept) if any(line.strip()[:1] not in "#" for line in kept) else ""


def _is_code(statement: ast.stmt) -> bool:
    """Words such as "Sorry" and "Note: none" parse too."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call)
    return not isinstance(statement, ast.AnnAssign) or statement.value is not None


def _only_tests(block: str) -> bool:
    def is_test(node: ast.stmt) -> bool:
        if isinstance(node, ast.ClassDef):
            return any(getattr(member, "name", "").startswith("test") for member in node.body) and (
                node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
            )
        return isinstance(node, ast.FunctionDef) and node.name.startswith("test") and not node.args.args

    tree = _parsed(block)
    return tree is not None and all(is_test(node) for node in tree.body if isinstance(node, _DEFINITIONS))


def _without_demonstration(program: str) -> str:
    """Leave out the top-level statements that read input or start a test runner, and those that need their results."""
    if not any(name in program for name in _INTERACTIVE) or not (tree := _parsed(program)):
        return program
    calls, lost, kept = set(_INTERACTIVE), set[str](), []
    functions = {node.name: set(_called(node)) for node in tree.body if isinstance(node, ast.FunctionDef)}
    while more := {name for name, called in functions.items() if called & calls} - calls:
        calls |= more
    for node in tree.body:
        names = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
        stored = {one.id for one in names if isinstance(one.ctx, ast.Store)}
        needs_lost = any(one.id in lost for one in names if isinstance(one.ctx, ast.Load))
        if not isinstance(node, _DEFINITIONS) and (needs_lost or calls.intersection(_called(node))):
            lost |= stored
        else:
            kept.append(node)
    if len(kept) == len(tree.body) or not any(isinstance(node, _DEFINITIONS) for node in kept):
        return program
    try:
        return ast.unparse(ast.Module(kept, []))
    except (RecursionError, ValueError):
        return program


def _called(node: ast.AST) -> Iterator[str]:
    for function in (one.func for one in ast.walk(node) if isinstance(one, ast.Call)):
        if isinstance(function, ast.Name):
            yield function.id
        elif isinstance(function, ast.Attribute):
            yield f"{getattr(function.value, 'id', getattr(function.value, 'attr', ''))}.{function.attr}"


def _parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= _LONGEST_TRIED else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def completed(prefix: str, program: str) -> dict[str, str]:
    """The parts to run for a reply to `prefix`, which ends with a function that has no body yet.

    A reply that defines that function itself still gets the prefix's imports and helpers.
    """
    names = _DEFINITION.findall(prefix)
    prefix = prefix.rstrip() + "\n"
    last_line = prefix.splitlines()[-1]
    indent = last_line[: len(last_line) - len(last_line.lstrip())] or "    "
    if not names or names[-1] in _DEFINITION.findall(program):
        whole = next(filter(_compiles, (prefix, f"{prefix}{indent}pass\n")), "")
        return {"prefix": whole, "program": program}
    body = program.lstrip("\n")
    # Servers often strip the first line's indentation, and chat models often leave out all of it.
    readings = [body] if body[:1].isspace() else [textwrap.indent(body, indent), indent + body]
    readings.append(textwrap.indent(textwrap.dedent(body), indent))
    return {"program": next(filter(_compiles, (prefix + reading for reading in readings)), prefix + body)}


def _compiles(source: str) -> bool:
    if len(source) > _LONGEST_TRIED:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "program", "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
