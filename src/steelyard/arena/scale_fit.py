"""Report whether one strength for each model explains the votes, or preferences form a cycle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.arena.stats.cycles import measure_misfit
from steelyard.arena.votes import Clusters, Votes
from steelyard.records.display import Table, p_value, percent
from steelyard.records.results import Notice

_PAIRS_SHOWN = 5


@dataclass(frozen=True)
class MisfitPair:
    """A pair in which `a` won more of the decisive votes than one scale predicts."""

    a: str
    b: str
    votes: int
    observed: float
    fitted: float


@dataclass(frozen=True, kw_only=True)
class ScaleFit:
    """`p` tests that one scale fits, where the pairs allow a test. In each of `cycles`, a model beats the next."""

    p: float | None
    fits: bool
    cycles: Sequence[Sequence[str]]
    surprises: Sequence[MisfitPair]

    def notices(self, advice: str) -> list[Notice]:
        if self.fits:
            return []
        problem = f"One scale does not fit these votes (p {p_value(self.p)})"
        if not self.cycles:
            return [Notice("poor_fit", f"{problem}: the strengths predict some pairs badly. {advice}")]
        cycle = " beats ".join([*self.cycles[0], self.cycles[0][0]])
        return [Notice("cycles", f"{problem}, and preferences run in a cycle: {cycle}. {advice}")]

    def table(self) -> Table:
        rows = [(s.a, s.b, f"{s.votes:,}", percent(s.observed), percent(s.fitted)) for s in self.surprises]
        return Table(("model", "against", "decisive votes", "won", "predicted"), rows, "Pairs that fit worst")


def check_scale_fit(votes: Votes, clusters: Clusters, alpha: float) -> ScaleFit:
    names, found = votes.models, measure_misfit(votes.coded.without_features(), clusters.all, alpha)
    fits = found.p is None or found.p > alpha
    worst = [] if fits else np.argsort(-found.z, axis=None)[:_PAIRS_SHOWN].tolist()
    surprises = []
    for a, b in (divmod(int(cell), len(names)) for cell in worst):
        if found.z[a, b] > 1:
            met = int(found.wins[a, b] + found.wins[b, a])
            surprises.append(MisfitPair(names[a], names[b], met, found.wins[a, b] / met, found.expected[a, b]))
    cycles = [[names[place] for place in cycle] for cycle in found.cycles]
    return ScaleFit(p=found.p, fits=fits, cycles=cycles, surprises=surprises)
