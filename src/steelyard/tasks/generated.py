"""What generated tasks share: seeded random streams, and names of the form `NAME,knob=value`."""

import hashlib
import random
from collections.abc import Iterable

from pydantic import Field

from steelyard.models.config import Whole
from steelyard.records.errors import InputError
from steelyard.records.jsonio import dumps
from steelyard.records.options import parse_pairs
from steelyard.records.validation import Section

MAX_ITEMS = 100_000


class Knobs(Section):
    """A generator's settings. Subclass it, and read a user's with `records.validation.validate`."""

    items: Whole = Field(default=50, ge=1, le=MAX_ITEMS)
    seed: Whole = Field(default=0, ge=0)


def stream(*key: object) -> random.Random:
    """The random stream for a key such as (name, version, seed, index, part).

    It is the same in every process, so item 7 does not depend on how many items are drawn, or where.
    """
    return random.Random(int.from_bytes(hashlib.sha256(dumps(key)).digest()))


def parse_name(text: str) -> tuple[str, dict[str, str]]:
    """Split `NAME,knob=value,...`. The values stay text, for a `Knobs` class to read."""
    name, *settings = text.split(",")
    return name.strip(), parse_knobs(settings, text)


def parse_knobs(settings: Iterable[str], place: str) -> dict[str, str]:
    knobs: dict[str, str] = {}
    for key, value in parse_pairs(settings, place, "knob=value, such as items=50"):
        if not (value := value.strip()):
            raise InputError(f"{place}: {key} has no value.")
        if (key := key.replace("-", "_")) in knobs:
            raise InputError(f"{place}: {key} is given twice.")
        knobs[key] = value
    return knobs
