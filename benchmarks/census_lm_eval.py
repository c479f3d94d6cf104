"""How many of lm-eval's tasks steelyard runs, from their configurations alone. No data is loaded."""

from collections import Counter

from steelyard.lm_eval_tasks.index import built_in_index, find_obstacle
from steelyard.tasks.scorers.aggregations import AGGREGATIONS


def aggregations(config: dict) -> set[str]:
    named = (str(one.get("aggregation", "mean")) for one in config.get("metric_list") or () if isinstance(one, dict))
    return {name.rpartition(".")[2].replace("chrf++", "chrfpp") for name in named}


def main() -> None:
    configs = [entry.cfg for entry in built_in_index().values() if entry.kind.name in ("TASK", "PY_TASK")]
    obstacles = Counter(find_obstacle(config) for config in configs)
    supported = obstacles.pop(None)
    print(f"{supported:,} of {len(configs):,} tasks use only what is supported ({supported / len(configs):.1%}).")
    for obstacle, count in obstacles.most_common():
        print(f"{count:6,} are refused: {obstacle}")
    runnable = [config for config in configs if not find_obstacle(config)]
    print(f"{sum('class' in config for config in runnable):6,} are Python classes, which are checked again when loaded")
    own = [names for config in runnable if (names := aggregations(config) - AGGREGATIONS.keys())]
    common = ", ".join(f"{name} {n:,}" for name, n in Counter(name for one in own for name in one).most_common(5))
    print(f"{len(own):6,} have a figure that their own function works out: {common}")


if __name__ == "__main__":
    main()
