"""Format 2 keeps each text once, and format 1 becomes it safely."""

import gzip
import json
import random
import resource
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import steelyard
from steelyard.records.jsonio import dumps
from steelyard.store.database import Store
from steelyard.store.parts import Packer, unpack
from support.data import ROOT, sums

FILE = Path(".steelyard/store.db")
DOCUMENTS = (("calls", "request"), ("calls", "reply"), ("items", "record"), ("episodes", "transcript"))

texts = st.builds(lambda text, times: text * times, st.text(max_size=6), st.sampled_from([1, 40, 40, 6000]))
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "$ref", "messages"]), inner),
    max_leaves=10,
)


@given(st.fixed_dictionaries({"messages": st.lists(values, max_size=5), "other": values}))
def test_any_document_comes_back_whole(document):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE parts (digest BLOB UNIQUE, content TEXT)")
        stored = (packer := Packer()).pack(dumps(document), document)
        packer.save(db)
        assert unpack(db, stored) == document


def noise(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


def test_a_long_episode_is_kept_once_through_a_repeat_and_a_rescore():
    async def talk(episode):
        for turn in range(100):
            await episode.ask(noise(turn, 4000))

    task = {"data": [{"q": "Go."}], "prompt": "{{ q }}", "target": "ok", "solver": talk}
    for _ in range(2):
        scores = steelyard.run(task, lambda request: "ok").scores
    steelyard.rescore(scorer="contains")
    assert FILE.stat().st_size < 3 * 100 * 4000
    assert [turn["content"] for turn in json.loads(scores["transcript"][0])[1::2]] == [
        noise(n, 4000) for n in range(100)
    ]


@pytest.mark.needs("workers")
def test_long_prompts_and_replies_are_kept_once_found_merged_and_shown_cheaply():
    rows = [{"id": i, "text": noise(i, 100_000), "options": ["x", "y"]} for i in range(20)]
    task = {"data": rows, "id": "id", "prompt": "{{ text }}", "choices": "options", "target": "A"}
    model = lambda request: steelyard.Reply("A", noise(request.item, 100_000))  # noqa: E731
    for _ in range(2):
        scores = steelyard.run(task, {"a": model, "b": model}).scores
    assert FILE.stat().st_size < 1.3 * 40 * 100_000
    steelyard.merge(".steelyard", store="joined")
    assert steelyard.read(store="joined").equals(scores)
    assert set(scores.filter(item="3")["reasoning"]) == {noise("3", 100_000)}
    tracemalloc.start()
    shown = steelyard.show(model="a", limit=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(shown.rows[0]["reasoning"]), shown.total, peak < 2_000_000) == (100_000, 20, True)


@pytest.fixture
def released():
    """A store that release 0.1.0 wrote, and all that it holds."""
    FILE.parent.mkdir()
    FILE.write_bytes(gzip.decompress((ROOT / "tests/release/calls-0.1.0.db.gz").read_bytes()))
    return contents()


def contents():
    with Store(FILE.parent) as store:
        documents = [
            [store.unpack(text) for (text,) in store.query(f"SELECT {column} FROM {table} ORDER BY rowid")]
            for table, column in DOCUMENTS
        ]
        return documents, [store.query(f"SELECT * FROM {table}") for table in ("runs", "scores", "judgements")]


def version():
    with Store(FILE.parent) as store:
        return store.version


@pytest.mark.filterwarnings("ignore:The latest run scored nothing")
@pytest.mark.needs("workers")
def test_reading_leaves_format_1_as_it_is_and_writing_migrates_it_whole(released):
    before, rows = FILE.read_bytes(), steelyard.read()
    steelyard.merge(FILE.parent, store="joined")
    assert FILE.read_bytes() == before and steelyard.read(store="joined").equals(rows)
    Store(FILE.parent, writable=True).close()
    assert (version(), contents() == released, FILE.stat().st_size < len(before)) == (2, True, True)
    assert steelyard.read().equals(rows)


def test_a_read_only_store_of_format_1_reads_and_a_run_on_it_says_why_not(released, cli, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    task = sums(1)
    for side_file in FILE.parent.glob("store.db-*"):
        side_file.unlink()
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    assert cli("rank", "--task", "sums").status == 0
    assert [path.name for path in FILE.parent.iterdir()] == [FILE.name]
    opener = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: (refuse if path.suffix == ".lock" else opener)(path, *a, **k)
    )
    with pytest.raises(steelyard.SteelyardError, match="It is read-only"):
        steelyard.run(task, lambda request: "1")


MIGRATE = "from steelyard.store import database, parts\n{}\ndatabase.Store('.steelyard', writable=True)"
KILL = """import os, itertools
count, save = itertools.count(), parts.Packer.save
parts.Packer.save = lambda *given: os.kill(os.getpid(), 9) if next(count) == 50 else save(*given)"""


@pytest.mark.parametrize(("trouble", "limit", "status"), [(KILL, resource.RLIM_INFINITY, -9), ("", 40_000, 1)])
def test_a_kill_or_a_full_disk_during_migration_leaves_format_1(released, trouble, limit, status):
    done = subprocess.run(
        [sys.executable, "-c", MIGRATE.format(trouble)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
    )
    assert (done.returncode, version(), contents() == released) == (status, 1, True)
    Store(FILE.parent, writable=True).close()
    assert (version(), contents() == released) == (2, True)
