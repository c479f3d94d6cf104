"""Read statements about models, written as short sentences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from steelyard.formats.yaml_file import MAX_FILE_BYTES, read_yaml
from steelyard.records.errors import InputError, suggest
from steelyard.stats.means import Bounds

Kind: TypeAlias = Literal["beats", "trails", "no_worse", "within", "above", "below"]

MAX_CLAIMS, _MAX_LENGTH = 1000, 500
_AMOUNT = r"(?P<amount>[-+]?(?:\d+(?:\.\d*)?|\.\d+))(?: ?(?P<unit>%|(?:percentage )?points?))?"
_BY = rf"(?: by (?:at least |more than |over )?{_AMOUNT})?"
_FORMS: tuple[tuple[Kind, str], ...] = (
    ("no_worse", rf"is (?:at most|no more than|less than) {_AMOUNT} (?:worse than|behind) (?P<b>.+?)"),
    ("within", rf"is within {_AMOUNT} of (?P<b>.+?)"),
    ("beats", rf"(?:beats|outperforms|is better than) (?P<b>.+?){_BY}"),
    ("trails", rf"(?:trails|loses to|is worse than) (?P<b>.+?){_BY}"),
    ("above", rf"(?:is|scores) (?:above|over|at least) {_AMOUNT}"),
    ("below", rf"(?:is|scores) (?:below|under|at most) {_AMOUNT}"),
)
_SCOPE = r"(?: (?:on|in|for) (?:(?:every|each|all) (?P<every>.+)|(?P<one>.+))| overall)?"
_EVERYONE = ("every other model", "all other models", "all others", "each other model")
_EXAMPLES = (
    "Write it like 'A beats B', 'A beats B by 2 points on every task', 'A is within 1 point of B', "
    "'A is at most 0.01 worse than B' or 'A is above 0.8 on task NAME'."
)


@dataclass(frozen=True, kw_only=True)
class ParsedClaim:
    """A claim about `a`, against each of `rivals` if it has any, on `every` value of a column or on `one` slice."""

    text: str
    place: str
    kind: Kind
    a: str
    rivals: Sequence[str]
    amount: float
    every: str | None
    one: str | None


def read_statements(given: str | Path | Sequence[str]) -> list[tuple[str, str]]:
    """Each sentence with its place, from a list, a YAML list, or a text file with one on each line."""
    if not isinstance(given, str | Path):
        found = [(f"Claim {number}", text) for number, text in enumerate(given, 1)]
    elif (path := Path(given)).suffix.lower() in (".yaml", ".yml", ".json"):
        document = read_yaml(path)
        entries = document.get("claims") if isinstance(document, dict) else document
        if not isinstance(entries, list):
            raise InputError(f"{path}: expected a list of sentences, alone or under the key 'claims'.")
        found = [(f"{path}, claim {number}", text) for number, text in enumerate(entries, 1)]
    else:
        lines = (
            (f"{path}, line {number}", line.strip()) for number, line in enumerate(_read_text(path).splitlines(), 1)
        )
        found = [(place, line.removeprefix("- ")) for place, line in lines if line and not line.startswith("#")]
    if not 0 < len(found) <= MAX_CLAIMS:
        raise InputError(f"Give from 1 to {MAX_CLAIMS:,} claims; there are {len(found):,}. {_EXAMPLES}")
    for place, text in found:
        if not isinstance(text, str) or len(text) > _MAX_LENGTH:
            raise InputError(f"{place}: a claim is one sentence of at most {_MAX_LENGTH} characters. {_EXAMPLES}")
    return found


def parse_claim(place: str, text: str, models: Sequence[str], bounds: Bounds | None) -> ParsedClaim:
    sentence = " ".join(text.split()).removesuffix(".")
    # Names may hold any word of the grammar, so a reading with the known names is tried first.
    known = "|".join(re.escape(name) for name in sorted(models, key=len, reverse=True) if name in sentence) or "(?!)"
    for name in (f"(?-i:{known})", ".+?"):
        for kind, form in _FORMS:
            pattern = f"(?P<a>.+?) {form}".replace(">.+?)", f">{name})")
            if match := re.fullmatch(pattern + _SCOPE, sentence, re.IGNORECASE):
                return _build_statement(place, sentence, kind, match.groupdict(), models, bounds)
    raise InputError(f"{place}: cannot read {sentence!r}. {_EXAMPLES}")


def _build_statement(
    place: str, text: str, kind: Kind, parts: dict[str, str], models: Sequence[str], bounds: Bounds | None
) -> ParsedClaim:
    a, rivals = _find_model(place, parts["a"], models), []
    if (b := parts.get("b")) is not None:
        rivals = [name for name in models if name != a] if b.lower() in _EVERYONE else [_find_model(place, b, models)]
        if rivals in ([], [a]):
            raise InputError(f"{place}: {a} needs another model to be compared with.")
    amount = float(parts["amount"] or 0)
    if parts["unit"] == "%" and bounds not in ((0, 1), (0, 100)):
        raise InputError(f"{place}: a percentage needs scores from 0 to 1, or --bounds 0 100. Write a plain number.")
    amount /= 100 if parts["unit"] and bounds == (0, 1) else 1
    low, high = bounds or (-float("inf"), float("inf"))
    if not (0 <= amount < high - low if rivals else low <= amount <= high) or (kind == "within" and not amount):
        hint = " On a scale of 0 to 1, two points are '2 points' or '0.02'." if bounds == (0, 1) else ""
        raise InputError(f"{place}: the amount {parts['amount']} does not fit this claim and the scores' scale.{hint}")
    return ParsedClaim(
        text=text, place=place, kind=kind, a=a, rivals=rivals, amount=amount, every=parts["every"], one=parts["one"]
    )


def _find_model(place: str, name: str, models: Sequence[str]) -> str:
    if name not in models and (name := name.strip("\"'`")) not in models:
        raise InputError(f"{place}: there is no model named {name!r}. {suggest(name, models)}")
    return name


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES // 2**20} MB, which is too large for a file of claims.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the claims in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. The file of claims comes first, then the results.") from error
