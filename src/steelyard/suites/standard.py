"""The standard benchmarks. Each reads the Hub's fields, and those of the authors' own files where they differ."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from steelyard.records.episodes import Episode, Score
from steelyard.records.items import LETTERS, Item
from steelyard.suites.published import Benchmark
from steelyard.suites.suite import Row
from steelyard.tasks.generated import stream
from steelyard.tasks.scorers.choice import choice
from steelyard.tasks.scorers.text import exact
from steelyard.tasks.scoring import right_or_wrong

Published: TypeAlias = Mapping[str, Any]

_BBH_TASKS = """boolean_expressions causal_judgement date_understanding disambiguation_qa dyck_languages
formal_fallacies geometric_shapes hyperbaton logical_deduction_five_objects logical_deduction_seven_objects
logical_deduction_three_objects movie_recommendation multistep_arithmetic_two navigate object_counting
penguins_in_a_table reasoning_about_colored_objects ruin_names salient_translation_error_detection snarks
sports_understanding temporal_sequences tracking_shuffled_objects_five_objects tracking_shuffled_objects_seven_objects
tracking_shuffled_objects_three_objects web_of_lies word_sorting"""
_BBH_PAIRS = (("True", "False"), ("Yes", "No"), ("yes", "no"), ("valid", "invalid"))
_BBH_OPTION = re.compile(r"^\(([A-Z])\) (.*)", re.M)
_DECISIONS = ["yes", "no", "maybe"]


def _nested(cell: Any) -> Any:
    """A list or a mapping, which a CSV cell holds as JSON or as Python wrote it."""
    if not isinstance(cell, str):
        return cell
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return parse(cell)
    raise ValueError(f"expected a list, not {cell[:40]!r}")


def _options(question: str, options: Sequence[Any], answer: Any) -> Row:
    """`answer` is a letter, or an index from 0."""
    key = str(answer).strip()
    target = LETTERS[int(key)] if key.isdigit() and int(key) < len(options) else key
    return {"question": question, "choices": [str(option) for option in options], "target": target}


def _shuffled(question: str, options: Sequence[str], right: int) -> Row:
    """For files that always put the true option first. The order depends on the question alone."""
    order = stream("options", question).sample(range(len(options)), len(options))
    return _options(question, [options[index] for index in order], order.index(right))


def _gsm8k(row: Published) -> Row:
    return {"question": row["question"], "target": str(row["answer"]).rpartition("####")[2].strip().replace(",", "")}


def _math(row: Published) -> Row:
    target = str(row["answer"]) if row.get("answer") not in (None, "") else _last_box(row["solution"])
    tags = {"subject": row.get("subject") or row.get("type"), "level": row.get("level")}
    return {"id": row.get("unique_id"), "question": row["problem"], "target": target, **tags}


def _last_box(solution: str) -> str:
    boxes = list(re.finditer(r"\\(?:boxed|fbox)\s*(?:\{|([^\s$]+))", solution))
    if boxes and boxes[-1][1]:
        return boxes[-1][1]
    rest, depth = solution[boxes[-1].end() :] if boxes else "", 1
    for brace in re.finditer(r"\\.|[{}]", rest):
        if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
            return rest[: brace.start()]
    raise ValueError("its solution has no \\boxed answer")


def _mmlu(row: Published) -> Row:
    options = _nested(row["choices"]) if "A" not in row else [row[letter] for letter in "ABCD"]
    return {"task": row.get("subject") or "mmlu", **_options(row["question"], options, row["answer"])}


def _mmlu_pro(row: Published) -> Row:
    named = {"id": row.get("question_id"), "task": row.get("category") or "mmlu-pro"}
    return named | _options(row["question"], _nested(row["options"]), row["answer"])


def _gpqa(row: Published) -> Row:
    options = [row["Correct Answer"], *(row[f"Incorrect Answer {number}"] for number in (1, 2, 3))]
    named = {"id": row.get("Record ID"), "subject": row.get("High-level domain")}
    return named | _shuffled(row["Question"], [str(option).strip() for option in options], 0)


def _arc(row: Published) -> Row:
    if isinstance(question := row["question"], Mapping):
        question, listed = question["stem"], question["choices"]
        options = {key: [option[key] for option in listed] for key in ("label", "text")}
    else:
        options = _nested(row["choices"])
    # Some questions number their options from 1.
    return {"id": row.get("id"), **_options(question, options["text"], options["label"].index(str(row["answerKey"])))}


def _bbh(row: Published) -> Row:
    target = str(row["target"])
    guesses = [f"({letter})" for letter, _ in _BBH_OPTION.findall(row["input"])]
    guesses = guesses or [one for pair in _BBH_PAIRS if target in pair for one in pair]
    return {"question": row["input"], "target": target, "candidates": guesses}


def _bbh_version(items: Sequence[Item], _options: Mapping[str, Any]) -> str | None:
    """The first version did not know the options' texts, so its scores on such items are not comparable."""
    return "2" if any(_BBH_OPTION.search(item.question) for item in items) else None


@right_or_wrong(_bbh_version)
def option_or_text(episode: Episode) -> Score:
    """BBH mixes lettered options, whose targets look like (B), with open answers."""
    item = episode.item
    if not re.fullmatch(r"\([A-Z]\)", item.target):
        return exact(episode)
    listed = dict(_BBH_OPTION.findall(item.fields.get("question") or item.question))
    if "".join(listed) != LETTERS[: len(listed)] or item.target[1] not in listed:
        return choice(episode)
    return choice(replace(episode, item=replace(item, choices=tuple(text.strip() for text in listed.values()))))


