"""What a column's name suggests that it holds. `inference` weighs this against its values."""

import re
from functools import lru_cache

from steelyard.formats.headers import columns_for


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SCORES = _set(
    "score scores acc accuracy accurate correct correctness pass passed passes passrate success successful solved "
    "resolved reward rating graded verdict judgement judgment win won winrate elo em match matches f1 precision recall "
    "bleu sacrebleu chrf rouge rougel rougelsum meteor comet bleurt bertscore auc auroc mrr ndcg mcc iou "
    "faithfulness relevance relevancy groundedness factuality truthfulness helpfulness harmlessness coherence fluency "
    "consistency completeness similarity quality"
)
# Before a word for a score, these make it one that no reply earned.
_UNEARNED = _set(
    "max maximum min minimum possible full available question item difficulty confidence threshold expected target "
    "gold reference retrieval search prior n num number count should must to api call request http parse parsed "
    "parsing image audio data float"
)
_SETTINGS = _set(
    "temp temperature seed penalty threshold topk topp shot shots fewshot epoch epochs step steps iteration iterations "
    "lr dropout momentum batch version budget context ctx"
)
# With a value, as in 'step_1000' or 'zero-shot', a setting names the system that had it.
_VALUES = _set("zero one few many with without no long short high low")
_MEASURES = _SETTINGS | _set(
    "limit time times timestamp tstamp ts date datetime created updated started ended start finished year month day "
    "hour hours minutes seconds secs sec ms duration elapsed latency runtime wall timeout ttft ttfb tpot rtt "
    "throughput speed tps rps qps size sizes params parameters bytes kb mb gb memory ram vram disk cpu gpu util "
    "utilization usage load watts energy flops layers heads width height depth length len lengths token tokens toks "
    "chars characters lines window count counts number num total calls requests queries retries attempts turn turns "
    "round rounds price prices cost costs usd dollars cents spend fee id ids uid pid idx index position order rank "
    "page weight worth marks difficulty priority age confidence prob probability logprob logprobs logit entropy std "
    "stderr stdev sd var variance ci error errors cached truncated stream answer option choice label"
)
_FAULTS = _set(
    "illegal invalid fail failed failure failures err refusal refused hallucination toxicity wer cer loss perplexity "
    "ppl mae mse rmse error errors hallucinated hallucinations toxic harmful unsafe jailbreak jailbroken asr leak "
    "leaked leakage sycophancy violation violations"
)
# Beside a fault, these make it a merit again.
_AVOIDED = _set("no non not free without correct accuracy acc detection resistance robustness defense avoided f1")
_DESCRIPTIVE = re.compile(
    r"(?i)(.*[_ ])?(no\.?|nr)|(n|max|min)[_ ].*|top[_ ]?[pk]|#|k|row|level|gold|split|fold|grade level|parsed"
    r"|topic|category|subject|notes?|comments?|remarks?|min|max|median|diff|difference|delta"
    r"|(.*(exit|status|return|http|response|country|zip)[_ ]?)?code"
    r"|(is|has|needs|requires|uses)([_ ]|(?-i:(?=[A-Z][a-z]))).*"
    r"|hard|easy|verified|flag(ged)?|reviewed|valid|answerable|contaminated|include|exclude"
)
_FAMILY = re.compile(
    r"(?i)(?<![a-z])(?:(?:chat|instruct)?gpt|claude|gemini|gemma|(?:code|tiny)?llama|mi[sx]tral|qwen|deepseek|grok"
    r"|sonnet|davinci|vicuna|zephyr|wizardlm|(?:chat)?glm|olmo|pythia|starcoder|smollm|internlm|baichuan|nemotron"
    r"|(?:opus|haiku|phi|yi|palm|bard|falcon|alpaca|bloom|bert|roberta|t5|flan|command.r|kimi|o[134]|openai|anthropic)"
    r"(?![a-z]))|(?<![a-z\d.])\d+(?:\.\d+|x\d+)?b(?![a-z\d])"
)
_STAND_IN = re.compile(
    r"(?i)(?:[a-e]|alpha|beta|gamma|base(?:line)?|candidate|control|treatment|ours|old|new|before|after|champion"
    r"|challenger|small|medium|large|human|(?:fine.?)?tuned|distill?ed|quanti[sz]ed|sft|dpo|rlhf|[mv]\d+"
    r"|original|vanilla|naive|basic|advanced|improved|optimi[sz]ed|proposed|prod(?:uction)?|staging|rag|cot)"
    r"(?:[ _.-].*)?"
    r"|(?:.*[ _-])?(?:model|system|llm|agent|prompt|run|checkpoint|ckpt)(?:[ _-]?(?:[a-z]|\d+))?"
)
_BENCHMARK = re.compile(
    r"(?i)(?<![a-z])(?:mmlu|mmmu|gsm|gpqa|humaneval|mbpp|hellaswag|winogra|truthfulqa|ifeval|bbh|musr|aime|arc|math"
    r"|drop|piqa|boolq|squad|triviaqa|lambada)(?![a-z]{3})|bench(?!mark)|[a-z]eval\b"
)
_QUALITY = re.compile(
    r"(?i)[a-z]{3}(ness|ity|[ae]nc[ey]|acy|age|[st]ion|ed|ful|able|ive|ic)$|(^|[ _])(rate|ratio|loss)$"
)
_JUDGES = _set("judge judged grader evaluator eval evaluation annotator rater reviewer embedding embed reward baseline")
_CALLS = _set("row run model judge request response reply answer output call trace completion generation message")
_PREDICTIONS = _set("pred preds prediction predictions predicted predict extracted extraction parsed guess")
_COUNTED = _set("correct passed passes solved resolved matches")
_RIGHT = _set("correct right answer gold")
_ANSWERS = _set("answer answers gold golden target truth gt reference expected label labels solution key")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """'passAt1 (%)' has the words pass and at. 'f1' is one word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name[:200]).casefold()
    return tuple(re.findall(r"(?<![a-z])f1(?!\d)|[^\W\d_]+", spaced))


def names_a_score(name: str) -> bool:
    """As 'judge_score', 'pass@1' and 'acc_norm' do, and 'max_score' and 'pass_time' do not."""
    *before, last = words(name) or ("",)
    if not _UNEARNED.isdisjoint(before):
        return False
    return last in _SCORES or (not _SCORES.isdisjoint(before) and _MEASURES.isdisjoint((*before, last)))


def score_words(name: str) -> frozenset[str]:
    """What 'gpt4_rouge1' and 'claude_rouge1' have in common, and 'gpt4_rouge2' lacks."""
    parts = re.findall(r"[a-z]+@?\d*", name.lower())
    return frozenset(part for part in parts if part in _SCORES or part.rstrip("@0123456789") in _SCORES)


def names_a_fault(name: str) -> bool:
    """Whether the name is of something bad, such as an error rate, so that lower is better."""
    return not _FAULTS.isdisjoint(words(name)) and _AVOIDED.isdisjoint(words(name))


def names_a_count(name: str) -> bool:
    """Whether a score's name, above whole numbers, would say how many were right."""
    return "%" not in name and not _COUNTED.isdisjoint(words(name)[-1:])


