"""Find the program in a reply."""

import ast
import html
import re
import textwrap
from itertools import chain

from steelyard.agents.code_cleanup import (
    DEFINITION,
    DEFINITIONS,
    LONGEST_PARSED,
    compiles,
    names_bound,
    names_read,
    try_parse,
    without_broken_end,
    without_examples,
)
from steelyard.agents.fences import OUTSIDE, PYTHON, find_tagged, in_language, open_string, split_fences
from steelyard.records.episodes import Episode
from steelyard.records.reasoning import without_reasoning
from steelyard.tasks.scorers.answer_text import before_run_on

_IMPORTS = re.compile(r"(?:\s*+(?:import|from) [^\n]*+)++\s*+")
_CODE_LINE = re.compile(
    r"(?:def|class|import|from|if|elif|else|for|while|try|except|finally|with|async|return|raise|assert)\b"
    r"|[@#)\]}]|[\w.]++(?:\(|(?:: [\w\[\], |.]{1,80}?)? ?[-+*/|]?= ?).*[(\[{,\\\"']$|.*[,\\]$(?<![a-z],)"
    r"|[\"'(\[{].*[,\])}]$"
)
_HOLDS_CODE = re.compile(r"^[ \t]*+(?:(?:async +)?def \w+\(|class \w+[(:]|return\b)", re.M)
_MAX_BLOCKS = 200
_BRACKET_TAG = re.compile(r"^[ \t]*\[/?(?:PYTHON|CODE)]|^\[[Pp]ython]$|\[/(?i:PYTHON|CODE)]|(?<=[:.] )\[PYTHON]", re.M)


def code_reply_text(episode: Episode) -> str:
    """The answer's text, with the indentation of its first line."""
    text = without_reasoning(episode.reply.text, episode.reasoning_tags).replace("\r\n", "\n")
    return before_run_on(text, episode.item, _HOLDS_CODE.search)


def extract_program(text: str) -> str:
    """The blocks that define something, in order, with those that they need, or else the first; without examples."""
    blocks = _python_blocks(_with_fences(text))[-_MAX_BLOCKS:]
    blocks = [without_broken_end(block) for block in blocks]
    defining = [block for block in blocks if DEFINITION.search(block)]
    if not defining:
        return blocks[0] if blocks else ""
    defining = [block for block in defining if compiles(block)] or defining
    kept = set([block for block in defining if not _only_tests(block)] or defining)
    trees = [tree for block in kept if (tree := try_parse(block))]
    lacking = names_read(*trees) - names_bound(*trees)
    needed = (one for one in blocks if one in kept or _IMPORTS.fullmatch(one) or _defines_needed_name(one, lacking))
    return without_examples("\n\n".join(needed))


def _with_fences(text: str) -> str:
    """Code Llama's [PYTHON] tags as fences, unless it has those too."""
    if "```" in text:
        return _BRACKET_TAG.sub("", text)
    if (first := _BRACKET_TAG.search(text)) and "/" in first[0]:
        text = f"```python\n{text}"
    return _BRACKET_TAG.sub(lambda tag: "\n```\n" if "/" in tag[0] else "\n```python\n", text)


def _defines_needed_name(block: str, lacking: set[str]) -> bool:
    tree = try_parse(block) if lacking and not DEFINITION.search(block) else None
    return bool(tree and names_bound(tree) & lacking and compiles(block))


def _python_blocks(text: str) -> list[str]:
    if len(text) > LONGEST_PARSED:
        return in_language(split_fences(text), (*PYTHON, "")) or [text]
    if DEFINITION.search(text) and compiles(text):
        return [_without_prose(text)]
    found = split_fences(text)
    wrapped = [inner for outer in in_language(found, ("markdown", "md")) for inner in split_fences(outer)]
    if labelled := in_language(found, PYTHON) or in_language(wrapped, PYTHON):
        return labelled
    tagged = (one for one in find_tagged(text) if "\n" in one or "return" in one)
    in_tags = [one if try_parse(one) else html.unescape(one) for one in tagged]
    for texts in (in_language(found, [""]), in_tags, in_language(found, [OUTSIDE])):
        if blocks := [block for block in map(_without_prose, texts) if block.strip()]:
            return blocks
    return []


def _without_prose(text: str) -> str:
    """Leave out each unindented line that is not Python, and what is indented under it once there is code."""
    if (tree := try_parse(text)) and all(map(_is_code, tree.body[:1] + tree.body[-1:])):
        return text
    kept: list[str] = []
    quote, in_prose, has_definition = "", False, bool(DEFINITION.search(text))
    for line in text.split("\n"):
        if line[:1].strip() and not quote:
            tree = try_parse(line)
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
            is_case = node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
            return is_case and any(getattr(member, "name", "").startswith("test") for member in node.body)
        return isinstance(node, ast.FunctionDef) and node.name.startswith("test") and not node.args.args

    tree = try_parse(block)
    return tree is not None and all(is_test(node) for node in tree.body if isinstance(node, DEFINITIONS))


def join_prefix(prefix: str, program: str) -> dict[str, str]:
    """The parts to run for a reply to `prefix`, which ends with a function that has no body yet.

    A reply that defines that function itself still gets the prefix's imports and helpers.
    """
    names = DEFINITION.findall(prefix)
    prefix = prefix.rstrip() + "\n"
    last_line = prefix.splitlines()[-1]
    indent = last_line[: len(last_line) - len(last_line.lstrip())] or "    "
    if not names or names[-1] in DEFINITION.findall(program):
        whole = next(filter(compiles, (prefix, f"{prefix}{indent}pass\n")), "")
        return {"prefix": whole, "program": program}
    body = program.lstrip("\n")
    # Servers often strip the first line's indentation, and chat models often leave out all of it.
    readings = [body] if body[:1].isspace() else [textwrap.indent(body, indent), indent + body]
    readings.append(textwrap.indent(textwrap.dedent(body), indent))
    wholes = [prefix + reading for reading in readings]
    # A body that is broken must not be cut down to the prefix's helpers.
    shortened = (whole for whole in map(without_broken_end, wholes) if len(whole) > len(prefix))
    return {"program": without_examples(next(filter(compiles, chain(wholes, shortened)), prefix + body))}
