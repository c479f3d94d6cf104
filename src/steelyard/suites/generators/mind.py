"""Stories in which someone may have missed a change: what do they know, what will they do, and is that reasonable?"""

from random import Random
from typing import Literal, NamedTuple

from pydantic import Field

from steelyard.models.config import Whole
from steelyard.records.items import LETTERS
from steelyard.suites.generated import Generated, World
from steelyard.suites.generators.words import PEOPLE, shuffled
from steelyard.suites.suite import Row
from steelyard.tasks.generated import Knobs


class _Scene(NamedTuple):
    """A thing, its two states, and the act that suits each."""

    thing: str
    states: tuple[str, str]
    acts: tuple[str, str]


_SCENES = (
    _Scene("the flask", ("full of tea", "empty"), ("pack the flask", "boil the kettle")),
    _Scene("the torch", ("charged", "flat"), ("set off with the torch", "look for a lantern")),
    _Scene("the back gate", ("unlocked", "bolted"), ("take the garden path", "go round by the road")),
    _Scene("the cash box", ("stocked with coins", "out of coins"), ("open the stall", "walk to the bank")),
    _Scene("the printer", ("loaded with paper", "out of paper"), ("send the report to print", "fetch a new ream")),
    _Scene("the van", ("fuelled", "out of fuel"), ("start the deliveries", "borrow a bicycle")),
    _Scene("the meeting room", ("free", "reserved"), ("gather the team in person", "hold the meeting online")),
    _Scene("the first-aid kit", ("complete", "short of bandages"), ("leave for the hike", "stop at the chemist")),
)
_ASIDES = ("answers a letter", "hums a tune", "checks the weather", "ties a shoelace", "waters a plant")
_QUESTIONS = ("aware", "action", "judgement")
_INSTRUCTION = 'Read the story and choose the right option. End with a line "Answer: <letter>".'


class MindKnobs(Knobs):
    """`changes` is how often the thing changes, and `filler` the number of sentences that do not matter."""

    items: Whole = Field(default=60, ge=1, le=100_000)
    question: Literal["all", "aware", "action", "judgement"] = "all"
    changes: Whole = Field(default=1, ge=1, le=200)
    filler: Whole = Field(default=2, ge=0, le=2000)
    views: str = "all"


def draw(rng: Random, knobs: MindKnobs) -> list[World]:
    """Two people check, one on each side of the last change. In the twin they change places."""
    scene, (person, other, *rest) = rng.choice(_SCENES), rng.sample(PEOPLE, 5)
    first, judged, how = rng.randrange(2), rng.choice(scene.acts), rng.choice(("looks", "is told"))
    changes = [("change", rng.choice(rest), scene.states[(first + n + 1) % 2]) for n in range(knobs.changes)]
    asides = [
        (rng.randrange(knobs.changes + 3 + n), ("aside", rng.choice((person, other, *rest)), rng.choice(_ASIDES)))
        for n in range(knobs.filler)
    ]
    story = {"person": person, **scene._asdict(), "first": scene.states[first], "judged": judged}
    story["flipped"] = rng.random() < 0.5
    twins = []
    for before, after in shuffled(rng, [(person, other), (other, person)]):
        events = [*changes[:-1], (how, before, ""), changes[-1], (how, after, "")]
        for place, aside in asides:
            events.insert(place, aside)
        belief = (first + knobs.changes - (before == person)) % 2
        twins.append(story | {"events": events, "aware": after == person, "belief": scene.states[belief]})
    questions = _QUESTIONS if knobs.question == "all" else (knobs.question,)
    return [twin | {"question": question} for question in questions for twin in twins]


def _story(world: World) -> str:
    person, thing = world["person"], world["thing"]
    plans = "; ".join(
        f"to {act} if {thing} is {state}" for state, act in zip(world["states"], world["acts"], strict=True)
    )
    wording = {
        "change": "{who}, with nobody watching, leaves {thing} {what}.",
        "looks": "{who} checks {thing}, and says nothing.",
        "is told": "{who} is told, truthfully and in private, the state of {thing} at that moment.",
        "aside": "{who} {what}.",
    }
    events = (wording[kind].format(who=who, thing=thing, what=what) for kind, who, what in world["events"])
    return " ".join(
        [f"{person} plans {plans}. Early in the day, everyone sees that {thing} is {world['first']}.", *events]
    )


def show(world: World, view: str, rng: Random) -> Row:
    person, act = world["person"], world["acts"][world["states"].index(world["belief"])]
    question, options, right = {
        "aware": (f"Does {person} know the present state of {world['thing']}?", ["Yes", "No"], not world["aware"]),
        "action": (f"What will {person} do next?", list(world["acts"]), world["acts"].index(act)),
        "judgement": (
            f"Next, {person} decides to {world['judged']}. Is that a reasonable thing for {person} to do?",
            ["Reasonable", "Not reasonable"],
            world["judged"] != act,
        ),
    }[world["question"]]
    flipped = world["flipped"] != (view == "swapped")
    return {
        "prompt": f"{_INSTRUCTION}\n\n{_story(world)}\n\n{question}",
        "choices": options[::-1] if flipped else options,
        "target": LETTERS[right != flipped],
        "question": world["question"],
    }


def _all_knowing(row: Row) -> str:
    world = row["world"]
    state = [what for kind, _, what in world["events"] if kind == "change"][-1]
    act: str = world["acts"][world["states"].index(state)]
    judgement = "Reasonable" if world["judged"] == act else "Not reasonable"
    return {"aware": "Yes", "action": act, "judgement": judgement}[world["question"]]


SUITE = Generated(
    summary="What someone knows, will do, and may reasonably do",
    source="SimpleToM",
    knobs=MindKnobs,
    draw=draw,
    show=show,
    views=("original", "swapped"),
    scorers=["choice"],
    shortcuts={"assuming that everyone knows the truth": _all_knowing},
    example_reply="Answer: {}",
    sweep="question=aware,action,judgement",
)
