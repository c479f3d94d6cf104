"""Hold the conversation that an item's `turns` column scripts."""

from steelyard.records.episodes import Episode
from steelyard.tasks.rendering import read_turns
from steelyard.tasks.solvers import generate


async def converse(episode: Episode) -> None:
    """The first turn is the item's prompt. Each turn gets one reply, so turn N's is `episode.replies[N]`."""
    await generate(episode)
    for turn in read_turns(episode.item.fields, f"Item {episode.item.id}")[1:]:
        await episode.ask(turn["user"])
