import numpy as np
import pytest

import steelyard
from steelyard.calibration.probe_evaluation import evaluate_probes
from support.data import SMALL_MODEL, sums, write_task

VIEWS = [(1, "last"), (2, "last"), (3, "last")]


@pytest.mark.parametrize("width", [20, 300])
def test_a_planted_direction_is_found_in_its_layer(width):
    rng = np.random.default_rng(0)
    y, vectors = 1.0 * (rng.random(150) < 0.4), rng.normal(size=(3, 150, width))
    vectors[1, :, :12] += y[:, None]
    found = evaluate_probes(vectors, VIEWS, rng.normal(size=150), y, np.arange(150), 0.05, 0)
    assert found.probe.low > 0.7 and found.lead.verdict == "better" and found.layers[1].chosen == 5


def test_noise_is_cleared_even_where_each_item_is_repeated():
    rng, units, found = np.random.default_rng(1), np.arange(120) // 2, []
    for _ in range(40):
        y, vectors = 1.0 * (rng.random(60) < 0.5)[units], rng.normal(size=(3, 60, 30))[:, units]
        found.append(evaluate_probes(vectors, VIEWS, rng.normal(size=120), y, units, 0.05, 0).probe)
    assert sum(one.low > 0.5 for one in found) <= 2 and np.mean([one.auroc for one in found]) < 0.54


def test_only_a_local_model_can_be_probed(cli, server):
    outcome = cli("probe", sums(), "-m", "openai/m", "--base-url", server.url)
    assert outcome.status == 2 and "local model" in outcome.err and not server.received


@pytest.mark.real_model
def test_a_real_model_tells_animals_from_countries():
    animals = "cat dog horse cow sheep lion tiger bear wolf fox goat mouse"
    countries = "France Spain Italy Japan China Peru Chile Kenya Egypt India Norway Canada"
    rows = [{"question": f"the {word}", "animal": word in animals} for word in f"{animals} {countries}".split()]
    result = steelyard.probe(write_task(rows, target=None), f"hf/{SMALL_MODEL}", label="animal", output="out.csv")
    assert result.probe.auroc > 0.9 and "AUROC by layer" in str(result)
    assert steelyard.confidence("out.csv").models[0].auroc == pytest.approx(result.probe.auroc)
