import pytest

from steelyard.agents.sandbox.selection import find_sandbox
from steelyard.records.errors import InputError


@pytest.fixture(autouse=True)
def no_container_engine(monkeypatch):
    """Tests never fall back on a container engine that the machine may have."""
    monkeypatch.setenv("STEELYARD_SANDBOX", "bubblewrap")


@pytest.fixture
def bubblewrap(no_container_engine):
    try:
        return find_sandbox()
    except InputError as error:
        pytest.skip(str(error))
