import numpy as np
import polars as pl
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

import steelyard
from steelyard.studies.stats.hierarchy import cluster_vectors, pooled_mean
from support.data import codes, table


def topics(texts):
    """Texts that start with the same number get close vectors."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(500, 64))
    return centres[[int(text.split()[0]) for text in texts]] + 0.35 * rng.normal(size=(len(texts), 64))


def test_partitions_equal_scikit_learns():
    vectors = topics([str(row % 30) for row in range(600)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    peer = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=0.11)
    assert adjusted_rand_score(cluster_vectors(vectors, [0.89])[0], peer.fit_predict(vectors)) == pytest.approx(1)


def test_paraphrases_count_once_and_unrelated_prompts_count_fully():
    rng, item = np.random.default_rng(1), np.arange(500)
    scores = table({"m": (rng.random(20) < 0.6).repeat(25)}, prompt=[f"{row // 25} way {row}" for row in item])
    result = steelyard.cluster(scores, embedder=topics, output="clustered.csv")
    assert (result.clusters, result.effective_items) == (20, pytest.approx(20, abs=5))
    ranked = steelyard.rank("clustered.csv").models[0]
    assert (ranked.low, ranked.high) == pytest.approx((result.models[0].low, result.models[0].high), abs=0.05)
    result = steelyard.cluster(table({"m": rng.random(500) < 0.6}, prompt=item.astype(str)), embedder=topics)
    assert (result.clusters, result.effective_items) == (500, pytest.approx(500, rel=0.02))


@pytest.mark.parametrize("samples", [1, 5])
def test_the_interval_covers_the_mean_over_clusters(samples):
    rng, item = np.random.default_rng(2), np.arange(500)
    draws = (rng.binomial(samples, rng.beta(1.4, 0.6, 20).repeat(25)) / samples for _ in range(100))
    found = [pooled_mean(x, [item // 25, item], (0, 1), 0.05).estimate for x in draws]
    assert np.mean([one.low < 0.7 < one.high for one in found]) >= 0.9
    assert np.mean([one.mean for one in found]) == pytest.approx(0.7, abs=0.02)


def test_one_template_is_pointed_out_and_absent_texts_are_named():
    scores = table({"m": np.arange(12) % 2})
    prompts = pl.DataFrame({"id": [f"i{row}" for row in range(12)], "question": "7 again"})
    options = {"prompts": "items.csv", "key": "id", "text": "question", "embedder": topics}
    prompts.write_csv("items.csv")
    assert codes(steelyard.cluster(scores, **options)) == ["few_clusters"]
    prompts[1:].write_csv("items.csv")
    with pytest.raises(steelyard.SteelyardError, match="Item i0 has no question"):
        steelyard.cluster(scores, **options)


@pytest.mark.real_model
def test_a_real_encoder_groups_rewordings(cli):
    questions = ["why the sky is blue", "how to bake sourdough bread", "who won the battle of Hastings"]
    prompts = [form.format(question) for question in questions for form in ("Explain {}.", "Tell me {}.", "{}?")]
    table({"m": np.arange(9) < 6}, prompt=prompts).write_csv("s.csv")
    groups = cli("cluster", "s.csv", "--json").json["groups"]
    assert [group["items"] for group in groups] == [[f"i{3 * k + j}" for j in range(3)] for k in range(3)]
