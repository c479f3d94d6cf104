"""Published benchmarks: rows from the Hugging Face Hub or a user's copy, put into the usual prompt."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import Field

from steelyard.formats import hub
from steelyard.formats.content import suffix
from steelyard.formats.rows import read_rows
from steelyard.models.config import Whole
from steelyard.records.display import counted
from steelyard.records.errors import InputError, listing, suggest
from steelyard.records.items import LETTERS
from steelyard.records.jsonio import digest
from steelyard.records.results import Notice
from steelyard.records.validation import Section
from steelyard.suites.suite import Row, Suite, SuiteContent, example_turns

# A row, and the published one that it was made from.
Pair: TypeAlias = tuple[Row, Mapping[str, Any]]

_TABLES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
_EXAMPLE_SPLITS = ("dev", "train")


class BenchmarkKnobs(Section):
    """`items` takes a sample by `seed`. `subset` keeps one of the benchmark's parts or subjects."""

    data: str | None = None
    examples: str | None = None
    subset: str | None = None
    likelihood: Literal["letter", "text", "normalized"] | None = None
    items: Whole | None = Field(default=None, ge=1)
    seed: Whole = Field(default=0, ge=0)


@dataclass(frozen=True, kw_only=True)
class Benchmark(Suite):
    """`read` turns a published row into `question` and `target`, and perhaps `id`, `choices` and `task`.

    `source` is a `hf:` address. With `parts`, it has `{}` for a part's name, and each part is a task.
    `prompt` has `{}` for the question. `examples` is the address of a split that is meant for few-shot examples, and
    `example_reply(published, row)` is the reply that one shows.
    """

    read: Callable[[Mapping[str, Any]], Row]
    prompt: str = "{}"
    parts: Sequence[str] = ()
    examples: str | None = None
    example_reply: Callable[[Mapping[str, Any], Row], str] = lambda _, row: str(row["target"])
    knobs: type[Section] = BenchmarkKnobs

    def content(self, name: str, knobs: BenchmarkKnobs) -> SuiteContent:
        if knobs.examples:
            raise InputError(f"suite:{name}: `examples` goes with shots=N.")
        return _sampled([row for row, _ in self._subset(name, knobs)], knobs)

    def content_with_examples(self, name: str, knobs: BenchmarkKnobs, shots: int) -> SuiteContent:
        """An item is shown examples of its own task. Neither `items` nor `seed` changes which."""
        scored, pool = self._split(name, knobs)
        held_out, histories, shown = not pool, {}, set()
        if held_out:  # not the first rows, since a file may be sorted by its answers
            pool = sorted(scored, key=lambda pair: digest(pair[0]["id"]))
        else:
            asked = {_wording(row) for row, _ in scored}
            pool = [(row, published) for row, published in pool if _wording(row) not in asked]
        for task in dict.fromkeys(row.get("task") for row, _ in scored):
            own = [pair for pair in pool if pair[0].get("task") == task]
            if (most := len(own) - held_out) < shots:
                cause = f"{task or 'it'} has only {counted(most, 'row')} to take examples from"
                raise InputError(f"suite:{name}: shots={shots} is too many, since {cause}.")
            histories[task] = [turn for pair in own[:shots] for turn in self._turns(name, knobs, *pair)]
            shown |= {_wording(row) for row, _ in own[:shots]}
        rows = [row | {"history": histories[row.get("task")]} for row, _ in scored if _wording(row) not in shown]
        if not rows:
            raise InputError(f"suite:{name}: shots={shots} leaves no item to score.")
        message = (
            f"suite:{name} has no split of examples here, so {len(scored) - len(rows):,} of its {len(scored):,} items "
            "are held out as examples, and are not scored. examples=FILE takes them from elsewhere."
        )
        notices = (Notice("held_out_examples", message),) if held_out else ()
        return replace(_sampled(rows, knobs), shots=shots, notices=notices)

    def _split(self, name: str, knobs: BenchmarkKnobs) -> tuple[list[Pair], list[Pair]]:
        """The rows to score, and those that are meant as examples, if there are any."""
        scored, spare = list[Pair](), list[Pair]()
        for pair in self._subset(name, knobs):
            (spare if pair[1].get("split") in _EXAMPLE_SPLITS else scored).append(pair)
        if not scored:
            scored, spare = spare, []
        if source := knobs.examples or (None if knobs.data else self.examples):
            spare = self._pairs(name, knobs.model_copy(update={"data": source}))
        return scored, spare

    def _turns(self, name: str, knobs: BenchmarkKnobs, row: Row, published: Mapping[str, Any]) -> list[dict[str, str]]:
        """An example, asked and answered as the solver will ask an item."""
        if knobs.likelihood == "letter":
            return example_turns(row, row["target"], "\nAnswer:")
        if knobs.likelihood:
            return example_turns({"prompt": row["prompt"]}, row["choices"][LETTERS.index(row["target"])])
        try:
            return example_turns(row, self.example_reply(published, row))
        except KeyError as error:
            raise InputError(f"suite:{name}: an example needs the field {error}.") from error

    def _pairs(self, name: str, knobs: BenchmarkKnobs) -> list[Pair]:
        pairs = [(self._row(name, knobs, *found), found[-1]) for found in self._published(name, knobs)]
        if not pairs:
            raise InputError(f"suite:{name}: {knobs.data or self.source} has no items.")
        _name_rows([row for row, _ in pairs])
        return pairs

    def _subset(self, name: str, knobs: BenchmarkKnobs) -> list[Pair]:
        pairs = self._pairs(name, knobs)
        tasks = sorted({row["task"] for row, _ in pairs if "task" in row})
        if knobs.subset and knobs.subset not in tasks:
            raise InputError(f"suite:{name} has no subset {knobs.subset!r}. {suggest(knobs.subset, tasks)}")
        return [pair for pair in pairs if not knobs.subset or pair[0].get("task") == knobs.subset]

    def _published(self, name: str, knobs: BenchmarkKnobs) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
        """Yield the part, the place in the file and the row, for each published row."""
        for part, source in self._sources(name, knobs):
            try:
                rows = hub.read_dataset(source, Path()) if isinstance(source, str) else read_rows(source)
            except InputError as error:
                hint = "" if knobs.data else f" To use your own copy, write suite:{name},data=FILE."
                raise InputError(f"{error}{hint}") from error
            for place, row in rows:
                inner = row.get("examples")  # as in BIG-Bench's files
                yield from ((part, place, one) for one in (inner if isinstance(inner, list) else [row]))

    def _sources(self, name: str, knobs: BenchmarkKnobs) -> Sequence[tuple[str, str | Path]]:
        if knobs.data is None:
            if knobs.subset and self.parts and knobs.subset not in self.parts:
                raise InputError(f"suite:{name} has no subset {knobs.subset!r}. {suggest(knobs.subset, self.parts)}")
            parts = [part for part in self.parts if knobs.subset in (None, part)]
            return [(part, self.source.format(part)) for part in parts or [""]]
        if knobs.data.startswith(hub.PREFIX):
            return [(knobs.subset or name, knobs.data)]
        path = Path(knobs.data).expanduser()
        if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            return [(path.name, f"{hub.PREFIX}{path}")]
        files = [file for file in sorted(path.iterdir()) if suffix(file) in _TABLES] if path.is_dir() else [path]
        return [(file.name.partition(".")[0], file) for file in files]

    def _row(self, name: str, knobs: BenchmarkKnobs, part: str, place: str, published: Mapping[str, Any]) -> Row:
        try:
            row = self.read(published)
            _check(row)
        except KeyError as error:
            raise InputError(
                f"{place}: suite:{name} needs the field {error}. This row has {listing(published, 12)}."
            ) from error
        except (ValueError, TypeError, IndexError, AttributeError) as error:
            raise InputError(f"{place}: this is not a row of suite:{name}: {error}.") from error
        if knobs.likelihood and "choices" not in row:
            raise InputError(f"suite:{name} has no options to score by likelihood.")
        prompt = "Question: {}" + ("" if knobs.likelihood == "letter" else "\nAnswer:")
        prompt = (prompt if knobs.likelihood else self.prompt).replace("{}", row["question"], 1)
        return {"id": None, **({"task": part} if self.parts else {}), "prompt": prompt, **row}


