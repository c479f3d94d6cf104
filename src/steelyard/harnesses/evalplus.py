"""EvalPlus's `*eval_results.json`, in its present form and its older one."""

from itertools import zip_longest
from typing import Any

from steelyard.formats.log import Log
from steelyard.formats.readers import ResultFile
from steelyard.harnesses.fields import get_path


def recognises(file: ResultFile) -> bool:
    problems = file.first.get("eval")
    first = next(iter(problems.values()), None) if isinstance(problems, dict) else None
    return isinstance(get_path(first, "base"), list) or get_path(first, 0, "base_status") is not None


def read(file: ResultFile, log: Log) -> None:
    model = file.model_without(r"[._-]?eval_results$")
    problems = {item: _samples(entry) for item, entry in file.first["eval"].items()}
    # With --base-only, the further tests were never run.
    has_plus = any(plus for samples in problems.values() for _, plus, _ in samples)
    for item, samples in problems.items():
        log.at = item
        for base, plus, solution in samples:
            scores: dict[str, float | None] = {"base": float(_passed(base))}
            if has_plus:
                scores["plus"] = None if _passed(base) and plus is None else float(_passed(base) and _passed(plus))
            log.add_sample({"model": model, "item": item, "output": solution}, scores)


def _samples(entry: Any) -> list[tuple[Any, Any, Any]]:
    """Each sample's two statuses and its program."""
    if isinstance(entry, list):
        return [(one["base_status"], one.get("plus_status"), one.get("solution")) for one in entry]
    return [(base[0], get_path(plus, 0), None) for base, plus in zip_longest(entry["base"], entry.get("plus") or ())]


def _passed(status: Any) -> bool:
    return str(status).strip().lower() in ("pass", "success")
