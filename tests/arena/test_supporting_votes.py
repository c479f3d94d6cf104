import polars as pl
import pytest

from steelyard.arena.votes import load_votes
from steelyard.records.source_options import SourceOptions


@pytest.mark.parametrize(
    ("split_by", "expected"),
    [
        (None, [("panel", "overall")]),
        ("criterion", [("panel", "overall"), ("panel", "tone")]),
        ("rater", [("one", "overall"), ("two", "overall")]),
    ],
)
def test_a_judged_pair_counts_once(split_by, expected):
    rows = [
        {"model_a": "a", "model_b": "b", "winner": "model_a", "item": "1", "rater": rater, "criterion": criterion}
        | {"supporting": (rater, criterion) != ("panel", "overall") or None}
        for rater in ("panel", "one", "two")
        for criterion in ("overall", "tone")
    ]
    votes = load_votes(pl.DataFrame(rows), SourceOptions(), split_by=split_by)
    assert votes.table.select("rater", "criterion").rows() == expected
