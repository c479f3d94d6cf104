"""Score a reply by whether its final expression equals the target mathematically."""

import asyncio
import atexit
import importlib.util
import json
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import ScoringError, missing_extra
from steelyard.records.items import Item
from steelyard.tasks.scorers.answer_text import answer_text
from steelyard.tasks.scorers.doubts import other_readings, unparsed, with_doubt
from steelyard.tasks.scorers.languages import BECAUSE, EITHER, any_language
from steelyard.tasks.scorers.markers import QUALITY, first_sentence, sentences, standing, stated_answers
from steelyard.tasks.scorers.number import final_number
from steelyard.tasks.scoring import right_or_wrong

_DELIMITED = re.compile(r"\$\$(.{1,400}?)\$\$|\$([^$]{1,400})\$|\\\((.{1,400}?)\\\)|\\\[(.{1,400}?)\\\]", re.S)
_PROSE = re.compile(
    r"(?<![\\{a-z])(?!sqrt|sin|cos|tan|log|exp)[a-z]{3,}(?![a-z]*\})"
    r"|[а-я\u3040-\ud7af](?![^{}]{0,40}\})| (?:o|ou|is) ",
    re.I,
)
_AFTER_THE_ANSWER = re.compile(rf"[,，]? ?{BECAUSE}|,? (?:as|not|which)\b|{any_language('ending')}$")
_TOO_LARGE = re.compile(r"\^[{(]?\d+\^[{(]?\d+\^|\^[{(]?\d{7}|\d{6}\}?!")
_INTEGER = re.compile(r"-?(?:0|[1-9]\d*)")


def _check(items: Sequence[Item], options: Mapping[str, Any]) -> None:
    if importlib.util.find_spec("math_verify") is None:
        raise missing_extra("the scorer math", "math")


@right_or_wrong(_check)
async def math(episode: Episode, *, seconds: float = 10) -> Score:
    """Give 1 if the final expression equals a target. One that cannot be checked within `seconds` is unparsed."""
    text, complete = answer_text(episode), episode.reply.finish != "length"
    answer = final_expression(text, complete=complete)
    if answer is None:
        return unparsed(text, "no expression is given as the answer")
    rivals = dict.fromkeys(final_expression(part, complete=complete) for part in other_readings(text))
    score, *others = [
        await _rate(one, text, episode.item.targets, seconds) for one in {answer: None} | rivals if one is not None
    ]
    return with_doubt(score, text, others)


async def _rate(answer: str, text: str, targets: Sequence[str], seconds: float) -> Score:
    outcomes = []
    for target in targets:
        wanted = next(stated_answers(target), target) if "\\boxed" in target or "####" in target else target.strip("$ ")
        if answer == wanted or (_INTEGER.fullmatch(answer) and _INTEGER.fullmatch(wanted)):
            outcomes.append("equal" if answer == wanted else "different")
        elif _TOO_LARGE.search(answer):
            outcomes.append("the answer is too large to work out")
        else:
            outcomes.append(await asyncio.to_thread(_CHECKER.compare, answer, wanted, seconds))
    if "equal" in outcomes or "different" in outcomes:
        return Score(float("equal" in outcomes), answer=answer)
    return unparsed(text, outcomes[0], answer)


def final_expression(text: str, *, complete: bool = True) -> str | None:
    """The last marked answer, or else the mathematics in the last sentence."""
    text = standing(text)
    if text.rfind("\\boxed{") > text.rfind("}"):
        return None  # cut off inside its box
    for stated in stated_answers(text):
        if re.search(r"\b(?:either|or maybe|or perhaps)\b", stated):
            return None
        if re.match(r"[a-z ]+, as (?:expected|required)", stated):
            continue
        if expression := _expression(first_sentence(stated) if _PROSE.search(stated) else stated, marked=True):
            return expression
    parts = sentences(text.replace("\\[\n", "\\[").replace("\n\\]", "\\]"))
    return _expression(parts[-1][-1000:], marked=False) if parts and complete else None


def _expression(sentence: str, *, marked: bool) -> str | None:
    if spans := [next(filter(None, groups)) for groups in _DELIMITED.findall(sentence)]:
        if len(spans) > 1 and re.search(rf"(?:\$|\\\)),? ?{EITHER}", sentence):
            return None
        return _trimmed(spans[0 if marked else -1])
    bare = _trimmed(sentence, "*$\n。").removesuffix("\\]").removesuffix("\\)").strip()
    if marked:
        bare = _AFTER_THE_ANSWER.split(bare)[0]
    if not _PROSE.search(bare) and " or " not in bare:
        return bare or None
    if marked and bare.isalpha() and not re.fullmatch(QUALITY, bare):
        return bare
    found = final_number(bare)
    return found.text if found and found.value is not None else None


def _trimmed(text: str, marks: str = "") -> str:
    """Without the punctuation around it. The point of .5 is no punctuation."""
    return re.sub(rf"^(?:[ {marks}]|\.{{2,}}|\.(?!\d))+", "", text).rstrip(f" .{marks}")


class _Checker:
    """math-verify in a process of its own, because SymPy cannot be interrupted inside a large computation."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._turn = threading.Lock()
        atexit.register(self._stop)

    def compare(self, answer: str, target: str, seconds: float) -> str:
        """'equal', 'different', or why the answer could not be read."""
        with self._turn:
            process = self._process or self._start()
            assert process.stdin
            assert process.stdout
            deadline = threading.Timer(seconds, process.kill)
            deadline.start()
            try:
                print(json.dumps([answer, target]), file=process.stdin, flush=True)
                outcome = process.stdout.readline().strip()
            finally:
                deadline.cancel()
            if not outcome:
                self._stop()
        if outcome == "bad target":
            raise ScoringError(f"the target {target[:60]!r} cannot be read as mathematics")
        return outcome or f"the answer could not be checked within {seconds:g} s"

    def _start(self) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = process = subprocess.Popen(command, text=True, **pipes)
        if process.stdout is None or process.stdout.readline() != "ready\n":
            self._stop()
            raise ScoringError("math-verify did not start; reinstall the 'math' extra")
        return process

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


_CHECKER = _Checker()
