"""Keep true ratings out of the judge's prompt. The file readers would take a column named `gold` as the target."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.engine.replies import ReplySet
from steelyard.formats.headers import columns_for, fold_name
from steelyard.formats.rows import read_frame
from steelyard.records.errors import InputError
from steelyard.records.items import Item
from steelyard.records.jsonio import digest
from steelyard.records.results import Notice

# The field that a column gets when it is taken back from the targets.
GOLD_FIELD = "gold"


def became_target(column: str, replies: ReplySet, files: Sequence[Any]) -> bool:
    """Whether the reader made this column of the files into the items' targets."""
    if not columns_for([column], "target") or any(column in item.fields for item in replies.items):
        return False
    found = _target_columns(files)
    return fold_name(column) in map(fold_name, found) if found else any(item.targets for item in replies.items)


def move_targets_to_gold(replies: ReplySet) -> ReplySet:
    """The replies with their targets moved to the field `GOLD_FIELD`, and the next likeliest column as the target."""

    def moved(item: Item) -> Item:
        other = next((item.fields[name] for name in columns_for(item.fields, "target")), None)
        fields = {**item.fields, GOLD_FIELD: item.targets[0] if item.targets else None}
        return replace(item, targets=() if other in (None, "") else (str(other),), fields=fields)

    return replace(
        replies,
        plan=replace(replies.plan, fingerprint=digest([replies.plan.fingerprint, GOLD_FIELD]).hex()[:16]),
        items=[moved(item) for item in replies.items],
        episodes=[(place, replace(episode, item=moved(episode.item))) for place, episode in replies.episodes],
    )


def warn_if_gold_shown(replies: ReplySet, files: Sequence[Any]) -> list[Notice]:
    """A warning if the targets are numbers from a column named `gold`, which elsewhere holds true ratings."""
    targets = [target for item in replies.items for target in item.targets]
    if not targets or not all(target.strip().lstrip("-").replace(".", "", 1).isdecimal() for target in targets):
        return []
    return [
        Notice(
            "gold_as_reference",
            f"The numbers in the column {name} were shown to the judge as the reference answer. If they are true "
            f"ratings, give --gold {name}, which hides them. If they are answers, name the column target.",
        )
        for name in _target_columns(files)
        if fold_name(name) == GOLD_FIELD
    ]


def _target_columns(files: Sequence[Any]) -> list[str]:
    """The column that each table's targets come from. A folder, a log or standard input does not tell."""
    found: list[str] = []
    for one in files:
        with suppress(InputError):
            table = read_frame(Path(one)) if isinstance(one, str | Path) and Path(one).is_file() else one
            found += columns_for(map(str, getattr(table, "columns", ())), "target")[:1]
    return list(dict.fromkeys(found))
