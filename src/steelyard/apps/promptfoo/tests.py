"""A config's tests: from files and scenarios, over `defaultTest`, and one for each combination of variables."""

import base64
import csv
import io
import mimetypes
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from steelyard.apps.assertions import code
from steelyard.apps.assertions.cases import TYPES
from steelyard.apps.assertions.short_form import read_short_form
from steelyard.apps.assertions.values import FILE, SPACES, as_json, as_text, parse_yaml, read_text, read_value
from steelyard.apps.promptfoo.files import Files, check_keys
from steelyard.records.errors import InputError
from steelyard.records.options import as_list

Test = dict[str, Any]

_KEYS = ("description", "vars", "assert", "threshold", "options", "metadata", "providerOutput", "assertScoringFunction")
_OPTIONS = (
    *("prefix", "suffix", "transform", "postprocess", "transformVars", "provider", "rubricPrompt", "factuality"),
    *("disableVarExpansion", "disableDefaultAsserts", "disableConversationVar"),
    "providers",  # a slip for `provider` in promptfoo's own examples, which it ignores
)
# promptfoo's other types. A cell that names one is refused, where any other would be text to equal.
_OTHER_TYPES = (
    *(f"{how}-{what}" for how in ("is", "contains") for what in ("html", "sql", "xml")),
    *("agent-rubric", "classifier", "conversation-relevance", "gleu", "guardrails", "is-refusal", "meteor", "pi"),
    *("moderation", "perplexity", "perplexity-score", "ruby", "search-rubric"),
    *("skill-used", "trace-error-spans", "trace-span-count", "trace-span-duration", "trajectory", "webhook"),
)
_FIELD = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def read_tests(config: dict[str, Any], files: Files, prompts: list[str]) -> Iterator[Test]:
    """`prompts` are the templates, which a variable's script is shown."""
    default = config.get("defaultTest", {})
    default = _test(files.inline(default) if isinstance(default, str) else default, files, "defaultTest")
    tests = _gather(config.get("tests"), files)
    for listed in as_list(config.get("scenarios")):
        for scenario in as_list(files.inline(listed) if isinstance(listed, str) else listed):
            scenario = check_keys(scenario, ("description", "config", "tests"), "a scenario")
            own = _gather(scenario.get("tests", [{}]), files)
            tests += [_over(shared, test) for shared in _gather(scenario.get("config"), files) for test in own]
    for test in tests if config.get("tests") or config.get("scenarios") else [_test({}, files, "")]:
        test = _over(default | {"assert": []} if test["options"].get("disableDefaultAsserts") else default, test)
        values, options = test["vars"], test["options"]
        if source := options.get("transformVars"):
            if not isinstance(more := code.transform(source, files.folder, "vars").function(values, {}), dict):
                raise InputError("transformVars must return an object.")
            values = values | more
        choices = [[one] if options.get("disableVarExpansion") else _choices(one, files) for one in values.values()]
        for chosen in product(*choices):
            written = dict(zip(values, chosen, strict=True))
            yield test | {"written": written, "vars": _load_variables(dict(written), files, prompts)}


def _over(default: Test, test: Test) -> Test:
    merged = {key: default[key] | test[key] for key in ("vars", "options", "metadata")}
    inherited = {key: value for key, value in default.items() if key != "description" or "description" not in test}
    return inherited | test | merged | {"assert": default["assert"] + test["assert"]}


def _test(given: Any, files: Files, place: str, folder: Path = Path()) -> Test:
    test = check_keys(given, _KEYS, place)
    if isinstance(values := test.get("vars", {}), str | list):
        names = (name for one in as_list(values) for name in files.find(str(folder / str(one).removeprefix(FILE))))
        values = {key: one for name in names for key, one in files.inline(read_value(files.folder / name)).items()}
    if not isinstance(values, dict) or not isinstance(test.get("assert", []), list):
        raise InputError(f"{place}: `vars` must be a mapping, and `assert` a list.")
    options = check_keys(test.get("options", {}), _OPTIONS, f"{place}: options")
    return {"assert": [], "metadata": {}, **test, "vars": values, "options": options}


def _gather(given: Any, files: Files) -> list[Test]:
    tests = []
    for at, entry in enumerate(as_list(given), 1):
        if isinstance(entry, dict) and "path" in entry:
            entry = check_keys(entry, ("path", "config"), "tests")
            address, settings = str(entry["path"]), [files.inline(entry["config"])] if "config" in entry else []
        elif isinstance(entry, str):
            address, settings = entry, []
        else:
            tests.append(_test(entry, files, f"test {at}"))
            continue
        for name in [address] if code.SCRIPT.fullmatch(address) else files.find(address):
            if not (found := as_list(files.with_env(_read_file(name, files, settings)))):
                raise InputError(f"{name} holds no tests.")
            folder = Path(name.removeprefix(FILE)).parent
            tests += [_test(one, files, f"{name}, test {row}", folder) for row, one in enumerate(found, 1)]
    return tests


