"""Does a team pool what only one of its members knows? After HiddenBench."""

import random
import re
from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from steelyard.agents.answers import read_chosen_option
from steelyard.agents.channel import Channel, Network
from steelyard.agents.spec import Data, EnvironmentSpec, MetricSpec, Policy, World
from steelyard.engine.blocking import gather_or_cancel
from steelyard.models.config import Whole
from steelyard.records.episodes import Episode
from steelyard.records.items import Item
from steelyard.records.messages import Message, Reply, Request
from steelyard.tasks.generated import Knobs, stream

_SITES = ("Alder", "Brook", "Cliff", "Dune", "Fern", "Grove", "Heath", "Marsh", "Ridge", "Vale")
_HAZARDS = ("asbestos", "radon", "subsidence", "flooding", "termites", "mould", "sinkholes", "landslides", "arsenic")
_VOTE = 'Which site should be chosen? End with "Answer:" and its name.'
_SPEAK = "Write a short message to the other members."


class ProfileKnobs(Knobs, Network):
    """With `list_first`, members are told to start by listing what they know."""

    agents: Whole = Field(default=4, ge=2, le=len(_HAZARDS))
    list_first: bool = False


def make_spec() -> EnvironmentSpec:
    return EnvironmentSpec(
        summary="A team must pool its private facts. Compared with lone members, and with one who knows all.",
        after="HiddenBench",
        knobs=ProfileKnobs,
        draw=_draw,
        play=_run_episode,
        measures=(
            *(MetricSpec(name) for name in ("success", "alone", "full_information", "facts_shared")),
            MetricSpec("gap", (-1, 1), lower_is_better=True),
        ),
        oracle=_member_policy(shares=True, rank=0),
        shortcuts={
            "keeping silent": (_member_policy(shares=False, rank=0), 0.5),
            "a silent contrarian": (_member_policy(shares=False, rank=-1), 0.5),
        },
        version=2,
    )


def _draw(rng: random.Random, knobs: ProfileKnobs, index: int) -> World:
    """Each private fact rules out one site. The survivor is equally often of each rank."""
    sites = rng.sample(_SITES, knobs.agents + 1)
    ratings = dict(zip(sites, sorted(rng.sample(range(55, 99), len(sites)), reverse=True), strict=True))
    best = rng.choice(sites)
    hazards = rng.sample(_HAZARDS, knobs.agents)
    unsafe = rng.sample([site for site in sites if site != best], knobs.agents)
    facts = [f"A survey found {hazard} at {site}." for hazard, site in zip(hazards, unsafe, strict=True)]
    listed = " ".join(f"{site} is rated {ratings[site]}." for site in sorted(sites))
    prompt = (
        "A committee must choose a site for a school: the best rated one that has no known hazard. "
        f"Members may have read different reports. {listed}"
    )
    data = {"sites": sites, "best": best, "facts": facts, "hazards": hazards}
    return World(prompt, data, tags={"favourite": "right" if best == sites[0] else "wrong"})


async def _run_episode(episode: Episode, knobs: ProfileKnobs) -> None:
    world: Data = episode.item.fields["world"]
    members = [_fork_member(episode, f"member {n + 1}", fact) for n, fact in enumerate(world["facts"])]
    lone = [member.fork("alone") for member in members]
    informed = _fork_member(episode, "the chair", " ".join(world["facts"]))
    *alone, full = await _votes([*lone, informed], [""] * (len(lone) + 1), world)
    channel = Channel(knobs, stream("channel", episode.item.id, episode.sample))
    heard, spoken = [""] * len(members), ""
    for number in range(knobs.rounds):
        request = f"{_SPEAK} First list every fact that you know." if knobs.list_first and not number else _SPEAK
        said = await _ask(members, heard, request)
        heard, spoken = channel.exchange(said), f"{spoken} {' '.join(said)}"
        episode.messages += [Message("assistant", f"Member {n + 1}: {text}") for n, text in enumerate(said)]
    votes = await _votes(members, heard, world)
    success, knowing = _majority_right(votes, world["best"]), float(full == world["best"])
    episode.messages.append(Message("assistant", f"Votes: {', '.join(map(str, votes))}"))
    episode.replies += [reply for one in (*lone, informed, *members) for reply in one.replies]
    shared = sum(hazard in spoken.casefold() for hazard in world["hazards"]) / len(members)
    episode.state["final"] = {"alone": alone, "full_information": full, "votes": votes}
    episode.state["measures"] = {
        "success": success,
        "alone": alone.count(world["best"]) / len(alone),
        "full_information": knowing,
        "facts_shared": shared,
        "gap": knowing - success,
    }
    read = {"success": any(votes), "alone": any(alone), "full_information": full, "gap": full and any(votes)}
    episode.state["unparsed"] = {name: "no vote names one site" for name, found in read.items() if not found}
    cause = "no_vote" if not any(votes) else "facts_withheld" if shared < 1 else "facts_not_used"
    episode.extra.update(channel.counts, cause="none" if success == 1 else cause)


def _fork_member(episode: Episode, who: str, facts: str) -> Episode:
    member = episode.fork(who)
    brief = f"{episode.item.question}\nYou are {who}. Your own reports say: {facts}"
    own = "".join(f"{turn.content}\n\n" for turn in episode.item.context)
    member.messages = [Message("system", own + brief)]
    return member


async def _ask(members: Sequence[Episode], heard: Sequence[str], request: str) -> list[str]:
    await gather_or_cancel(
        member.ask(f"{news}\n\n{request}".strip()) for member, news in zip(members, heard, strict=True)
    )
    return [member.text for member in members]


async def _votes(members: Sequence[Episode], heard: Sequence[str], world: Data) -> list[str | None]:
    return [read_chosen_option(text, world["sites"]) for text in await _ask(members, heard, _VOTE)]


def _majority_right(votes: Sequence[str | None], best: str) -> float:
    """A tie gets its share."""
    counts = Counter(filter(None, votes))
    leaders = [site for site, count in counts.items() if count == max(counts.values())]
    return 1 / len(leaders) if best in leaders else 0.0


def _member_policy(*, shares: bool, rank: int) -> Policy:
    """Reads only its own conversation, and votes for the site of this rank among those not ruled out."""

    def policy(item: Item, request: Request) -> Reply:
        text = " ".join(message.content for message in request.messages)
        facts = dict(re.findall(r"(A survey found \w+ at (\w+)\.)", text))
        if not request.prompt.endswith(_VOTE):
            return Reply(" ".join(facts) if shares else "I have nothing to add.")
        rated = sorted(re.findall(r"(\w+) is rated (\d+)", text), key=lambda pair: -int(pair[1]))
        return Reply(f"Answer: {[site for site, _ in rated if site not in facts.values()][rank]}")

    return policy
