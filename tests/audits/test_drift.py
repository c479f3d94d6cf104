import numpy as np
import polars as pl
import pytest

import steelyard
from steelyard.records.errors import InputError
from support.data import codes, public_data, sums, table


def effects(result):
    return {effect.condition: effect for effect in result.effects}


def test_gpt4_changed_in_opposite_directions_on_primes_and_composites(cli):
    path = public_data("scores/llmdrift-primes.csv")
    result = cli("audit", "drift", path, "--before", "gpt-4-0314", "--after", "gpt-4-0613", "--json").json
    found = {effect["condition"]: round(effect["effect"], 3) for effect in result["effects"] if effect["found"]}
    assert found == {"overall": -0.329, "prime": -0.952, "composite": 0.294}
    assert "opposite directions" in result["conclusion"]


def test_changes_that_cancel_out_show_as_disagreement():
    before = np.arange(100) < 50
    after = before ^ (np.arange(100) % 5 == 0)
    once = table({"old": before, "new": after})
    assert "one_sample" in codes(steelyard.audit("drift", once))
    found = effects(steelyard.audit("drift", pl.concat([once.with_columns(sample=n) for n in (0, 1)])))
    assert found["overall"].effect == 0 and not found["overall"].found
    assert found["across versions"].effect == pytest.approx(0.2) and found["across versions"].found


def test_two_files_are_matched_by_model():
    table({"m": [1] * 20, "n": [1] * 20}).write_csv("old.csv")
    table({"m": [0] * 20, "n": [1] * 20, "o": [1] * 20}).write_csv("new.csv")
    result = steelyard.audit("drift", ["old.csv", "new.csv"])
    assert [(effect.model, effect.effect, effect.found) for effect in result.effects] == [
        ("m", -1, True),
        ("n", 0, False),
    ]
    with pytest.raises(InputError, match="Say which two"):
        steelyard.audit("drift", "new.csv")


def test_the_cache_never_hides_a_change(server):
    task, options = sums(20, cluster="topic"), {"base_url": server.url}
    steelyard.run(task, ["openai/m"], samples=2, **options)
    assert not any(effect.found for effect in steelyard.audit("drift", task, ["openai/m"], **options).effects)
    server.respond = lambda received: "7" if received.number < 10 else received.total
    result = steelyard.audit("drift", task, ["openai/m"], cluster="none", **options)
    assert result.calls == 40 and [(effect.effect, effect.found) for effect in result.effects] == [
        (-0.5, True),
        (0.5, True),
    ]
    assert "mixed_fingerprints" in codes(
        steelyard.audit("drift", task, ["openai/m"], before=1, temperature=1, **options)
    )


def test_two_stored_runs_can_be_compared(server):
    for reply in (server.respond, lambda received: "7"):
        server.respond = reply
        steelyard.run(sums(10), ["openai/m"], base_url=server.url, fresh=True)
    assert steelyard.audit("drift", before="openai/m@1", after="openai/m").effects[0].effect == -1


def test_only_the_stored_runs_items_are_called(server):
    task, options = sums(30), {"base_url": server.url}
    for model, limit in (("openai/a", 4), ("openai/b", 7)):
        steelyard.run(task, [model], limit=limit, **options)
    assert steelyard.audit("drift", task, ["openai/a", "openai/b"], dry_run=True, **options).calls == 11
    result = steelyard.audit("drift", task, ["openai/a", "openai/b"], **options)
    assert (result.calls, [effect.n for effect in result.effects]) == (11, [4, 7])
    assert "missing_scores" not in codes(result) and result.exit_status == 0


def test_a_race_is_no_baseline(server):
    task, models, options = sums(8), ["openai/a", "openai/b"], {"base_url": server.url}
    steelyard.run(task, models[:1], limit=5, **options)
    steelyard.race(task, models, **options)
    assert steelyard.audit("drift", task, models[:1], **options).effects[0].control == "run 1"
    for named, choice in ((models[1:], {}), (models[:1], {"before": 2})):
        with pytest.raises(InputError, match="run 2 is a race"):
            steelyard.audit("drift", task, named, **choice, **options)
    with pytest.raises(InputError, match="A race chose"):
        steelyard.audit("drift", before=models[0], after=models[1])
