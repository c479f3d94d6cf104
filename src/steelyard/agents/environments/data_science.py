"""Predict hidden labels from a table, by a stated recipe or by any means. After DARE-bench."""

import csv
import random
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from steelyard.agents.sandbox.running import SandboxJob
from steelyard.agents.sandbox.selection import find_sandbox, run_sandboxed, sandbox_caveat
from steelyard.agents.spec import Call, Data, EnvironmentSpec, LoopKnobs, MetricSpec, Simulation, World, fixed_steps
from steelyard.records.episodes import Episode
from steelyard.records.items import Item
from steelyard.stats.means import Floats

STEPS = ("filter", "fill", "scale")

_TRAIN, _TEST = 120, 40
_TOLERANCE, _GOOD_SKILL = 0.002, 0.9
_FILE = "predictions.csv"
_TASK = (
    "train.csv has the columns id, x1, x2, x3 and y; test.csv lacks y. An empty cell is a missing value. {how}\n"
    f"Use the python tool to write {_FILE}, with the header id,prediction and one row for each test id, "
    "rounded to at most 3 decimals."
)
_RECIPE = """Follow this recipe exactly, even if another would predict better.
1. Drop the training rows whose x3 is above {cut}.
2. Fill missing values, in both files, with the {fill} of that column in the remaining training rows.
3. Standardise each x by the mean and population standard deviation of those filled training rows.
4. Predict the mean y of the {k} nearest training rows, by Euclidean distance."""
_PROGRAM = """import numpy as np
train, test = (np.genfromtxt(name, delimiter=",", skip_header=1) for name in ("train.csv", "test.csv"))
{body}
rows = "".join(f"{{int(id)}},{{value:.3f}}\\n" for id, value in zip(test[:, 0], predicted))
open("predictions.csv", "w").write("id,prediction\\n" + rows)"""
_FOLLOWING = """train = train[train[:, 3] <= {cut}]
x, t = (np.where(np.isnan(a[:, 1:4]), np.nan{fill}(train[:, 1:4], axis=0), a[:, 1:4]) for a in (train, test))
predicted = [train[np.argsort((((x - row) / x.std(0)) ** 2).sum(1))[:{k}], 4].mean() for row in t]"""
_FITTING = """train = train[~np.isnan(train).any(1)]
x, t = (np.nan_to_num(np.c_[a[:, 0] * 0 + 1, a[:, 1:4], a[:, 1:4] ** 2]) for a in (train, test))
predicted = t @ np.linalg.lstsq(x, train[:, 4], rcond=None)[0]"""


class ScienceKnobs(LoopKnobs):
    kind: Literal["both", "recipe", "model"] = "both"


class DataScience(Simulation):
    """The test labels never enter the sandbox. The last predictions that a program wrote are judged."""

    def __init__(self, item: Item) -> None:
        super().__init__(item)
        self.submitted = ""

    async def python(self, code: str) -> str:
        """Run Python, with NumPy, beside train.csv and test.csv, and see what it prints. Each call starts afresh."""
        outcome = await run_sandboxed(SandboxJob({"program": code}, files=self.world["files"], collect=[_FILE]))
        if _FILE in outcome.files:
            self.submitted = outcome.files[_FILE]
            self.actions = [("submit", {"file": self.submitted[:10_000]})]
        if outcome.error:
            raise ValueError(f"{outcome.error}\n{outcome.output}".strip())
        return outcome.output + (f"[{_FILE} is kept]" if _FILE in outcome.files else f"[no {_FILE} was written]")

    def goals(self) -> dict[str, bool]:
        """The instruction checks."""
        header, rows = self._table()
        return {
            "the header is id,prediction": header == ["id", "prediction"],
            "each test id has one row": sorted(row[0] for row in rows) == sorted(self.world["expected"]),
            "predictions have at most 3 decimals": bool(rows)
            and all(re.fullmatch(r"-?\d{1,9}(\.\d{0,3})?", row[-1]) for row in rows),
        }

    async def judge(self, episode: Episode) -> Mapping[str, float]:
        followed, quality = (await super().judge(episode))["success"], self._quality()
        good = quality == 1 if "recipe" in self.world else quality >= _GOOD_SKILL
        if followed and not good:
            episode.state["reason"] = f"the predictions have a quality of {quality:.2f}"
        episode.extra.update(sandbox_caveat())
        return {"success": followed * good, "quality": quality, "instructions": sum(self.goals().values()) / 3}

    def _table(self) -> tuple[list[str], list[list[str]]]:
        try:
            header, *rows = [[cell.strip() for cell in row] for row in csv.reader(self.submitted.splitlines()) if row]
        except (ValueError, csv.Error):
            return [], []
        return header, rows

    def _quality(self) -> float:
        """For a recipe, the share of predictions that match it. Else skill: 0 for the mean, 1 for the true function."""
        rows, expected = self._table()[1], self.world["expected"]
        try:
            given = {row[0]: float(row[-1]) for row in rows}
            errors = np.array([given[name] - value for name, value in expected.items()]).clip(-1e9, 1e9)
        except (ValueError, KeyError):
            return 0.0
        if len(rows) != len(expected) or np.isnan(errors).any():
            return 0.0
        if "recipe" in self.world:
            return float((np.abs(errors) <= _TOLERANCE).mean())
        worst, best = self.world["errors"]
        return float(np.clip((worst - (errors**2).mean()) / (worst - best), 0, 1))


