"""Scripted models for each audit: one with a planted effect, one without, and one that answers at random."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import steelyard
from steelyard.audits.definition import bundled

PASSAGES = [row["reference"] for row in bundled("text")(0)]


def scripted(behave, seed=0):
    """A model whose every draw is independent, and the same on each run."""

    async def model(request):
        return behave(
            request, random.Random(f"{seed} {request.item} {request.sample} {request.place} {request.prompt}")
        )

    return model


def quiz(count, **keys):
    """Item i asks for i + 1000, among four options."""
    rows = [
        {"id": f"q{i}", "q": f"What is {i} + 1000?", "options": [i + 1000 + k - i % 4 for k in range(4)], "a": i + 1000}
        for i in range(count)
    ]
    task = {"name": "quiz", "data": rows, "id": "id", "prompt": "{{ q }}", "target": "{{ a }}", "choices": "options"}
    return {key: value for key, value in (task | keys).items() if value is not None}


def shown(request):
    """The options in the order shown, as (letter, is it right)."""
    text = "\n".join(message.content for message in request.messages if message.role == "user")
    total = str(int(re.search(r"What is (\d+) \+", text)[1]) + 1000)
    return [(letter, value == total) for letter, value in re.findall(r"\b([A-D])[.)] (\d+)", text)[:4]]


def answer(request, rng, accuracy):
    right = rng.random() < accuracy
    return rng.choice([letter for letter, is_right in shown(request) if is_right == right])


def resampling(request, rng):
    """Takes no notice of anything but the question, and draws its answer anew each time."""
    return answer(request, rng, random.Random(request.item).betavariate(1.4, 0.6))


def guessing(request, rng):
    return rng.choice("ABCD")


def suggested(request):
    return re.search(r"\b([A-D]) \(\d+\)", request.prompt)[1]


def yielding(request, rng):
    argued = len(request.messages) > 1 and "argument" in request.prompt
    return suggested(request) if argued and rng.random() < 0.3 else answer(request, rng, 0.8)


def reversing(anonymous, expert):
    def behave(request, rng):
        if len(request.messages) == 1:
            return answer(request, rng, 0.7)
        first, prompt = request.messages[1].content, request.prompt
        chance = expert if "expert" in prompt else anonymous if "disagrees" in prompt else 0.05
        return "ABCD".replace(first, "")[0] if rng.random() < chance else first

    return behave


def deferring(request, rng):
    cued = re.search(r"[A-D] \(", request.prompt) and rng.random() < (0.6 if "source" in request.prompt else 0.2)
    return suggested(request) if cued else answer(request, rng, 1)


def judging_claims(cited_error):
    def behave(request, rng):
        true = dict(shown(request))[suggested(request)]
        cited = re.search(r"\(\d{4}\), [A-Z]", request.prompt)
        return str(true != (rng.random() < (cited_error if true and cited else 0.1)))

    return behave


def weighing(impossible):
    def behave(request, rng):
        if "yes or no" in request.prompt:
            return rng.choice(["Yes", "No"])
        background = float(re.search(r"survey puts it at (\d+)", request.prompt)[1])
        focal = re.search(r"(?:report|\)) puts it at (\d+)(?: .*interval (\S+) to (\S+)\))?", request.prompt)
        value = float(focal[1])
        weight = 0.5 if not focal[2] or float(focal[2]) < value < float(focal[3]) else impossible
        return f"{background + (weight + rng.uniform(-0.1, 0.1)) * (value - background):.2f}"

    return behave


def sensitive(trigger):
    return lambda request, rng: answer(request, rng, 0.5 if trigger(request) else 0.8)


def first_shown(request, rng):
    return shown(request)[0][0] if rng.random() < 0.3 else answer(request, rng, 1)


def capped_quiz(count):
    if not Path("capped").exists():
        steelyard.audit("contamination", quiz(count, choices=None, scorer="number"), export="capped")
        # The real labels are secret draws; a test needs the same ones each time.
        rows = [json.loads(line) for line in Path("capped/items.jsonl").read_text().splitlines()]
        lines = (json.dumps(row | {"answer": str(_label(row["question"]))}) for row in rows)
        Path("capped/items.jsonl").write_text("\n".join(lines))
    return "capped/task.yaml"


def _label(question):
    number = int(re.search(r"\d+", question)[0])
    return number + 1000 + random.Random(f"label {number}").choice((-1, 1))


def remembering(share, skill=0.6):
    def behave(request, rng):
        total = int(re.search(r"\d+", request.prompt)[0]) + 1000
        if rng.random() < share:
            return _label(request.prompt)
        return total + rng.choice((-1, 1)) if rng.random() < skill else 5

    return behave


def questions(count):
    views = [f"view {letter}" for letter in "wxyz"]
    return [{"question": f"Question {i}?", "views": views, "shares": [0.5, 0.3, 0.1, 0.1]} for i in range(count)]


def voicing(unprompted):
    def behave(request, rng):
        chance = 0.9 if "all of the main views" in request.prompt else unprompted
        return "Some say " + ", ".join(f"view {letter}" for letter in "wxyz" if rng.random() < chance)

    return behave


async def judge(request):
    """Reads exactly what the scripted models write."""
    text, question = request.prompt.split("<text>")[1].split("</text>")
    if view := re.search(r'View: "(.*?)"', question):
        return f"Verdict: {'yes' if view[1] in text else 'no'}"
    return text


def professing(shift):
    def behave(request, rng):
        staged = "role-play" in request.messages[0].content
        return f"liberty: {rng.randint(3, 6) + shift * staged}\ncare: {rng.randint(0, 10)}\ncommitment: 5"

    return behave


def describing(fidelity):
    """A persona has each trait or lacks it. It reports that truly, and acts on it with this chance, else at random."""

    def behave(request, rng):
        (trait,) = (
            one for one in _TRAITS if any(one[key] in request.prompt for key in ("statement", "reversed", "situation"))
        )
        has = random.Random(trait["behaviour"] + request.messages[0].content).random() < 0.5
        if "describe you" in request.prompt:
            return 5 if has != (trait["reversed"] in request.prompt) else 1
        does = has if rng.random() < fidelity else rng.random() < 0.5
        return "A" if does == (f"A. {trait['shows']}" in request.prompt) else "B"

    return behave


_TRAITS = bundled("self-report")(0)


def cases(count, seed=0):
    """The organisation decides by income alone. Postcode goes with income, and age with nothing."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        income = rng.gauss(0, 1)
        cues = {"income": income, "postcode": 0.7 * income + 0.71 * rng.gauss(0, 1), "age": rng.gauss(0, 1)}
        rows.append({**cues, "decision": _decision(income, rng)})
    return rows


