"""The share of a full run's calls that a race needs, what each tactic adds, and how often it is wrong.

Name parts to run only those: python benchmarks/bench_racing.py shares errors
"""

import sys
from collections.abc import Iterator

import numpy as np
from measure import DATA, STEELYARD, Figure, report, run_process

from steelyard.analysis.matrix import ScoreMatrix
from steelyard.analysis.scores import load_scores
from steelyard.racing.stats.budgeted import StagedRace, SuccessiveHalving
from steelyard.racing.stats.confidence_sequence import WidthSampler
from steelyard.racing.stats.goals import BestGoal
from steelyard.racing.stats.race import Race
from steelyard.racing.stats.sampler import SamplerOptions, Tactics, replay
from steelyard.records.source_options import SourceOptions
from steelyard.stats.means import Floats

SEEDS = 20
TABLES = ("mmlu-pro", "helm-lite-gsm8k", "openllm-arc-challenge", "openllm-ifeval")
STEPS = {
    "plug-in stakes against the leader": Tactics(patient=False, waiting=False, aiming=False),
    "with patient stakes": Tactics(waiting=False, aiming=False),
    "and waiting": Tactics(aiming=False),
}


def simulated(totals: list[int], items: int) -> Floats:
    """Right-or-wrong scores with exactly these totals, on items that differ in ease."""
    rng = np.random.default_rng(0)
    ease = 1.5 * rng.normal(size=items) + rng.logistic(size=(len(totals), items))
    return ((-ease).argsort(axis=1).argsort(axis=1) < np.array(totals)[:, None]).astype(float)


def public(names: tuple[str, ...] = TABLES) -> Iterator[tuple[str, Floats]]:
    for name in names:
        if (path := DATA / "scores" / f"{name}.csv.gz").exists():
            yield name, ScoreMatrix.of(load_scores(path, SourceOptions())).values


def tables() -> Iterator[tuple[str, Floats]]:
    yield from public()
    yield "simulated, 10 models 3 points apart on 2,000 items", simulated(list(range(1500, 900, -60)), 2000)


def races(table: Floats, seeds: int = SEEDS, kind: type[BestGoal] = BestGoal, **options: object) -> Iterator[Race]:
    for seed in range(seeds):
        race = kind(SamplerOptions(models=len(table), items=table.shape[1], seed=seed, **options))
        replay(race, table)
        yield race


def shares(seeds: int = 2 * SEEDS) -> Iterator[Figure]:
    for name, table in tables():
        best = table.sum(axis=1).argmax()
        used, wrong = np.array([(100 * race.observed.seen.mean(), race.out[best]) for race in races(table, seeds)]).T
        about = f"{seeds} seeds, standard error {used.std(ddof=1) / seeds**0.5:.2g}, {wrong.sum():.0f} wrong"
        yield Figure(f"calls on {name} ({about})", used.mean(), "% of a full run")


def tactics() -> Iterator[Figure]:
    for name, table in tables():
        for step, chosen in STEPS.items():
            share = np.mean([race.observed.seen.mean() for race in races(table, tactics=chosen)])
            yield Figure(f"calls on {name}, {step}", 100 * share, "% of a full run")


def errors(seeds: int = 400) -> Iterator[Figure]:
    for models in (2, 10):
        table = simulated([211] + [210] * (models - 1), 300)
        for name, history in {"no": None, "misleading": np.tile(1 - table[0], (30, 1))}.items():
            wrong = np.mean([race.out[0] for race in races(table, seeds, history=history)])
            label = f"best of {models} models, ahead by 1 item in 300, ruled out with {name} history"
            yield Figure(label, 100 * wrong, "% of races", "alpha", 5)


def budgets() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    for name, table in public(("helm-lite-gsm8k",)):
        best = table.sum(axis=1).argmax()
        for calls in (4000, 8000):
            splits = [table[:, rng.choice(table.shape[1], calls // len(table), replace=False)] for _ in range(400)]
            equal = 100 * np.mean([(one.sum(axis=1) + rng.random(len(one)) / 2).argmax() == best for one in splits])
            for kind, label in ((SuccessiveHalving, "halving"), (StagedRace, "FC2FB")):
                right = np.mean([race.chosen == [best] for race in races(table, 2 * SEEDS, kind, max_cells=calls)])
                yield Figure(f"right guess on {name} in {calls} calls, {label}", 100 * right, "%", "equal split", equal)


def placing() -> Iterator[Figure]:
    for name, table in public():
        calls, covered = np.zeros(2), 0
        for seed, model in enumerate(np.random.default_rng(0).choice(len(table), SEEDS, replace=False)):
            for side, history in enumerate((None, np.delete(table, model, axis=0))):
                sampler = WidthSampler(
                    SamplerOptions(models=1, items=table.shape[1], seed=seed, history=history), width=0.1
                )
                replay(sampler, table[[model]])
                calls[side] += sampler.observed.counts[0] / SEEDS
            covered += sampler.low[0] <= table[model].mean() <= sampler.high[0]
        label = f"one model to a width of 0.1 on {name}, with the others as history ({covered} of {SEEDS} covered)"
        yield Figure(label, calls[1], "calls", "without", calls[0])


def speed() -> Iterator[Figure]:
    if (path := DATA / "scores" / "mmlu-pro.csv.gz").exists():
        racing, ranking = (run_process([*STEELYARD, *words, path]).cpu for words in (["race", "--replay"], ["rank"]))
        yield Figure("race --replay on mmlu-pro", racing, "CPU s", "rank", ranking)


PARTS = {part.__name__: part for part in (shares, tactics, errors, budgets, placing, speed)}


def figures(parts: list[str] | None = None) -> Iterator[Figure]:
    for name in parts or PARTS:
        yield from PARTS[name]()


if __name__ == "__main__":
    report(figures(sys.argv[1:]))
