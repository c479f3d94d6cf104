"""One page on a set of results, to send to a colleague."""

from pathlib import Path
from typing import Any

from steelyard.analysis.leaderboard import Ranking
from steelyard.analysis.ranking import rank
from steelyard.analysis.sources import Source


def report(source: Source = None, output: Path | str | None = None, **options: Any) -> Ranking:
    """Rank the models in a source, and write the page to `output` if it is given."""
    result = rank(source, **options)
    if output:
        result.save_html(output)
    return result
