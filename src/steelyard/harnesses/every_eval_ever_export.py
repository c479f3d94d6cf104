"""Write scores as Every Eval Ever records (schema 0.3.0): for each model, an aggregate and a file of instances."""

import hashlib
import json
import re
import time
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.analysis.combining import find_combiner
from steelyard.analysis.ranking import stand_alone
from steelyard.analysis.scores import load_scores
from steelyard.formats.json_text import cell_text
from steelyard.formats.writing import atomic_write
from steelyard.harnesses.every_eval_ever import IN_METADATA
from steelyard.records.errors import listing
from steelyard.records.jsonio import digest, dumps
from steelyard.records.results import Notice
from steelyard.records.source_options import SourceOptions
from steelyard.records.tables import SUMMARY, Loaded

VERSION = "0.3.0"

_HELD = {
    *("model", "task", "item", "sample", "metric", "score", "prompt", "output", "reasoning", "target", "choices"),
    *("answer", "latency", "input_tokens", "output_tokens", "scale_low", "scale_high", "lower_is_better"),
}


def write_every_eval_ever(table: pl.DataFrame, folder: Path) -> tuple[Notice, ...]:
    """Files go under `folder`/data/COLLECTION/DEVELOPER/MODEL/, as in that project's datastore."""
    collection, now = _safe(folder.resolve().name), f"{time.time():.3f}"
    for name, blank in (("task", collection), ("metric", "score")):
        given = pl.col(name) if name in table.columns else pl.lit(None, pl.String)
        table = table.with_columns(given.fill_null(blank).alias(name))
    for (model,), rows in table.partition_by("model", as_dict=True).items():
        developer, _, short = str(model).rpartition("/")
        # Named after the model, so that exporting again replaces its files.
        file = uuid.UUID(bytes=digest([collection, model]), version=4)
        base = Path("data", collection, _safe(developer or "unknown"), _safe(short), str(file))
        aggregate = _aggregate(rows, str(model), f"{collection}/{model}/{now}", now)
        items = rows.filter(pl.col("design").ne_missing(SUMMARY)) if "design" in rows.columns else rows
        if len(items):
            instances = (_instance(row, aggregate["evaluation_id"]) for row in items.iter_rows(named=True))
            lines = b"".join(dumps(instance) + b"\n" for instance in instances)
            with atomic_write(folder / f"{base}_samples.jsonl") as draft:
                draft.write_bytes(lines)
            aggregate["detailed_evaluation_results"] = {
                "format": "jsonl",
                "file_path": f"{base.as_posix()}_samples.jsonl",
                "hash_algorithm": "sha256",
                "checksum": hashlib.sha256(lines).hexdigest(),
                "total_rows": len(items),
            }
        with atomic_write(folder / f"{base}.json") as draft:
            draft.write_text(json.dumps(aggregate, indent=2), encoding="utf-8")
    message = "Every Eval Ever has no field for a repeat's number, and an absent score is written as 0 beside an error"
    if others := [name for name in table.columns if name not in _HELD]:
        message += f"; these columns become text in each instance's metadata: {listing(others, 10)}"
    return (Notice("lossy_format", f"{message}. Fill in source_metadata before you submit the records."),)


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip(".")[:60] or "_"


def _aggregate(rows: pl.DataFrame, model: str, evaluation: str, now: str) -> dict[str, Any]:
    parts = rows.partition_by("task", "metric")
    return {
        "schema_version": VERSION,
        "evaluation_id": evaluation,
        "retrieved_timestamp": now,
        "source_metadata": {
            "source_type": "evaluation_run",
            "source_organization_name": "unknown",
            "evaluator_relationship": "other",
        },
        "eval_library": {"name": "steelyard", "version": metadata.version("steelyard")},
        "model_info": {
            "name": model,
            "id": model,
            "additional_details": {"deployment_type": "unknown", "model_availability": "unknown"},
        },
        "evaluation_results": [_result(part) for part in parts if part["score"].count()],
    }


def _result(rows: pl.DataFrame) -> dict[str, Any]:
    first = rows.row(0, named=True)
    means = rows.group_by("item", maintain_order=True).agg(pl.col("score").mean())["score"].drop_nulls().to_numpy()
    low, high = first.get("scale_low"), first.get("scale_high")
    if low is None and rows["score"].is_between(0, 1).all():
        low, high = 0, 1
    n, se = len(means), means.std(ddof=1) / len(means) ** 0.5 if len(means) > 1 else None
    figure: float | None = float(means.mean())
    if first.get("design") == SUMMARY:
        n, se = first.get("n") or 0, first.get("se")
    elif find_combiner(rows):
        (standing,) = stand_alone(load_scores(Loaded(rows), SourceOptions(), any_figure=True), 0.05)
        figure, se, low, high = standing.mean, standing.se, None, None  # an item's scale need not be the figure's
    uncertainty = {"num_samples": n or None, "standard_error": None if se is None else {"value": float(se)}}
    return {
        "evaluation_result_id": f"{first['task']}/{first['metric']}",
        "evaluation_name": first["task"],
        "source_data": {"dataset_name": first["task"], "source_type": "other"},
        "metric_config": {
            "metric_name": first["metric"],
            "lower_is_better": bool(first.get("lower_is_better")),
            "score_type": "continuous",
            "min_score": low,
            "max_score": high,
        },
        "score_details": {
            "score": figure,
            "uncertainty": {name: value for name, value in uncertainty.items() if value is not None},
        },
    }


def _instance(row: dict[str, Any], evaluation: str) -> dict[str, Any]:
    score, used = row["score"], (row.get("input_tokens"), row.get("output_tokens"))
    best = (row.get("scale_low") or 0) if row.get("lower_is_better") else row.get("scale_high") or 1
    source = {"turn_idx": 0, "source": "output.raw", "extraction_method": row["metric"], "is_terminal": True}
    tokens = all(isinstance(count, int) for count in used)
    others = {name: value for name, value in row.items() if name in IN_METADATA or name not in _HELD}
    return {
        "schema_version": VERSION,
        "evaluation_id": evaluation,
        "model_id": row["model"],
        "evaluation_name": row["task"],
        "evaluation_result_id": f"{row['task']}/{row['metric']}",
        "sample_id": row["item"],
        "interaction_type": "single_turn",
        "input": {
            "raw": row.get("prompt") or "",
            "reference": _texts(row.get("target")),
            "choices": _texts(row.get("choices")) or None,
        },
        "output": {
            "raw": [] if row.get("output") is None else [row["output"]],
            "reasoning_trace": [row["reasoning"]] if row.get("reasoning") else None,
        },
        "answer_attribution": [] if row.get("answer") is None else [source | {"extracted_value": row["answer"]}],
        "evaluation": {"score": score or 0.0, "is_correct": score == best},
        "token_usage": {"input_tokens": used[0], "output_tokens": used[1], "total_tokens": sum(filter(None, used))}
        if tokens
        else None,
        "performance": None if row.get("latency") is None else {"latency_ms": 1000 * row["latency"]},
        "error": (row.get("reason") or "there is no score") if score is None else None,
        "metadata": {name: cell_text(value) for name, value in others.items() if value is not None},
    }


def _texts(text: str | None) -> list[str]:
    if text and text.startswith('["'):
        with suppress(ValueError, RecursionError):
            return [str(one) for one in json.loads(text)]
    return [text] if text else []
