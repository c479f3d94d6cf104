"""The names that people give to columns."""

import re
import unicodedata
from collections.abc import Iterable

# For each role, the best name first.
SYNONYMS = {
    role: (role, *names.split())
    for role, names in {
        "model": "model_name model_id system system_name system_id llm model_version agent agent_name candidate "
        "engine provider algorithm method checkpoint modell modele modelo models",
        "item": "item_id question_id qid problem_id example_id instance_id doc_id prompt_id sample_id task_id test_id "
        "test_case_id case_id query_id q_id id uid idx index question_number question_no test_case testcase case test "
        "example instance problem question query frage",
        "score": "is_correct correct passed pass success accuracy acc exact_match em resolved solved correctness "
        "pass_fail reward grade result outcome value points scores mean mean_score average avg pass_1 pass_rate "
        "win_rate f1 rating n_correct num_correct total_correct",
        "task": "task_name benchmark dataset",
        "sample": "epoch trial repeat repetition rep replicate attempt seed sample_index sample_idx",
        "run": "run_id",
        "metric": "metric_name",
        "confidence": "conf certainty",
        "cost": "cost_usd",
        "latency": "latency_s latency_seconds",
        "prompt": "question input",
        "output": "response completion reply model_output model_response generation prediction model_answer",
        "target": "reference expected expected_answer expected_output gold gold_answer ground_truth correct_answer",
        "n": "n_items items num_items item_count count n_samples num_samples samples sample_size n_questions "
        "num_questions questions total_questions total_items n_examples num_examples examples total",
        "se": "stderr std_err standard_error sem",
        "model_a": "model_1 model_1_id model_a_id model_1_name model_a_name "
        "system_a system_1 left left_model model_left a first player_a player_1 option_a",
        "model_b": "model_2 model_2_id model_b_id model_2_name model_b_name "
        "system_b system_2 right right_model model_right b second player_b player_2 option_b",
        "winner": "preference preferred verdict vote choice outcome result better label",
        "rater": "judge rater_id judge_id judge_model annotator annotator_id voter worker worker_id reviewer "
        "evaluator grader labeler user user_id",
        "rating": "score grade value stars points label",
        "criterion": "criteria aspect dimension",
        "kind": "rater_kind rater_type judge_type annotator_type",
    }.items()
}
# Columns that mean something under their own name alone.
_PLAIN = "cluster variant status reason answer reasoning choices group step fingerprint design caveat scorer"
KNOWN = (*SYNONYMS, *_PLAIN.split(), "scale_low", "scale_high", "lower_is_better", "input_tokens", "output_tokens")
# Outside votes, 'Model A' is a model's name.
SIDES = ("model_a", "model_b")
RESERVED = tuple(name for name in KNOWN if name not in SIDES)

_UNIT = re.compile(r"\s*[(\[](%|percent|0\s*-\s*\d+|0/1|1/0|s|usd|\$)[)\]]\s*$")
_INVISIBLE = re.compile("[\x00\u200b\u2060\ufeff]|\x1b\\[[0-9;]*m")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|avg\.?|mean|overall)( score| accuracy)?:?")
# The labels of rows that sum a table up, by the statistics that they may stand for.
_LABELS = {
    ("sum",): r"sum|summe",
    ("mean",): r"(?:average|avg\.?|mean|mittelwert)(?: score| accuracy)?|(?:overall |total )?(?:accuracy|acc\.?)"
    r"|(?:pass|success|solve|win)[ _-]?rate|(?:%|percent(?:age)?) ?(?:correct|passed|right)?|(?:correct|pass) ?%",
    ("sum", "mean", "count"): r"(?:grand |sub-?)?totals?(?: score| correct| passed| right| points)?|gesamt"
    r"|overall(?: score)?|(?:final )?score|(?:# ?|n[ _]|num[ _]|number |no\. )?(?:correct|passed|solved)",
    ("spread",): r"std\.?(?:[ _]?(?:dev|err)\.?)?|st\.?dev|sd|sem?|standard (?:deviation|error)",
    ("order",): r"median|min(?:imum)?|max(?:imum)?",
    ("count",): r"n|count|(?:total |number of )(?:items|questions)",
}
_LABEL = r"(?i)^(?:{}) ?(?:\(.{{1,20}}\)|%)?:?$"
_STATISTICS = {names: re.compile(_LABEL.format(words)) for names, words in _LABELS.items()}
SUMMARY_LABEL = re.compile(_LABEL.format("|".join(_LABELS.values())))
SUBTOTAL = re.compile(r"(?i)^(?:.+ )?(?:(?:sub-?)?totals?|sum|average|mean|count|overall|ergebnis):?$")
FOOTNOTE = re.compile(
    r"(?i)(data )?(sources?|notes?|n\.?b\.?|legend|key|quelle) ?: |[*†©] ?\w"
    r"|(generated|exported|created|prepared|downloaded|(last )?updated)(:| (on|by|at|from|with|\d))"
)


def clean_text(text: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


def fold_name(name: str) -> str:
    """What 'Question ID', 'questionId' and 'question_id' have in common."""
    folded = _UNIT.sub("", unicodedata.normalize("NFKC", clean_text(name)).casefold())
    return re.sub(r"[\W_]+", "", folded) or folded


def columns_for(columns: Iterable[str], role: str) -> list[str]:
    """The columns whose names could stand for a role, likeliest first."""
    order = {fold_name(name): place for place, name in enumerate(SYNONYMS.get(role, (role,)))}
    found = [column for column in columns if fold_name(column) in order]
    return sorted(found, key=lambda column: (order[fold_name(column)], column != role))


def match_name(columns: Iterable[str], name: str) -> str | None:
    """The column of this name, or else the only one that differs from it in case, spaces or punctuation."""
    names = list(columns)
    if name in names:
        return name
    close = [column for column in names if fold_name(column) == fold_name(name)]
    return close[0] if len(close) == 1 else None


def count_known_names(cells: Iterable[str]) -> int:
    """How many different usual column names a row holds."""
    return len({fold_name(cell) for cell in cells if 1 < len(cell) < 40} & _FAMILIAR)


def statistics_named(label: str) -> tuple[str, ...]:
    """The statistics that a row's label may stand for, if any."""
    return next((names for names, pattern in _STATISTICS.items() if pattern.match(label.strip())), ())


def is_total(text: str) -> bool:
    """Whether a name can only be that of a total. 'Score' or 'Success rate' may well be a column of its own."""
    return bool(_TOTAL.fullmatch(text.strip()))


_FAMILIAR = {fold_name(name) for names in (KNOWN, *SYNONYMS.values()) for name in names} - {"pass", "correct", "passed"}
