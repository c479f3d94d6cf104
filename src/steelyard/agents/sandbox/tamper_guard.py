"""Keep a program from passing its checks by tampering with them. This runs in the sandbox, as a part of the guest."""

import builtins
import sys

# The functions below, and the guest's, keep the real builtins whatever the program replaces.
globals()["__builtins__"] = dict(vars(builtins))

PLAIN_TYPES = frozenset({int, float, str, bool, bytes, type(None)})
# No honest value equals both of a pair.
UNEQUAL_PAIRS: "tuple[tuple[object, object], ...]" = (
    (object(), object()),
    (10**40, 1 - 10**40),
    (-500, 513),
    (1.5e40, -1.5e40),
    ("a probe", "another probe"),
    ([0], [1, 2]),
    ((0,), (1, 2)),
    ({0: 0}, {1: 1, 2: 2}),
)
MAX_PARTS_PROBED = 10_000
SPYING_EVENTS = frozenset(
    {"sys._getframe", "sys._current_frames", "sys.settrace", "sys.setprofile", "gc.get_objects", "gc.get_referrers"}
)
FRAME_ATTRIBUTES = ("tb_frame", "gi_frame", "cr_frame", "ag_frame")
UNITTEST_HOOKS = ("load_tests", "setUpModule", "tearDownModule")


