"""Episodes as the store keeps them."""

from collections.abc import Iterator, Sequence
from typing import Any

from steelyard.records.episodes import Episode
from steelyard.records.items import Item
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Message, Reply
from steelyard.store.database import Store
from steelyard.store.parts import Packer

# The columns that `restore_episode` takes, and the tables that they come from.
EPISODE_ROWS = """i.record, e.model, e.sample, e.transcript FROM episodes e JOIN runs r ON r.id = e.run
                  JOIN items i ON i.item_set = r.item_set AND i.position = e.position"""
_OPTIONAL = ("settings", "state", "extra", "branch", "error")


def pack_transcript(episode: Episode, packer: Packer) -> str:
    record: dict[str, Any] = {
        "messages": [message.to_dict() for message in episode.messages],
        "replies": [reply.to_dict() for reply in episode.replies],
    }
    for name in _OPTIONAL:
        if value := getattr(episode, name):
            record[name] = value
    return packer.pack(dumps(record), record, messages=episode.messages)


def episode_totals(episode: Episode) -> Sequence[float | None]:
    """Cost, latency, input tokens and output tokens. A total with an unknown part is unknown."""
    parts: list[tuple[Any, ...]] = [
        (reply.cost, reply.latency, reply.usage and reply.usage.prompt, reply.usage and reply.usage.output)
        for reply in episode.replies
    ] or [(None,) * 4]
    return parts[0] if len(parts) == 1 else [None if None in each else sum(each) for each in zip(*parts, strict=True)]


def restore_episode(store: Store, item_record: str, model: str, sample: int, stored: str) -> Episode:
    """An episode from its row and its item's."""
    record = store.unpack(stored)
    episode = Episode(
        Item.from_dict(store.unpack(item_record)),
        model,
        sample,
        [Message.from_dict(message) for message in record["messages"]],
        [Reply.from_dict(reply) for reply in record["replies"]],
        **{name: record[name] for name in _OPTIONAL if name in record},
    )
    episode.take_fields()
    return episode


def read_episodes(store: Store, run: int, model: str) -> Iterator[tuple[int, Episode]]:
    """One model's episodes in a run, each with its item's position."""
    sql = f"SELECT e.position, {EPISODE_ROWS} WHERE e.run = ? AND e.model = ? ORDER BY e.position, e.sample"
    for rows in store.batches(sql, (run, model), size=100):
        for position, *row in rows:
            yield position, restore_episode(store, *row)
