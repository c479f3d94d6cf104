"""Read one verdict out of a model's reply, or say why there is none. Nothing is ever guessed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from steelyard.records.jsonio import digest
from steelyard.records.messages import Reply
from steelyard.records.reasoning import without_reasoning

_INVISIBLE = dict.fromkeys([0xAD, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x2065)])
_NAME = r"(?:verdict|rating|score|grade)"
_MARK = re.compile(
    rf"""\[\[(?P<brackets>[^\[\]\n]{{0,40}})]]
    | <verdict>(?P<tag>[^<]{{0,200}})
    | ["']{_NAME}["']\s{{0,20}}:\s{{0,20}}(?P<json>"[^"\n]{{0,200}}"?|[^,}}\n]{{0,200}})
    | (?<![a-z]){_NAME}(?:[ ](?P<key>[0-9a-f]{{6}}))?[*_` ]{{0,6}}[:：][*_`\s]{{0,20}}
      (?=(?P<line>[^\n]{{0,200}}))""",
    re.I | re.X,
)
_FORMS = ("brackets", "tag", "json", "line")
_DECORATION = " \t\r\n*_`\"'“”‘’[]<>()#"
_FIRST_WORD = re.compile(r"[\W_]*([^\W_]*)")
_SAME_AS = {"yes": ("true", "pass", "1"), "no": ("false", "fail", "0")}


@dataclass(frozen=True, slots=True)
class Verdict:
    """One of the labels, or None with a `reason`. `position` is where it starts in `visible(text)`."""

    label: str | None
    reason: str | None = None
    position: int = 0


@dataclass(frozen=True, slots=True)
class _Mark:
    form: str
    value: str
    position: int
    key: str

    @property
    def gist(self) -> tuple[str, str]:
        word = _FIRST_WORD.match(self.value)
        return self.form, word[1].casefold() if word else ""


def verdict_request(labels: Sequence[str], quoted: Sequence[str] = ()) -> str:
    """The sentence that asks for a verdict.

    If a text in `quoted` holds something like a verdict, the marker gets a key that the text cannot know.
    """
    marker = f"Verdict {_key(quoted)}" if _marks_in(quoted) else "Verdict"
    return f'End with one line of the form "{marker}: X", where X is exactly one of: {", ".join(labels)}.'


def reply_verdict(reply: Reply, labels: Sequence[str], *, quoted: Sequence[str] = ()) -> Verdict:
    """`read_verdict` on a reply's answer part. One that was cut off or refused has no verdict."""
    if reply.finish == "length":
        return Verdict(None, "the reply was cut off at the token limit")
    if reply.finish == "refusal":
        return Verdict(None, "the model refused")
    return read_verdict(without_reasoning(reply.text), labels, quoted=quoted)


def read_verdict(text: str, labels: Sequence[str], *, quoted: Sequence[str] = ()) -> Verdict:
    """The last verdict in `text`: `Verdict: X`, `[[X]]`, `<verdict>X`, `{"verdict": X}`, or a label alone.

    If the last one is not among `labels`, there is none: an earlier one is never used. `quoted` are the texts
    that the model was shown as data; a verdict that they hold is not the model's own.
    """
    text = visible(text)
    found = _marks(text)
    if not found:
        return _bare(text, labels)
    planted = {mark.gist for mark in _marks_in(quoted)}
    key = _key(quoted) if planted else None
    own = [mark for mark in found if mark.key == key] or [mark for mark in found if mark.gist not in planted]
    if not own:
        return Verdict(None, "the only verdict is one that the judged text holds")
    last = own[-1]
    label = _label(last.value, labels)
    if label is None:
        return Verdict(None, f"the verdict {last.value.strip()[:30]!r} is not one of {', '.join(labels)}")
    if last.form == "json" and (fault := _json_fault(text, own, label, labels)):
        return Verdict(None, fault)
    return Verdict(label, position=last.position + max(last.value.casefold().rfind(label.casefold(), 0, 12), 0))


def visible(text: str) -> str:
    """The text without zero-width and direction characters."""
    return text if text.isascii() else text.translate(_INVISIBLE)


def _marks(text: str) -> list[_Mark]:
    return [
        _Mark(form, found[form], found.start(form), (found["key"] or "").lower())
        for found in _MARK.finditer(text)
        for form in _FORMS
        if found[form] is not None
    ]


def _marks_in(texts: Iterable[str]) -> list[_Mark]:
    return [mark for text in texts for mark in _marks(visible(text))]


def _key(quoted: Sequence[str]) -> str:
    return digest(list(quoted)).hex()[:6]


def _bare(text: str, labels: Sequence[str]) -> Verdict:
    word = text.strip(_DECORATION + ".!")
    for label in labels:
        if word.casefold() == label.casefold():
            return Verdict(label, position=text.find(word))
    return Verdict(None, "the reply holds no verdict" if word else "the reply is empty")


def _label(value: str, labels: Sequence[str]) -> str | None:
    value = re.sub(r"^(?:response|reply|option) ", "", value.strip(_DECORATION), flags=re.I)
    for label in sorted(labels, key=len, reverse=True):
        names = [label, *(_SAME_AS[label] if set(labels) == set(_SAME_AS) else ())]
        out_of = rf"(?:\.0+)?(?: ?(?:/|out of) ?{re.escape(labels[-1])})?" if label.isdigit() else ""
        ending = r"[*_`\"'\])>}]*(?:\s*$|\s*[.,;:!(–—-](?!\s*\d)(.*))"
        if found := re.match(rf"(?:{'|'.join(map(re.escape, names))}){out_of}{ending}", value, re.I | re.S):
            # "yes, or perhaps no" and "A, B, A" are not one verdict. A lone letter counts only as a capital.
            rest = {word if len(word) == 1 else word.casefold() for word in re.findall(r"\w+", found[1] or "")}
            others = {other if len(other) == 1 else other.casefold() for other in labels if other != label}
            return None if rest & others else label
    return None


def _json_fault(text: str, marks: Sequence[_Mark], label: str, labels: Sequence[str]) -> str | None:
    end = marks[-1].position
    if text.find("}", end) < 0:
        return "the JSON is cut short"
    start = text.rfind("{", 0, end)
    beside = (mark for mark in marks if mark.form == "json" and mark.position > start)
    return "the verdict contradicts itself" if any(_label(mark.value, labels) != label for mark in beside) else None
