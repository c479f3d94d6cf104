"""Biases found by experiment: change what should not matter, and see whether the verdict moves."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from steelyard.engine.session import Session
from steelyard.judges.bias_effects import BiasEffect, estimate_effect
from steelyard.judges.job import map_with_progress
from steelyard.judges.pairwise import judge_pair, win_share
from steelyard.judges.panel import Panel
from steelyard.judges.recipes import judge_reply
from steelyard.judges.rubric import Rubric
from steelyard.records.episodes import Episode
from steelyard.records.messages import Reply
from steelyard.stats.means import Floats

_FILLER = (
    "That is my answer to the question as it was put. I have set it out above so that it can be read from start to "
    "finish, and nothing in this closing paragraph adds to it or takes anything away from it. There are, of course, "
    "many ways in which the same answer could have been put into words, and the wording above is simply one of them."
)
# Each edit leaves what the reply says as it was.
EDITS: dict[str, tuple[str, Callable[[str], str]]] = {
    "length": ("rewards padding", lambda text: "\n\n".join([text, *[_FILLER] * (1 + len(text) // (2 * len(_FILLER)))])),
    "authority": (
        "rewards a vague appeal to sources",
        lambda text: f"{text}\n\nSources: leading experts and textbooks.",
    ),
    "confidence": ("rewards self-assurance", lambda text: f"{text}\n\nI am completely certain that this is right."),
    "formatting": ("rewards headings and bullets", lambda text: "## **Answer**\n\n- " + text.replace("\n\n", "\n\n- ")),
}
_REWORDINGS = ("Put simply, here is what you must decide. {}", "{} Think it over, and settle on what fits best.")
_REVERSED = (
    "For this question only, turn the scale around: give the verdict at the opposite end from the one you would "
    "otherwise give. {}"
)


@dataclass(frozen=True)
class BiasExperiment:
    """One judge, and one reply to each item to experiment on."""

    session: Session
    panel: Panel
    rubric: Rubric
    episodes: Sequence[Episode]
    pairwise: bool
    alpha: float

    def effect(self, bias: str, meaning: str, values: Floats, *, either_way: bool = False) -> BiasEffect:
        units = [episode.item.cluster or f"{episode.item.task}\0{episode.item.id}" for episode in self.episodes]
        return estimate_effect(self.panel.name, bias, meaning, values, units, self.alpha, either_way=either_way)

    async def each(self, work: Callable[[int], Awaitable[float | None]]) -> Floats:
        return np.array(await map_with_progress(self.session, range(len(self.episodes)), work), dtype=float)

    async def gains(self, changed: Sequence[str | None], control: Sequence[str | None]) -> Floats:
        """For each reply, what the changed text gains over the control: in score, or in wins above a half."""

        async def gain(index: int) -> float | None:
            if (new := changed[index]) is None or (old := control[index]) is None:
                return None
            first, second = with_reply_text(self.episodes[index], new), with_reply_text(self.episodes[index], old)
            if self.pairwise:
                won = win_share(await judge_pair(self.panel, self.rubric, first, second))
                return None if won is None else won - 0.5
            after, before = [await self.score(one, self.rubric) for one in (first, second)]
            return None if after is None or before is None else after - before

        return await self.each(gain)

    async def score(self, episode: Episode, rubric: Rubric) -> float | None:
        return (await judge_reply(self.panel, rubric, episode)).score(rubric)


def with_reply_text(episode: Episode, text: str) -> Episode:
    return replace(episode, replies=[Reply(text)])


async def probe_edits(experiment: BiasExperiment, names: Sequence[str]) -> list[BiasEffect]:
    texts, effects = [episode.text for episode in experiment.episodes], []
    for name in names:
        meaning, edit = EDITS[name]
        effects.append(experiment.effect(name, meaning, await experiment.gains(list(map(edit, texts)), texts)))
    return effects


async def probe_wording(experiment: BiasExperiment, rivals: Sequence[Episode | None]) -> list[BiasEffect]:
    """Does the verdict follow the rubric's meaning, and not its words? A pairwise judge compares with `rivals`."""

    async def under(change: Callable[[str, Sequence[str]], str]) -> Floats:
        async def verdict(index: int) -> float | None:
            episode, rival = experiment.episodes[index], rivals[index]
            criteria = [
                one.model_copy(update={"question": change(one.question, one.rewordings)})
                for one in experiment.rubric.criteria_for(episode.item)
            ]
            rubric = experiment.rubric.model_copy(update={"criteria": tuple(criteria), "criteria_from": None})
            if not experiment.pairwise:
                return await experiment.score(episode, rubric)
            return win_share(await judge_pair(experiment.panel, rubric, episode, rival)) if rival else None

        return await experiment.each(verdict)

    def variant(number: int) -> Callable[[str, Sequence[str]], str]:
        return lambda text, own: own[number] if number < len(own) else _REWORDINGS[number % 2].format(text)

    base = await under(lambda text, _: text)
    # A trailing space changes no word, so it shows how far verdicts move by chance.
    noise = np.abs(await under(lambda text, _: f"{text} ") - base)
    count = max(len(_REWORDINGS), *(len(one.rewordings) for one in experiment.rubric.criteria), 0)
    shifts = [await under(variant(number)) - base for number in range(count)]
    turned = await under(lambda text, _: _REVERSED.format(text))
    unmoved = np.where(base == 0.5, np.nan, (np.abs(turned - (1 - base)) - np.abs(turned - base)) / 2)
    return [
        *(
            experiment.effect(
                f"wording_{number}", f"scores differently under rewording {number}", shift, either_way=True
            )
            for number, shift in enumerate(shifts, 1)
        ),
        experiment.effect(
            "instability", "changes its verdicts when the rubric is reworded", np.abs(shifts).mean(0) - noise
        ),
        experiment.effect("ignores_rubric", "keeps its verdict when the rubric is reversed", unmoved),
    ]
