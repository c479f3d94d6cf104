"""What reading a reply costs; or published replies, scored through `steelyard run`, beside their authors' reading.

Usage: bench_replies.py [FOLDER]. The folder holds zip files from eval_results/ of TIGER-AI-Lab/MMLU-Pro, and the JSON
files of Results/gpt_4_0314_obj/ of OpenLMLab/GAOKAO-Bench, at any depth.
"""

import json
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from measure import STEELYARD, Figure, cpu_seconds, report, run_process

from steelyard import Episode
from steelyard.agents.code_extraction import extract_program
from steelyard.agents.sql_extraction import extract_query
from steelyard.maths.scorer import final_expression
from steelyard.tasks.scorers.choice import choice
from steelyard.tasks.scorers.number import number
from steelyard.tasks.scorers.structured import json_value
from steelyard.tasks.scorers.text import contains, exact, f1

REPLAY = """import json

with open("items.jsonl") as file:
    REPLIES = [json.loads(line)["reply"] for line in file]


def reply(request):
    return REPLIES[int(request.item)]
"""
TASK = {"data": "items.jsonl", "id": "id", "prompt": "{{ question }}", "target": "{{ answer }}", "scorer": "choice"}
WORKING = (
    "Each crate holds 14 jars, and the shop has 6 of them in the back room. We multiply the two, so 14 * 6 = 84.\n"
    "Next, consider how many were sold on the first day of the week, and share out the rest.\n\n"
) * 10
HOSTILE = [
    *' \na1*#<{[(`$"',
    *("A, ", "(A) ", "a) b) ", "1 or ", "Answer: ", "our answer is correct ", "Wait, no ", "答案是", "B正确", "?\n"),
    *("\\boxed{", "\\boxed{}", "\nQ: ", "\nQuestion: a?\n", "\nA. x\nB. y", "<think>", "</think>", "`</s>` "),
    *("```\n", "````python\n", "[PYTHON]", "def f():\n", "x = 1\n", "select "),
]


def mmlu_pro(path: Path) -> list[dict]:
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".json") and "MACOSX" not in name)
        rows = [row for row in json.loads(archive.read(name)) if isinstance(row, dict)]
    return [
        {key: row[key] for key in ("question", "options", "answer")}
        | {"reply": row.get("generated_text", row.get("model_outputs")), "theirs": row["pred"]}
        for row in rows
        if len(row["options"]) > 1
    ]


def gaokao(paths: list[Path]) -> list[dict]:
    """The questions that have one part. Their options are in their text."""
    return [
        {
            "question": row["question"],
            "answer": row["standard_answer"][0].strip(),
            "reply": row["model_output"],
            "theirs": "".join(row["model_answer"]) or None,
        }
        for path in paths
        for row in json.loads(path.read_text())["example"]
        if len(row["standard_answer"]) == 1
    ]


def replay(rows: list[dict]) -> pl.DataFrame:
    """The run's scores, in the order of the rows."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "items.jsonl").write_text("".join(json.dumps({"id": n, **row}) + "\n" for n, row in enumerate(rows)))
        (folder / "task.yaml").write_text(json.dumps(TASK | ({"choices": "options"} if "options" in rows[0] else {})))
        (folder / "replay.py").write_text(REPLAY)
        run_process([*STEELYARD, "run", "task.yaml", "-m", "python/replay:reply"], folder)
        run_process([*STEELYARD, "export", "-o", "scores.parquet"], folder)
        return pl.read_parquet(folder / "scores.parquet").sort(pl.col("item").cast(int))


def compared(name: str, rows: list[dict]) -> Figure:
    scores, kinds = replay(rows), Counter()
    for ours, row in zip(scores["answer"], rows, strict=True):
        if ours != row["theirs"]:
            kinds["only they read" if ours is None else "only we read" if row["theirs"] is None else "differ"] += 1
    theirs = sum(row["theirs"] == row["answer"] for row in rows) / len(rows)
    counts = ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items()))
    return Figure(f"{name} ({len(rows)} replies; {counts})", scores["score"].mean(), "right", "its authors", theirs)


def cost(scorer: Callable, text: str, count: int) -> float:
    """CPU seconds for a reply. Each is different, so that no cache helps."""
    options = ["Liver", "Kidney", "Pancreas", "Spleen"]
    episodes = [
        Episode.of(text.replace("@", str(n)), target="B" if scorer is choice else str(n), choices=options)
        for n in range(count)
    ]
    return cpu_seconds(lambda: list(map(scorer, episodes)), 7 if count > 100 else 1) / count


def figures() -> Iterator[Figure]:
    for scorer in (exact, contains, number, choice, f1):
        answer = "Of @, the answer is (B)." if scorer is choice else "The answer is @."
        for name, text in (("one sentence", answer), ("2,000 characters", WORKING + answer)):
            yield Figure(f"{scorer.__name__}, {name}", cost(scorer, text, 300) * 1e6, "microseconds")
    readers = [exact, contains, number, choice, f1, json_value]
    readers += [
        lambda episode, read=read: read(episode.text) for read in (final_expression, extract_program, extract_query)
    ]
    short, long = (
        [
            sum(cost(read, f"Answer: @\n{piece * (size // len(piece))}\nSo 2", 1) for read in readers)
            for piece in HOSTILE
        ]
        for size in (8_000, 80_000)
    )
    growth = max(after / before for before, after in zip(short, long, strict=True))
    yield Figure(f"CPU for ten times the length, worst of {len(HOSTILE)} repeated pieces", growth, "times")
    yield Figure("all nine readers on the slowest 80,000 characters", max(long), "s")


def published(folder: Path) -> Iterator[Figure]:
    if exams := gaokao(sorted(folder.rglob("gpt-4-0314_*.json"))):
        yield compared("GAOKAO, GPT-4", exams)
    for path in sorted(folder.rglob("model_outputs_*.zip")):
        yield compared(f"MMLU-Pro, {path.stem.removeprefix('model_outputs_')}", mmlu_pro(path))


if __name__ == "__main__":
    report(published(Path(sys.argv[1])) if sys.argv[1:] else figures())
