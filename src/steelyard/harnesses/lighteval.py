"""lighteval's `results_<time>.json`, which holds only means."""

from steelyard.formats.content import stem
from steelyard.formats.log import Log, is_number
from steelyard.formats.readers import ResultFile
from steelyard.harnesses.fields import get_path


def recognises(file: ResultFile) -> bool:
    return all(isinstance(file.first.get(name), dict) for name in ("config_general", "results"))


def read(file: ResultFile, log: Log) -> None:
    general, configs = file.first["config_general"], file.first.get("config_tasks") or {}
    model = general.get("model_name") or get_path(general, "model_config", "model_name") or file.model
    name = stem(file.content.path)
    shared = {"model": model, "run": name.removeprefix("results_") if name.startswith("results_") else None}
    for task, figures in file.first["results"].items():
        if task == "all" or ":_average" in task:  # these sum up other tasks
            continue
        config = configs.get(task) or configs.get(task.rpartition("|")[0]) or {}
        count = config.get("effective_num_docs")
        declared = config.get("metric") or config.get("metrics") or ()
        falling = [get_path(one, "metric_name") for one in declared if get_path(one, "higher_is_better") is False]
        for metric, mean in figures.items():
            if is_number(mean) and not metric.endswith("_stderr"):
                row = {**shared, "task": task, "lower_is_better": metric in falling or None}
                log.add_summary(row, metric, mean, count, figures.get(f"{metric}_stderr"))
