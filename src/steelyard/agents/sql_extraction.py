"""Find the SQL query in a reply. This uses neither the database nor the reference query."""

import re

from steelyard.agents.fences import OUTSIDE, find_tagged, split_fences
from steelyard.records.episodes import Episode
from steelyard.records.jsonio import loads
from steelyard.tasks.scorers.answer_text import before_run_on

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?(?:\*/|\Z)""", re.S)
_OPENS = re.compile(r"[\s(]*+(?:select|with|values)\b", re.I)
_START = re.compile(
    r"(?:^[ \t]*+|(?<=: )|(?<=`))(?i:select)\b|(?<!\ba )(?<![Tt]he )\bSELECT\b|^VALUES\b"
    r"|(?i:\bwith\s++(?:recursive\s++)?\S{1,80}\s*+(?:as\s*+)?\()"
    r"|^(?:DELETE|DROP|INSERT|UPDATE|CREATE|ALTER|ATTACH|VACUUM|PRAGMA) ",
    re.M,
)
_INTRODUCTION = re.compile(r"[^\n`]{0,200}: *$", re.M)
_JSON_FIELD = re.compile(r'"(?:sql|query|sql_query|answer)"\s*+:\s*+("(?:[^"\\]|\\.)*+")', re.I)
_REVISED = re.compile(r"\b(?:final|fixed|correct(?:ed|ion)|instead|actually|revised|simpl\w+)\b", re.I)
_KEYWORD = re.compile(
    "select|distinct|all|from|where|group|order|by|having|limit|offset|join|inner|left|right|full|cross|natural|outer"
    "|on|using|and|or|not|in|is|like|glob|between|case|when|then|else|end|as|asc|desc|union|except|intersect|with"
    "|recursive|window|over|filter|collate|nulls|exists|escape|values",
    re.I,
)
_TOKEN = re.compile(r"(\s*+)(\w++|\*\*|\S)")
_MAX_BLOCKS = 50


def answer_query(episode: Episode) -> str:
    """The query that answers the item, and not one for a question that the reply goes on to invent."""
    return extract_query(before_run_on(episode.text, episode.item, _START.search))


def extract_query(text: str) -> str:
    """The last whole query in a fence; or else the one in a JSON field, in tags, or in the text."""
    found = split_fences(text)[-_MAX_BLOCKS:]
    if query := _fenced(found, ("sql", "sqlite")) or _fenced(found, ("", "mysql", "postgresql")):
        return query
    for field in _JSON_FIELD.findall(text)[::-1]:
        try:
            if query := _unfenced(loads(field.replace("\n", "\\n"))):
                return query
        except ValueError:
            continue
    outside = [body for language, body in found if language == OUTSIDE]
    query = next(filter(None, map(_unfenced, [*reversed(list(find_tagged(text))), *outside])), "")
    return query or next((body.strip() for language, body in reversed(found) if language in ("sql", "sqlite")), "")


def mask_quoted(query: str) -> str:
    """The query at the same length, with its comments blank and its strings as digits."""
    return _QUOTED.sub(lambda part: (" " if part[0][0] in "-/" else "0") * len(part[0]), query)


def _fenced(found: list[tuple[str, str]], languages: tuple[str, ...]) -> str:
    query, before = "", ""
    for language, body in found:
        if language in languages and _OPENS.match(mask_quoted(body)) and not _is_fragment(body, query, before):
            query = body.strip()
        before = body if language == OUTSIDE else ""
    return query


def _is_fragment(block: str, earlier: str, introduction: str) -> bool:
    """Whether a block only quotes from an earlier query, as an explanation does."""
    if not earlier or _REVISED.search(introduction[-200:]):
        return False
    part, whole = (" ".join(one.casefold().split()).rstrip("; ") for one in (block, earlier))
    return part in whole or "..." in mask_quoted(block) or ("from" in whole.split() and "from" not in part.split())


def _unfenced(text: str) -> str:
    start = next((one.start() for one in _START.finditer(text) if not _INTRODUCTION.match(text, one.end())), None)
    if start is None:
        return ""
    query = text[start:].lstrip()
    if text[:start].endswith("`"):
        return query.partition("`")[0]
    return query[: _end(mask_quoted(query))].strip()


def _end(query: str) -> int:
    """Where a query stops: at a semicolon, at a full stop, or before a line of prose."""
    depth, last = 0, "select"
    for token in _TOKEN.finditer(query.rstrip()):
        gap, word = token.groups()
        if word == ";" or (word == "." and not query[token.end() : token.end() + 1].strip()):
            return token.start(2)
        could_end = not depth and (last == ")" or last[-1].isalnum()) and not _awaits_more(last)
        if could_end and "\n" in gap and _opens_prose(word, gap.count("\n") > 1, query[:6].istitle()):
            return token.start(2)
        depth, last = depth + {"(": 1, ")": -1}.get(word, 0), word
    return len(query)


def _awaits_more(word: str) -> bool:
    return bool(_KEYWORD.fullmatch(word)) and word.lower() not in ("asc", "desc", "end")


def _opens_prose(word: str, after_blank: bool, titled_keywords: bool) -> bool:
    if _KEYWORD.fullmatch(word):
        return word.istitle() and after_blank and not titled_keywords
    return word in ("**", "#") or word.istitle() or (after_blank and word not in ",)")
