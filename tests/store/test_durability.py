import json
import resource
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

import steelyard
from support.data import STEELYARD, sums

CONCURRENCY = 8


def start(server, model="openai/m", **options):
    command = ["run", "task.yaml", "-m", model, "--base-url", server.url, "--concurrency", str(CONCURRENCY), "--json"]
    return subprocess.Popen(
        [*STEELYARD, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def resumes_cheaply(server, items):
    result = steelyard.run("task.yaml", "openai/m", base_url=server.url, concurrency=3 * CONCURRENCY)
    assert (result.models[0].n, result.models[0].mean) == (items, 1)
    assert len(server.received) <= items + 2 * CONCURRENCY


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_resumes(server, sent, status):
    sums(400)
    server.delay = 0.02
    process = start(server, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while len(server.received) < 100 and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    partial = steelyard.rank().models[0]
    assert partial.missing == 400 - partial.n > 0
    resumes_cheaply(server, 400)


def test_a_full_disk_stops_the_calls_and_loses_little(server):
    sums(1500)
    process = start(server, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000)))
    errors = process.communicate()[1]
    assert (process.returncode, "disk may be full" in errors, "Traceback" in errors) == (2, True, False)
    assert 0 < len(server.received) < 1500
    resumes_cheaply(server, 1500)


def test_two_processes_share_a_store(server):
    sums(600)
    processes = [start(server, model) for model in ("openai/m", "openai/n")]
    assert [json.loads(process.communicate()[0])["calls"] for process in processes] == [600, 600]
    assert [(row.n, row.mean) for row in steelyard.rank().models] == [(600, 1), (600, 1)]


@pytest.mark.parametrize("command", [["rank"], ["show"], ["run", "task.yaml", "-m", "python/mine:model"]])
def test_a_newer_store_is_refused_untouched(cli, command):
    Path("mine.py").write_text("def model(request): return '1'")
    steelyard.run(sums(2), "python/mine:model")
    connection = sqlite3.connect(".steelyard/store.db")
    connection.execute("PRAGMA user_version = 999")
    connection.close()
    before = {path: path.read_bytes() for path in Path(".steelyard").iterdir()}
    outcome = cli(*command)
    assert (outcome.status, "format version 999" in outcome.err) == (2, True)
    assert {path: path.read_bytes() for path in Path(".steelyard").iterdir()} == before


def test_a_damaged_store_or_one_that_cannot_lock_gets_a_plain_message(cli, monkeypatch):
    Path("damaged").mkdir()
    Path("damaged/store.db").write_text("not a database, but long enough to have a header" * 9)
    assert "Cannot use the store in damaged" in cli("rank", "--store", "damaged").err

    def refuse(*_):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(steelyard.SteelyardError, match="may not support locking"):
        steelyard.run(sums(1), lambda request: "1")
