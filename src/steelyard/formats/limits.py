"""Limits on what is read. They lie far above real files, and keep a broken one from taking all memory."""

from typing import Any

from steelyard.records.errors import InputError

MB = 2**20
LONGEST_LINE = 64 * MB
DEEPEST_NESTING = 200
MAX_COLUMNS = 50_000
MAX_CELLS = 500_000_000
MAX_SHEET_CELLS = 30_000_000
LARGEST_UNPACKED = 4096 * MB
# Past the first size, data may unpack to no more than this many times its packed size.
FREELY_UNPACKED, HIGHEST_RATIO = 256 * MB, 250


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > LARGEST_UNPACKED:
        raise InputError(f"{name} unpacks to more than the limit of {LARGEST_UNPACKED // MB:,} MB. Split it.")
    if unpacked > max(FREELY_UNPACKED, HIGHEST_RATIO * packed):
        raise InputError(
            f"{name} unpacks to more than {FREELY_UNPACKED // MB} MB and {HIGHEST_RATIO} times its packed size, "
            "which is over the limit. If it really holds results, unpack it first."
        )


def check_lines(name: str, data: bytes) -> None:
    start = 0
    while len(data) - start > LONGEST_LINE:
        end = data.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(f"{name}, line {line}: the line is longer than the limit of {LONGEST_LINE // MB} MB.")
        start = end + 1


def check_shape(name: str, rows: int, columns: int, most: int = MAX_CELLS) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns.")
    if rows * columns > most:
        raise InputError(f"{name} spans {rows:,} rows by {columns:,} columns, over the limit of {most:,} cells.")


def check_nesting(place: str, value: Any) -> None:
    level = [value]
    for _ in range(DEEPEST_NESTING):
        inside = (one.values() if isinstance(one, dict) else one for one in level)
        if not (level := [inner for values in inside for inner in values if isinstance(inner, dict | list)]):
            return
    raise too_deep(place)


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: the JSON is nested more deeply than the limit of {DEEPEST_NESTING} levels.")
