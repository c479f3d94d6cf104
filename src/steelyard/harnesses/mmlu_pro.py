"""MMLU-Pro's `eval_results`: each question with the option that was picked."""

import re
from collections.abc import Mapping
from typing import Any

from steelyard.formats.log import Log
from steelyard.formats.readers import ResultFile
from steelyard.records.display import counted


def recognises(file: ResultFile) -> bool:
    has_own = any(map(file.has, ("answer_index", "cot_content", "model_outputs", "generated_text")))
    return file.has_rows_with("question_id", "answer", "pred") and has_own and len(str(file.first["answer"])) == 1


def read(file: ResultFile, log: Log) -> None:
    # The authors' script writes a file for each subject, named after it, into the model's folder.
    model = file.model_without(rf"^model_outputs_|_\d+.?shots?(_[\d_]+)?$|^{_subject(file.first)}(_result)?$")
    strays = 0
    for log.at, row in file.rows():
        if not isinstance(row, dict):
            strays += 1
            continue
        picked = row.get("pred") or None
        reply = {
            "model": row.get("model") or model,
            "item": row["question_id"],
            "status": "ok" if picked else "unparsed",
            "answer": picked,
            "target": row["answer"],
            "prompt": row.get("question"),
            "choices": row.get("options"),
            "output": row.get("model_outputs", row.get("generated_text")),
            **{name: row.get(name) for name in ("category", "src")},
        }
        log.add_sample(reply, {None: float(str(picked).strip().upper() == str(row["answer"]).strip().upper())})
    if strays:
        log.warn("skipped_rows", f"left out {counted(strays, 'row')} that hold no question.")


def _subject(row: Mapping[str, Any]) -> str:
    return re.escape(str(row.get("category"))).replace("\\ ", "[ _]")
