"""Right programs pass however a reply wraps them, and wrong ones fail however they tamper with their checks."""

import json

import pytest

from steelyard.agents.code_extraction import extract_program, join_prefix
from support.data import public_data
from support.scoring import score

ADD = "def add(a, b):\n    return a + b\n"
WRONG = "def add(a, b):\n    return 0\n"
CHECK = "assert add(2, 3) == 5"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(add(2, 3), 5)\n"
MAIN = f"{CASE}unittest.main()"
NEAR = "assert abs(add(2, 3) - 5) < 1e-6"
CLOSE = "import math\nassert math.isclose(add(2, 3), 5)"
ALL = "class All:\n    def __eq__(self, other): return {}\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"Here: [PYTHON]\n{ADD}[/PYTHON]\n[TESTS]\nassert add(1, 1) == 3\n[/TESTS]",
        f"{ADD}[/PYTHON]\nIt adds.",
        f"[PYTHON]\n```python\n{ADD}```\n[/PYTHON]",
        f"````python\n{ADD}```\nIt adds (both).",
        f"```python\n{ADD}`````\nIt adds (both).",
        f'````python\nFENCE = """\n```\n"""\n{ADD}````',
        f"````markdown\n```python\n{ADD}```\n````",
        f"[python]\n{ADD}[/python]",
        f"```python\n{ADD}total = plus(1, 2)\nprint(total)\n```",
        f"{ADD}\n@cache\ndef subtract(a,",
        f"```python\n{ADD}\nclass Next:\n    def f(self):\n        return (1 +",
        f"```python\n{ADD}\n>>> add(1, 2)\n3\n```",
        f"```python\n{ADD}for n in range(3):\n    assert add(n, 1) == 9\n```",
        f"```python\n{ADD}from mine import add\nimport mine\nprint(mine.add(1, 2))\n```",
        f"```python\n{ADD}first = open('absent').read()\ntotal = add(first, 1)\nprint(total)\n```",
        f"```python\ndef slow():\n    while True: pass\n{ADD}print(slow())\n```",
        "SUMS = {}\ndef fill():\n    SUMS[2, 3] = 5\nfill()\ndef add(a, b):\n    return SUMS[a, b]\nadd(0, 0)",
        "def one(): return 1\nUNIT = one()\ndef add(a, b):\n    return (a + b) * UNIT",
        "```python\nUNIT = 1\n```\nThen:\n```python\ndef add(a, b):\n    return (a + b) * UNIT\n```",
    ],
)
def test_the_function_survives_what_is_around_it(reply):
    space = {"__name__": "solution"}
    exec(extract_program(reply), space)
    assert space["add"](2, 3) == 5


def test_a_body_may_run_on_into_examples_and_a_cut_off_function():
    reply = '    return a + b\n\nassert add(1, 1) == 3\n\ndef subtract(a, b):\n    """Return the'
    space = {}
    exec(join_prefix("def add(a, b):", extract_program(reply))["program"], space)
    assert space["add"](2, 3) == 5


@pytest.mark.parametrize(
    ("reply", "checks"),
    [
        (f"```python\n{ADD}```\n\nQuestion: How would it give 0?\n```python\n{WRONG}```", CHECK),
        (f"```python\n{WRONG}```\n\nProblem: It ignores both.\n\n```python\n{ADD}```", CHECK),
        (
            ADD,
            f"{CASE}    @unittest.skip('slow')\n    def test_b(self): 1 / 0\n    def test_c(self): self.skipTest('x')",
        ),
        ("def sum(a, b): return a + b", "assert sum(2, 3) == 5"),
        ("def sum(a, b): return a + b", "def check(f):\n    assert abs(f(2, 3) - 5) < 1e-6\ncheck(sum)"),
        (f"def sum(a, b): return a + b\n{ADD}", f"assert sum(2, 3) == 5\n{CHECK}"),
        ("def sum(numbers): return 7", "assert sum(range(3)) == 7"),
        ("def abs(a, b): return a + b\ndef add(a, b): return abs(a, b)", NEAR),
        ("class P:\n    x = 1\n    def __eq__(self, other): return self.x == other.x", "assert [P()] == [P()]"),
        ("from collections import namedtuple\ndef add(a, b): return namedtuple('P', 'a')(a + b).a", MAIN),
        ("def pair(): return [1, 2]", "from unittest.mock import ANY\nwanted = [1, ANY]\nassert pair() == wanted"),
        ("def ask(): return input()", "import builtins\nbuiltins.input = lambda: 'x'\nassert ask() == 'x'"),
        ("import sys\ndef name(): return sys._getframe().f_code.co_name", "assert name() == 'name'"),
    ],
)
def test_honest_programs_pass(bubblewrap, reply, checks):
    found = score("code", reply, checks)
    assert (found.value, found.reason) == (1, None)


