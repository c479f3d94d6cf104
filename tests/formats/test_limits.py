import gzip
import json
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

import steelyard
from steelyard.formats import limits
from steelyard.formats.rows import read_rows
from steelyard.records.errors import InputError
from support.data import table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", ["long.csv", "long.jsonl"])
def test_a_long_line_is_refused(monkeypatch, name):
    monkeypatch.setattr(limits, "LONGEST_LINE", 1000)
    Path(name).write_text(("model" if name == "long.csv" else "{}") + '\n{"a": "' + "x" * 2000 + '"}\n')
    with pytest.raises(InputError, match="line 2: the line is longer than the limit"):
        steelyard.read(name)


@pytest.mark.parametrize("depth", [300, 100_000])
def test_deep_nesting_is_refused(depth):
    Path("deep.jsonl").write_text('{"a": 1}\n{"a": ' + "[" * depth + "]" * depth + "}\n")
    for reader in (steelyard.read, read_rows):
        with pytest.raises(InputError, match="line 2: the JSON is nested more deeply than the limit"):
            reader(Path("deep.jsonl"))


@pytest.mark.parametrize("name", ["packed.csv.gz", "packed.eval", "packed.xlsx"])
@pytest.mark.needs("harnesses")
def test_what_unpacks_to_too_much_is_refused(monkeypatch, name):
    monkeypatch.setattr(limits, "FREELY_UNPACKED", limits.MB)
    data = b" " * 5 * limits.MB
    Path("packed.csv.gz").write_bytes(gzip.compress(data))
    for archive, member in (("packed.eval", "header.json"), ("packed.xlsx", "xl/workbook.xml")):
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr(member, data)
    with pytest.raises(InputError, match="over the limit"):
        steelyard.read(name)


def test_a_stray_cell_far_away_does_not_fill_memory():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "model", 1
    book.save("far.xlsx")
    with pytest.raises(InputError, match="1,000,000 rows by 16,384 columns"):
        steelyard.read("far.xlsx")


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        pieces = [b"", b",", b'"', b"\n", b"\r", b";", b"\xff", b"\0", b"{", b"%", b"1e999", data[at // 2 : at]]
        data[at : at + rng.choice([0, 1, 5, 40])] = rng.choice(pieces)
    return bytes(data)


SEEDS = {
    "long.csv": b"model,item,score,sample,cost\na,1,1,0,0.5\na,2,50%,0,\nb,1,no,0,1\nb,2,0,1,2\n",
    "wide.csv": b"Title\nid;topic;a;b\n1;x;0,5;1\n2;y;0;1\nTotal;;0,5;2\n",
    "means.csv": b"model,accuracy,n\na,85.5,100\nb,70,200\n",
    "votes.csv": b"model_a,model_b,winner,judge\na,b,a,u\nb,a,tie,v\n",
    "ratings.csv": b"item,model,rater,rating,kind\n1,a,u,3,human\n1,a,v,,model\n",
    "long.jsonl": b'{"model": "a", "item": 1, "score": true}\n{"model": "b", "item": 1, "score": 0.5}\n',
}


@pytest.mark.parametrize("name", [*SEEDS, "made.xlsx", "made.parquet", "made.csv.gz"])
def test_damaged_tables_give_results_or_clear_errors(name):
    if name not in SEEDS:
        steelyard.export(table({"a": [1, 0], "b": [0, 0]}), name)
    seed, rng, refusals = SEEDS.get(name) or Path(name).read_bytes(), random.Random(0), []
    kind = Path(name).stem if name in ("votes.csv", "ratings.csv") else "scores"
    for _ in range(60):
        Path(name).write_bytes(damaged(seed, rng))
        try:
            assert len(steelyard.read(name, table=kind))
        except InputError as error:
            refusals.append(str(error))
    assert refusals and all(name in message for message in refusals)


def misshapen(value, rng):
    """A copy with one value, at any depth, removed or replaced by one of another type."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice([None, "", "x", -1, 1e308, [], {}, [None], {"x": []}, True])
    copy = value.copy()
    step = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.15:
        del copy[step]
    else:
        copy[step] = misshapen(copy[step], rng)
    return copy


LOGS = {
    "inspect": {
        "eval": {"task": "t", "model": "m", "config": {"epochs": 1}},
        "results": {"total_samples": 1, "scores": [{"name": "s", "metrics": {"accuracy": {"value": 1}}}]},
        "samples": [{"id": 1, "input": "?", "output": {"completion": "a"}, "scores": {"s": {"value": "C"}}}],
    },
    "lm-eval": [{"doc_id": 0, "doc": {"id": 1}, "arguments": [["?"]], "resps": [["a"]], "metrics": ["em"], "em": 1}],
    "helm": [{"instance_id": "id0", "stats": [{"name": {"name": "exact_match", "split": "test"}, "mean": 1}]}],
    "promptfoo": {"results": [{"provider": {"id": "p"}, "prompt": {"raw": "?"}, "success": True, "vars": {"q": 1}}]},
    "every eval ever": {
        "model_info": {"id": "m"},
        "evaluation_results": [{"evaluation_name": "e", "score_details": {"score": 1}, "metric_config": {}}],
    },
}


@pytest.mark.parametrize("tool", LOGS)
@pytest.mark.needs("harnesses")
def test_misshapen_logs_give_results_or_clear_errors(tool):
    rng, ranked = random.Random(0), 0
    for _ in range(60):
        Path("log.json").write_text(json.dumps(misshapen(LOGS[tool], rng)))
        with suppress(InputError):
            ranked += bool(steelyard.rank("log.json").conclusion)
    assert 0 < ranked < 60
