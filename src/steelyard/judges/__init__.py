"""Score with a model, and check that model. One mechanism: show, ask, parse, reduce."""

PLUGINS = {
    "scorers": {"judge": "steelyard.judges.scorer:judge"},
    "pages": {"rating": "steelyard.views.web.pages.rating:PAGE"},
}
