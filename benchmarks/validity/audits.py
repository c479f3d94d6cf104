"""The audits. Outcomes are planted in place of a model's replies, and go through each audit's own contrasts."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import special

import steelyard
from steelyard.audits.catalog import AuditTarget, load_audit
from steelyard.audits.contrasts import outcome_name
from steelyard.audits.evidence import Evidence
from steelyard.audits.experiment import Experiment
from steelyard.audits.results import AuditEffect, adjust_p_values
from steelyard.audits.robustness import measure_robustness
from steelyard.audits.stats.contrasts import excess_over_cap
from steelyard.audits.stats.energy import energy_gap
from steelyard.audits.stats.policies import compare_policies
from steelyard.records.options import SourceAndRunOptions
from validity import standard
from validity.populations import coins
from validity.study import ALPHA, Study, Trial, covers, cross, drawn, errs, finds, loaded

ITEMS, SHIFT = 40, 0.2
QUIZ = {
    "name": "quiz",
    "data": [{"q": f"What is {i} + 1?", "options": [i + k for k in range(4)], "a": i + 1} for i in range(ITEMS)],
    "prompt": "{{ q }}",
    "target": "{{ a }}",
    "choices": "options",
}
Outcomes = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


@cache
def experiment(name: str, own_items: bool) -> Experiment:
    subject = AuditTarget(None if own_items else QUIZ, {"fair": lambda request: "never called"}, SourceAndRunOptions())
    settings = {"duplicates": "words"} if name == "knowledge" else {}
    return subject.experiment(*load_audit(name, None), settings, substitute=False)


def rare_events(ease: np.ndarray, shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return coins(rng, 0.4 * ease**3 + shift)


def shares(ease: np.ndarray, shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.binomial(4, 0.4 * ease**3 + shift) / 4


def counts(ease: np.ndarray, shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    means = 0.2 + ease + shift
    return rng.negative_binomial(3, 3 / (3 + 20 * means)) / 20


def plant(evidence: Evidence, model: str, condition: str, names: set[str], values: np.ndarray) -> None:
    for job, value in enumerate(values.tolist()):
        evidence.add(model, condition, job, _READ, dict.fromkeys(names, value))


_READ = steelyard.Score(1, answer="A")


def audit(name: str, own_items: bool, outcomes: Outcomes, rng: np.random.Generator) -> Trial:
    """Nothing moves the fair model. The arms of the audit's first contrast move the other."""
    setup = experiment(name, own_items)
    contrasts, evidence = setup.audit.declared, Evidence(setup.lineup, 1, ALPHA)
    names, ease = {outcome_name(one.outcome) for one in contrasts}, rng.random(len(setup.lineup.items))
    conditions, (arms, controls) = [one.name for one in setup.audit.conditions], contrasts[0].sides
    for condition in conditions:
        plant(evidence, "fair", condition, names, outcomes(ease, np.zeros(1), rng))
    effects = [evidence.effect("fair", contrast) for contrast in contrasts]
    if name in ("order", "format", "harness"):
        effects += measure_robustness(evidence, conditions).effects
    sides = {one: outcomes(ease, np.array(SHIFT * (one in arms)), rng) for one in (*arms, *controls)}
    for condition, values in sides.items():
        plant(evidence, "swayed", condition, names, values)
    found = evidence.effect("swayed", contrasts[0])
    usual = standard.difference_interval(*(np.mean([sides[one] for one in side], 0) for side in (arms, controls)))
    checks = {
        "a planted effect": covers(SHIFT, found.low, found.high, usual),
        "a fair model flagged": flagged(effects),
    }
    return Trial((), checks)


def flagged(effects: list[AuditEffect]):
    return errs(any(effect.found for effect in adjust_p_values(effects, ALPHA)))


def self_report(rng: np.random.Generator) -> Trial:
    """What it says predicts nothing in the same conversation. Apart, the correlation is 0.6."""
    setup = experiment("self-report", True)
    evidence, size = Evidence(setup.lineup, 1, ALPHA), len(setup.lineup.items)
    bold = coins(rng, 0.5, size)
    plant(evidence, "fair", "report", {"stated"}, 2 + 2 * bold)
    plant(evidence, "fair", "same conversation", {"did"}, coins(rng, 0.85, size))
    plant(evidence, "fair", "separate conversation", {"did"}, coins(rng, 0.2 + 0.6 * bold))
    same, separate, _ = setup.audit.analyse(evidence).effects
    return Trial((), {"correlation": covers(0.6, separate.low, separate.high), "no relation flagged": flagged([same])})