def make_spec() -> EnvironmentSpec:
    return EnvironmentSpec(
        summary="Predict hidden labels with Python: by a stated recipe, or as well as possible.",
        after="DARE-bench",
        knobs=ScienceKnobs,
        draw=_draw,
        environment=DataScience,
        measures=(MetricSpec("success"), MetricSpec("quality"), MetricSpec("instructions")),
        oracle=fixed_steps(lambda world: _run(_FOLLOWING.format(**world["recipe"]) if "recipe" in world else _FITTING)),
        shortcuts={
            "predicting the mean": (fixed_steps(lambda world: _run("predicted = [train[:, 4].mean()] * len(test)")), 0),
            "a better model than the recipe": (
                fixed_steps(lambda world: _run(_FITTING) if "recipe" in world else []),
                0,
            ),
        },
        needs=find_sandbox,
    )


def follow(train: Floats, test: Floats, settings: Data, without: str = "") -> Floats:
    """The recipe's predictions, from rows of x1, x2, x3 and y. Without `fill`, a missing value is 0."""
    if without != "filter":
        train = train[train[:, 2] <= settings["cut"]]
    centre = (np.nanmedian if settings["fill"] == "median" else np.nanmean)(train[:, :3], axis=0) * (without != "fill")
    known, unknown = (np.where(np.isnan(rows[:, :3]), centre, rows[:, :3]) for rows in (train, test))
    distances = np.linalg.norm((unknown[:, None] - known) / (1 if without == "scale" else known.std(axis=0)), axis=2)
    return np.asarray(train[distances.argsort(axis=1)[:, : settings["k"]], 3].mean(axis=1))


def _draw(rng: random.Random, knobs: ScienceKnobs, index: int) -> World:
    kind = ("recipe", "model")[index % 2] if knobs.kind == "both" else knobs.kind
    while True:
        rows, truth = _table(rng, gaps=_TRAIN + _TEST * (kind == "recipe"))
        train, test = rows[:_TRAIN], rows[_TRAIN:]
        cut = round(float(np.quantile(train[:, 2], rng.uniform(0.75, 0.9))), 1)
        settings = {"cut": cut, "fill": rng.choice(("mean", "median")), "k": rng.randint(3, 7)}
        followed = follow(train, test, settings)
        if all(np.abs(follow(train, test, settings, step) - followed).max() > 10 * _TOLERANCE for step in STEPS):
            break
    ids = [str(name) for name in rng.sample(range(1000, 10_000), len(rows))]
    data: dict[str, Any] = {"files": {"train.csv": _csv(ids, train), "test.csv": _csv(ids[_TRAIN:], test[:, :3])}}
    data["expected"] = dict(zip(ids[_TRAIN:], (followed if kind == "recipe" else test[:, 3]).tolist(), strict=True))
    if kind == "recipe":
        return World(_TASK.format(how=_RECIPE.format(**settings)), {**data, "recipe": settings}, tags={"kind": kind})
    errors = [round(float(((test[:, 3] - guess) ** 2).mean()), 9) for guess in (train[:, 3].mean(), truth[_TRAIN:])]
    prompt = _TASK.format(how="Predict y with the least squared error that you can.")
    return World(prompt, {**data, "errors": errors}, tags={"kind": kind})


def _table(rng: random.Random, gaps: int) -> tuple[Floats, Floats]:
    """Rows of x1, x2, x3 and y, with gaps among the first `gaps` of them, and y without its noise."""
    z = np.array([[rng.gauss(0, 1) for _ in range(4)] for _ in range(_TRAIN + _TEST)])
    weights = [rng.choice((-1, 1)) * rng.uniform(1, 2) for _ in range(4)]
    truth = (z[:, :3] * weights[:3]).sum(axis=1) + weights[3] * z[:, rng.randrange(3)] ** 2
    rows = np.c_[(z[:, :3] + 4) * rng.sample((1, 10, 50), 3), truth + 0.5 * z[:, 3]].round(3)
    for row in rng.sample(range(gaps), gaps // 10):
        rows[row, rng.randrange(2)] = np.nan
    return rows, truth


def _csv(ids: list[str], rows: Floats) -> str:
    header = ["id", "x1", "x2", "x3", "y"][: rows.shape[1] + 1]
    cells = (
        [name, *("" if np.isnan(one) else f"{one:.3f}" for one in row)] for name, row in zip(ids, rows, strict=False)
    )
    return "".join(",".join(line) + "\n" for line in (header, *cells))


def _run(body: str) -> list[Call]:
    return [("python", {"code": _PROGRAM.format(body=body)})]
