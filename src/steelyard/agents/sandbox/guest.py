"""The program that starts inside a sandbox. It reads a job from standard input, and imports nothing of steelyard.

Standard output is the channel to the host: one line when the limits are set, and one when the last part has ended.
All that the job prints goes to standard error. So a job that exits early, with any status, sends no report.
"""

import json
import os
import resource
import sys

ModuleType = type(sys)


def confine(job: dict) -> None:  # type: ignore[type-arg]
    for name, text in job["files"].items():
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)
    for name, most in job["rlimits"].items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        try:
            resource.setrlimit(kind, (most, most))
        except ValueError:
            if sys.platform == "linux":  # macOS refuses a limit on memory
                raise


def checks_ended_well(error: SystemExit, sources: dict[str, str]) -> bool:
    """Whether the last part itself ended with status 0, as `unittest.main()` does."""
    import re
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in sources]
    last = list(sources)[-1]
    if error.code or not frames or any(frame.filename != last for frame in frames):
        return False
    return bool(re.search(r"\b(exit|SystemExit|main)\b", sources[last].split("\n")[(frames[-1].lineno or 1) - 1]))


def describe(error: BaseException, sources: dict[str, str]) -> str:
    import traceback

    summary = traceback.format_exception_only(type(error), error)[-1].strip()[:300]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in sources and frame.lineno:
            line = sources[frame.filename].split("\n")[frame.lineno - 1 :][:1]
            return f"{summary} ({frame.filename}, line {frame.lineno}: {''.join(line).strip()[:160]})"
    return summary


def watch_unittest(space: dict) -> list:  # type: ignore[type-arg]
    """Forget the program's own test cases, and keep the result of each runner that starts from now on."""
    import unittest

    for name, value in list(space.items()):
        if isinstance(value, type) and issubclass(value, unittest.TestCase) and value.__module__ == "solution":
            del space[name]
    results, start = [], unittest.TestResult.__init__

    def noted(result, *arguments, **keywords):  # type: ignore[no-untyped-def]
        start(result, *arguments, **keywords)
        results.append(result)

    unittest.TestResult.__init__ = noted  # type: ignore[method-assign, assignment]
    return results


def run_test(test) -> None:  # type: ignore[no-untyped-def]
    """Call a function in pytest's style, once for each of its parametrized cases."""
    cases: list[dict[str, object]] = [{}]
    for mark in getattr(test, "pytestmark", ()):
        if mark.name == "parametrize":
            names, rows = mark.args[:2]
            names = names.replace(",", " ").split() if isinstance(names, str) else names
            rows = [row.values if hasattr(row, "marks") else row if len(names) > 1 else [row] for row in rows]
            cases = [{**case, **{name: row[n] for n, name in enumerate(names)}} for case in cases for row in rows]
    for case in cases:
        if hasattr(started := test(**case), "__await__"):
            import asyncio

            asyncio.run(started)


def run_tests(tests: list, results: list) -> None:  # type: ignore[type-arg]
    """Run the tests that the checks only defined, and raise if any test has failed."""
    unittest, had_runner = sys.modules.get("unittest"), bool(results)
    for test in tests:
        if not isinstance(test, type):
            run_test(test)
        elif not (unittest and issubclass(test, unittest.TestCase)):
            for name in (name for name in dir(test) if name.startswith("test")):
                method = getattr(instance := test(), name)
                if setup := getattr(instance, "setup_method", None):
                    setup(*[method][: setup.__code__.co_argcount - 1])
                run_test(method)
        elif not had_runner:
            results.append(unittest.defaultTestLoader.loadTestsFromTestCase(test).run(unittest.TestResult()))
    for result in results:
        for test, trace in result.failures + result.errors:
            raise AssertionError(f"{test} failed: {trace.strip().splitlines()[-1]}")
        if not result.wasSuccessful():
            raise AssertionError("a test that should fail passed")


def execute(sources: dict[str, str], given: object, tests: "list[str] | None") -> tuple[str, object]:
    """Run the parts in one namespace. Only the last is `__main__`, so a program's own demonstration is skipped."""
    module = sys.modules["__main__"] = sys.modules["solution"] = ModuleType("solution")
    space, results = vars(module), []
    try:
        for number, (name, source) in enumerate(sources.items(), 1):
            if number == len(sources):
                space["__name__"] = "__main__"
                space.update({} if given is None else {"given": given})
                if tests is not None and ("unittest" in source or "unittest" in sys.modules):
                    results = watch_unittest(space)
            try:
                exec(compile(source, name, "exec", dont_inherit=True), space)
            except SystemExit as error:
                if not checks_ended_well(error, sources):
                    raise
        run_tests([space[name] for name in tests or () if name in space], results)
    except BaseException as error:
        return describe(error, sources), None
    return "", None if given is None else space.get("result")


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    channel, process, leave, encode = os.fdopen(os.dup(1), "w"), os.getpid(), os._exit, json.JSONEncoder().encode
    os.dup2(2, 1)
    confine(job)
    print("ready", file=channel, flush=True)
    error, result = execute(job["parts"], job["given"], job["tests"])
    if os.getpid() == process:
        report = {"error": error, "result": result, "files": {}}
        for name in filter(os.path.isfile, job["collect"]):
            with open(name, encoding="utf-8", errors="replace") as file:
                report["files"][name] = file.read()  # type: ignore[index]
        print(f"\n{job['token']}{encode(report)}", file=channel, flush=True)
    leave(0)


if __name__ == "__main__":
    main()
