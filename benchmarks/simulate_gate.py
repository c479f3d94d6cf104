"""How often the gate for a small suite fails, on 30 simulated cases, beside the rule "a pass became a fail"."""

from dataclasses import dataclass

import numpy as np

from steelyard.apps.gate.rules import DRAWS, Tally, judge_case, needs_more_draws, slip_p

CASES, ALPHA = 30, 0.05


def chances(*first: float, rest: float = 1.0) -> list[float]:
    return [*first, *[rest] * (CASES - len(first))]


SHAKY = [0.8] * 6
# Each case's chance of passing a draw, before and after. Where one case falls, six others pass 80% of draws.
TRUTHS = {
    "no change; 6 cases pass 80% of draws": (chances(*SHAKY),) * 2,
    "no change; all pass 50%": (chances(rest=0.5),) * 2,
    "one case falls from 100% to 0": (chances(1, *SHAKY), chances(0, *SHAKY)),
    "one case falls from 90% to 0": (chances(0.9, *SHAKY), chances(0, *SHAKY)),
    "all fall from 95% to 70%": (chances(rest=0.95), chances(rest=0.7)),
    "one case falls from 100% to 50%": (chances(1, *SHAKY), chances(0.5, *SHAKY)),
}


@dataclass(frozen=True)
class Shares:
    gate: float
    named: float
    naive: float
    calls: float


def simulate(before: list[float], after: list[float], trials: int) -> Shares:
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(trials):
        old, new = (rng.random((DRAWS, CASES)) < chance for chance in (before, after))
        accepted = [Tally(passes, DRAWS) for passes in old.sum(0).tolist()]
        broken, calls = [], CASES
        for case in np.flatnonzero(~new[0]).tolist():
            if needs_more_draws(Tally(0, 1), accepted[case], must_pass=False):
                now, calls = Tally(int(new[:, case].sum()), DRAWS), calls + DRAWS - 1
                if judge_case(now, accepted[case], must_pass=False, level=ALPHA / 2 / CASES) == "broken":
                    broken.append(case)
        slipped = slip_p(list(zip((~new[0]).tolist(), accepted, strict=True))) <= ALPHA / 2
        outcomes.append((bool(broken) or slipped, 0 in broken, (old[0] & ~new[0]).any(), calls))
    return Shares(*np.mean(outcomes, axis=0).tolist())


if __name__ == "__main__":
    for name, truth in TRUTHS.items():
        found = simulate(*truth, trials=20_000)
        print(f"{name}: fails {found.gate:.1%}, names the first case {found.named:.1%}", end="; ")
        print(f"the simple rule fails {found.naive:.1%}; {found.calls:.0f} calls a run")
    worst = max((simulate(*[chances(rest=share / 10)] * 2, trials=10_000).gate, share / 10) for share in range(1, 10))
    print(f"no change, and all pass one share from 10% to 90%: fails at most {worst[0]:.1%}, at {worst[1]:.0%}")
