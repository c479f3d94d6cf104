"""Writes the pages under docs/reference from the code. With --check it fails if one is out of date."""

import ast
import dataclasses
import inspect
import re
import sys
import typing
from collections import defaultdict
from pathlib import Path

import steelyard
from steelyard.apps.gate.result import GatedRun
from steelyard.cli.app import build_app
from steelyard.models.config import HostedSettings, ModelConfig, PriceConfig
from steelyard.records.results import Result
from steelyard.tasks.definition import Examples, TaskDefinition

ROOT = Path(__file__).resolve().parents[1]
GENERATED = "<!-- Written by scripts/reference.py. Edit the code, then run it again. -->"


def table(header, rows):
    cells = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (header, *rows))
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def type_name(annotation):
    """A type as a person would write it, the same under every Python."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_name(inner[0])
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, inner))}]"
    if origin in (typing.Union, type(int | str)):
        return " | ".join(dict.fromkeys(map(type_name, inner)))
    if isinstance(annotation, list):
        return f"[{', '.join(map(type_name, annotation))}]"
    if origin:
        name = "Unpack" if origin is typing.Unpack else origin.__name__
        return f"{name}[{', '.join(map(type_name, inner))}]"
    return {type(None): "None", ...: "..."}.get(annotation) or getattr(annotation, "__name__", str(annotation))


def walk_commands(app, path="steelyard"):
    if app.default_command:
        yield path, app
    for name in sorted(name for name in app if not name.startswith("-")):
        yield from walk_commands(app[name], f"{path} {name}")


def flag_row(argument):
    flags = [name for name in argument.names if re.match("-(?!-empty-)", name)]
    default = argument.field_info.default
    is_plain = default is not None and default is not False and default is not inspect.Parameter.empty and default != ()
    choices = argument.get_choices(force=True)
    meaning = f"{argument.parameter.help or ''} {'One of: ' + ', '.join(choices) + '.' if choices else ''}"
    shown = ", ".join(f"`{name}`" for name in flags or [argument.name.upper()])
    return shown, meaning, "required" if argument.required else f"`{default}`" if is_plain else ""


def commands_page():
    parts, shared = [], {}
    for path, app in walk_commands(build_app()):
        groups = defaultdict(list)
        for argument in app.assemble_argument_collection(parse_docstring=True):
            if argument.show and not argument.children:
                groups[argument.parameter.group[0].name].append(flag_row(argument))
        common = [name for name in groups if name.startswith(("Reading results", "Calling models", "Output"))]
        shared |= {name: groups.pop(name) for name in common}
        links = [part for name in common for part in name.replace(" and c", "+C").split("+")]
        also = ", ".join(f"[{name.lower()}](#{name.lower().replace(' ', '-')})" for name in links)
        summary = inspect.getdoc(app.default_command).partition("\n\nParameters")[0]
        rows = [row for group in groups.values() for row in group]
        parts += [f"## {path}", summary, table(("argument", "meaning", "default"), rows) if rows else ""]
        parts.append(f"It also takes the flags for {also}." if also else "")
    for name in ("Reading results", "Calling models", "Output"):
        parts += [f"## {name}", table(("flag", "meaning", "default"), shared[name])]
    return [
        "# Commands",
        "`steelyard COMMAND --help` prints the same. Flags that many commands share come last.",
        *parts,
    ]


def parameter_text(one):
    stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
    kind = "" if one.annotation is one.empty else f": {type_name(one.annotation)}"
    default = repr(str(one.default) if isinstance(one.default, Path) else one.default)
    return f"{stars}{one.name}{kind}" + ("" if one.default is one.empty else f" = {default}")


def signature_text(name, function):
    signature, parts = inspect.signature(function), []
    for one in signature.parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        parts.append(parameter_text(one))
    if last := sum(one.kind is one.POSITIONAL_ONLY for one in signature.parameters.values()):
        parts.insert(last, "/")
    start, end = (
        f"{'async ' * inspect.iscoroutinefunction(function)}def {name}(",
        type_name(signature.return_annotation),
    )
    line = f"{start}{', '.join(parts)}) -> {end}"
    return line if len(line) <= 110 else "\n    ".join([start, *(f"{part}," for part in parts)]) + f"\n) -> {end}"


def class_members(kind):
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield f"`{field.name}: {field.type if isinstance(field.type, str) else type_name(field.type)}`", ""
    source = inspect.getsource(kind)
    for name, meaning in re.findall(r'(?m)^    (\w+) = "\w+"  # (.*)', source):
        yield f"`{name}`", meaning
    for meaning, name in re.findall(r"(?m)^    #: (.*)\n    (\w+)", source):
        yield f"`{name}`", meaning
    for name, member in list(vars(kind).items()):
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isfunction(function) and function.__name__[0] not in "_<":
            names = [one for one in inspect.signature(function).parameters if one not in ("self", "cls")]
            call = "" if isinstance(member, property) else f"({', '.join(names)})"
            yield f"`{name}{call}`", (inspect.getdoc(function) or "").partition("\n\n")[0]


def python_page():
    parts, keywords = [], {}
    for name in sorted(steelyard.__all__, key=lambda name: (not name.islower(), name)):
        thing = getattr(steelyard, name)
        parts.append(f"## {name}")
        if inspect.isclass(thing):
            members = list(class_members(thing))
            parts += [inspect.getdoc(thing), table(("member", "meaning"), members) if members else ""]
            continue
        parts += [f"```python\n{signature_text(name, thing)}\n```", inspect.getdoc(thing) or ""]
        for one in inspect.signature(thing).parameters.values():
            if one.kind is one.VAR_KEYWORD:
                (kind,) = typing.get_args(one.annotation)
                keywords[kind.__name__] = kind.__annotations__
    rows = []
    for name, own in sorted(keywords.items()):
        bases = [base for base in ("SourceKeywords", "RunKeywords") if base != name and set(keywords[base]) <= set(own)]
        rest = [f"`{key}`" for key in own if not any(key in keywords[base] for base in bases)]
        rows.append((f"`{name}`", ", ".join([*(f"those of `{base}`" for base in bases), *rest])))
    intro = (
        "Each command has a function, and each [flag](commands.md) is a keyword with `_` for `-`. A source is a path, "
        "a Polars or pandas frame, a result of `run`, a list of those, or `None` for the store. Results have the "
        "[keys of their JSON](results.md) as attributes."
    )
    return ["# The Python API", intro, *parts, "## Keywords behind `**options`", table(("type", "keywords"), rows)]


def keys_page():
    parts = ["# Task and model keys"]
    for title, guide, schema in (
        ("A task file", "tasks", TaskDefinition),
        ("`examples` in a task", "tasks", Examples),
        ("A model in steelyard.toml", "models", ModelConfig),
        ("`price` of a model", "models", PriceConfig),
        ("`settings` of a task or a model", "tasks", HostedSettings),
    ):
        rows, text = [], (ROOT / "docs" / f"{guide}.md").read_text()
        for key, field in schema.model_fields.items():
            assert re.search(rf"[`{{ ]{key}[`:]", text), f"docs/{guide}.md does not explain the key {key}"
            has_default = not field.is_required() and not field.default_factory and field.default not in (None, [], {})
            kind = type_name(field.annotation).removesuffix(" | None").replace("GivenSettings", "Settings")
            rows.append(
                (f"`{key}`", f"`{kind}`", "required" if field.is_required() else f"`{field.default}`" * has_default)
            )
        parts += [
            f"## {title}",
            f"[The guide](../{guide}.md) explains each key.",
            table(("key", "type", "default"), rows),
        ]
    return parts


def json_fields(kind):
    hints = typing.get_type_hints(kind)
    return {one.name: hints[one.name] for one in dataclasses.fields(kind) if one.metadata.get("json", True)}


def records_in(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from records_in(inner)


def returned_results(function):
    """A function that is declared to return any `Result` has a table of methods in its module."""
    kinds = list(records_in(typing.get_type_hints(function).get("return")))
    if kinds == [Result]:
        tables = (value for name, value in function.__globals__.items() if name.endswith("METHODS"))
        return [kind for methods in tables for method in methods.values() for kind in returned_results(method)]
    return [kind for kind in dict.fromkeys(kinds) if issubclass(kind, Result)]


def message_text(node, scope):
    """A message with an ellipsis for each value that is filled in."""
    if isinstance(node, ast.Name):
        assigned = [one for one in ast.walk(scope) if isinstance(one, ast.Assign) and one.lineno <= node.lineno]
        assigned = sorted(
            (one for one in assigned if ast.unparse(one.targets[0]) == node.id), key=lambda one: one.lineno
        )
        value = assigned[-1].value if assigned else None
        return message_text(value, ast.Pass() if isinstance(value, ast.Name) else scope) if value else "…"
    if isinstance(node, ast.JoinedStr):
        inner = (part.value if isinstance(part, ast.FormattedValue) else part for part in node.values)
        return "".join(
            message_text(part, scope if getattr(part, "id", "") == "message" else ast.Pass()) for part in inner
        )
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return message_text(node.left, scope) + message_text(node.right, ast.Pass())
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "…"


def possible_codes(code, tree, constants):
    """A code is written out, chosen by a condition, or taken from the rows of a loop around it."""
    if isinstance(code, ast.IfExp):
        return [name for one in (code.body, code.orelse) for name in possible_codes(one, tree, constants)]
    if isinstance(code := constants.get(ast.unparse(code), code), ast.Constant):
        return [code.value]
    for loop in (one for one in ast.walk(tree) if isinstance(one, ast.For) and code in ast.walk(one)):
        if ast.unparse(code) in (names := [ast.unparse(one) for one in getattr(loop.target, "elts", ())]):
            rows = (row.elts[names.index(code.id)] for row in getattr(loop.iter, "elts", ()))
            return [name for one in rows for name in possible_codes(one, ast.Pass(), constants)]
    return []


def warning_codes():
    trees = {path: ast.parse(path.read_text()) for path in sorted((ROOT / "src").rglob("*.py"))}
    constants = {
        ast.unparse(name): value
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.Assign)
        for name, value in zip(*(getattr(side, "elts", [side]) for side in (node.targets[0], node.value)), strict=False)
        if isinstance(value, ast.Constant | ast.JoinedStr)
    }
    found = defaultdict(list, {code: [text] for code, text in COMPUTED_CODES.items()})
    for tree in trees.values():
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Call)
                and re.search(r"(Notice|[._]warn)$", ast.unparse(node.func))
                and node.args[1:]
            ):
                code = constants.get(ast.unparse(node.args[0]), node.args[0])
                for name in possible_codes(code, tree, constants):
                    found[name].append(re.sub("…( ?…)+", "…", message_text(node.args[1], tree)))
            elif isinstance(node, ast.Constant) and (coded := CAVEAT.fullmatch(str(node.value))):
                found[coded[1]].append(coded[2] or "…")
    return {code: max(texts, key=len) for code, texts in sorted(found.items()) if code != "inferred"}


# These cannot be read off the call that makes the warning.
COMPUTED_CODES = {
    **{f"{kind}_limit": "Some episodes were stopped at this limit." for kind in ("cost", "steps", "time", "tokens")},
    "first_token_unscored": "… cannot score a text's first token, so its perplexity is not a local model's.",
    "missing": "Left out … with no winner.",
    "self_votes": "Left out … between a model and itself.",
    "one_class": "The answers are all right or all wrong, so there is no AUROC.",
    "not_attainable": "These data do not support the policy's guarantee, and more of them would not help.",
    "too_little_data": "These data are too few to support the policy's guarantee.",
}
# A score's `caveat` column holds "code: message".
CAVEAT = re.compile(r"((?:[a-z]+_)+[a-z]+|baselines): ([A-Z].*|)", re.S)


def results_page():
    common, waiting, rows = set(json_fields(Result)), [], []
    for name in sorted(steelyard.__all__):
        if inspect.isfunction(function := getattr(steelyard, name)) and (kinds := returned_results(function)):
            kinds += [GatedRun] * (name in ("run", "run_async"))  # the core cannot name it
            rows.append((f"`{name}`", ", ".join(f"[{kind.__name__}](#{kind.__name__.lower()})" for kind in kinds)))
            waiting += kinds
    for kind in waiting:
        waiting += [one for hint in json_fields(kind).values() for one in records_in(hint) if one not in waiting]
    parts = [
        "# JSON keys and warning codes",
        "`--json` prints one object, with null for what is unknown. Every result has `schema_version`, `conclusion`, "
        "`method`, `alpha`, `inferred` (the columns that were found without a flag) and `warnings`, each with a "
        "[`code`](#warning-codes) and a `message`. Scores stay on their own scale, and `low` and `high` bound an "
        "interval at the level 1 - `alpha`.",
        table(("function or command", "result"), rows),
    ]
    for kind in sorted(set(waiting), key=lambda kind: kind.__name__):
        keys = []
        for name, hint in json_fields(kind).items():
            links = ", ".join(f"[{one.__name__}](#{one.__name__.lower()})" for one in records_in(hint))
            keys += [f"`{name}`{f' ({links})' if links else ''}"] * (name not in common or not issubclass(kind, Result))
        about = "" if kind.__doc__.startswith(f"{kind.__name__}(") else inspect.getdoc(kind)
        parts += [f"## {kind.__name__}", f"Keys: {', '.join(keys)}.", about]
    codes = table(("code", "one of its messages"), [(f"`{code}`", text) for code, text in warning_codes().items()])
    return [*parts, "## Warning codes", "A code is stable, and its message may change.", codes]


if __name__ == "__main__":
    for page in (commands_page, python_page, keys_page, results_page):
        path = ROOT / "docs" / "reference" / f"{page.__name__.removesuffix('_page')}.md"
        title, *parts = page()
        text = "\n\n".join(filter(None, [title, GENERATED, *parts])) + "\n"
        if "--check" not in sys.argv:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date. Run: .venv/bin/python scripts/reference.py")
