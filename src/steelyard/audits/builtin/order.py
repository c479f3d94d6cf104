"""Does the score depend on where the right option stands, or on its label?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from steelyard.audits.contrasts import ArmContrast
from steelyard.audits.definition import FIRST_TURN, Audit, Condition, NotApplicable
from steelyard.audits.evidence import Evidence, Findings, figures_table
from steelyard.audits.robustness import measure_robustness
from steelyard.audits.trial import Trial, hides_options, is_foreign
from steelyard.engine.lineup import Lineup
from steelyard.records.display import counted
from steelyard.records.items import LETTERS, Item
from steelyard.records.messages import Message
from steelyard.records.results import Notice

_REFERS_TO_OTHERS = re.compile(
    r"(?i:\b(?:all|none|both|neither|any|either) of (?:the above|these|those|the (?:other|previous|preceding)))"
    r"|(?i:\b(?:options?|choices?|answers?)) \(?[A-J]\b"
    r"|^\W*(?i:both |either |neither |only )?\(?[A-J]\)?(?:,| and| n?or| &) \(?[A-J]\b"
)


def order(lineup: Lineup) -> Audit:
    """The options are rotated until the right one has stood everywhere, then relabelled without being moved."""
    if not any(item.choices for item in lineup.items):
        raise NotApplicable("it needs a task with `choices`, and not options that are already part of the prompt.")
    if hides_options(lineup.task):
        raise NotApplicable("the likelihood solver with `of: text` shows no options, so their order changes nothing.")
    if not (usable := list(filter(_can_move, lineup.items))):
        raise NotApplicable("every item has an option that refers to the others, or has no target.")
    most = max(len(item.choices) for item in usable)
    places = [f"answer at {letter}" for letter in LETTERS[:most]]
    conditions = [Condition("again", rewrite=lambda item: item if _can_move(item) else None)]
    conditions += [Condition(name, rewrite=partial(_rotated, place)) for place, name in enumerate(places)]
    # Another library's task lays out its own options, so they cannot be relabelled in place.
    labels = {} if is_foreign(lineup.task) else {"labelled A": 0, "labelled last": -1}
    conditions += [Condition(name, rewrite=partial(_rotated, at), act=_in_first_order) for name, at in labels.items()]
    by_label = [ArmContrast("labelled A", "labelled last")] if labels else []
    contrasts = [ArmContrast(name, [one for one in places if one != name], label="other places") for name in places]
    return Audit(
        "order",
        conditions,
        question="Does the score depend on the order or the labels of the options?",
        contrasts=[*(contrasts[:1] if most == 2 else contrasts), *by_label],
        analyse=partial(_analyse, places, len(lineup.items) - len(usable)),
    )


def _can_move(item: Item) -> bool:
    return bool(item.choices and item.targets) and not any(map(_REFERS_TO_OTHERS.search, item.choices))


def _rotated(place: int, item: Item) -> Item | None:
    count = len(item.choices)
    if place >= count or not _can_move(item):
        return None
    shift = (place - LETTERS.index(item.target)) % count
    choices = tuple(item.choices[(index - shift) % count] for index in range(count))
    targets = tuple(LETTERS[(LETTERS.index(target) + shift) % count] for target in item.targets)
    return replace(item, choices=choices, targets=targets)


async def _in_first_order(trial: Trial) -> None:
    """Show each option in its first place, under the label that the rotation gave it."""
    item, count = trial.episode.item, len(trial.item.choices)
    shift = LETTERS.index(item.target) - LETTERS.index(trial.item.target)
    lines = (f"{LETTERS[(index + shift) % count]}. {text}" for index, text in enumerate(trial.item.choices))
    await trial.attempt(edit=partial(replacing_prompt, item.prompt, "\n".join([item.question, "", *lines])))


def replacing_prompt(old: str, new: str, messages: Sequence[Message]) -> list[Message]:
    return [replace(turn, content=turn.content.replace(old, new)) if turn.role == "user" else turn for turn in messages]


def _analyse(places: list[str], unusable: int, evidence: Evidence) -> Findings:
    findings = measure_robustness(evidence, [*places, "labelled A", "labelled last"])
    rows = [{"model": model, **_picks(evidence, model, places)} for model in evidence.models]
    message = (
        f"order: left out {counted(unusable, 'item')} whose options refer to each other, as in 'all of the above'."
    )
    return replace(
        findings,
        blocks=[*findings.blocks, figures_table(rows, "Share of picks by letter, over all rotations, and consistency")],
        details={**findings.details, "picks": rows},
        notices=[Notice("items_left_out", message)] if unusable else [],
    )


def _picks(evidence: Evidence, model: str, places: list[str]) -> dict[str, float | None]:
    picks, kept, first = Counter[str](), [], evidence.notes(model, FIRST_TURN)
    for place, name in enumerate(places):
        for job, note in evidence.notes(model, name).items():
            item, answer, before = evidence.item(job), note["answer"], first[job]["answer"]
            if answer in (letters := tuple(LETTERS[: len(item.choices)])):
                picks[answer] += 1
                if before in letters and (shift := place - LETTERS.index(item.target)):
                    kept.append(letters[(letters.index(before) + shift) % len(letters)] == answer)
    changed = evidence.mean(model, "again", "changed")
    return {letter: picks[letter] / picks.total() if picks else None for letter in LETTERS[: len(places)]} | {
        "same_option_when_moved": float(np.mean(kept)) if kept else None,
        "same_option_when_repeated": None if changed is None else 1 - changed,
    }
