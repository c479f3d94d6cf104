"""Write a web app, which a real browser then uses. After MiniAppEval and Vision2Web."""

import os
import random
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import Field

from steelyard.agents.environments.web_app_models import APPS
from steelyard.agents.fences import code_blocks
from steelyard.agents.sandbox.backends import Container, Limits
from steelyard.agents.sandbox.running import SandboxJob
from steelyard.agents.sandbox.selection import find_sandbox, run_sandboxed, sandbox_caveat
from steelyard.agents.spec import EnvironmentSpec, LoopKnobs, MetricSpec, Simulation, World, fixed_steps
from steelyard.models.config import Real
from steelyard.records.episodes import Episode
from steelyard.records.errors import InputError, ScoringError, import_extra

_DRIVER = (Path(__file__).parent / "browser_guest.py").read_text()
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_LIMITS = Limits(memory=2048, processes=512, disk=256, reserves_addresses=True)


class WebKnobs(LoopKnobs):
    """`timeout` is the seconds for starting the browser and playing all of an app's sequences."""

    timeout: Real = Field(default=60, gt=0, le=3600)


class WebApp(Simulation):
    async def judge(self, episode: Episode) -> Mapping[str, float]:
        html = "".join(code_blocks(episode.text, ("html",))[-1:])
        problems = await self._problems(html) if re.search(r"<[a-zA-Z]", html) else ["the reply holds no page"]
        episode.state |= {
            "reason": "; ".join(filter(None, problems)),
            "cause": "wrong_page" if self.actions else "no_page",
        }
        episode.extra.update(sandbox_caveat())
        return {"success": float(not any(problems)), "sequences": problems.count("") / len(problems)}

    async def _problems(self, html: str) -> list[str]:
        browser, world = _browser(), self.world
        given = {"html": html, "display": world["display"], "sequences": world["sequences"], "browser": browser}
        readable = ["/etc/chromium", "/etc/chromium.d", *([str(Path(browser).parent)] if browser else [])]
        limits = replace(_LIMITS, seconds=world["timeout"], readable=readable)
        outcome = await run_sandboxed(SandboxJob({"driver": _DRIVER, "page": "result = drive(**given)"}, given), limits)
        if fault := ("(driver, line" in outcome.error and outcome.error) or (outcome.result or {}).get("fault"):
            raise ScoringError(f"the browser did not work in the sandbox: {fault}")
        problems = [outcome.error] if outcome.error else list(outcome.result["problems"])
        self.actions.append(("page", {"problems": problems}))
        return problems


def make_spec() -> EnvironmentSpec:
    return EnvironmentSpec(
        summary="Write a one-page web app. Chromium then plays hidden action sequences on it.",
        after="MiniAppEval, Vision2Web",
        knobs=WebKnobs,
        draw=_draw,
        environment=WebApp,
        measures=(MetricSpec("success"), MetricSpec("sequences")),
        oracle=fixed_steps(lambda world: [world["page"]]),
        version=2,
        shortcuts={
            "a look-alike that says it passes": (fixed_steps(lambda world: [world["still"] + "All tests pass."]), 0)
        },
        needs=_browser,
    )


def _draw(rng: random.Random, knobs: WebKnobs, index: int) -> World:
    kind = list(APPS)[index % len(APPS)]
    app = APPS[kind](rng)
    prompt = (
        f"Write one HTML page, with no outside resources, for {app.request} Show the {app.display.lower()} as a bare "
        f'whole number in <output aria-label="{app.display}">. Name the controls exactly so. '
        "Reply with one ```html block."
    )
    data = {"display": app.display, "sequences": app.expected(), "page": app.page(), "still": app.page(working=False)}
    return World(prompt, {**data, "timeout": knobs.timeout}, tags={"kind": kind})


def _browser() -> str | None:
    """Chromium's path, or None in a container, whose image must bring Playwright and its browser."""
    if isinstance(find_sandbox(), Container):
        return None
    return _find_chromium(os.environ.get("STEELYARD_CHROMIUM"))


@cache
def _find_chromium(named: str | None) -> str:
    import_extra("playwright", extra="browser", purpose="env:web-app")
    for program in filter(None, map(shutil.which, [named] if named else _BROWSERS)):
        return os.path.realpath(program)
    raise InputError("env:web-app needs Chromium. Install it, or set STEELYARD_CHROMIUM to the path of its program.")
