"""The result of `judge bias`."""

from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.engine.progress import CallCounts
from steelyard.judges.bias_effects import BiasEffect
from steelyard.judges.bias_observed import Leakage
from steelyard.judges.bias_search import ProposedBias
from steelyard.records import display
from steelyard.records.display import Block, Estimate, IntervalChart, Paragraph, Table, counted, interval, number
from steelyard.records.errors import listing


@dataclass(frozen=True, kw_only=True)
class Biases(CallCounts):
    """`ideas` are all that a search proposed; those that it went on to test are among the `effects`."""

    effects: Sequence[BiasEffect]
    leakage: Sequence[Leakage] = ()
    ideas: Sequence[ProposedBias] = ()

    @property
    def conclusion(self) -> str:
        tested = [one for one in self.effects if one.p is not None]
        if not tested:
            return "No bias could be tested."
        found = [one for one in tested if one.found]
        doubts = listing((f"{one.rater} {one.meaning}" for one in tested if one.undecided), 2)
        doubt = f"These verdicts cannot tell whether {doubts}, or only has less noise." if doubts else ""
        if not found:
            return doubt or (
                f"No bias was found in {counted(len(tested), 'test')}. The intervals show how large one could still be."
            )
        raters = list(dict.fromkeys(one.rater for one in found))
        if len(raters) > 2:
            kinds = listing(dict.fromkeys(one.bias for one in found))
            judges = len({one.rater for one in tested})
            return f"{len(raters)} of the {judges} judges are biased ({kinds}). {doubt}".strip()
        biases = [f"{name} {'; '.join(one.meaning for one in found if one.rater == name)}." for name in raters]
        return " ".join([*biases, doubt]).strip()

    def blocks(self) -> list[Block]:
        several = len({one.rater for one in self.effects}) > 1
        estimates = [
            Estimate(f"{one.rater}, {one.bias}" if several else one.bias, one.effect, one.low, one.high, "", one.found)
            for one in self.effects
        ]
        rows = [
            (
                *(one.rater, one.bias, number(one.effect, signed=True), interval(one.low, one.high, signed=True)),
                *(f"{one.n:,}", display.p_value(one.p_adjusted), _finding(one)),
            )
            for one in self.effects
        ]
        header = ("judge", "bias", "effect", f"{display.level(self.alpha)} interval", "items", "adjusted p", "")
        blocks: list[Block] = [IntervalChart("Biases", estimates, "effect (0 is fair)", 0), Table(header, rows)]
        if self.leakage:
            scores = [
                (", ".join(one.judges), ", ".join(one.models), display.percent(one.score)) for one in self.leakage
            ]
            blocks.append(Table(("judges", "their relatives", "score"), scores, "Preference leakage"))
        if self.ideas:
            ideas = [
                (one.name, one.edit, number(one.search_gain, signed=True), "tested" if one.tested else "dropped")
                for one in self.ideas
            ]
            blocks.append(Table(("bias", "edit", "gain in the search", ""), ideas, "Proposed biases"))
        if self.calls or self.cached:
            blocks.append(Paragraph(self.spending))
        return [*blocks, Paragraph(self.method, aside=True)]


def _finding(effect: BiasEffect) -> str:
    return "found" if effect.found else "cannot tell" if effect.undecided else "" if effect.n else "untested"
