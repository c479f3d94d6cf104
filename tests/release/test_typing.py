"""An editor can complete, and mypy can check, every built-in keyword of every public function."""

import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import steelyard
from release.test_compatibility import PINNED
from steelyard.records.options import RunKeywords, RunOptions, SourceAndRunKeywords, SourceAndRunOptions
from steelyard.records.source_options import SourceKeywords, SourceOptions
from support.data import ROOT

FUNCTIONS = [name for name in steelyard.__all__ if inspect.isfunction(getattr(steelyard, name))]


def typed_keywords(function):
    """The names of its parameters, with the keys of the TypedDict behind `**options`."""
    names = set()
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.VAR_KEYWORD:
            assert typing.get_origin(one.annotation) is typing.Unpack, f"**{one.name} is {one.annotation}"
            names |= set(typing.get_args(one.annotation)[0].__annotations__)
        elif one.kind not in (one.POSITIONAL_ONLY, one.VAR_POSITIONAL):
            names.add(one.name)
    return names


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_released_keyword_is_typed(name):
    released = {word for key, words in PINNED["keywords"].items() if key.split()[0] == name for word in words}
    assert released - typed_keywords(getattr(steelyard, name)) == set()


@pytest.mark.parametrize(
    ("keywords", "options"),
    [(RunKeywords, RunOptions), (SourceKeywords, SourceOptions), (SourceAndRunKeywords, SourceAndRunOptions)],
)
def test_keywords_match_their_options(keywords, options):
    widened = {Path: str | Path, Path | None: str | Path | None}
    assert keywords.__annotations__ == {
        one.name: widened.get(one.type, one.type) for one in dataclasses.fields(options)
    }


def test_mypy_finds_a_wrong_keyword_of_each_function():
    calls = [f"steelyard.{name}(misspelt=1)" for name in FUNCTIONS]
    calls += ['steelyard.rank("a.csv", cluster=3)', 'steelyard.run("task.yaml", "m", samples="3")']
    right = ['steelyard.rank("a.csv", cluster="topic", store="s")', 'steelyard.run("task.yaml", "m", samples=3).calls']
    Path("use.py").write_text("\n".join(["import steelyard", *calls, *right]))
    command = [sys.executable, "-m", "mypy", str(Path("use.py").resolve()), "--follow-imports=silent", "--no-pretty"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    faulted = {
        int(line.split(":")[1])
        for line in lines
        if ": error:" in line and ("misspelt" in line or "arg-type" in line or "call-overload" in line)
    }
    assert faulted == set(range(2, len(calls) + 2)), "\n".join(lines)
