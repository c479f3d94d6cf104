"""Find the program in a reply."""

import re
import textwrap
import warnings
from collections.abc import Collection

from steelyard.records.episodes import Episode
from steelyard.records.reasoning import without_reasoning

PYTHON = ("python", "py", "python3")

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([\w+-]*+)[^`]*+")
_AFTER_PROSE = re.compile(r"(?<=[:.]) ?(?=```\w{2,8}\n)")
_ONE_LINE = re.compile(r"```(python|sql|html) ([^`\n]++)```", re.I)
_DEFINITION = re.compile(r"^(?:async +def|def|class) +(\w+)", re.M)
_IMPORTS = re.compile(r"(?:\s*+(?:import|from) [^\n]*+)++\s*+")
_LONGEST_TRIED = 100_000


def written(episode: Episode) -> str:
    """The last reply without its reasoning, and with the indentation of its first line."""
    return without_reasoning(episode.reply.text, episode.reasoning_tags).replace("\r\n", "\n")


def code_blocks(text: str, languages: Collection[str]) -> list[str]:
    """The fenced blocks in one of `languages`, or else those in none, or else the text before any fence."""
    blocks: list[tuple[str, list[str]]] = [("outside", [])]
    opening = None
    text = _AFTER_PROSE.sub("\n", _ONE_LINE.sub(r"\n```\1\n\2\n```\n", text))
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line)
        if opening is None and fence:
            opening = fence
            blocks.append((fence[3].lower(), []))
        elif opening and fence and not fence[3] and fence[2].startswith(opening[2]):
            opening = None
            blocks.append(("outside", []))
        else:
            blocks[-1][1].append(line.removeprefix(opening[1]) if opening else line)
    texts = [(language, body) for language, lines in blocks if (body := "\n".join(lines)).strip()]
    for wanted in (languages, [""]):
        if found := [body for language, body in texts if language in wanted]:
            return found
    return [body for _, body in texts[:1]]


def python_program(text: str) -> str:
    """The blocks that define or import something, in order, so examples of use are left out. Else the first block."""
    blocks = code_blocks(text, PYTHON)
    if not any(map(_DEFINITION.search, blocks)):
        return blocks[0] if blocks else ""
    return "\n\n".join(block for block in blocks if _DEFINITION.search(block) or _IMPORTS.fullmatch(block))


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
