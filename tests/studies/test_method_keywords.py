import pytest

from steelyard.studies.forecasting import methods as forecasting
from steelyard.studies.reranking import methods as reranking
from support.method_keywords import method_keywords


@pytest.mark.parametrize(
    ("keywords", "methods"),
    [(reranking.RerankKeywords, reranking.METHODS), (forecasting.ForecastKeywords, forecasting.METHODS)],
)
def test_the_keywords_match_the_methods(keywords, methods):
    taken = method_keywords(methods)
    del taken["source"]  # a parameter of its own
    assert keywords.__annotations__ == taken
