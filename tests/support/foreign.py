"""Tasks in the shape that another library's have: finished raw prompts, an own solver, and scores in the state."""

from dataclasses import replace

from steelyard import Score
from steelyard.records.items import Item
from steelyard.tasks.scoring import Declaration, Metric, NamedScores
from steelyard.tasks.task import Task

CORPUS = Metric("ppl", "theirs", {}, lambda _: Score(1, counts={"n": 1}), Declaration(combine="word_perplexity"))


def foreign(name="sums", count=24, answer="7", **changes):
    async def solver(episode):
        episode.state["acc"] = float((await episode.ask()).text == answer)

    def acc(episode):
        return NamedScores(acc=Score(episode.state["acc"]))

    items = [Item(str(n), f"Q: {name} {n}?\nA:", (answer,), task=name, raw=True) for n in range(count)]
    metrics = [CORPUS, Metric("acc", "theirs", {}, acc, Declaration((0, 1)))]
    return replace(Task(name=name, items=items, metrics=metrics, solver=solver, definition={"solver": "x"}), **changes)


def as_group(monkeypatch, *tasks):
    """Make any name stand for these tasks."""
    monkeypatch.setattr("steelyard.tasks.pooling.load_tasks", lambda _: list(tasks))
    return "their:group,knob=1"
