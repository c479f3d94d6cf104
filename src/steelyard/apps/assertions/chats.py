"""A prompt that lists roles, in JSON or YAML, is a conversation."""

import re
from typing import Any

from steelyard.apps.assertions.values import parse_json, parse_yaml
from steelyard.records.errors import InputError
from steelyard.records.messages import Image, Message

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_PICTURE = re.compile(r"data:(image/[\w.+-]+);base64,(.+)", re.S)


class UnusualTurnsError(InputError):
    """The chat is well formed, but our messages cannot hold it."""


def read_chat(prompt: str) -> list[Message]:
    """Any other prompt is one turn of the user's."""
    try:
        turns = parse_yaml(prompt, "the prompt") if prompt.lstrip().startswith("- role:") else parse_json(prompt)
    except ValueError:
        if re.match(r'\s*\[\s*\{\s*"(role|content)"', prompt):
            raise InputError("the prompt starts as a chat, but is not valid JSON.") from None
        turns = None
    if not (isinstance(turns, list) and any(isinstance(turn, dict) and "role" in turn for turn in turns)):
        return [Message("user", prompt)]
    try:
        return [_turn(**turn) for turn in turns]
    except (AttributeError, KeyError, TypeError, ValueError):
        kinds = "a `role` (system, user or assistant) and a `content` of text or of pictures given as data"
        raise UnusualTurnsError(f"each turn of a chat may have only {kinds}.") from None


def _turn(role: str, content: Any) -> Message:
    texts, images = [], []
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in parts:
        if part["type"] in ("text", "input_text"):
            texts.append(part["text"])
        elif "source" in part:
            images.append(Image(part["source"]["data"], part["source"]["media_type"]))
        else:
            [url] = part["image_url"].values() if isinstance(part["image_url"], dict) else [part["image_url"]]
            found: Any = _PICTURE.fullmatch(url)
            images.append(Image(found[2], found[1]))
    return Message(_ROLES[role], "\n".join(texts), images=tuple(images))
