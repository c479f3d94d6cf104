"""Drives a page in Chromium. It runs inside the sandbox, and imports nothing of steelyard."""

import re
from typing import Any

from playwright.sync_api import Error, expect, sync_playwright

# Every request is answered or refused by `serve`, so this name is never looked up.
_ADDRESS = "http://app.invalid/"
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_ACTION_MILLISECONDS, _SETTLING_MILLISECONDS = 10_000, 1500


def drive(html: str, display: str, sequences: list[Any], browser: str | None) -> dict[str, Any]:
    """Each sequence's first problem, or "" if it has none. `fault` is set if there is no browser."""

    def serve(route: Any) -> None:
        if route.request.url == _ADDRESS:
            route.fulfill(body=html, content_type="text/html; charset=utf-8")
        else:
            route.abort()

    try:
        chromium = sync_playwright().start().chromium.launch(executable_path=browser, args=_FLAGS)
        context = chromium.new_context(service_workers="block")
        page = context.new_page()
        storage = context.new_cdp_session(page)
    except Exception as error:
        return {"fault": str(error).strip().partition("\n")[0]}
    context.route("**/*", serve)
    page.set_default_timeout(_ACTION_MILLISECONDS)
    return {"problems": [_follow(page, storage, display, steps) for steps in sequences]}


def _follow(page: Any, storage: Any, display: str, steps: list[Any]) -> str:
    for number, (action, name, text, shown) in enumerate(steps):
        place = f"step {number} ({action} {name} {text})".replace("  ", " ").replace(" )", ")")
        try:
            if action == "open":
                page.goto("about:blank")
                storage.send("Storage.clearDataForOrigin", {"origin": _ADDRESS[:-1], "storageTypes": "all"})
            if problem := _act(page, action, name, text):
                return f"{place}: {problem}"
            output = page.get_by_role("status", name=display, exact=True).or_(page.get_by_label(display, exact=True))
            if output.count() != 1:
                return f"{place}: there is not one element named {display!r}"
            expect(output).to_have_text(re.compile(rf"^\s*{shown}\s*$"), timeout=_SETTLING_MILLISECONDS)
        except AssertionError:
            return f"{place}: {display} should show {shown}"
        except Error as error:
            return f"{place}: {error.message.splitlines()[0][:100]}"
    return ""


def _act(page: Any, action: str, name: str, text: str) -> str:
    if action in ("open", "reload"):
        page.goto(_ADDRESS)
        return ""
    control = (
        page.get_by_role("button", name=name, exact=True) if action == "click" else page.get_by_label(name, exact=True)
    )
    if control.count() != 1:
        return f"there is not one control named {name!r}"
    if action == "fill":
        control.fill(text)
    elif control.is_enabled():  # a page may enforce a limit by disabling its button
        control.click()
    return ""
