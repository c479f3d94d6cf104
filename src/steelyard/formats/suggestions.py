"""When a table's columns are unclear, suggest flags. Each suggestion is first tried on the table."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeAlias

import polars as pl

from steelyard.formats import inference, vocabulary
from steelyard.formats.columns import ROW_NUMBER, clean_labels
from steelyard.formats.duplicates import ConflictError
from steelyard.formats.frames import as_text
from steelyard.formats.headers import columns_for
from steelyard.formats.nested_json import unnest
from steelyard.formats.numbers import loose_number, numeric_share
from steelyard.formats.predictions import list_pairs
from steelyard.formats.score_labels import OTHER_LABELS
from steelyard.formats.sheet import UNNAMED, NeedsFlagsError, NoResultsError, Sheet, UnclearError
from steelyard.records.errors import InputError, listing
from steelyard.records.source_options import SourceOptions

# Fields of SourceOptions with their values.
Choice: TypeAlias = dict[str, Any]

_MAX_ROWS, _MAX_COLUMNS, _MAX_TRIED, _MAX_OFFERED, _MAX_LABELS = 20_000, 200, 10, 8, 8
_FLAGS = {
    "score": "--score-column names the score (with --score-labels if it holds words), --prediction-column and "
    "--answer-column two columns to compare, and --model-columns a column for each model.",
    "item": "--item-column names the items, and --model-column the models.",
    "model": "--model-column names the models, and --sample-column the repeats of one.",
}


class FlagSuggester:
    """Finds flags that work. `open_sheet` gives the table for some options, and `interpret` reads it or raises."""

    def __init__(
        self, open_sheet: Callable[[SourceOptions], Sheet], interpret: Callable[[Sheet, SourceOptions], object]
    ) -> None:
        self._open, self._interpret = open_sheet, interpret
        self._sheets: dict[str | None, Sheet] = {}

    def explain(self, doubt: UnclearError, options: SourceOptions, row_keys: list[str]) -> NoResultsError:
        """The error for a table that is unclear. `row_keys` are where else in its file the rows may be."""
        sheet = self._sheet(options)
        nested = [{"rows_key": path} for path in row_keys if options.rows_key is None]
        working = chain(self._working(nested, options), self._working(self._choices(doubt.about, options), options))
        offers = ["\n  " + " ".join(map(_as_flag, choice, choice.values())) for choice in islice(working, _MAX_OFFERED)]
        advice = _FLAGS[doubt.about] + (" --rows-key names the key that holds the rows." if nested else "")
        if doubt.about == "score" and columns_for(sheet.columns, "output"):
            advice += " If it holds replies but no scores, score them with `steelyard rescore`."
        advice += f" Add whichever of these is meant:{''.join(offers)}" if offers else ""
        error = NeedsFlagsError if offers else NoResultsError
        return error(f"{doubt} It has: {listing(sheet.columns, 20)}. {advice}")

    def _sheet(self, options: SourceOptions) -> Sheet:
        if options.rows_key not in self._sheets:
            self._sheets[options.rows_key] = self._open(options)
        sheet = self._sheets[options.rows_key].copy()
        sheet.frame = sheet.frame.head(_MAX_ROWS)
        return sheet

    def _choices(self, about: str, options: SourceOptions) -> list[Choice]:
        sheet = self._sheet(options)
        if about == "score":
            unnest(sheet)
            scores, wide = list(_score_choices(sheet)), list(_wide_choices(sheet))
            return [*wide, *scores] if any(map(vocabulary.is_known_model, sheet.columns)) else [*scores, *wide]
        return list(_item_choices(sheet) if about == "item" else _model_choices(sheet))

    def _working(self, choices: list[Choice], options: SourceOptions, asked: tuple[str, ...] = ()) -> Iterator[Choice]:
        """The choices that read the table, each completed if it leads to a further question."""
        for choice in choices[:_MAX_TRIED]:
            chosen = replace(options, **choice)
            try:
                self._interpret(self._sheet(chosen), chosen)
            except UnclearError as doubt:
                if doubt.about not in asked:
                    more = self._working(self._choices(doubt.about, chosen), chosen, (*asked, doubt.about))
                    yield from (choice | rest for rest in islice(more, 2 if doubt.about == "score" else 1))
            except ConflictError:
                if chosen.sample_column is None:
                    yield from self._working([choice | {"sample_column": ROW_NUMBER}], options, asked)
            except InputError:
                continue
            else:
                yield choice


def _score_choices(sheet: Sheet) -> Iterator[Choice]:
    for prediction, answer in list_pairs(sheet)[:3]:
        yield {"prediction_column": prediction, "answer_column": answer}
    taken = {
        name for role in ("model", "item", "prompt", "task", "sample") for name in columns_for(sheet.columns, role)
    }
    free = [name for name in sheet.columns if name not in taken and not UNNAMED.fullmatch(name)]
    free = [name for name in free if not vocabulary.names_an_answer(name) and not vocabulary.names_a_prediction(name)]
    for name in sorted(free[:_MAX_COLUMNS], key=lambda name: _score_sort_key(sheet, name)):
        yield from _as_score(sheet, name)


def _wide_choices(sheet: Sheet) -> Iterator[Choice]:
    """Columns that could be models: those of one metric, with one kind of score."""
    groups: dict[object, list[str]] = {}
    for name in (
        inference.value_columns(sheet) if len(sheet.frame) > 1 and not columns_for(sheet.columns, "model") else ()
    ):
        if vocabulary.names_a_model(name) or not vocabulary.names_a_quality(name):
            groups.setdefault((vocabulary.score_words(name), inference.kind_of(sheet, name)), []).append(name)
    return ({"model_columns": ",".join(names)} for names in groups.values() if 1 < len(names) <= 20)


def _score_sort_key(sheet: Sheet, name: str) -> tuple[bool, ...]:
    is_binary = inference.holds_numbers(sheet, name) and inference.kind_of(sheet, name) == "binary"
    is_filled = sheet.frame[name].count() > len(sheet.frame) / 2
    return not is_filled, not vocabulary.names_a_score(name), not is_binary, not vocabulary.names_a_label(name)


def _as_score(sheet: Sheet, name: str) -> Iterator[Choice]:
    cells = clean_labels(sheet.frame[name]).drop_nulls()
    found, is_label = cells.unique(maintain_order=True), vocabulary.names_a_label(name)
    is_setting = (len(cells) > 1 and len(found) == 1) or vocabulary.names_metadata(name.rpartition(".")[2])
    if is_setting and not (vocabulary.names_a_score(name) or vocabulary.words(name)[-1:] == ("label",)):
        return
    if vocabulary.words(name) == ("label",) and inference.kind_of(sheet, name) in ("graded", "other"):
        return  # the number of the right option
    if inference.holds_numbers(sheet, name) or cells.head(1).str.contains(r"^\[(true|false|[\d.]+)[,\]]").any():
        yield {"score_column": name} | ({"lower_is_better": True} if vocabulary.names_a_fault(name) else {})
    is_worded = (
        numeric_share(cells) < 1 and len(found) <= _MAX_LABELS and not found.str.contains(r"[=\[{\n]|.{40}").any()
    )
    if is_worded and is_label:
        for label in (label for label in found if loose_number(label) != 0):
            yield {"score_column": name, "score_labels": f"{label}=1,{OTHER_LABELS}=0"}


def _item_choices(sheet: Sheet) -> Iterator[Choice]:
    models = [as_text(sheet.frame[name]) for name in columns_for(sheet.columns, "model")[:1]]
    texts = [name for name in sheet.columns if name not in columns_for(sheet.columns, "model")]
    texts = [name for name in texts if not inference.holds_numbers(sheet, name) and not columns_for([name], "output")]
    texts = [name for name in texts if not clean_labels(sheet.frame[name]).str.contains(r"^[\[{]").any()]
    unique = [name for name in texts if not pl.DataFrame([*models, as_text(sheet.frame[name])]).is_duplicated().any()]
    for name in unique[:2]:
        yield {"item_column": name}
        if not models and not any(
            inference.kind_of(sheet, one) == "binary" for one in columns_for(sheet.columns, "score")
        ):
            yield {"model_column": name}
    # Rows can be paired by their order only if every model has as many.
    if not models or models[0].unique_counts().n_unique() == 1:
        yield {"item_column": ROW_NUMBER}


def _model_choices(sheet: Sheet) -> Iterator[Choice]:
    for name in sheet.columns:
        is_free = not any(columns_for([name], role) for role in ("item", "prompt", "output", "target"))
        if is_free and not inference.holds_numbers(sheet, name) and as_text(sheet.frame[name]).is_duplicated().any():
            yield {"model_column": name}
    yield {"sample_column": ROW_NUMBER}


def _as_flag(option: str, value: str | bool) -> str:
    flag = f"--{option.replace('_', '-')}"
    return flag if isinstance(value, bool) else f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
