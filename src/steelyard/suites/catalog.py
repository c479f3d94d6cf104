"""From `suite:NAME,knob=value` to a task, and the list of suites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.records.display import Block, Paragraph, Table, counted
from steelyard.records.errors import InputError
from steelyard.records.plugins import Registry
from steelyard.records.results import Notice, Result
from steelyard.records.validation import validate
from steelyard.suites.baselines import measure_baselines
from steelyard.suites.published import Benchmark
from steelyard.suites.suite import Suite, SuiteContent
from steelyard.tasks.generated import parse_name
from steelyard.tasks.task import Task

_STANDARD = "gsm8k math math-500 mmlu mmlu-pro gpqa arc bbh truthfulqa humaneval pubmedqa anesbench"
_GENERATED = "sat mind tables documents memory narrative graphs"

# Each names a Benchmark or a Generated.
SUITES = Registry(
    "suite",
    {name: f"steelyard.suites.standard:{name.upper().replace('-', '_')}" for name in _STANDARD.split()}
    | {name: f"steelyard.suites.generators.{name}:SUITE" for name in _GENERATED.split()},
)


@dataclass(frozen=True)
class Chosen:
    """A suite with the knobs that a user gave, which are not yet checked."""

    name: str
    suite: Suite
    given: Mapping[str, Any]

    @classmethod
    def of(cls, text: str, **flags: Any) -> "Chosen":
        """`text` is NAME,knob=value,... Flags that are not None are further knobs."""
        name, given = parse_name(text.removeprefix("suite:"))
        flags = {key: value for key, value in flags.items() if value is not None}
        for key in sorted(flags.keys() & given.keys()):
            raise InputError(f"suite:{name}: {key} is given twice.")
        return cls(name, _load(name), given | flags)

    def knobs(self, **changes: Any) -> Any:
        return validate(self.suite.knobs, {**self.given, **changes}, f"suite:{self.name}")

    def content(self, **changes: Any) -> SuiteContent:
        return self.suite.content(self.name, self.knobs(**changes))

    def task(self, content: SuiteContent) -> Task:
        return self.suite.task(self.name, content, measure_baselines(self.suite, content.rows).sentence(self.name))


def suite_task(name: str) -> Task:
    """The task for `NAME,knob=value,...`."""
    chosen = Chosen.of(name)
    return chosen.task(chosen.content())


def _load(name: str) -> Suite:
    try:
        suite = SUITES.load(name.lower() if name.lower() in SUITES.built_in else name)
    except InputError:
        raise
    except Exception as error:  # another package's code
        raise InputError(f"Cannot load the suite {name}: {type(error).__name__}: {error}") from error
    if not isinstance(suite, Suite):
        raise InputError(f"The suite {name} must be a Benchmark or a Generated, not {type(suite).__name__}.")
    return suite


@dataclass(frozen=True)
class SuiteEntry:
    """`source` is a standard suite's dataset, or the published work that inspired a generated one."""

    name: str
    kind: str
    summary: str
    source: str
    knobs: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Suites(Result):
    suites: Sequence[SuiteEntry]

    @property
    def conclusion(self) -> str:
        return f"{counted(len(self.suites), 'suite')}. Run one with: steelyard run suite:NAME -m MODEL"

    def blocks(self) -> list[Block]:
        standard = [(one.name, one.summary, one.source) for one in self.suites if one.kind == "standard"]
        generated = [
            (one.name, one.summary, " ".join(f"{knob}={value}" for knob, value in one.knobs.items() if knob != "seed"))
            for one in self.suites
            if one.kind == "generated"
        ]
        return [
            Table(("name", "task", "data"), standard, "Standard: from the Hub, or suite:NAME,data=FILE"),
            Table(("name", "task", "knobs"), generated, "Generated: suite:NAME,seed=1,KNOB=VALUE"),
            Paragraph(self.method, aside=True),
        ]


def suite_list() -> Suites:
    """The suites that are built in or installed, with their knobs."""
    entries, notices = [], []
    for name in SUITES.names():
        try:
            suite = _load(name)
        except InputError as error:
            notices.append(Notice("broken_suite", str(error)))
            continue
        kind = "standard" if isinstance(suite, Benchmark) else "generated"
        entries.append(SuiteEntry(name, kind, suite.summary, suite.source, vars(suite.knobs())))
    method = "The generated suites are our own constructions, so their scores are not those of any paper."
    return Suites(method=method, suites=entries, warnings=tuple(notices))
