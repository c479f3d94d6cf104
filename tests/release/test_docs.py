"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard
from support.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CONTRIBUTING.md"]
# Each line of an `output` block must be in what the example before it printed.
EXAMPLE = re.compile(r"^<!-- (?:run|output) -->\n```(sh|python|text)\n(.*?)^```", re.M | re.S)


def write_scores():
    """The scores.csv that examples read: made-up results of three models."""
    rng, count = np.random.default_rng(0), 300
    ease = rng.normal(0, 1.5, count)
    parts = [
        pl.DataFrame(
            {
                "model": model,
                "task": [("maths", "reading", "code")[i % 3] for i in range(count)],
                "item": [f"q{i}" for i in range(count)],
                "score": (rng.random(count) < 1 / (1 + np.exp(-ease - skill))).astype(int),
                "topic": [f"topic-{i % 20}" for i in range(count)],
                "cost": (price * rng.uniform(0.5, 1.5, count)).round(6),
                "latency": (seconds * rng.lognormal(0, 0.3, count)).round(3),
            }
        )
        for model, skill, price, seconds in [
            ("alpha", 1.5, 0.01, 3),
            ("beta", 1.3, 0.002, 1.5),
            ("gamma", 0.2, 0.0005, 0.5),
        ]
    ]
    pl.concat(parts).write_csv("scores.csv")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.real_model] * (page.stem == "tutorial"))
        for page in PAGES
        if EXAMPLE.search(page.read_text())
    ],
)
def test_examples_run(page):
    if page.stem != "tutorial":  # that starts from an empty folder
        steelyard.init()
        write_scores()
    printed = ""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "text":
            assert [line for line in code.splitlines() if " ".join(line.strip("… ").split()) not in printed] == [], (
                printed
            )
            continue
        Path("example.py").write_text(code if language == "python" else "")
        command = ["bash", "-euo", "pipefail", "-c", code] if language == "sh" else [sys.executable, "example.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"{code}\n{done.stdout[-1000:]}\n{done.stderr[-2000:]}"
        printed = " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
