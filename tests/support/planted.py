"""Tables of right-or-wrong scores with exactly known totals."""

import numpy as np


def planted(totals, items, seed=0, spread=1.5):
    """Model m is right on exactly totals[m] items. Items differ in ease by `spread` log-odds."""
    rng = np.random.default_rng(seed)
    ease = spread * rng.normal(size=items) + rng.logistic(size=(len(totals), items))
    return ((-ease).argsort(axis=1).argsort(axis=1) < np.array(totals)[:, None]).astype(float)


def misleading(table):
    """A history in which every model got just the items that the first one misses."""
    return np.tile(1 - table[0], (30, 1))
