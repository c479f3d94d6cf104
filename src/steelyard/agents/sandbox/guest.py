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


def execute(sources: dict[str, str], given: object) -> tuple[str, object]:
    """Run the parts in one namespace. Only the last is `__main__`, so a program's own demonstration is skipped."""
    module = sys.modules["__main__"] = sys.modules["solution"] = ModuleType("solution")
    space = vars(module)
    try:
        for number, (name, source) in enumerate(sources.items(), 1):
            if number == len(sources):
                space["__name__"] = "__main__"
                space.update({} if given is None else {"given": given})
            exec(compile(source, name, "exec", dont_inherit=True), space)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and checks_ended_well(error, sources)):
            return describe(error, sources), None
    return "", None if given is None else space.get("result")


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    channel, process, leave, encode = os.fdopen(os.dup(1), "w"), os.getpid(), os._exit, json.JSONEncoder().encode
    os.dup2(2, 1)
    confine(job)
    print("ready", file=channel, flush=True)
    error, result = execute(job["parts"], job["given"])
    if os.getpid() == process:
        report = {"error": error, "result": result, "files": {}}
        for name in filter(os.path.isfile, job["collect"]):
            with open(name, encoding="utf-8", errors="replace") as file:
                report["files"][name] = file.read()  # type: ignore[index]
        print(f"\n{job['token']}{encode(report)}", file=channel, flush=True)
    leave(0)


if __name__ == "__main__":
    main()
