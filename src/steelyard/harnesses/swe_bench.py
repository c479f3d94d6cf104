"""The report of SWE-bench's harness, `MODEL.RUN.json`."""

from steelyard.formats.log import Log, is_number
from steelyard.formats.readers import ResultFile

# Each list with its score and reason. An instance in several lists belongs to the first.
_OUTCOMES = {
    "resolved_ids": (1.0, None),
    "empty_patch_ids": (0.0, "empty patch"),
    "unresolved_ids": (0.0, None),
    "error_ids": (None, "the harness failed"),
    "incomplete_ids": (None, "not run"),
    "submitted_ids": (None, "not evaluated"),
}


def recognises(file: ResultFile) -> bool:
    return all(isinstance(file.first.get(name), list) for name in ("resolved_ids", "unresolved_ids"))


def read(file: ResultFile, log: Log) -> None:
    model, dot, run = file.model.rpartition(".")
    shared = {"model": model.replace("__", "/"), "run": run} if dot and model else {"model": file.model}
    total = file.first.get("total_instances")
    for name, (score, reason) in _OUTCOMES.items():
        # The predictions may go beyond the instances that the harness was asked to run.
        if name == "submitted_ids" and is_number(total) and len(log.rows) >= total:
            continue
        for instance in file.first.get(name) or ():
            if not log.count(instance):
                log.add({**shared, "item": instance, "reason": reason}, {None: score})
    log.check(None, total)
