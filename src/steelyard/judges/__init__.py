"""Score with a model, and check that model. One mechanism: show, ask, parse, reduce."""
