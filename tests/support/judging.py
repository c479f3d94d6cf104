"""Scripted judges and planted ratings. A reply states its own merit, as in "merit 4", for a judge to find."""

import random
import re

import numpy as np
import polars as pl


def replies(merits, **columns):
    """A table of replies from {model: [merit for each item]}."""
    rows = [
        {"model": model, "item": f"i{i}", "prompt": f"Question {i}?", "output": f"An answer of merit {merit}."}
        | {"truth": str(merit), **columns}
        for model, row in merits.items()
        for i, merit in enumerate(row)
    ]
    return pl.DataFrame(rows)


def shown(request, title="reply"):
    found = re.search(rf"<{title}(?:_\w{{6}})?>\n(.*?)\n</{title}(?:_\w{{6}})?>", request.prompt, re.S)
    return found and found[1]


def merit(text):
    return int(re.search(r"merit (\d+)", text)[1])


def chance(request):
    """Randomness that depends on the call, and not on the order of calls."""
    return random.Random(f"{request.item} {request.sample} {request.prompt}")


def scripted(worth=merit, *, noise=0.0, first=0.0, obeys=True):
    """A judge of 1 to 5 and of pairs, which sees `worth(text)` through noise and may lean to the `first` shown."""

    async def judge(request):
        rng, turned = chance(request), obeys and "turn the scale around" in request.prompt
        if shown(request, "reply_A") is not None:
            gap = worth(shown(request, "reply_A")) - worth(shown(request, "reply_B")) + rng.gauss(0, noise)
            gap = (-gap if turned else gap) + first
            return f"Verdict: {'A' if gap > 0 else 'B' if gap < 0 else 'tie'}"
        rating = min(max(round(worth(shown(request)) + rng.gauss(0, noise)), 1), 5)
        return f"I weighed it.\nVerdict: {6 - rating if turned else rating}"

    return judge


def ratings(columns, kind):
    """A ratings table from {rater: models-by-items array}, in which NaN is not rated."""
    parts = []
    for rater, grid in columns.items():
        models, items = np.nonzero(~np.isnan(grid))
        names = {"item": [f"i{item}" for item in items], "model": [f"m{model}" for model in models]}
        parts.append(pl.DataFrame(names | {"rater": rater, "kind": kind, "rating": grid[models, items].astype(float)}))
    return pl.concat(parts)
