"""The base of every result: it prints, turns into JSON and draws."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from steelyard.records.display import Block
from steelyard.records.errors import InputError
from steelyard.records.plugins import Registry

# The views lie in a higher layer, so a result finds them by name.
RENDERERS = Registry(
    "renderer",
    {
        "text": "steelyard.views.terminal:as_text",
        "page": "steelyard.views.html:save_page",
        "notebook": "steelyard.views.html:notebook_html",
        "charts": "steelyard.views.charts:save_charts",
        "markdown": "steelyard.views.markdown:as_markdown",
        "comment": "steelyard.views.markdown:as_comment",
        "latex": "steelyard.views.latex:as_latex",
        "junit": "steelyard.views.junit:as_junit",
    },
)

SCHEMA_VERSION = 1

# Field metadata for what Python callers get and JSON does not, such as a table of scores.
NOT_IN_JSON = {"json": False}

# The code of a notice that only says how a column was found. A result lists it under `inferred`, not as a warning.
INFERRED = "inferred"


@dataclass(frozen=True)
class Notice:
    """A warning: a stable `code` for programs and a `message` for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Check:
    """One test of a result, as a CI system lists it."""

    group: str
    name: str
    finding: str
    failed: bool
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """Subclasses add fields, and give `conclusion` and `blocks`; every view follows from those."""

    method: str
    alpha: float = 0.05
    warnings: tuple[Notice, ...] = ()
    inferred: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if found := [notice.message for notice in self.warnings if notice.code == INFERRED]:
            object.__setattr__(self, "inferred", tuple(dict.fromkeys([*self.inferred, *found])))
            object.__setattr__(self, "warnings", tuple(one for one in self.warnings if one.code != INFERRED))

    @property
    def conclusion(self) -> str:
        """What the evidence supports, in a plain sentence or two."""
        raise NotImplementedError

    def blocks(self) -> list[Block]:
        """The tables, charts and notes that back the conclusion."""
        return []

    def leading_blocks(self) -> Iterable[Block]:
        """The first of its `blocks`, if they are to stay in sight where the rest are folded."""
        return ()

    def ci_tests(self) -> list[Check]:
        """What JUnit lists for it."""
        return [Check("steelyard", "result", self.conclusion, bool(self.exit_status))]

    @property
    def exit_status(self) -> int:
        """0 done, 1 a gate did not pass, 3 calls are missing."""
        return 0

    def __bool__(self) -> bool:
        """False only if a gate did not pass, so that `assert` can stand for one."""
        return self.exit_status != 1

    def to_dict(self) -> dict[str, Any]:
        """Exactly what `--json` prints."""
        return {"schema_version": SCHEMA_VERSION, "conclusion": self.conclusion, **_record(self)}

    def __str__(self) -> str:
        return str(RENDERERS.load("text")(self))

    def save_html(self, path: Path | str) -> None:
        """Write one page that needs no other file and no network."""
        RENDERERS.load("page")(self, Path(path))

    def save_charts(self, folder: Path | str) -> list[Path]:
        """Write each chart as an SVG file, and return the files."""
        return list(RENDERERS.load("charts")(self.blocks(), Path(folder)))

    def _repr_html_(self) -> str:
        return str(RENDERERS.load("notebook")(self))


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"--alpha must lie between 0 and 1, such as 0.05; it is {alpha}.")


def finite(value: Any) -> float | None:
    """A plain float, or None for NaN and infinity."""
    return float(value) if value is not None and math.isfinite(value) else None


def jsonable(value: Any) -> Any:
    """Strict JSON data from dataclasses, arrays and containers, with null for what is not finite."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return finite(value)
    if is_dataclass(value):
        return _record(value)
    if isinstance(value, Mapping):
        return {str(key): jsonable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(inner) for inner in value]
    return jsonable(value.tolist()) if hasattr(value, "tolist") else str(value)


def _record(value: Any) -> dict[str, Any]:
    return {name: jsonable(getattr(value, name)) for name in _json_fields(value.__class__)}


@cache
def _json_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.metadata.get("json", True)]
