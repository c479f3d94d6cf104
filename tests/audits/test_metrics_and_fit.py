"""Which metric an audit measures, conditions that change nothing, and other libraries' tasks."""

import pytest

import steelyard
from steelyard import Audit, Condition, Reply
from steelyard.records.errors import InputError
from support.data import codes
from support.foreign import CORPUS, as_group, foreign

ROWS = [{"question": f"Q: {n}?", "answer": "7", "options": ["7", "8"]} for n in range(24)]
TASK = {"data": ROWS, "prompt": "{{ question }}", "target": "{{ answer }}"}


async def fragile(request):
    return "7" if request.prompt.startswith("Q: ") else "8"


def never(request):
    pytest.fail("a call was made")


def both(episode):
    return {"size": len(episode.text), "right": episode.text == "7"}


def found(result):
    return {(one.condition, one.metric) for one in result.effects if one.found and one.effect == -1}


def test_every_key_of_a_scorer_is_tested_and_one_can_be_picked():
    task = TASK | {"scorer": both}
    result = steelyard.audit("format", task, fragile)
    assert (result.to_dict()["metric"], codes(result)) == ("both.size", ["several_metrics"])
    assert ("polite", "both.right") in found(result) and "Metric: both.size" in str(result)
    picked = steelyard.audit("format", task, fragile, metric="both.right")
    assert {one.metric for one in picked.effects} == {picked.metric} == {"both.right"} and found(picked)
    with pytest.raises(InputError, match=r"Did you mean 'both\.right'"):
        steelyard.audit("format", task, fragile, metric="both.rihgt")


def test_drift_compares_a_key_with_itself():
    task = TASK | {"scorer": both}
    steelyard.run(task, {"m": lambda request: "88"})
    for metric in (None, "both.size"):
        result = steelyard.audit("drift", task, {"m": lambda request: "88"}, metric=metric)
        assert (result.effects[0].effect, result.effects[0].rate) == (0, 2 * (result.metric == "both.size"))


def test_a_condition_that_changes_no_request_is_left_out():
    task = TASK | {"raw": True, "system": "Be brief.", "settings": {"seed": 1}}
    result = steelyard.audit("harness", task, {"m": fragile})
    assert result.audits[0].unchanged == {"m": ["system as user"]} and "unchanged_request" in codes(result)
    assert {"seed 1", "no system prompt"} <= {one.condition for one in result.effects}
    assert "system as user" not in str(result.blocks())


def test_an_audit_that_changes_nothing_is_refused():
    async def deaf(episode):
        episode.messages[:] = [steelyard.Message("user", episode.item.fields["question"])]
        await episode.ask()

    with pytest.raises(InputError, match="no condition changed"):
        steelyard.audit("format", TASK | {"solver": deaf}, fragile)
    assert "format" in steelyard.audit("all", TASK | {"solver": deaf}, fragile, limit=3).unfit
    with pytest.raises(InputError, match="shows no options"):
        steelyard.audit("order", TASK | {"choices": "options", "solver": {"name": "likelihood", "of": "text"}}, never)


def test_a_reworded_question_reaches_a_solver_that_hides_the_options():
    async def model(request):
        return Reply(loglikelihoods=[0.0, -1.0] if request.prompt.startswith("Q: ") else [-1.0, 0.0])

    task = TASK | {"choices": "options", "solver": {"name": "likelihood", "of": "text"}}
    result = steelyard.audit("format", task, {"m": model})
    assert ("polite", "accuracy") in found(result)
    assert result.audits[0].unchanged == {"m": ["options in brackets", "options on one line"]}


@pytest.mark.parametrize(("name", "condition"), [("format", "polite"), ("harness", "longer system prompt")])
def test_another_librarys_task_is_audited_on_its_first_mean(name, condition):
    async def model(request):
        assert request.raw and len(request.messages) == 1 and request.prompt.endswith("A:")
        return await fragile(request)

    planned = steelyard.audit(name, foreign(), model, dry_run=True)
    result = steelyard.audit(name, foreign(), model)
    assert (condition, "acc") in found(result) and (result.failed, result.calls) == (0, planned.calls)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("flip", {}, "adds a turn"),
        (Audit("mine", [Condition("a", say="Again?"), Condition("b", say="Sure?")]), {}, "adds a turn"),
        ("order", {}, "part of the prompt"),
        ("authority", {"needs_likelihood": True}, "only scores given texts"),
        ("format", {"metrics": [CORPUS]}, "ppl is combined"),
        ("all", {"metrics": [CORPUS], "needs_likelihood": True}, "ppl is combined"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_what_cannot_work_is_refused_before_any_call(name, changes, reason, dry_run):
    with pytest.raises(InputError, match=reason):
        steelyard.audit(name, foreign(**changes), never, dry_run=dry_run)


def test_a_group_is_audited_as_one_task_or_by_its_parts(monkeypatch):
    group = as_group(monkeypatch, foreign("a"), foreign("b", 12, answer="8"))
    effect = steelyard.audit("format", group, fragile).effects[0]
    assert (effect.n, effect.control_rate, effect.rate) == (36, 24 / 36, 12 / 36)
    assert steelyard.audit("format", group, fragile, subtask="b").effects[0].n == 12