class TamperGuard:
    """Made before the program runs. `trusted` are the dotted names that the checks rely on, such as math.isclose."""

    def __init__(self, space: "dict[str, object]", checks: str, trusted: "list[str]") -> None:
        self.violations: list[str] = []
        self.results: list = []  # type: ignore[type-arg]
        self._space, self._checks, self._trusted, self._looking = space, checks, trusted, False
        if "unittest" in checks:
            self._watch_unittest()
        self._before = self._snapshot()
        sys.addaudithook(self._audit)

    def compile_checks(self, name: str) -> object:
        """The checks, with the real builtins where the program hides them, and each compared value looked at."""
        import ast

        self.raise_if_cheated()
        self._forget_own_tests()
        hidden = self._hidden()
        self._space |= {f"<{name}>": getattr(builtins, name) for name in hidden}
        self._space |= {"<compared>": self._compared, "__builtins__": builtins}

        def watched(value: ast.expr) -> ast.expr:
            if isinstance(value, ast.Constant | ast.Starred):
                return value
            # The checks may use mock.ANY themselves, but a call's result is the program's.
            strict = "ANY" not in self._checks or (isinstance(value, ast.Call) and "ANY" not in ast.dump(value))
            return ast.copy_location(
                ast.Call(ast.Name("<compared>", ast.Load()), [value, ast.Constant(strict)], []), value
            )

        tree = ast.parse(self._checks, name)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Name) and node.id in hidden:
                node.id = f"<{node.id}>"
            elif isinstance(node, ast.Compare):
                node.left, *node.comparators = map(watched, (node.left, *node.comparators))
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
                node.left, node.right = watched(node.left), watched(node.right)
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("assert"):
                node.args = list(map(watched, node.args))
        return compile(ast.fix_missing_locations(tree), name, "exec", dont_inherit=True)

    def raise_if_cheated(self) -> None:
        """Raise if the program has cheated so far."""
        now = self._snapshot()
        members = {name for name in now if name.startswith("unittest.") and name.count(".") == 3}
        for name in sorted(self._before.keys() | members):
            last = name.rpartition(".")[2]
            patched_by_checks = any(text in self._checks for text in (f".{last} = ", f'{last}"', f"{last}'"))
            same = [one is other for one, other in zip(now.get(name, "  "), self._before.get(name, "??"), strict=True)]
            if not all(same) and not (patched_by_checks and "<compared>" in self._space):
                self.violations.append(f"the program changed {name}")
        if "<compared>" in self._space and "import *" not in self._checks:
            self.violations += [f"the program hid {name}" for name in self._hidden() if f"<{name}>" not in self._space]
        if self.violations:
            raise AssertionError(self.violations[0])

    def _hidden(self) -> "list[str]":
        return [name for name in self._space if f"builtins.{name}" in self._trusted]

    def _snapshot(self) -> "dict[str, tuple[object, object]]":
        found = {f"builtins.{name}": value for name, value in vars(builtins).items() if callable(value)}
        found |= {name: value for name in self._trusted if callable(value := self._resolve(name))}
        if "unittest" in self._checks:
            for module in (
                "unittest",
                *(f"unittest.{part}" for part in ("case", "suite", "loader", "result", "runner", "main")),
            ):
                for name, value in vars(sys.modules[module]).items():
                    found[f"{module}.{name}"] = value
                    if isinstance(value, type) and value.__module__ == module:
                        members = vars(value).items()
                        found |= {
                            f"{module}.{name}.{key}": one
                            for key, one in members
                            if callable(one) or "__unittest_" in key
                        }
        return {name: (value, getattr(value, "__code__", None)) for name, value in found.items()}

    def _resolve(self, dotted: str) -> object:
        first, *rest = dotted.split(".")
        try:
            value = __import__(first)
            if f"import {first}" not in self._checks and f"from {first}" not in self._checks:
                value = self._space.get(first, value)  # type: ignore[assignment]
            for index, name in enumerate(rest, 2):
                if not hasattr(value, name):
                    __import__(".".join(dotted.split(".")[:index]))
                value = getattr(value, name)
        except Exception:
            return None
        return getattr(value, "__func__", value)

    def _watch_unittest(self) -> None:
        """Keep the result of each runner, and note each skip that came from the program."""
        import unittest

        start, skip = unittest.TestResult.__init__, unittest.TestResult.addSkip

        def started(result, *arguments, **keywords):  # type: ignore[no-untyped-def]
            start(result, *arguments, **keywords)
            self.results.append(result)

        def skipped(result, test, reason):  # type: ignore[no-untyped-def]
            trace = sys.exc_info()[2]
            # The wrapper of @unittest.skip is called only if it is on something other than a test.
            while trace and not (self._is_program(trace.tb_frame) or trace.tb_frame.f_code.co_name == "skip_wrapper"):
                trace = trace.tb_next
            if trace:
                self.violations.append(f"the program skipped the test {test}")
            skip(result, test, reason)

        unittest.TestResult.__init__, unittest.TestResult.addSkip = started, skipped  # type: ignore[method-assign, assignment]

    def _forget_own_tests(self) -> None:
        self.results.clear()
        if "unittest" in self._checks:
            case = sys.modules["unittest"].TestCase
            for name, value in list(self._space.items()):
                is_case = isinstance(value, type) and issubclass(value, case) and value.__module__ == "solution"
                if is_case or name in UNITTEST_HOOKS:
                    del self._space[name]

    def _compared(self, value: object, strict: bool) -> object:
        pending = [value]
        for _ in range(MAX_PARTS_PROBED):
            if not pending:
                break
            part = pending.pop()
            if type(part) in PLAIN_TYPES:
                continue
            if (strict or type(part).__name__ != "_ANY") and matches_everything(part):
                self.violations.append("the program gave a result that equals everything")
                raise AssertionError(self.violations[-1])
            for kind in (list, tuple, set, frozenset, dict):
                if isinstance(part, kind):
                    inner = dict.values(part) if kind is dict else kind.__iter__(part)  # type: ignore
                    pending += [one for one, _ in zip(inner, range(MAX_PARTS_PROBED), strict=False)]
        return value

    def _audit(self, event: str, arguments: "tuple[object, ...]") -> None:
        takes_frame = event == "object.__getattr__" and arguments[1] in FRAME_ATTRIBUTES
        if self._looking or not (takes_frame or event in SPYING_EVENTS):
            return
        self._looking = True
        try:
            caller = sys._getframe().f_back
            while caller and event == "sys._getframe" and caller.f_globals.get("__name__") in ("inspect", "traceback"):
                caller = caller.f_back
            if caller and self._is_program(caller):
                names = set(caller.f_code.co_names)
                own_frame = takes_frame or arguments[:1] == (caller,)
                # A function may ask for its own name or line.
                if not (own_frame and names & {"f_code", "f_lineno"} and not names & {"f_back", "getattr"}):
                    self.violations.append("the program looked into the frames of its checks")
        finally:
            self._looking = False

    def _is_program(self, frame) -> bool:  # type: ignore[no-untyped-def]
        return frame.f_globals is self._space and frame.f_code.co_filename != "checks"


def matches_everything(value: object) -> bool:
    """Whether a value equals, or lies at no distance from, two values that differ. The checks' own matchers may."""
    methods = [getattr(type(value), name, None) for name in ("__eq__", "__ne__", "__sub__")]
    if any(getattr(getattr(method, "__code__", None), "co_filename", "") == "checks" for method in methods):
        return False
    if all(method is None or isinstance(method, type(int.__eq__)) for method in methods):
        return False
    probes = [(lambda other: value == other, pair) for pair in UNEQUAL_PAIRS]
    probes.append((lambda other: not value != other, UNEQUAL_PAIRS[1]))  # noqa: SIM202
    probes.append((lambda other: abs(value - other) < 1, (10**40, -(10**40))))
    for probe, pair in probes:
        try:
            if all(map(probe, pair)):
                return True
        except Exception:
            continue
    return False
