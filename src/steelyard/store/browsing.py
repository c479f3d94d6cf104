"""Find stored replies a page at a time. No search reads more than a window of them, whatever the store's size."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, suggest
from steelyard.records.jsonio import dumps
from steelyard.store.database import Store
from steelyard.store.episodes import EPISODE_ROWS, restore_episode
from steelyard.store.parts import REFERENCE
from steelyard.store.runs import RunRecord

# The most replies that one search reads. It then says where the next one should go on.
WINDOW = 10_000

OUTCOMES = {
    "wrong": "s.score BETWEEN {low} AND {high} AND s.score != {best}",
    "right": "s.score = {best}",
    "unparsed": "s.status = 'unparsed'",
    "truncated": "s.status = 'truncated'",
    "refused": "s.status = 'refused'",
    "missing": "s.score IS NULL",
}
ModelInRun = tuple[RunRecord, str]
_ITEM_COLUMNS = ("item", "task", "cluster", "variant")
# SQLite joins in the order written after CROSS JOIN, so the walk follows the items and can stop early.
_REPLIES = """items i CROSS JOIN episodes e ON e.run = ? AND e.model IN (SELECT value FROM json_each(?))
              AND e.position = i.position LEFT JOIN scores s ON s.episode = e.id AND s.metric = ?"""


@dataclass(frozen=True)
class StoredMetric:
    """A metric of a run. One that declares no scale is read on 0 to 1, and is neither right nor wrong beyond."""

    name: str
    bounds: tuple[float, float] | None = None
    lower_is_better: bool = False
    is_mean: bool = True

    @classmethod
    def of(cls, run: RunRecord, name: str) -> "StoredMetric":
        owners = (about for owner, about in run.metrics.items() if name.startswith(f"{owner}."))
        about = run.metrics.get(name) or next(owners, {})
        bounds = about.get("bounds")
        scale = (float(bounds[0]), float(bounds[1])) if bounds else None
        return cls(name, scale, bool(about.get("lower_is_better")), "combine" not in about)

    @property
    def scale(self) -> tuple[float, float]:
        return self.bounds or (0.0, 1.0)

    @property
    def best(self) -> float:
        return self.scale[not self.lower_is_better]

    def grade(self, score: float | None) -> str:
        worst = self.scale[self.lower_is_better]
        return {None: "missing", self.best: "right", worst: "wrong"}.get(score, "partial")


@dataclass(frozen=True)
class Search:
    """Items with a reply of `model` (or any) that has the `outcome` and holds the `text`, where `column` is `value`."""

    metric: StoredMetric
    model: str = ""
    outcome: str = ""
    text: str = ""
    column: str = ""
    value: str = ""


@dataclass(frozen=True)
class ReplyScore:
    """How one reply was scored."""

    reply: int
    position: int
    model: str
    sample: int
    score: float | None
    status: str | None
    answer: str | None


@dataclass(frozen=True)
class SearchPage:
    """Each hit is an item's position and a reply's id. `rest` is where the next search starts, or None."""

    hits: list[tuple[int, int]]
    rest: int | None


@dataclass(frozen=True)
class StoredReply:
    """`scores` has each metric's row: its score, status, answer, reason and extra columns."""

    id: int
    run: int
    position: int
    episode: Episode
    spent: dict[str, Any]
    scores: dict[str, dict[str, Any]]


def run_metrics(store: Store, run: RunRecord) -> list[str]:
    """The declared metrics in order, with a scorer that gave several replaced by those."""
    sql = "SELECT DISTINCT metric FROM scores WHERE episode IN (SELECT id FROM episodes WHERE run = ? LIMIT 100)"
    seen = sorted(name for (name,) in store.query(sql, (run.id,)))
    named = [part for name in run.metrics for part in [one for one in seen if one.startswith(f"{name}.")] or [name]]
    return list(dict.fromkeys([*named, *(name for name in seen if name not in run.metrics)])) or ["score"]


def item_columns(store: Store, run: RunRecord) -> dict[str, str]:
    """The columns that a run's items can be filtered by, each with its SQL."""
    tags = json.loads(store.query("SELECT tags FROM item_sets WHERE id = ?", (run.item_set,))[0][0])
    own = {name: f"json_extract(i.tags, '$[{index}]')" for index, name in enumerate(tags) if name not in _ITEM_COLUMNS}
    return {name: f"i.{name}" for name in _ITEM_COLUMNS} | own


def distinct_items(store: Store, run: RunRecord) -> int:
    """A run's items, each counted once however many variants it has. This reads them all, so keep the answer."""
    sql = "SELECT count(*) FROM (SELECT DISTINCT {} FROM items WHERE item_set = ?)"
    # Ids that never repeat are counted from their index alone.
    if store.query(sql.format("item"), (run.item_set,))[0][0] == run.items:
        return run.items
    return int(store.query(sql.format("item, task"), (run.item_set,))[0][0])


