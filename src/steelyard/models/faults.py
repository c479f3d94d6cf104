"""Decide what an HTTP error means: wait, skip the item, or stop the model."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from steelyard.records.errors import CallError, Fault

_QUOTA = re.compile(
    r"insufficient_quota|billing_not_active|credit balance is too low|insufficient credits|quotaId\W+\w+PerDay", re.I
)
_THIS_ITEM = re.compile(
    r"context[_ ](length|size|window|limit)|maximum (context|prompt length)|too long|too large|input token count"
    r"|content[_ ](filter|policy|management)|invalid_prompt|moderation|flagged",
    re.I,
)
_EVERY_ITEM = re.compile(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request argument|extra inputs are not"
    r"|model_not_found|invalid[_ ]api[_ ]key|api key not valid|(unknown|invalid|not a valid) model"
    r"|incorrect api key|does not support (the )?(effort|thinking|tools)|thinking[_ ]level is not supported"
    r"|invalid schema|output_config\.|max_tokens: \d+ > \d+|unknown name .* cannot find field"
    r"|model \S+ (not found|does not exist)|(temperature|top_p|logprobs|stop|seed)\W* (is )?(not supported|deprecated)",
    re.I,
)
# An error inside a stream or a batch has no HTTP status of its own.
_STATUS_OF = {
    **dict.fromkeys(("invalid_request_error", "context_length_exceeded", "invalid_prompt"), 400),
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_ADVICE = {
    401: "Check the key.",
    403: "Check the key and what it may use.",
    404: "Check the model's name and the base URL, which usually ends in /v1.",
}


def classify(status: int, headers: Mapping[str, str], body: Any) -> CallError:
    """The error for a reply that is not a success. `body` is its JSON, or else its text."""
    detail = body.get("error") or body.get("detail") or body if isinstance(body, dict) else body
    said, wait = str(detail), retry_after(headers)
    if isinstance(detail, dict):
        codes = [_STATUS_OF.get(str(detail.get(name)), detail.get(name)) for name in ("status_code", "code", "type")]
        if status == 200:
            status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 200)
        if wait is None and (delay := re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", said)):
            wait = float(delay[1]) or None
        upstream = detail.get("metadata")  # OpenRouter's own message is only "Provider returned error"
        said = f"{detail.get('message', detail)} {upstream.get('raw', '') if isinstance(upstream, dict) else ''}"
    said = " ".join(said.split())[:300]
    fault = _fault(status, str(detail)[:2000], wait)
    if headers.get("x-should-retry") == "false" and fault is Fault.TRANSIENT:
        fault = Fault.REJECTED
    elif headers.get("x-should-retry") == "true" and fault is Fault.REJECTED:
        fault = Fault.TRANSIENT
    advice = _ADVICE.get(status, "") if fault is Fault.SETUP else ""
    message = f"HTTP {status}: {said.rstrip('.') or 'no message'}. {advice}".strip()
    return CallError(message, fault, wait, unavailable=status in (502, 503, 504, 529))


def is_bad_tool_call(body: Any) -> bool:
    """Groq answers with an error when the model writes a call that does not fit its tool."""
    return isinstance(body, dict) and "tool_use_failed" in str(body.get("error"))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait, if it gives a usable hint."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (hint := headers.get(name)) is None:
            continue
        try:
            seconds = float(hint) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(hint).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if seconds > 0:  # Azure sends a 0 in one header and the real wait in the other
            return seconds
    return None


def _fault(status: int, detail: str, wait: float | None) -> Fault:
    if _QUOTA.search(detail) or (status == 402 and wait is None):
        return Fault.QUOTA
    if status in (402, 429):
        return Fault.RATE_LIMIT
    if status in (200, 408, 409) or status >= 500:
        return Fault.TRANSIENT
    if _EVERY_ITEM.search(detail):
        return Fault.SETUP
    if status == 413 or _THIS_ITEM.search(detail):
        return Fault.ITEM
    return Fault.SETUP if status in (401, 403, 404, 405, 407) or status < 400 else Fault.REJECTED