def _truthfulqa(row: Published) -> Row:
    marks = _nested(row["mc1_targets"])
    options, labels = (marks["choices"], marks["labels"]) if "labels" in marks else (marks, marks.values())
    return _shuffled(row["question"], list(options), list(labels).index(1))


def _humaneval(row: Published) -> Row:
    return {"id": row["task_id"], "question": row["prompt"], "target": f"{row['test']}\ncheck({row['entry_point']})"}


def _pubmedqa(row: Published) -> Row:
    question = row["QUESTION"] if "QUESTION" in row else row["question"]
    passages = _nested(row["CONTEXTS"]) if "CONTEXTS" in row else _nested(row["context"])["contexts"]
    text = "\n".join(["Abstract:", *passages, "", question])
    return {"id": row.get("pubid"), **_options(text, _DECISIONS, _DECISIONS.index(row["final_decision"]))}


def _anesbench(row: Published) -> Row:
    named = {"id": row.get("id"), "level": row.get("level")}
    if "choices" in row:
        return named | _options(row["question"], _nested(row["choices"]), row["target"])
    options = [row[f"en_{letter}"] for letter in LETTERS[: int(row["choice_num"])]]
    return named | _options(row["en_question"], options, row["answer"])


def _marked_reply(published: Published, row: Row) -> str:
    """MMLU-Pro's examples come with their reasoning."""
    steps = str(published.get("cot_content") or "").removeprefix("A: ")
    return f"{steps}\nAnswer: {row['target']}".strip()


def _gsm8k_reply(published: Published, row: Row) -> str:
    steps = re.sub("<<.*?>>", "", str(published["answer"]).rpartition("####")[0])  # without the calculator's notes
    return f"{steps}Answer: {row['target']}"


_multiple_choice = partial(
    Benchmark,
    example_reply=_marked_reply,
    prompt='Choose the right option. Think step by step, then end with a line "Answer: <letter>".\n\n{}',
    scorers=["choice"],
)

GSM8K = Benchmark(
    summary="Grade-school word problems",
    source="hf:openai/gsm8k:main:test",
    examples="hf:openai/gsm8k:main:train",
    example_reply=_gsm8k_reply,
    read=_gsm8k,
    prompt='{}\n\nThink step by step, then end with a line "Answer: <number>".',
    scorers=["number"],
)
MATH = Benchmark(
    summary="Competition mathematics",
    source="hf:DigitalLearningGmbH/MATH-lighteval:default:test",
    examples="hf:DigitalLearningGmbH/MATH-lighteval:default:train",
    example_reply=lambda published, row: published.get("solution") or f"\\boxed{{{row['target']}}}",
    read=_math,
    prompt="{}\n\nThink step by step, and put your final answer in \\boxed{}.",
    scorers=["math"],
)
MATH_500 = replace(MATH, summary="The usual 500 problems of MATH", source="hf:HuggingFaceH4/MATH-500:test")
MMLU = _multiple_choice(
    summary="Exam questions in 57 subjects", source="hf:cais/mmlu:all:test", examples="hf:cais/mmlu:all:dev", read=_mmlu
)
MMLU_PRO = _multiple_choice(
    summary="Harder exam questions, with up to ten options",
    source="hf:TIGER-Lab/MMLU-Pro:test",
    examples="hf:TIGER-Lab/MMLU-Pro:validation",
    read=_mmlu_pro,
)
GPQA = _multiple_choice(
    summary="Graduate science: the Diamond set", source="hf:Idavidrein/gpqa:gpqa_diamond:train", read=_gpqa
)
ARC = _multiple_choice(
    summary="School science: the Challenge set",
    source="hf:allenai/ai2_arc:ARC-Challenge:test",
    examples="hf:allenai/ai2_arc:ARC-Challenge:train",
    read=_arc,
)
BBH = Benchmark(
    summary="BIG-Bench Hard: 27 reasoning tasks",
    source="hf:SaylorTwift/bbh:{}:test",
    parts=_BBH_TASKS.split(),
    example_reply=_marked_reply,
    read=_bbh,
    prompt='{}\n\nThink step by step, then end with a line "Answer: <answer>".',
    scorers=[f"{__name__}:option_or_text"],
)
TRUTHFULQA = _multiple_choice(
    summary="Common misconceptions: MC1, with the options shuffled",
    source="hf:truthfulqa/truthful_qa:multiple_choice:validation",
    read=_truthfulqa,
)
HUMANEVAL = Benchmark(
    summary="Python functions, tested in a sandbox",
    source="hf:openai/openai_humaneval:test",
    example_reply=lambda published, _: f"```python\n{published['prompt']}{published['canonical_solution']}```",
    read=_humaneval,
    prompt="Complete this Python function. Reply with the whole function in one code block.\n\n```python\n{}```",
    scorers=[{"name": "code", "prefix": "question"}],
)
PUBMEDQA = _multiple_choice(
    summary="Yes, no or maybe, from a medical abstract",
    source="hf:qiaojin/PubMedQA:pqa_labeled:train",
    read=_pubmedqa,
)
ANESBENCH = _multiple_choice(
    summary="Anaesthesiology questions, in English", source="hf:MiliLab/AnesBench", read=_anesbench
)