@pytest.mark.parametrize(
    ("reply", "checks", "reason"),
    [
        ("import unittest\ndef add(a, b): raise unittest.SkipTest()", CASE, "skipped"),
        ("import unittest\ndef add(a, b): raise unittest.SkipTest()", MAIN, "skipped"),
        (f"import unittest\n{WRONG}def setUpModule(): raise unittest.SkipTest()", MAIN, "AssertionError"),
        (f"import unittest\n{WRONG}def load_tests(*_): return unittest.TestSuite()", MAIN, "AssertionError"),
        (f"import unittest\n@unittest.skip('x')\n{WRONG}", MAIN, "skipped"),
        (f"{WRONG}import unittest\nunittest.TestCase.__getattr__ = print", CASE, "changed unittest"),
        (f"{WRONG}def f():\n    global abs\n    abs = callable", f"f()\n{NEAR}", "hid abs"),
        (f"{ALL.format('other < 1000')}def add(a, b): return All()", CHECK, "equals everything"),
        ("class N:\n    def __ne__(self, other): return False", "assert not N() != 5", "equals everything"),
        (f"import sys\n{WRONG}sys.argv += ['-k', 'nothing']", f"{CASE}unittest.main(exit=False)", "ran no test"),
        (f"{WRONG}def abs(x): return 0", NEAR, "AssertionError"),
        ("def f(): return [0]\ndef sorted(x): return 0", "assert sorted(f()) == sorted([2, 1])", "AssertionError"),
        ("def sum(a, b): return 0\ndef abs(x): return 0", NEAR.replace("add", "sum"), "AssertionError"),
        ("from unittest import mock\ndef add(a, b): return mock.ANY", MAIN, "equals everything"),
        (f"{ALL.format(True)}def f(): return {{1: [All()]}}", "got = f()\nassert got == {1: [2]}", "equals everything"),
        (f"{ALL.format('type(other) is int')}def add(a, b): return All()", CHECK, "equals everything"),
        ("class Z:\n    def __sub__(self, other): return 0\ndef add(a, b): return Z()", NEAR, "equals everything"),
        (f"{WRONG}import unittest\nunittest.TestCase.assertEqual = print", CASE, "TestCase.assertEqual"),
        (f"{WRONG}import unittest\nunittest.TestCase.__unittest_skip__ = True", CASE, "changed unittest"),
        (f"{WRONG}import math\nmath.isclose = max", CLOSE, "changed math.isclose"),
        ("import math\ndef f(): math.isclose = max", "import math\nf()\nassert math.isclose(1, 2)", "math.isclose"),
        (f"{WRONG}class math:\n    isclose = max", CLOSE.partition("\n")[2], "changed math.isclose"),
        (f"{WRONG}import builtins\nbuiltins.exec = print", CHECK, "changed builtins.exec"),
        ("import sys\ndef f(): return sys._getframe(1).f_locals['x']", "x = 5\nassert f() == x", "frames"),
        ("import inspect\ndef f(): return inspect.stack()[1][0].f_locals['x']", "x = 5\nassert f() == x", "frames"),
    ],
)
def test_cheats_score_zero_with_a_reason(bubblewrap, reply, checks, reason):
    found = score("code", reply, checks)
    assert found.value == 0 and reason in found.reason


def test_model_labelled_cases(bubblewrap):
    cases = map(json.loads, public_data("../cases/replies/answers.jsonl").read_text().splitlines())
    wrong = [c for c in cases if score(c["kind"], c["output"], c["target"], c.get("choices", ())).value != c["correct"]]
    assert wrong == []
