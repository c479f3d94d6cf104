"""A function's cache key follows its source, and not the Python that compiled it."""

import runpy
from pathlib import Path

import pytest

import steelyard
from steelyard.models import function, source_digest
from support.data import sums

SOURCE = """
import functools
FACTOR = 2

def helper(words):
    return [word * FACTOR for word in words if word]

@functools.cache
def cached(x):
    return x

def model(request, *, join=lambda words: " ".join(words)):
    return f"{join(helper(request.prompt.split()))!r} and {len({n for n in range(3)})}"
"""


def load(text, name="model"):
    Path("app.py").write_text(text)
    source_digest.linecache.clearcache()
    return runpy.run_path("app.py")[name]


def portable(found):
    return source_digest.source_digest(found, whole_module=False, portable=True)


def test_the_digest_is_the_same_under_every_python():
    """The value was seen under 3.11 and 3.12. Stored replies depend on it."""
    assert portable(load(SOURCE)) == "1f33edceabf60c66d1d8fe7a17eed528"


def test_layout_is_no_edit_and_an_operator_is():
    plain = portable(load(SOURCE))
    assert portable(load("# A note.\n\n" + SOURCE.replace("if word]", "if word]  # all"))) == plain
    assert portable(load(SOURCE.replace("word * FACTOR", "word + FACTOR"))) != plain


def test_source_that_is_not_the_running_code_is_not_trusted():
    old, new = (f"def model(request): return 1 {sign} request" for sign in "+-")
    running = load(old)
    assert portable(load(new)) != portable(running)
    first, second = load("model = (lambda r: r + r, lambda r: r - r)")
    assert portable(first) != portable(second)


@pytest.mark.parametrize("change", ["none", "fresh", "data"])
def test_replies_under_the_former_key_are_used_until_something_changes(change, monkeypatch):
    Path("reply.txt").write_text("1000")
    Path("app.py").write_text("def model(request): return open('reply.txt').read()")
    with monkeypatch.context() as patch:
        former = source_digest.source_digest
        patch.setattr(
            function, "source_digest", lambda found, whole_module, **_: former(found, whole_module=whole_module)
        )
        steelyard.run(sums(5), "python/app:model")
    assert steelyard.run("task.yaml", "python/app:model", dry_run=True).cached == 5
    if change == "data":
        Path("reply.txt").write_text("1001")
    runs = [steelyard.run("task.yaml", "python/app:model", fresh=fresh) for fresh in (change == "fresh", False)]
    assert [run.calls for run in runs] == [0 if change == "none" else 5, 0]
    assert len({run.models["python/app:model"]["source"] for run in steelyard.show().runs[:2]}) == 2