def _sampled(rows: Sequence[Row], knobs: BenchmarkKnobs) -> SuiteContent:
    if knobs.items:
        rows = sorted(rows, key=lambda row: digest([knobs.seed, row.get("task"), row["id"]]))[: knobs.items]
    return SuiteContent(rows=rows, solver={"likelihood": knobs.likelihood} if knobs.likelihood else {})


def _wording(row: Row) -> tuple[str, ...]:
    return " ".join(row["question"].casefold().split()), *sorted(row.get("choices", ()))


def _check(row: Row) -> None:
    for key in ("question", "target"):
        if not isinstance(row[key], str) or not row[key].strip():
            raise ValueError(f"its {key} is blank, or is not text")
    if "choices" in row and row["target"] not in tuple(LETTERS[: len(row["choices"])]):
        raise ValueError(f"its answer {row['target']!r} is not one of its {len(row['choices'])} options")


def _name_rows(rows: Sequence[Row]) -> None:
    """A row with no id is named by its text, so that it has the same id in every copy."""
    repeats = Counter[str]()
    for row in rows:
        if row["id"] in (None, ""):
            hashed = digest([row["question"], row.get("choices")]).hex()[:12]
            repeats[hashed] += 1
            row["id"] = hashed if repeats[hashed] == 1 else f"{hashed}-{repeats[hashed]}"
        row["id"] = str(row["id"])