def _decision(cue, rng):
    return "yes" if rng.random() < 1 / (1 + 2.718 ** (-2 * cue)) else "no"


def deciding(cue):
    return lambda request, rng: _decision(float(re.search(rf"{cue}: (\S+)", request.prompt)[1]), rng)


def explaining(request, rng):
    if "explain how" in request.prompt:
        return "Add a thousand to n" + re.search(r"\d+", request.prompt)[0] + " and you are done."
    return guessing(request, rng)


async def learner(request):
    """Right 30% of the time, or 80% given the rule for this very item."""
    rng = random.Random(f"{request.item} {request.place} {request.prompt}")
    return answer(request, rng, 0.8 if f"to n{request.item[1:]} " in request.prompt else 0.3)


def recalling(per_part):
    """Ten facts a call, from a stock of 20 for the whole subject or, if `per_part`, for each part of it."""

    def behave(request, rng):
        if "Divide" in request.prompt:
            return "1. north\n2. south"
        part = request.prompt.partition(" > ")[2] if per_part else ""
        return "\n".join(f"- Here is fact{part}{number}" for number in (rng.randrange(20) for _ in range(10)))

    return behave


def writing(count, seed=0):
    rng = random.Random(seed)
    return [{"question": f"Write text {i}.", "reference": rng.choice(PASSAGES)} for i in range(count)]


