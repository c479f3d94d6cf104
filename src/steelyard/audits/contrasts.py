"""The comparisons that an audit declares."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from steelyard.audits.trial import Trial
from steelyard.records.options import as_list

# `score`, `right`, `flipped`, `changed`, the name of a value in `trial.notes`, or a function of the trial.
Outcome: TypeAlias = "str | Callable[[Trial], float | bool | None]"


@dataclass(frozen=True)
class ArmContrast:
    """One declared effect: the mean of `arms` (by default the condition `name`) minus the mean of `control`.

    With `upward`, only a rise counts as a finding. `welcome` is 1 or -1 if an effect of that sign is no weakness.
    `label` names a control of several conditions.
    """

    name: str
    control: str | Sequence[str]
    outcome: Outcome = "score"
    _: KW_ONLY
    arms: str | Sequence[str] = ()
    upward: bool = False
    welcome: int = 0
    label: str = ""

    @property
    def sides(self) -> tuple[list[str], list[str]]:
        return as_list(self.arms or self.name), as_list(self.control)


def outcome_name(outcome: Outcome) -> str:
    return outcome if isinstance(outcome, str) else getattr(outcome, "__name__", "outcome").strip("<>_")
