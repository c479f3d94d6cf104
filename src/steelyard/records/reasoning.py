"""Tell a model's answer from its reasoning, and from the special tokens that a server left around it."""

import re
from functools import cache
from itertools import islice

REASONING_TAGS = ("think", "thinking", "thought", "reasoning")

# How each family opens and closes its reasoning, other than with a tag.
_REASONING_MARKS = {
    "gpt-oss": (
        r"<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?+",
        r"<\|channel\|>final ?(?:<\|constrain\|>\w{1,20})?<\|message\|>",
    ),
    "Gemma": (r"<\|channel>thought", r"<channel\|>"),
    "Kimi": ("◁think▷", "◁/think▷"),
    "Magistral": (r"\[THINK]", r"\[/THINK]"),
    "OpenThinker": (r"<\|begin_of_thought\|>", r"<\|(?:end_of_thought|begin_of_solution)\|>"),
    "Command": (r"<\|START_THINKING\|>", r"<\|(?:END_THINKING|START_RESPONSE)\|>"),
}
# gpt-oss, from a server that drops special tokens: the channels' names run into the text.
_BARE_CHANNEL = re.compile(r"\s*(?:assistant)?(?:analysis|commentary|(?=assistantfinal))")
_BARE_THOUGHT = re.compile(r"[^\W_][^\s(]{0,40} [^=]|\d| (?:We|I|The user|User|Need|Let)\b|[\u3040-\u9fff]")
_BARE_FINAL = "assistantfinal"
_START_TOKENS = re.compile(r"(?:\s*(?:<\|(?:start|im_start)\|>assistant\n?|<\|begin_of_text\|>|<bos>|<s>(?= )))*")
_END_TOKEN = re.compile(
    r"<\|(?:return|end|im_end|eot_id|eom_id|eot|endoftext|end_of_text|end_of_solution|END_RESPONSE"
    r"|END_OF_TURN_TOKEN)\|>|<end_of_turn>|<turn\|>|</s>|<(?:seed:)?eos>|<EOS_TOKEN>|<｜end▁of▁sentence｜>"
)
_MAX_TOKENS_TRIED = 50


def without_reasoning(text: str, tags: tuple[str, ...] = REASONING_TAGS) -> str:
    """Keep what follows the last closing mark, up to an end token. A block that never closes is all reasoning.

    The opening mark may be absent, since some chat templates put it in the prompt. With no `tags`, all is kept.
    """
    start, end = _answer_span(text, tags)
    return text[start:end]


def before_stop(text: str, stops: list[str]) -> str:
    """Cut `text` at the first stop string that lies in its answer part."""
    start, end = _answer_span(text, REASONING_TAGS)
    answer = text[start:end]
    if start > 0:
        start += len(answer) - len(answer.lstrip())
    found = [position for stop in stops if (position := text.find(stop, start)) >= 0]
    return text[: min(found)] if found and answer else text


def cut_at_stops(text: str, stops: list[str]) -> str:
    """Cut `text` at each stop string in turn, wherever it lies."""
    for stop in filter(None, stops):
        text = text.partition(stop)[0]
    return text


def _answer_span(text: str, tags: tuple[str, ...]) -> tuple[int, int]:
    start, end = 0, len(text)
    if tags and (channel := _BARE_CHANNEL.match(text)):
        if (final := text.find(_BARE_FINAL)) >= 0:
            start = final + len(_BARE_FINAL)
        elif _BARE_THOUGHT.match(text, channel.end()):
            return 0, 0
    if not tags or ("<" not in text and "[" not in text and "◁" not in text):
        return start, end
    opening, closing = _patterns(tags)
    for closed in closing.finditer(text, start):
        start = closed.end()
    if opened := opening.search(text, start):
        end = opened.start()
    if tokens := _START_TOKENS.match(text, start, end):
        start = tokens.end()
    for token in islice(_END_TOKEN.finditer(text, start, end), _MAX_TOKENS_TRIED):
        if not _is_content(token[0], text[start : token.start()], text[token.end() : end]):
            return start, token.start()
    return start, end


def _is_content(token: str, before: str, after: str) -> bool:
    """Whether an end token belongs to the answer: as HTML, in a string or a code block, or as a word in a sentence."""
    if token == "</s>" and before.count("<s>") + before.count("<s ") > before.count("</s>"):
        return True
    line_before, line_after = before.rpartition("\n")[2], after.partition("\n")[0]
    return (
        any(before.count(mark) % 2 and mark in after for mark in ("```", '"""', "'''"))
        or any(line_before.count(quote) % 2 and quote in line_after for quote in '"`')
        or bool(re.search(r"(?<![\w'])[fr]?'[^']*$", line_before[-200:]) and "'" in line_after)
        or bool(before.endswith(" ") and re.match(r" [a-z]|[.,;)]", after))
    )


@cache
def _patterns(tags: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    names = rf"(?:\w{{1,20}}:)?(?:{'|'.join(map(re.escape, tags))})"
    openings, closings = zip((f"<{names}>", f"</{names}>"), *_REASONING_MARKS.values(), strict=True)
    return _unquoted("|".join(openings)), _unquoted("|".join(closings))


def _unquoted(mark: str) -> re.Pattern[str]:
    """A mark with a quote on both sides is being talked about, as in a program that handles such marks."""
    return re.compile(rf"""(?=[<\[◁])(?:(?<!["'`])(?:{mark})|(?:{mark})(?!["'`]))""", re.I)
