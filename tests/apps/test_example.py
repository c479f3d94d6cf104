"""The guide's way from the example to a red build and back, against the example's real server."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import steelyard
from support.data import ROOT


def replace_in(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.fixture
def example(cli):
    assert cli("init", "--example", "app").status == 0
    with subprocess.Popen([sys.executable, "app.py", "0"], stdout=subprocess.PIPE, text=True) as server:
        replace_in("steelyard.toml", "http://127.0.0.1:8765", server.stdout.readline().split()[-1])
        yield
        server.kill()


def test_the_guide_goes_red_and_then_green(cli, example):
    steps = re.findall(r"```sh\nsteelyard (run .*)\n```\n\n```text\n((?s:.*?))```", (ROOT / "docs/apps.md").read_text())
    for (command, shown), edited, status in zip(steps, (None, "kb.json", "support.yaml"), (0, 1, 0), strict=True):
        if edited:
            replace_in(edited, "9 to 17", "8 to 16")
        outcome = cli(*shlex.split(command))
        assert outcome.status == status and " ".join(outcome.out.split()).startswith(" ".join(shown.split()))


def test_the_workflows_command_runs_and_pytest_names_the_broken_case(cli, example):
    steps = yaml.safe_load(Path(".github/workflows/steelyard.yml").read_text())["jobs"]["cases"]["steps"]
    command = next(step["run"] for step in steps if step.get("name") == "Test the cases").split(" >")[0].split()[1:]
    assert cli(*command, "--accept").status == 0
    replace_in("kb.json", "14 days", "a while")
    assert "#### Broken: refund" in cli(*command).out
    with pytest.raises(AssertionError, match=r'refund broken: contains "14 days" failed'):
        assert steelyard.run("support.yaml", "bot", baseline="baseline.csv")
