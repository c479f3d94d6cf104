"""Drive the Chromium on PATH. Mark such tests `browser`.

with browsing(server.url) as page:      # a Playwright page, already at that address
    page.get_by_role("button", name="Save").click()

For several pages in one browser: `with chromium() as browser`, then `browsing(url, browser)`.
"""

import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@contextmanager
def chromium():
    """A headless browser. The test is skipped without one."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def browsing(address, browser=None, *, width=1200, height=800, dark=False):
    """A page at a URL or a Path. Fails on a console error, a dialog, or an outside request, which is stopped."""
    url = address.resolve().as_uri() if isinstance(address, Path) else address
    faults = []

    def check(route):
        wanted = route.request.url
        if wanted == url or (urlsplit(url).netloc and urlsplit(wanted)[:2] == urlsplit(url)[:2]):
            route.continue_()
        else:
            faults.append(f"outside request: {wanted}")
            route.abort()

    with ExitStack() as stack:
        context = (browser or stack.enter_context(chromium())).new_context(
            viewport={"width": width, "height": height}, color_scheme="dark" if dark else "light"
        )
        stack.callback(context.close)
        context.route("**/*", check)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: faults.append(f"script: {error}"))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.goto(url)
        yield page
    assert not faults, faults
