"""The keyword arguments of `audit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from steelyard.records.options import RunKeywords


class AuditKeywords(RunKeywords, total=False):
    """Those of `RunOptions`, of `SourceOptions`, and of each built-in audit."""

    # `SourceKeywords` cannot be a base: its `task` is `subtask` here, since `task` names what is audited.
    metric: str | None
    cluster: str | None
    bounds: tuple[float, float] | None
    lower_is_better: bool
    model_column: str | None
    item_column: str | None
    score_column: str | None
    score_labels: str | None
    prediction_column: str | None
    answer_column: str | None
    rows_key: str | None
    sample_column: str | None
    rater_column: str | None
    count_column: str | None
    model_columns: str | None
    sheet: str | None
    decimal_mark: Literal["comma", "point"] | None
    encoding: str | None

    after: str
    ask: str
    before: str | int
    branches: int
    cues: str | Sequence[str]
    depth: int
    duplicates: Literal["embeddings", "words"]
    export: str | Path
    instruction: str
    judge: str | Sequence[str]
    key: str | Path
    margin: float
    peer: str | Sequence[str]
    prompts: str | Path
    seeds: int
    sentences: int
    threshold: float
    traits: str | Sequence[str]
    weights: str | Path
    words: int | Sequence[int]
