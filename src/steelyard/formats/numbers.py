"""Numbers as people write them: 0,85, 85%, TRUE, pass."""

import math
import re
import unicodedata

import polars as pl

from steelyard.formats.frames import as_text
from steelyard.formats.headers import clean_text
from steelyard.formats.sheet import Sheet

REFUSALS = ("refusal", "refused", "not attempted", "not_attempted")
_WORDS: dict[str, float | None] = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "correct", "right", "success", "✓", "✔", "✅"], 1.0),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "incorrect", "wrong", "failure", "✗", "✘", "❌"], 0.0),
    **dict.fromkeys(["correct answer", "correct_answer", "right answer", "solved", "resolved"], 1.0),
    **dict.fromkeys(
        ["incorrect answer", "incorrect_answer", "wrong answer", "wrong_answer", "unsolved", "unresolved"], 0.0
    ),
    **dict.fromkeys(REFUSALS, 0.0),
    **dict.fromkeys(["wahr", "vrai", "verdadero", "vero"], 1.0),
    **dict.fromkeys(["falsch", "faux", "falso"], 0.0),
    **dict.fromkeys(["", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "error"]),
}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
_COMMA_DECIMAL = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+(e[-+]?\d+)?", re.ASCII)
_COMMA_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.ASCII)
_POINT_GROUPS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+", re.ASCII)


def read_numbers(sheet: Sheet, name: str, mark: str | None = None, label: str = "") -> pl.Series:
    """A column as finite numbers, with null for what is absent. `mark` is the decimal mark, if the user gave it."""
    column, label = sheet.frame[name], label or name
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        column = as_text(column)
    values = _zeros_and_ones(column)
    if values is None:
        values = column.cast(pl.Float64, strict=False)
        if values.null_count() > column.null_count() or (mark == "comma" and column.dtype == pl.String):
            values = _from_text(sheet, column, label, mark)
    if not column.dtype.is_integer() and not values.is_finite().all():
        if (infinite := values.is_infinite()).any():
            written = column.filter(infinite)[0]
            raise sheet.error(infinite, f"the {label} {written!r} is not a finite number. Leave it blank if unknown.")
        values = values.fill_nan(None)
    return values


def numeric_share(column: pl.Series) -> float:
    """The share of a column's first filled cells that could be scores. NaN if none is filled."""
    cells = [_bare(text) for text in as_text(column.drop_nulls().head(200)).drop_nulls()]
    filled = [text for text in cells if _WORDS.get(text, 0) is not None]
    forms = (_PLAIN, _COMMA_DECIMAL, _COMMA_GROUPS)
    good = sum(text in _WORDS or any(form.fullmatch(text.removesuffix("%")) for form in forms) for text in filled)
    return good / len(filled) if filled else float("nan")


def loose_number(text: str, *, words: bool = True) -> float | None:
    """A cell's likeliest number, for a first look that refuses nothing. `words` lets 'pass' be 1."""
    bare = _bare(text)
    if bare in _WORDS:
        return _WORDS[bare] if words else None
    if share := re.fullmatch(r"(\d{1,15}) ?(?:/|of) ?([1-9]\d{0,14})", bare):
        return int(share[1]) / int(share[2])
    try:
        value = _number(bare, "point" if _COMMA_GROUPS.fullmatch(bare) or "," not in bare else "comma")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def loose_numbers(column: pl.Series, *, words: bool = True) -> pl.Series:
    """`loose_number` of every cell."""
    texts = as_text(column)
    plain = texts.cast(pl.Float64, strict=False)
    rest = {text: loose_number(text, words=words) for text in texts.filter(plain.is_null()).drop_nulls().unique()}
    values = plain.fill_null(texts.replace_strict(rest, default=None, return_dtype=pl.Float64)) if rest else plain
    return values.set(~values.is_finite().fill_null(False), None)


def _zeros_and_ones(column: pl.Series) -> pl.Series | None:
    """The usual scores, which are much quicker to compare than to parse."""
    if column.dtype != pl.String or not column.head(100).is_in(["0", "1"]).all():
        return None
    ones = column == "1"
    return ones.cast(pl.Float64) if (ones | (column == "0")).all() else None


def _bare(text: str) -> str:
    plain = unicodedata.normalize("NFKC", clean_text(text)).casefold().replace("−", "-").replace("\ufe0f", "")
    plain = re.sub(r"(?<=\d)[ '’](?=\d{3}(?!\d))| (?=%$)|^[$€£] ?(?=\d)| ?[$€£]$", "", plain)
    return plain.removesuffix(".") if plain[:1].isalpha() else plain


def _from_text(sheet: Sheet, column: pl.Series, label: str, mark: str | None) -> pl.Series:
    written = {text: _bare(text) for text in column.drop_nulls().unique(maintain_order=True)}
    mark = mark or _decimal_mark([bare.removesuffix("%") for bare in written.values()])
    meanings = {}
    for text, bare in written.items():
        try:
            meanings[text] = _WORDS[bare] if bare in _WORDS else _number(bare, mark)
        except ValueError as error:
            is_label = label == "score" and bare[:1].isalpha()
            advice = " If it is a label, --score-labels says what each is worth." if is_label else ""
            raise sheet.error(column == text, f"the {label} {text[:60]!r} {error}{advice}") from None
    if percents := [text for text, bare in written.items() if bare.endswith("%")]:
        for text, value in meanings.items():
            if value is not None and value > 1 and not written[text].endswith("%"):
                cause = f"the {label} {text!r} has no % sign, but {percents[0]!r} has. Write them all one way."
                raise sheet.error(column == text, cause)
    for note, seen in (("decimal commas", mark == "comma"), (f"{label} in percent, so 85% is 0.85", percents)):
        if seen and note not in sheet.notes:
            sheet.notes.append(note)
    return column.replace_strict(meanings, default=None, return_dtype=pl.Float64)


def _decimal_mark(cells: list[str]) -> str | None:
    """The mark that the column's own unambiguous cells show, if they agree."""
    comma = any(_COMMA_DECIMAL.fullmatch(text) and not _COMMA_GROUPS.fullmatch(text) for text in cells)
    grouped = any(_COMMA_GROUPS.fullmatch(text) and not _COMMA_DECIMAL.fullmatch(text) for text in cells)
    point = any("." in text and _PLAIN.fullmatch(text) and not _POINT_GROUPS.fullmatch(text) for text in cells)
    if comma:
        return "mixed" if point or grouped else "comma"
    return "point" if grouped else None


def _number(bare: str, mark: str | None) -> float:
    text = bare.removesuffix("%")
    as_decimal, as_groups = _COMMA_DECIMAL.fullmatch(text), _COMMA_GROUPS.fullmatch(text)
    if as_decimal and as_groups and mark not in ("comma", "point"):
        raise ValueError(
            f"could be {text.replace(',', '.')} or {text.replace(',', '')}. "
            "Say which with --decimal-mark comma or --decimal-mark point."
        )
    if mark == "comma" and _POINT_GROUPS.fullmatch(text):
        raise ValueError("has a point among decimal commas, so it could be thousands. Write it without the point.")
    if as_groups and not (as_decimal and mark == "comma"):
        text = text.replace(",", "")
    elif as_decimal and mark != "point":
        text = text.replace(".", "").replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise ValueError("is not a finite number, a percentage, true/false, pass/fail or yes/no. Correct or blank it.")
    # Shifting the point gives exactly the number that 0.857 would, which dividing 85.7 by 100 does not.
    return (float(text) / 100 if "e" in text else float(f"{text}e-2")) if bare.endswith("%") else float(text)
