"""Data and functions for the task files beside this one."""

import datasets
import numpy as np

ANIMALS = ["cat", "dog", "horse", "owl", "bee", "eel", "fox", "hen"]


def rows(first=0, count=14, ids=False, **_):
    def row(n):
        options = [ANIMALS[(n + step) % 8] for step in range(3)]
        page = " ".join(ANIMALS[(n * step) % 8] for step in range(5 + n % 4))
        fields = {"n": n, "options": options, "gold": n % 3, "side": n % 2, "page": page, "sum": str(n + 2)}
        return fields | {"starts": [f"The {one} {n}" for one in options[:2]]} | ({"id": f"q{n}"} if ids else {})

    splits = {"test": range(first, first + count), "train": range(100, 110)}
    return {name: datasets.Dataset.from_list(list(map(row, numbers))) for name, numbers in splits.items()}


def question(doc):
    return f"What is {doc['n']} + 2?"


def own_metrics(doc, results):
    print("scoring")
    parity = (np.int64(doc["n"] % 2), len(results[0]) % 2)
    return {"parity": parity, "length": len(results[0])} | ({"even": 1.0} if doc["n"] % 2 == 0 else {})


def balanced(pairs):
    assert all(isinstance(pair, tuple) for pair in pairs)
    return np.mean([np.mean([said == one for wanted, said in pairs if wanted == one]) for one in (0, 1)])
