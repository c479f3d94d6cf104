import numpy as np
import pytest

import steelyard
from steelyard.judges.verdict_table import load_verdicts
from steelyard.records.source_options import SourceOptions
from support.data import codes
from support.judging import ratings

FIVE = [1, 2, 3, 4, 5] * 24


def tables(human, judged):
    return [ratings({"p": np.array([human], float)}, "human"), ratings({"j": np.array([judged], float)}, "model")]


def set_aside(human, judged=(1,), **options):
    opinions = load_verdicts(tables(human, judged), SourceOptions(**options))
    return sorted(opinions.table.filter("off_scale")["given"]), opinions.bounds


@pytest.mark.parametrize(
    ("valid", "strays", "bounds"),
    [
        (FIVE, [99] * 4, (1, 5)),
        (FIVE, [99] * 40, (1, 5)),
        (FIVE, [-1] * 8, (1, 5)),
        (FIVE, [-99, -1, 9, 44, 999], (1, 5)),
        (FIVE[:5], [99], (1, 5)),
        ([2, 3, 4.5] * 10, [-1, 99], None),
        ([0, 1] * 60, [9], (0, 1)),
        ([*range(11)] * 3, [-1, 99], (0, 10)),
        ([*range(101)], [-1, 999], (0, 100)),
        ([-2, -1, 0, 1, 2] * 9, [-99], None),
    ],
)
def test_error_codes_are_set_aside(valid, strays, bounds):
    assert set_aside(valid + strays) == (strays, bounds)


@pytest.mark.parametrize(
    "valid",
    [[-1, 1, 1], [-1, 0, 1, 2, 2], [0, 0, 50, 50, 100] * 30, [0, 5, 5, 10] * 30, [1, 2, 2, 3, 9], [10, 12, 15, 99]],
)
def test_other_scales_are_left_whole(valid):
    assert set_aside(valid)[0] == []


def test_a_long_scale_keeps_a_zero_that_no_person_gave():
    assert set_aside([*range(1, 101)] * 2, [*range(101)]) == ([], (0, 100))
    assert set_aside([1, *[*range(2, 11)] * 12], [*range(11)]) == ([], (0, 10))


def test_a_judges_codes_are_set_aside_too_and_declared_bounds_overrule():
    assert set_aside([2, 3, 4], [*FIVE, 99])[0] == [99]
    assert set_aside([*FIVE, 99], bounds=(0, 100))[0] == []


def test_codes_are_named_and_reach_no_figure():
    source = tables([*FIVE, 99, 99], [*FIVE, 3, 3])
    corrected, checked = steelyard.judge_correct(source), steelyard.judge_validate(source)
    assert corrected.models[0].mean == pytest.approx(3) and checked.judges[0].kappa == 1
    assert "2 ratings off the scale of 1 to 5: p 2. The first is 99" in corrected.warnings[0].message
    assert "off_scale" in codes(checked)