def _read_file(name: str, files: Files, settings: list[Any]) -> Any:
    path = files.folder / name
    if code.SCRIPT.fullmatch(name):
        return code.from_file(name, files.folder, "generate_tests").function(*settings)
    if path.suffix == ".csv":
        try:
            header, *rows = filter(None, csv.reader(io.StringIO(read_text(path), newline="")))
            return [_row(list(zip(header, row, strict=True)), at) for at, row in enumerate(rows, 1)]
        except (ValueError, csv.Error) as error:
            cause = (
                error if isinstance(error, csv.Error) else "it needs a header, and rows of as many cells, with commas"
            )
            raise InputError(f"cannot read {path}: {cause}.") from None
    if path.suffix not in (".jsonl", ".json", ".yaml", ".yml"):
        raise InputError(f"tests in {name} are not supported. Use CSV, YAML, JSON, JSONL, Python or JavaScript.")
    lines = enumerate(read_text(path).split("\n"), 1) if path.suffix == ".jsonl" else ()
    document = [parse_yaml(line, f"{path}:{at}") for at, line in lines if line.strip()] or read_value(path)
    return files.inline(files.dereference(document, document))


def _row(cells: list[tuple[str, str]], number: int) -> Test:
    test: Test = {"description": f"Row #{number}", "vars": {}, "assert": [], "options": {}, "metadata": {}}
    for column, cell in sorted(
        ((name.strip(), cell) for name, cell in cells), key=lambda one: one[0][:10] != "__expected"
    ):
        key = column.removeprefix("__")
        if key == column:
            test["vars"][key] = cell
        elif not cell.strip():
            continue
        elif key.startswith("expected"):
            test["assert"].append(read_short_form(cell, {*TYPES, *_OTHER_TYPES}, own=False))
        elif key in ("description", "providerOutput", "threshold", "prefix", "suffix"):
            (test["options"] if key.endswith("fix") else test)[key] = cell
        elif key.startswith("metadata:"):
            test["metadata"][key[9:].removesuffix("[]")] = re.split(r"\s*,\s*", cell) if key.endswith("[]") else cell
        elif key == "metric":
            test["assert"] = [one | {"metric": cell} for one in test["assert"]]
        elif found := re.fullmatch(r"config:__expected([1-9]\d*)?:threshold", key):
            for one in test["assert"][int(found[1] or 1) - 1 :][:1]:
                one["threshold"] = cell
        else:
            raise InputError(f"the column {column!r} is not supported.")
    return test


def _choices(value: Any, files: Files) -> list[Any]:
    if isinstance(value, str) and value.startswith(FILE):
        return [FILE + name for name in files.find(value)]
    return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]


def _load_variables(values: dict[str, Any], files: Files, prompts: list[str]) -> dict[str, Any]:
    for name, value in values.items():
        if isinstance(value, str) and value.startswith("package:"):
            raise InputError(f"the variable {name} comes from a package, which is not supported.")
        if code.is_script(value):
            script = code.from_file(value, files.folder, "get_var")
            made = [script.function(name, prompt, values) for prompt in prompts]
            if made.count(made[0]) < len(made) or not isinstance(made[0], dict) or not made[0].get("output"):
                raise InputError(f"{value} must return {{output: ...}}, the same for every prompt.")
            values[name] = made[0]["output"].strip(SPACES) if script.is_python else made[0]["output"]
        elif isinstance(value, str) and value.startswith(FILE):
            values[name] = _read_variable(files.folder / value.removeprefix(FILE))
    values = {name: value.removesuffix("\n") if isinstance(value, str) else value for name, value in values.items()}
    for _, name in product(range(5), [name for name, value in values.items() if "{{" in str(value)]):
        if isinstance(values[name], str) and (found := _FIELD.search(values[name])) and found[1] in values:
            values[name] = values[name].replace(found[0], as_text(values[found[1]]), 1)
    return values


def _read_variable(path: Path) -> str:
    if path.suffix in (".yaml", ".yml"):
        return as_json(read_value(path))
    if re.fullmatch(r"\.(png|jpe?g|gif|webp|mp3|wav)", path.suffix, re.I):
        kind = str(mimetypes.guess_type(path)[0])
        return f"data:{kind};base64," * (not kind.startswith("audio")) + base64.b64encode(path.read_bytes()).decode()
    if path.suffix.lower() == ".pdf":
        raise InputError(f"a variable from a PDF file ({path.name}) is not supported.")
    return read_text(path).strip(SPACES)
