"""Split a reply into its fenced blocks and the text around them."""

import re
from collections.abc import Collection, Iterator, Sequence

PYTHON = ("python", "py", "python3")
OUTSIDE = "outside the fences"

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([\w+-]*+)([^`]*+)")
_AFTER_PROSE = re.compile(r"(?<=[:.]) ?(?=`{3,6}\w{2,8}\n)")
_ONE_LINE = re.compile(r"`{3,6}(python|sql|html) ([^`\n]++)`{3,6}", re.I)
_TAG = re.compile(r"<(code|answer|solution|python|sql|query)(?: [^<>\n]{0,80})?>", re.I)
_QUOTE = re.compile(r"""\\.|"{3}|'{3}|["'#]""")


def split_fences(text: str) -> list[tuple[str, str]]:
    """Each block's language and text, in order. The text between blocks has the language OUTSIDE."""
    lines = _AFTER_PROSE.sub("\n", _ONE_LINE.sub(r"\n```\1\n\2\n```\n", text)).split("\n")
    last_with = {quote: n for n, line in enumerate(lines) for quote in ('"' * 3, "'" * 3) if quote in line}
    last_alone = {line.strip(): n for n, line in enumerate(lines) if line.lstrip().startswith(("```", "~~~"))}
    found: list[tuple[str, list[str]]] = [(OUTSIDE, [])]
    opening, quote = None, ""
    for number, line in enumerate(lines):
        fence = _FENCE.fullmatch(line)
        if opening is None:
            if opening := fence:
                found.append((opening[3].lower(), []))
            else:
                found[-1][1].append(line)
            continue
        language, body = found[-1]
        if language in (*PYTHON, ""):
            quote = open_string(line, quote)
        in_string = last_with.get(quote, 0) > number
        # A shorter fence closes the block too, unless one of the full length is still to come.
        mark = opening[2] if last_alone.get(opening[2], 0) >= number else opening[2][:3]
        rest = None if in_string else _before_closing(line, fence, mark)
        body.append((line if rest is None else rest).removeprefix(opening[1]))
        if rest is not None:
            opening, quote = None, ""
            body[:] = body if rest else body[:-1]
            found.append((OUTSIDE, []))
    return [(language, joined) for language, body in found if (joined := "\n".join(body)).strip()]


def in_language(found: Sequence[tuple[str, str]], languages: Collection[str]) -> list[str]:
    return [body for language, body in found if language in languages]


def code_blocks(text: str, languages: Collection[str]) -> list[str]:
    """The fenced blocks in one of `languages`, or else those in none, or else the text before any fence."""
    found = split_fences(text)
    return in_language(found, languages) or in_language(found, [""]) or [body for _, body in found[:1]]


def find_tagged(text: str) -> Iterator[str]:
    """What stands in tags such as <code> and <answer>: the innermost, where they nest."""
    tags = list(_TAG.finditer(text))
    for tag, end in zip(tags, [*(tag.start() for tag in tags[1:]), len(text)], strict=False):
        inside, closed, _ = text[tag.end() : end].partition(f"</{tag[1]}>")
        if closed:
            yield inside


def open_string(line: str, quote: str) -> str:
    """The triple quote that is open after a line of Python, given the one that was open before it."""
    for token in _QUOTE.findall(line):
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] != "\\":
            quote = token
    return quote if len(quote) == 3 else ""


def _before_closing(line: str, fence: re.Match[str] | None, mark: str) -> str | None:
    """The code on a line that closes its block, or None if it does not. Prose may follow the fence."""
    if fence:
        return "" if fence[2].startswith(mark) and (not fence[3] or fence[4].strip()) else None
    line = line.rstrip()
    return line.rstrip(mark[0]) if line.endswith(mark) and line.count(mark) == 1 and "#" not in line[:1] else None