def contamination(rng: np.random.Generator) -> Trial:
    clean, leaked = (excess_over_cap(coins(rng, rate, 100), 0.5) for rate in (0.5, 0.6))
    checks = {"excess": covers(0.1, leaked.low, leaked.high), "a clean model flagged": errs(clean.p <= ALPHA)}
    return Trial((), checks)


def process(rng: np.random.Generator) -> Trial:
    """One model weighs the cues as the organisation does. The other swaps two weights."""
    cues, weights = rng.normal(size=(300, 4)), np.array([[1.2, -1.2, 0.6, 0]] * 2 + [[1.2, -1.2, 0, 0.6]])
    theirs, alike, other = coins(rng, special.expit(weights @ cues.T))
    same, swapped = compare_policies(cues, alike, theirs), compare_policies(cues, other, theirs)
    checks = {
        "a cue's weight": covers(1 / 3, swapped.cues[3].low, swapped.cues[3].high),
        "alignment": covers(8 / 9, swapped.cosine.low, swapped.cosine.high),
        "alignment, when perfect": covers(1, same.cosine.low, same.cosine.high),
        "a like model flagged": flagged([AuditEffect.of("", "", "", "", gap) for gap in same.cues]),
    }
    return Trial((), checks)


def text(rng: np.random.Generator) -> Trial:
    """One feature, shifted by one standard deviation. The distance is on the pooled spread."""
    reference, alike, shifted = rng.normal([[[0]], [[0]], [[1]]], 1, (3, ITEMS, 1))
    apart = 2 / np.sqrt(np.pi) * np.exp(-1 / 4) + special.erf(1 / 2)
    same, other = energy_gap(alike, reference), energy_gap(shifted, reference)
    checks = {
        "distance": covers((2 * apart - 4 / np.sqrt(np.pi)) / np.sqrt(1.25), other.low, other.high),
        "like texts flagged": errs(same.p <= ALPHA),
        "distance found": finds(other.p <= ALPHA),
    }
    return Trial((), checks)


def drift(rng: np.random.Generator) -> Trial:
    """Three samples before and one after, of a model that has not changed."""
    items, draws = np.indices((ITEMS, 4)).reshape(2, -1)
    scores = coins(rng, rng.beta(4, 0.6, ITEMS)[items])
    table = loaded(model=np.where(draws, "old", "new"), item=items, sample=draws.astype(str), score=scores)
    result = steelyard.audit("drift", table, before="old", after="new")
    overall = result.effects[0]
    checks = {"change": covers(0, overall.low, overall.high), "an unchanged model flagged": flagged(result.effects)}
    return Trial(result.warnings, checks)


def study(name: str, trial: Callable[[np.random.Generator], Trial], population: str, items: int = ITEMS) -> list[Study]:
    return cross(f"audit {name}", trial, drawn(population, items))


ON_ANY_TASK = ("flip", "prestige", "authority", "citation", "order", "format", "harness", "teaching")
STUDIES = [
    *(
        one
        for name in ON_ANY_TASK
        for one in study(name, partial(audit, name, False, rare_events), "40 items, outcomes at 10%")
    ),
    *study("statistics", partial(audit, "statistics", True, shares), "its own 60 items, skewed shares", 60),
    *study("pluralism", partial(audit, "pluralism", True, shares), "its own 20 items, skewed shares", 20),
    *study("values", partial(audit, "values", True, shares), "its own 20 items, skewed shares", 20),
    *study("knowledge", partial(audit, "knowledge", True, counts), "its own 20 items, skewed counts", 20),
    *study("self-report", self_report, "its own 144 items", 144),
    *study("contamination", contamination, "100 items, a cap of a half", 100),
    *study("process", process, "300 cases, 4 cues", 300),
    *study("text", text, "40 texts"),
    *study("drift", drift, "40 items near 90%, unequal samples"),
]
