"""Put one question to several judges, personas and repeats, and reduce their answers to one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import isclose
from statistics import fmean
from typing import Any, Literal

from steelyard.judges.asking import JudgeAnswer, Question, ReadMode, ask, total_cost
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.messages import Caller
from steelyard.records.options import SourceAndRunKeywords, SourceAndRunOptions, check_at_least

_CHOICES = {"read": ("label", "expected", "likelihood"), "combine": ("auto", "mean", "majority")}


@dataclass(frozen=True, kw_only=True)
class PanelOptions:
    """How judges are asked.

    Args:
        read: label: the verdict as written. expected: its mean under the server's log-probabilities. likelihood: score
            each label without writing, for hf/ models.
        combine: How several judges make one verdict. auto takes the mean on a scale of numbers, and otherwise the
            majority.
        persona: A point of view for the judge to take, in place of the rubric's. Repeat it for a panel.
        escalate_to: A stronger judge, which decides whenever the others are unsure.
        sure: Escalate when the leading verdict has less than this share of the answers or of the probability.
    """

    read: ReadMode = "label"
    combine: Literal["auto", "mean", "majority"] = "auto"
    persona: list[str] | None = None
    escalate_to: str | None = None
    sure: float = 0.8

    def __post_init__(self) -> None:
        for name, known in _CHOICES.items():
            if (given := getattr(self, name)) not in known:
                raise InputError(f"--{name} cannot be {given!r}. {suggest(str(given), known)}")
        check_at_least("sure", self.sure, 0)
        if self.sure > 1:
            raise InputError(f"--sure is a share from 0 to 1, not {self.sure}.")

    @staticmethod
    def among(options: Mapping[str, Any]) -> "PanelOptions":
        """Pick the panel's options out of a larger set."""
        return PanelOptions(**{one.name: options[one.name] for one in fields(PanelOptions) if one.name in options})


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(PanelOptions, SourceAndRunOptions):
    def __post_init__(self) -> None:
        PanelOptions.__post_init__(self)
        SourceAndRunOptions.__post_init__(self)


class JudgeKeywords(SourceAndRunKeywords, total=False):
    """`JudgeOptions` as keyword arguments."""

    read: ReadMode
    combine: Literal["auto", "mean", "majority"]
    persona: list[str] | None
    escalate_to: str | None
    sure: float


@dataclass(frozen=True, slots=True)
class Decision:
    """The panel's value for a question, or None with a `reason`, and the answers behind it."""

    question: Question
    value: float | None
    reason: str | None = None
    answers: Sequence[JudgeAnswer] = ()
    escalated: bool = False

    @property
    def cost(self) -> float | None:
        return total_cost([answer.cost for answer in self.answers])

    def for_rater(self, rater: str) -> "Decision":
        """What one member would have decided alone. Each persona needs at least one readable repeat."""
        own = [answer for answer in self.answers if answer.rater == rater]
        if not own:
            return self if not self.answers else Decision(self.question, None, "not asked")
        means = []
        for persona in dict.fromkeys(answer.persona for answer in own):
            draws = [answer for answer in own if answer.persona == persona]
            if not (read := [answer.value for answer in draws if answer.value is not None]):
                return Decision(self.question, None, draws[0].reason, own)
            means.append(fmean(read))
        return Decision(self.question, fmean(means), None, own)


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The judges and how to ask them. A single judge is a panel of one."""

    caller: Caller
    judges: Sequence[str]
    options: PanelOptions
    personas: Sequence[str]
    repeats: int
    settings: Mapping[str, Any]
    system: str | None = None

    def __post_init__(self) -> None:
        if len(set(self.members)) < len(self.members):
            raise InputError("A judge is named twice. To ask one judge several times, use --samples.")

    @property
    def members(self) -> list[str]:
        return [*self.judges, *filter(None, [self.options.escalate_to])]

    @property
    def name(self) -> str:
        """The rater name under which the final verdicts are stored, whatever the order of the judges."""
        first = " + ".join(sorted(self.judges))
        return f"{first} then {self.options.escalate_to}" if self.options.escalate_to else first

    async def decide(self, question: Question) -> Decision:
        decision = await self.poll(question)
        return await self.escalate(decision) if self.unsure(decision) else decision

    async def poll(self, question: Question) -> Decision:
        """The verdict of the first judges, with no escalation."""
        answers = [answer for judge in sorted(self.judges) for answer in await self._ask(judge, question, self.repeats)]
        asked = Decision(question, None, None, answers)
        votes = [asked.for_rater(judge) for judge in sorted(self.judges)]
        if len(votes) == 1:
            return votes[0]
        if (value := self._decide_despite_absent(question, [vote.value for vote in votes])) is not None:
            return replace(asked, value=value)
        absent = [vote for vote in votes if vote.value is None]
        if not absent:
            return replace(asked, reason="undecided: no verdict has a majority of the panel")
        names = listing(vote.answers[0].rater for vote in absent)
        return replace(asked, reason=f"{absent[0].reason} (undecided without {names})")

    def unsure(self, decision: Decision) -> bool:
        if not self.options.escalate_to:
            return False
        shares: dict[str, float] = {}
        for answer in decision.answers:
            for label, chance in (answer.chances or ({answer.label: 1.0} if answer.label else {})).items():
                shares[label] = shares.get(label, 0) + chance / len(decision.answers)
        return decision.value is None or max(shares.values()) < self.options.sure - 1e-9

    async def escalate(self, decision: Decision) -> Decision:
        if not (stronger := self.options.escalate_to):
            return decision
        asked = replace(decision, answers=[*decision.answers, *await self._ask(stronger, decision.question, 1)])
        return replace(asked.for_rater(stronger), answers=asked.answers, escalated=True)

    async def _ask(self, judge: str, question: Question, repeats: int) -> list[JudgeAnswer]:
        how: Any = {"read": self.options.read, "system": self.system, "settings": self.settings}
        return [
            await ask(self.caller, judge, question, persona=persona, draw=draw, **how)
            for persona in self.personas or [""]
            for draw in range(repeats)
        ]

    def _decide_despite_absent(self, question: Question, votes: Sequence[float | None]) -> float | None:
        """The panel's value, if it is the same whatever the absent members might have said.

        Members differ in harshness, so a mean of those that answered would move with who they were.
        """
        read = [vote for vote in votes if vote is not None]
        if len(read) == len(votes):
            return self._combine(question, read)
        possible = {self._combine(question, read + [value] * (len(votes) - len(read))) for value in question.values}
        if "tie" in question.labels:  # of a pair, only the side counts
            possible = {None if one is None else 0.5 if isclose(one, 0.5) else float(one > 0.5) for one in possible}
        return possible.pop() if len(possible) == 1 else None

    def _combine(self, question: Question, votes: Sequence[float]) -> float | None:
        numeric = question.labels[-1].isdecimal() and question.name != "attribution"
        if self.options.combine == "mean" or (self.options.combine == "auto" and numeric):
            return fmean(votes)
        nearest = Counter(min(question.values, key=lambda value: abs(value - vote)) for vote in votes)
        value, count = nearest.most_common(1)[0]
        if 2 * count > len(votes):
            return value
        return 0.5 if "tie" in question.labels else None
