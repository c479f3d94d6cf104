"""`scorer: assert`: each case lists what its reply must satisfy. The types mean what they do in promptfoo."""

from steelyard.apps.assertions.cases import case_version

__all__ = ["case_version"]
