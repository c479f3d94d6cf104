import inspect

import pytest

import steelyard
from steelyard.audits.capped_benchmark import publish
from steelyard.audits.catalog import AUDITS
from steelyard.audits.drift_comparison import drift_between
from steelyard.audits.keywords import AuditKeywords
from steelyard.records.options import SourceAndRunKeywords


def test_the_typed_keywords_are_the_shared_ones_and_those_of_the_built_in_audits():
    shared = {name: kind for name, kind in SourceAndRunKeywords.__annotations__.items() if name != "task"}
    functions = [publish, drift_between, *map(AUDITS.load, AUDITS.built_in)]
    parameters = (one for function in functions for one in inspect.signature(function).parameters.values())
    own = {one.name for one in parameters if one.kind is one.KEYWORD_ONLY}
    assert shared.items() <= AuditKeywords.__annotations__.items()
    assert AuditKeywords.__annotations__.keys() - shared.keys() == own


@pytest.mark.parametrize(
    ("name", "options", "meant"),
    [
        ("drift", {"befor": "a"}, "before"),
        ("contamination", {"export": "out", "keys": "k"}, "key"),
        ("all", {"sentence": 1}, "sentences"),
    ],
)
def test_a_misspelt_option_gets_a_suggestion(name, options, meant):
    with pytest.raises(steelyard.InputError, match=f"no option named .* Did you mean '{meant}'"):
        steelyard.audit(name, **options)
