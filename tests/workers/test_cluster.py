"""A real scheduler and worker processes on loopback, with a folder and an environment of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import steelyard
from support.data import STEELYARD, sums
from support.server import completion

KEY = "sk-worker-0123456789"
MODELS = """
import os, time
from helper import OFFSET
LOADED = (os.getpid(), time.time())
def add(request):
    return str(int(request.prompt.split()[2]) + OFFSET * (request.item != "q3"))
def where(request):
    time.sleep(0.03)
    return repr(LOADED)
def scored_where(episode):
    return os.getpid()
async def relay(request):
    return (await request.caller.call("python/mine:add", request)).text
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self._start("scheduler", "--port", "0", "--no-dashboard", "--scheduler-file", "scheduler.json")
        wait_until(lambda: (folder / "scheduler.json").exists() and (folder / "scheduler.json").stat().st_size)
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]
        self.workers = [self.add_worker(), self.add_worker()]
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)

    def add_worker(self):
        return self._start("worker", self.address, "--nthreads", "1", "--no-nanny", "--no-dashboard")

    def _start(self, *arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        self.processes.append(
            subprocess.Popen(command, cwd=self.folder, env=os.environ | {"WORKER_KEY": KEY}, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("workers"))
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()
    assert not list(cluster.folder.rglob("*.db"))


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    Path("mine.py").write_text(MODELS)
    Path("helper.py").write_text("OFFSET = 1000")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("helper", None)


def test_a_cluster_gives_the_local_table_and_shares_its_cache(cluster):
    models = ["python/mine:add", "python/mine:relay", lambda request: "1001"]
    local = steelyard.run(sums(12), models, samples=2, store="local")
    remote = steelyard.run("task.yaml", models, samples=2, scheduler=cluster.address)
    assert remote.scores.drop("latency").equals(local.scores.drop("latency"))
    assert steelyard.run("task.yaml", models, samples=2).calls == 0


def test_models_and_scorers_run_on_the_workers_and_load_once_on_each(cluster):
    scores = steelyard.run(sums(40, scorer="mine:scored_where"), "python/mine:where", scheduler=cluster.address).scores
    pids = {worker.pid for worker in cluster.workers}
    assert sorted(int(text[1:].split(",")[0]) for text in scores["output"].unique()) == sorted(pids)
    assert set(scores["score"]) <= pids


def test_a_race_and_an_audit_give_their_local_results(cluster):
    models, results = ["python/mine:add", lambda request: "0"], []
    for options in ({"store": "local"}, {"scheduler": cluster.address}):
        race = steelyard.race(sums(40), models, **options)
        audit = steelyard.audit("prestige", "task.yaml", models[:1], limit=6, **options)
        results.append((race.winner, race.calls, audit.effects))
    assert results[0] == results[1]
    assert results[0][0] == "python/mine:add"


def test_keys_are_the_workers_and_budget_and_concurrency_hold_across_them(cluster, server):
    server.delay, server.respond = 0.05, lambda got: completion(got.total, usage=(1000, 0))
    options = {"base_url": server.url, "key_env": "WORKER_KEY", "price": (1000, 0), "budget": 20.5, "concurrency": 5}
    result = steelyard.run(sums(50), "openai/m", scheduler=cluster.address, **options)
    assert (result.calls, len(server.received), result.exit_status) == (20, 20, 3)
    assert {got.headers["Authorization"] for got in server.received} == {f"Bearer {KEY}"}
    assert server.most_active <= 5


def test_a_killed_client_resumes_and_a_killed_worker_loses_and_doubles_nothing(cluster, server):
    server.delay = 0.05
    flags = ["-m", "openai/m", "--base-url", server.url, "--scheduler", cluster.address, "--concurrency", "4", "--json"]
    command = [*STEELYARD, "run", sums(120), *flags]
    with subprocess.Popen(command) as client:
        wait_until(lambda: len(server.received) >= 30 or client.poll() is not None)
        client.kill()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        wait_until(lambda: len(server.received) >= 60 or client.poll() is not None)
        cluster.workers.pop().kill()
        result = json.loads(client.communicate()[0])
    assert (result["models"][0]["n"], result["models"][0]["replies"], result["models"][0]["mean"]) == (120, 120, 1)
    assert result["cached"] >= 30 - 8
    assert len(server.received) <= 120 + 8 + 4


def test_local_workers_listen_only_on_loopback():
    Path("mine.py").write_text(
        MODELS
        + "def slow(request):\n    print('noise')\n    open('started', 'w')\n    time.sleep(1)\n    return '1000'\n"
    )
    command = [*STEELYARD, "run", sums(2), "-m", "python/mine:slow", "--workers", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        wait_until(lambda: Path("started").exists() or client.poll() is not None)
        family = [psutil.Process(client.pid), *psutil.Process(client.pid).children(recursive=True)]
        hosts = {link.laddr.ip for process in family for link in process.net_connections() if link.status == "LISTEN"}
        result = json.loads(client.communicate()[0])
    assert (hosts, result["models"][0]["mean"]) == ({"127.0.0.1"}, 0.5)


def test_a_tls_address_without_certificates_is_refused_at_once():
    with pytest.raises(steelyard.SteelyardError, match="needs your certificates"):
        steelyard.run(sums(1), "python/mine:add", scheduler="tls://127.0.0.1:1")