def names_a_label(name: str) -> bool:
    """Whether words under this name could be verdicts."""
    has_role = any(columns_for([word], role) for word in words(name) for role in ("winner", "score", "status"))
    return names_a_score(name) or has_role or names_a_judge(name)


def names_metadata(name: str) -> bool:
    """Whether a name is that of a setting, a measure of the call or a fact about the item."""
    if names_a_score(name):
        return False
    found = words(name)
    if re.search(r"\d", name) or not _VALUES.isdisjoint(found):
        found = tuple(word for word in found if word not in _SETTINGS)
    if _FAMILY.search(name) or _STAND_IN.fullmatch(name):  # 'gpt-4, temp 0' is a model, and 'gpt-4 cost' is not
        found = found[:1] + (() if re.search(r"\d\W*$", name) else found[-1:])
        found += words(name)[-2:] if words(name)[-1:] == ("s",) else ()
    return bool(_DESCRIPTIVE.fullmatch(name)) or not _MEASURES.isdisjoint(found)


def is_known_model(text: str) -> bool:
    """Whether a short text holds the name of a family of models, or a size such as 7B."""
    return len(text) < 100 and text.count(" ") < 6 and bool(_FAMILY.search(text))


def names_a_model(name: str) -> bool:
    is_score_of = names_a_score(name) and words(name)[0] in ("model", "system", "human", "base", "prompt", "llm")
    return is_known_model(name) or (bool(_STAND_IN.fullmatch(name)) and not is_score_of)


def names_a_result(name: str) -> bool:
    """Whether a name is that of a score or of a benchmark."""
    return names_a_score(name) or bool(_BENCHMARK.search(name))


def names_a_quality(name: str) -> bool:
    """Whether a name is like that of something that a model has or does, and so not of a model."""
    return names_a_result(name) or (bool(_QUALITY.search(name)) and not names_a_model(name))


def names_an_item_id(name: str) -> bool:
    return words(name)[-1:] in (("id",), ("pid",), ("uuid",)) and _CALLS.isdisjoint(words(name))


def names_a_judge(name: str) -> bool:
    return not _JUDGES.isdisjoint(words(name))


def names_a_prediction(name: str) -> bool:
    found = words(name)
    is_given = found[-1:] == ("answer",) and found[0] in ("model", "llm", "generated", "given")
    return is_given or bool(columns_for([name], "output")) or not _PREDICTIONS.isdisjoint(found)


def names_part_of_a_call(name: str) -> bool:
    return names_a_prediction(name) or not {"latency", "tokens", "ttft", "error"}.isdisjoint(words(name))


def names_an_answer(name: str) -> bool:
    """Whether a name is that of the right answer. A bare 'label' may be one, or a verdict."""
    found = words(name)
    is_right = len(found) == 2 and found[0] in _RIGHT and found[1] in ("option", "choice", "letter", "idx", "index")
    is_answer = bool(found) and found[-1] in _ANSWERS and not names_a_prediction(name)
    is_bare_label = found[-1:] == ("label",) and {*_ANSWERS, "true"}.isdisjoint(found[:-1])
    return is_right or found == ("y", "true") or (is_answer and not is_bare_label)
