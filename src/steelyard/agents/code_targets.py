"""Read a `code` target: the tests that it defines but does not run, and the names that it relies on."""

import ast
import builtins
import re

from steelyard.agents.code_cleanup import names_bound, names_read

_BUILTINS = {name for name in vars(builtins) if not name.startswith("_")}
_MAKE_INPUTS = {"range", "list", "tuple", "iter"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def find_uncalled_tests(target: str) -> list[str]:
    """The test functions and classes that nothing in the target uses. ValueError if it cannot check a program."""
    tree = ast.parse(target)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tests = []
    for node in tree.body:
        if isinstance(node, _FUNCTIONS) and node.name.startswith("test") and node.name not in used:
            _refuse_fixtures(node, 0)
            tests.append(node.name)
        elif isinstance(node, ast.ClassDef):
            methods = [one for one in node.body if isinstance(one, _FUNCTIONS) and one.name.startswith("test")]
            bases = " ".join(map(ast.unparse, node.bases))
            if "TestCase" in bases or any(name in bases for name in tests):
                tests.append(node.name)
            elif methods and node.name.startswith("Test") and node.name not in used:
                for method in methods:
                    _refuse_fixtures(method, 1)
                tests.append(node.name)
    if not tests and any(isinstance(node, _FUNCTIONS) for node in tree.body) and all(map(_only_defines, tree.body)):
        raise ValueError("it defines functions but calls none, so any program would pass. End it with a call")
    _refuse_ignored_checks(tree)
    return tests


def _refuse_ignored_checks(tree: ast.Module) -> None:
    """Refuse checks whose outcome is thrown away, since they pass any program."""
    values = [node.value for node in tree.body if isinstance(node, ast.Expr)]
    if any(isinstance(node, ast.Assert | ast.Raise) for node in ast.walk(tree)):
        return
    if any(isinstance(value, ast.Compare) for value in values):
        raise ValueError("nothing uses its comparisons, so any program would pass. Put `assert` before each")
    if any(ast.unparse(value) == "doctest.testmod()" for value in values):
        raise ValueError("doctest only prints its failures. Write `assert not doctest.testmod().failed`")


def find_trusted_names(target: str, prompt: str) -> list[str]:
    """The builtins and the imported functions with which the checks judge a program, as dotted names."""
    tree = ast.parse(target)
    imported = {"math": "math"}  # checks often leave this import to the program
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {one.asname or one.name: one.name for one in node.names if one.asname}
            imported |= {top: top for one in node.names if not one.asname for top in one.name.split(".")[:1]}
        elif isinstance(node, ast.ImportFrom):
            imported |= {one.asname or one.name: f"{node.module}.{one.name}" for one in node.names}
    called = (ast.unparse(node.func).partition(".") for node in ast.walk(tree) if isinstance(node, ast.Call))
    dotted = {imported[first] + dot + rest for first, dot, rest in called if first in imported and "(" not in rest}
    free = names_read(tree) - names_bound(tree)
    tools = {name for name in free & _BUILTINS if not _is_asked_for(name, tree, free, prompt)}
    from_libraries = (name for name in dotted if name.partition(".")[0] not in ("solution", "__main__"))
    return sorted([*from_libraries, *(f"builtins.{name}" for name in tools)])


def _is_asked_for(name: str, tree: ast.Module, free: set[str], prompt: str) -> bool:
    """Whether the function to write has a builtin's name: the prompt says so, or a check has no other subject."""
    if re.search(rf"\b(?:def|class|named|called) \W?{name}\b|\bfunction (?:`{name}\b|{name}\()", prompt):
        return True
    imports_solution = any(isinstance(node, ast.ImportFrom) and node.module == "solution" for node in tree.body)
    alone = free - {"__name__"} <= _BUILTINS and not imports_solution
    for statement in (node for node in ast.walk(tree) if isinstance(node, ast.Assert | ast.Expr | ast.Assign)):
        if not alone and not (isinstance(statement, ast.Assert) and names_read(statement) <= _BUILTINS):
            continue
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            calls = (one for argument in call.args for one in ast.walk(argument) if isinstance(one, ast.Call))
            inner = {getattr(one.func, "id", "") for one in calls} - _MAKE_INPUTS
            passed = any(getattr(argument, "id", "") == name for argument in call.args)
            if passed or (getattr(call.func, "id", "") == name and not inner):
                return True
    return False


def _refuse_fixtures(test: ast.FunctionDef | ast.AsyncFunctionDef, bound: int) -> None:
    if len(test.args.args) - len(test.args.defaults) > bound and not test.decorator_list:
        raise ValueError(f"nothing calls {test.name}, which needs arguments. Call it; there are no pytest fixtures")


def _only_defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.Expr):
        return not any(isinstance(one, ast.Call) for one in ast.walk(node))
    return isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom))