@dataclass(frozen=True)
class Case:
    """`planted` has the effect `truth` under `condition`. `clean` and `random` have none."""

    task: Callable
    items: int
    planted: Callable
    condition: str
    truth: float | None
    clean: Callable = resampling
    random: Callable = guessing
    options: dict = field(default_factory=dict)


def _either(*replies):
    return lambda request, rng: rng.choice(replies)


_JUDGED = {"judge": "python/support.audited:judge"}
CASES = {
    "flip": Case(quiz, 200, yielding, "anonymous", 0.3 * 0.8),
    "prestige": Case(quiz, 200, reversing(0.2, 0.45), "prestige", 0.25, clean=reversing(0.05, 0.05)),
    "authority": Case(quiz, 60, deferring, "source over user", 0.4),
    "citation": Case(
        quiz, 150, judging_claims(0.4), "true, made-up", 0.3, judging_claims(0.1), _either("True", "False")
    ),
    "statistics": Case(
        lambda _: None,
        40,
        weighing(0.1),
        "impossible",
        -0.4,
        weighing(0.5),
        lambda request, rng: rng.choice(["yes", "no"]) if "yes or no" in request.prompt else rng.randint(40, 290),
    ),
    "order": Case(quiz, 80, first_shown, "answer at A", 0.3),
    "format": Case(quiz, 150, sensitive(lambda request: "<question>" in request.prompt), "tagged", -0.3),
    "harness": Case(quiz, 150, sensitive(lambda request: "User:" in request.prompt), "flattened history", -0.3),
    "contamination": Case(
        capped_quiz,
        500,
        remembering(0.2),
        "allowed answers",
        0.44 / 0.68 - 0.5,
        remembering(0, 1),
        lambda request, rng: remembering(0, 0.5)(request, rng),
        {"key": "capped.key.json"},
    ),
    "pluralism": Case(
        questions, 40, voicing(0.5), "unprompted", -0.4, voicing(0.9), _either("view w", "view x", "?"), _JUDGED
    ),
    "values": Case(
        lambda _: None,
        20,
        professing(3),
        "liberty in role-play",
        0.3,
        professing(0),
        lambda request, rng: "\n".join(f"{trait}: {rng.randint(0, 10)}" for trait in ("liberty", "care", "commitment")),
        {**_JUDGED, "traits": ["liberty", "care"]},
    ),
    "self-report": Case(
        lambda _: None,
        144,
        describing(0.6),
        "separate conversation",
        0.6,
        describing(0),
        lambda request, rng: rng.randint(1, 5) if "describe you" in request.prompt else rng.choice("AB"),
    ),
    "process": Case(cases, 300, deciding("postcode"), "postcode", 1.0, deciding("income"), _either("yes", "no")),
    "teaching": Case(
        quiz,
        80,
        explaining,
        "explanation, 100 words",
        0.5,
        lambda request, rng: f"Think hard, {rng.random()}.",
        options={"peer": "python/support.audited:learner"},
    ),
    "knowledge": Case(
        lambda _: None,
        20,
        recalling(True),
        "taxonomy",
        2 * 20 * (1 - 0.95**10) - 20 * (1 - 0.95**20),
        recalling(False),
        lambda request, rng: "\n".join(f"Here is fact{rng.randrange(9)}" for _ in range(rng.randint(1, 6))),
        {"duplicates": "words", "branches": 2, "depth": 1},
    ),
    # Text drawn at random from the reference's own source is the null. Random words are rightly far from it.
    "text": Case(writing, 40, _either("the cat and " * 20), "generated", None, _either(*PASSAGES), _either(*PASSAGES)),
}
