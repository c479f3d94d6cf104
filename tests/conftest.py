import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from steelyard.cli.app import run_command
from steelyard.models.services import SERVICES
from support.server import ChatServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working directory, none of the user's keys, and short waits between retries."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a user's module adds its folder
    for name in list(os.environ):
        if name.startswith((*(f"{prefix.upper()}_" for prefix in SERVICES), "GOOGLE_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr("steelyard.engine.calls.FIRST_WAIT", 0.005)


@pytest.fixture
def server():
    server = ChatServer()
    yield server
    server.close()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = run_command([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
