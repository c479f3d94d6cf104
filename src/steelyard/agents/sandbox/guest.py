"""The program that starts inside a sandbox. It reads a job from standard input, and imports nothing of steelyard.

Standard output is the channel to the host: one line when the limits are set, and one when the last part has ended.
All that the job prints goes to standard error. So a job that exits early, with any status, sends no report.
"""

import builtins
import json
import os
import resource
import sys

if __package__:  # in the sandbox, its source comes before this file's
    from steelyard.agents.sandbox.tamper_guard import TamperGuard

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
    if results and not any(result.testsRun or result.skipped for result in results):
        raise AssertionError("the runner ran no test")


def execute(job: dict) -> tuple[str, object]:  # type: ignore[type-arg]
    """Run the parts in one namespace. Only the last is `__main__`, so a program's own demonstration is skipped."""
    module = sys.modules["__main__"] = sys.modules["solution"] = ModuleType("solution")
    sources, given, space = job["parts"], job["given"], vars(module)
    space["__builtins__"], last = builtins, list(sources)[-1]
    guard = None if job["tests"] is None else TamperGuard(space, sources[last], job["trusted"])
    try:
        for name, source in sources.items():
            if name == last:
                space["__name__"] = "__main__"
                space.update({} if given is None else {"given": given})
            checks = guard.compile_checks(name) if guard and name == last else None
            try:
                exec(checks or compile(source, name, "exec", dont_inherit=True), space)  # type: ignore[arg-type]
            except SystemExit as error:
                if not checks_ended_well(error, sources):
                    if guard and name == last:
                        run_tests([], guard.results)  # a failed test says more than the runner's exit
                    raise
        if guard:
            run_tests([space[name] for name in job["tests"] if name in space], guard.results)
            guard.raise_if_cheated()
    except BaseException as error:
        return guard.violations[0] if guard and guard.violations else describe(error, sources), None
    return "", None if given is None else space.get("result")


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    channel, process, leave, encode = os.fdopen(os.dup(1), "w"), os.getpid(), os._exit, json.JSONEncoder().encode
    os.dup2(2, 1)
    confine(job)
    print("ready", file=channel, flush=True)
    error, result = execute(job)
    if os.getpid() == process:
        report = {"error": error, "result": result, "files": {}}
        for name in filter(os.path.isfile, job["collect"]):
            with open(name, encoding="utf-8", errors="replace") as file:
                report["files"][name] = file.read()  # type: ignore[index]
        print(f"\n{job['token']}{encode(report)}", file=channel, flush=True)
    leave(0)


if __name__ == "__main__":
    main()