def find_items(
    store: Store, run: RunRecord, search: Search, start: int, most: int, *, backwards: bool = False
) -> SearchPage:
    """Up to `most` matching items, from the position `start` on."""
    models = [search.model] if search.model else list(run.models)
    conditions, values = _conditions(store, run, search)
    by_id = search.column == "item" and bool(search.value)
    span = run.items if by_id else max(WINDOW // max(len(models) * run.samples, 1), most + 1)
    low, high = (start - span + 1, start) if backwards else (start, start + span - 1)
    # The plus sign makes SQLite look an id up in its own index.
    position = "+i.position" if by_id else "i.position"
    sql = f"""SELECT i.position, min(e.id) FROM {_REPLIES} WHERE i.item_set = ? AND {position} BETWEEN ? AND ?
              {conditions} GROUP BY {position} ORDER BY {position} {"DESC" if backwards else ""} LIMIT ?"""
    given = (run.id, json.dumps(models), search.metric.name, run.item_set, low, high, *values, most + 1)
    return _page(store.query(sql, given), most, low - 1 if backwards else high + 1, run)


def find_disagreements(
    store: Store, a: ModelInRun, b: ModelInRun, metric: StoredMetric, winner: str, start: int, most: int
) -> SearchPage:
    """Items on which two models' mean scores differ, as positions in a's run and in b's. `winner` is a, b or blank."""
    mean = """(SELECT avg(s.score) FROM episodes e JOIN scores s ON s.episode = e.id AND s.metric = ?
               WHERE e.run = ? AND e.model = ? AND e.position = {}.position)"""
    gap = f"({mean.format('i')} - {mean.format('j')}) * {-1 if metric.lower_is_better else 1}"
    test = {"a": f"{gap} > 1e-9", "b": f"{gap} < -1e-9"}.get(winner, f"abs({gap}) > 1e-9")
    end = start + max(WINDOW // (a[0].samples + b[0].samples), most + 1)
    sql = f"""SELECT i.position, j.position FROM items i CROSS JOIN items j
              ON j.item_set = ? AND j.item = i.item AND j.task = i.task AND j.variant IS i.variant
              WHERE i.item_set = ? AND i.position >= ? AND i.position < ? AND {test} ORDER BY i.position LIMIT ?"""
    sides = [value for run, model in (a, b) for value in (metric.name, run.id, model)]
    return _page(store.query(sql, (b[0].item_set, a[0].item_set, start, end, *sides, most + 1)), most, end, a[0])


def read_scores_at(
    store: Store, run: RunRecord, models: Sequence[str], metric: StoredMetric, positions: Sequence[int]
) -> list[ReplyScore]:
    sql = f"""SELECT e.id, e.position, e.model, e.sample, s.score, s.status, s.answer FROM {_REPLIES}
              WHERE i.item_set = ? AND i.position IN (SELECT value FROM json_each(?)) ORDER BY e.model, e.sample"""
    given = (run.id, json.dumps(list(models)), metric.name, run.item_set, json.dumps(list(positions)))
    return [ReplyScore(*row) for row in store.query(sql, given)]


def read_reply(store: Store, reply: int) -> StoredReply:
    spent, scored = ("cost", "latency", "input_tokens", "output_tokens"), ("score", "status", "answer", "reason")
    sql = f"SELECT e.run, e.position, {', '.join(spent)}, {EPISODE_ROWS} WHERE e.id = ?"
    if not (rows := store.query(sql, (reply,))):
        raise InputError(f"There is no reply {reply} in these results.")
    run, position, *stored = rows[0]
    sql = f"SELECT metric, extra, {', '.join(scored)} FROM scores WHERE episode = ?"
    scores = {
        metric: {"extra": json.loads(extra or "{}"), **dict(zip(scored, row, strict=True))}
        for metric, extra, *row in store.query(sql, (reply,))
    }
    episode = restore_episode(store, *stored[4:])
    return StoredReply(reply, run, position, episode, dict(zip(spent, stored[:4], strict=True)), scores)


def _page(rows: list[Any], most: int, beyond: int, run: RunRecord) -> SearchPage:
    rest = rows[most][0] if len(rows) > most else beyond
    return SearchPage(rows[:most], rest if 0 <= rest < run.items else None)


def _conditions(store: Store, run: RunRecord, search: Search) -> tuple[str, list[str]]:
    conditions, values = [], []
    if search.column and search.value:
        columns = item_columns(store, run)
        if search.column not in columns:
            raise InputError(f"These items have no column {search.column!r}. {suggest(search.column, columns)}")
        conditions.append(f"{columns[search.column]} = ?")
        values.append(search.value)
    if search.outcome:
        if search.outcome not in OUTCOMES:
            raise InputError(f"There is no outcome {search.outcome!r}. {suggest(search.outcome, OUTCOMES)}")
        low, high = search.metric.scale
        conditions.append(OUTCOMES[search.outcome].format(low=low, high=high, best=search.metric.best))
    if search.text:
        store.connection.create_function("says", 2, partial(_transcript_contains, store), deterministic=True)
        # LIKE is a quick first sieve on the stored JSON, but it folds the case of ASCII letters only.
        sieve = _pattern(dumps(search.text).decode()[1:-1]) if search.text.isascii() else "%"
        fields = " OR ".join(f"{field} LIKE ? ESCAPE '|'" for field in ("i.item", "s.answer", "s.reason"))
        says = "says(e.transcript, ?)"
        conditions.append(f"({fields} OR (e.transcript LIKE ? ESCAPE '|' OR instr(e.transcript, ?)) AND {says})")
        values += [*[_pattern(search.text)] * 3, sieve, REFERENCE, search.text.casefold()]
    return "".join(f" AND {condition}" for condition in conditions), values


def _pattern(text: str) -> str:
    return "%" + text.replace("|", "||").replace("%", "|%").replace("_", "|_") + "%"


def _transcript_contains(store: Store, transcript: str, wanted: str) -> bool:
    """Whether the text is in what was said, and not just in the keys or the pictures around it."""
    for message in store.unpack(transcript)["messages"]:
        calls = (f"{call['name']} {call['arguments']}" for call in message.get("tool_calls", ()))
        if any(wanted in text.casefold() for text in (message["content"], message.get("reasoning", ""), *calls)):
            return True
    return False
