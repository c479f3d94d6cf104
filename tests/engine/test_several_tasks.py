"""Several tasks in one run."""

import re
from pathlib import Path

import pytest

import steelyard
from steelyard import InputError, Provider, Reply
from support.data import codes, sums


def two_tasks():
    return [
        sums(30, file="big.yaml", name="big"),
        sums(10, file="small.yaml", name="small", prompt="Small: {{ question }}"),
    ]


def adder(request):
    return "0" if request.prompt.startswith("Small") else str(sum(map(int, re.findall(r"\d+", request.prompt))))


@pytest.mark.needs("reports")
def test_each_task_gets_a_row_and_the_weight_sets_the_overall_mean(cli, server):
    server.respond = adder
    command = ("run", *two_tasks(), "-m", "openai/a", "-m", "openai/b", "--base-url", server.url)
    result = cli(*command, "--json").json
    assert result["models"][0]["mean"] == 0.75 and result["calls"] == 80
    for row in result["results"]:
        alone = steelyard.rank(None, task=row["task"]).models[0]
        assert [row[key] for key in ("n", "missing", "mean", "low", "high")] == [
            alone.n,
            0,
            alone.mean,
            alone.low,
            alone.high,
        ]
    assert len(result["results"]) == 4 and result["results"][0]["metric"] == "accuracy"
    assert cli(*command, "--weight", "tasks", "--json").json["models"][0]["mean"] == 0.5
    assert [row["n"] for row in cli(*command, "--limit", "12", "--json").json["results"]] == [12, 12, 10, 10]
    assert re.search(r"small +accuracy +10 +0\.000 \[0\.000, 0\.278\]", cli(*command).out)
    assert cli("report", "--json").json["results"] == result["results"]
    assert "0.000 [0.000, 0.278]" in Path("report.html").read_text()


def test_one_budget_covers_all_the_tasks(server):
    model = {"model": "openai/a", "base_url": server.url, "price": {"input": 1e5, "output": 0}}
    run = steelyard.run(two_tasks(), {"a": model}, budget=35, concurrency=1, max_tokens=5)
    assert 30 <= run.calls <= 35 and run.results[1].missing == 40 - run.calls


def test_a_resumed_run_is_no_replay_until_all_its_tasks_were_complete(server):
    def run(**options):
        return steelyard.run(two_tasks(), "openai/a", base_url=server.url, price=(1e5, 0), max_tokens=5, **options)

    assert run(budget=35, concurrency=1).results[0].missing == 0
    assert ["replayed" in codes(run()) for _ in range(2)] == [False, True]


def test_another_tools_task_file_gets_a_hint(cli):
    Path("quiz.py").write_text("x: int = 1")
    Path("arc.yaml").write_text("include: base.yaml\ntask: arc")
    assert "inspect:quiz.py" in cli("run", "quiz.py").err and "lm-eval:arc.yaml" in cli("run", "arc.yaml").err
    assert "shots=5" in cli("run", "arc.yaml", "--num_fewshot", "2").err


def test_tasks_that_cannot_share_a_run_are_refused(cli):
    first, _ = two_tasks()
    assert "Name at least one task" in cli("run", "-m", "python/x:y").err
    with pytest.raises(InputError, match="Two of the tasks are named big"):
        steelyard.run([first, first], adder)
    for name in "ab":
        Path(name).mkdir()
        Path(name, "steelyard.toml").write_text("")
    with pytest.raises(InputError, match="Pick one: --config"):
        steelyard.run([sums(file=f"{name}/task.yaml", name=name) for name in "ab"], adder)


class Local(Provider):
    exclusive, endpoint, events = True, "here", []

    def __init__(self, setup):
        self.identity = {"model": setup.name}

    async def complete(self, request):
        self.events.append(self.identity["model"])
        return Reply(adder(request))

    async def close(self):
        self.events.append("|")


def test_a_local_model_does_every_task_before_the_next_is_loaded(monkeypatch):
    monkeypatch.setitem(steelyard.models.provider.PROVIDERS.built_in, "local", f"{__name__}:Local")
    run = steelyard.run(two_tasks(), ["local/a", "local/b"])
    assert re.fullmatch(r"a{40}\|b{40}\|+", "".join(Local.events))
    assert [(row.n, row.missing) for row in run.models] == [(40, 0), (40, 0)]
    assert steelyard.compare(None, "local/a@1", "local/b").n == 40
