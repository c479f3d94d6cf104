"""Turn a file's bytes into UTF-8."""

import codecs
import json

from steelyard.records.errors import InputError
from steelyard.records.results import Notice


def to_utf8(data: bytes, name: str, encoding: str | None = None) -> tuple[bytes, str]:
    """The bytes as UTF-8 with no byte-order mark, and the encoding that they had. `encoding` is the user's."""
    if encoding is not None:
        try:
            decoded = data.removeprefix(codecs.BOM_UTF8).decode(encoding)
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(f"{name}, line {line}: this is not {encoding} text. Name another encoding.") from error
        except (LookupError, ValueError) as error:
            advice = "Try one such as utf-8, cp1251 or gbk."
            raise InputError(f"There is no encoding named {encoding!r}. {advice}") from error
        return decoded.removeprefix("\ufeff").encode(errors="replace"), encoding
    from bs4.dammit import UnicodeDammit

    # Latin-1 takes any bytes, so the library never gets as far as a detector that happens to be installed.
    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252", "iso-8859-1"])
    found = text.original_encoding or "utf-8"
    return text.markup if found == "utf-8" else (text.unicode_markup or "").encode(), found


def encoding_notices(name: str, encoding: str) -> tuple[Notice, ...]:
    """The warning for a file that was decoded with no word from the user, if it is not Unicode."""
    if encoding.startswith("utf"):
        return ()
    message = (
        f"{name} is not Unicode, and was read as {encoding}. If its letters come out wrong, name its encoding, such "
        "as cp1251, gbk or shift-jis, with --encoding (in a task file, `encoding:`)."
    )
    return (Notice("guessed_encoding", message),)
