"""Say when a taste for one side could pass for a model's merit."""

import numpy as np

from steelyard.arena.votes import Votes
from steelyard.records.display import percent
from steelyard.records.errors import listing
from steelyard.records.results import Notice
from steelyard.stats.means import z_quantile

# A first side that wins 60% moves a strength by about a fifth of its error for each error of imbalance.
_HARMFUL_IMBALANCE = 3
_FALSE_ALARMS = 0.01


def side_notices(votes: Votes) -> list[Notice]:
    coded = votes.coded
    first, second = (np.bincount(side, minlength=coded.models) for side in (coded.a, coded.b))
    imbalance = np.abs(first - second) / np.sqrt(first + second)
    uneven = imbalance > max(_HARMFUL_IMBALANCE, z_quantile(_FALSE_ALARMS / coded.models))
    # A table of winners and losers does not say what was shown first.
    if not uneven.any() or (coded.y > 0).all():
        return []
    worst = np.argsort(-imbalance, kind="stable")[: uneven.sum()].tolist()
    shares = listing((f"{votes.models[m]} {percent(first[m] / (first[m] + second[m]))}" for m in worst), 4)
    message = (
        f"Some models are model_a far more or less than half of the time: {shares}. If that is the side shown first, "
        "a taste for one side passes for merit. Show pairs in both orders, or use `arena rank --style position`."
    )
    return [Notice("unbalanced_sides", message)]
