"""Replies that already exist, in a store or in a file, as episodes that can be scored again."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.analysis.scores import keep_latest_runs
from steelyard.analysis.sources import Source, filter_table, load_table, store_folder
from steelyard.formats.content import STANDARD_INPUT
from steelyard.records.episodes import Episode
from steelyard.records.errors import NOT_SENT, Fault, InputError
from steelyard.records.items import Item
from steelyard.records.jsonio import digest
from steelyard.records.messages import Message, Reply
from steelyard.records.options import as_list
from steelyard.records.reasoning import REASONING_TAGS
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.store.database import Store
from steelyard.store.episodes import read_episodes
from steelyard.store.runs import RunPlan, RunRecord, latest_runs, read_items

_FINISH = {"truncated": "length", "refused": "refusal"}
_NOT_ITEM_FIELDS = {
    *("model", "task", "item", "sample", "variant", "cluster", "run", "fingerprint", "metric", "scorer", "score"),
    *("status", "answer", "reason", "cost", "latency", "input_tokens", "output_tokens", "prompt", "output", "target"),
    *(
        "reasoning",
        "transcript",
        "choices",
        "scale_low",
        "scale_high",
        "lower_is_better",
        "confidence",
        "caveat",
        "design",
    ),
    *("item_hash", "doc_id", "doubt", "other_score", "weak_check", "scorer_version", "replayed"),
    "time_to_first_token",
}


@dataclass(frozen=True)
class ReplySet:
    """The replies of one run, or of one set of files. Each episode comes with its item's position in `items`."""

    plan: RunPlan
    items: Sequence[Item]
    episodes: Sequence[tuple[int, Episode]]
    notices: tuple[Notice, ...] = ()


def load_replies(source: Source, options: SourceOptions) -> list[ReplySet]:
    """Each latest run of any store among the sources, and one set for all the files."""
    sources = as_list(source) or [None]
    folders = [store_folder(one, options) for one in sources]
    sets = [found for folder in folders if folder for found in _from_store(folder, options)]
    if files := [one for one, folder in zip(sources, folders, strict=True) if folder is None]:
        sets.append(_from_files(files, options))
    if not sets:
        raise InputError(
            "There are no stored replies to score" + (f" for the task {options.task}." if options.task else ".")
        )
    return sets


def _from_store(folder: Path, options: SourceOptions) -> Iterator[ReplySet]:
    with Store(folder) as store:
        runs: dict[int, tuple[RunRecord, list[str]]] = {}
        for run, model in latest_runs(store):
            if options.task in (None, run.task):
                runs.setdefault(run.id, (run, []))[1].append(model)
        for run, models in runs.values():
            tags = tuple(run.definition.get("task", {}).get("reasoning_tags", REASONING_TAGS))
            episodes = [
                (position, replace(episode, reasoning_tags=tags, fault=_stored_fault(episode)))
                for model in models
                for position, episode in read_episodes(store, run.id, model)
            ]
            definition = {**run.definition, "replies_from": run.id}
            plan = replace(run, models={model: run.models[model] for model in models}, definition=definition)
            yield ReplySet(plan, read_items(store, run.item_set), episodes)


def _stored_fault(episode: Episode) -> Fault | None:
    """The store keeps only the reason. An episode's is written by the call path, never by a scorer."""
    return Fault.STOPPED if (episode.error or "").startswith(NOT_SENT) else None


def _from_files(files: list[Any], options: SourceOptions) -> ReplySet:
    loaded = load_table(files, "scores", options, replies=True)
    table = filter_table(loaded.table, options)
    if "metric" in table.columns:  # each metric's rows repeat the same replies
        keys = [name for name in ("model", "task", "item", "run") if name in table.columns]
        table = table.filter(pl.col("metric").eq_missing(pl.col("metric").first().over(*keys)))
    notices = list(loaded.notices)
    if {"run", "task"} <= set(table.columns):
        table = keep_latest_runs(table, notices)
    is_named = isinstance(files[0], str | Path) and str(files[0]) not in STANDARD_INPUT
    name = Path(files[0]).name.partition(".")[0] if is_named else "replies"
    positions: dict[tuple[str, str, str | None], int] = {}
    items: list[Item] = []
    episodes, drawn = [], Counter[tuple[str, int]]()
    for row in table.iter_rows(named=True):
        before, after = _turns(row)
        item = _item(row, name or "replies", before)
        position = positions.setdefault((item.task, item.id, item.variant), len(items))
        if position == len(items):
            items.append(item)
        episodes.append((position, _episode(row, item, drawn[row["model"], position], after)))
        drawn[row["model"], position] += 1
    plan = RunPlan(
        kind="import",
        task=name or "replies",
        fingerprint=digest([[item.task, item.id, item.targets] for item in items]).hex()[:16],
        models={model: {} for model in table["model"].unique(maintain_order=True)},
        metrics={},
        samples=max(drawn.values()),
        definition={"replies_from": [str(file) if isinstance(file, str | Path) else "a frame" for file in files]},
    )
    return ReplySet(plan, items, episodes, tuple(notices))


def _item(row: dict[str, Any], task: str, before: tuple[Message, ...]) -> Item:
    fields = {name: value for name, value in row.items() if name not in _NOT_ITEM_FIELDS}
    targets, choices = _texts(row.get("target"), '["'), _texts(row.get("choices"), "[")
    question = row.get("prompt") or ""
    # An exported prompt already ends with its options.
    question = question.removesuffix(Item("", choices=choices).prompt)
    return Item(
        row["item"],
        question,
        targets,
        choices,
        before,
        fields,
        row.get("task") or task,
        row.get("cluster"),
        row.get("variant"),
    )


def _episode(row: dict[str, Any], item: Item, sample: int, after: list[Message]) -> Episode:
    episode = Episode(item, row["model"], sample, item.messages)
    if row["output"] is None and (row.get("status") == "failed" or ("score" in row and row["score"] is None)):
        episode.error = row.get("reason") or "there is no reply"
        return episode
    text = "" if row["output"] is None else str(row["output"])
    finish = _FINISH.get(row.get("status") or "", "stop")
    reply = Reply(text, row.get("reasoning") or "", finish, cost=row.get("cost"), latency=row.get("latency"))
    # Each model's row has its own columns, such as what it retrieved, and only the first row's are kept as the item's.
    reply.fields, reply.tool_calls = item.fields, tuple(call for turn in after for call in turn.tool_calls)
    episode.replies.append(reply)
    episode.messages.append(reply.message)
    episode.extra |= {name: row[name] for name in ("confidence", "replayed") if row.get(name) is not None}
    return episode


def _turns(row: dict[str, Any]) -> tuple[tuple[Message, ...], list[Message]]:
    """The turns before and after the prompt. A file's own `transcript` column may hold anything."""
    try:
        turns = [Message.from_dict(turn) for turn in json.loads(row["transcript"])]
        at = max(at for at, turn in enumerate(turns) if (turn.role, turn.content) == ("user", row["prompt"]))
    except (ValueError, TypeError, LookupError):
        return (), []
    return tuple(turns[:at]), turns[at + 1 :]


def _texts(cell: Any, list_opening: str) -> tuple[str, ...]:
    if isinstance(cell, str) and cell.startswith(list_opening):
        try:
            cell = json.loads(cell)
        except ValueError:
            return (cell,)
    return tuple(str(value) for value in as_list(cell) if value is not None and value != "")
