"""Find the tests that a `code` target defines but does not run itself."""

import ast

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def idle_tests(target: str) -> list[str]:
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
    return tests


def _refuse_fixtures(test: ast.FunctionDef | ast.AsyncFunctionDef, bound: int) -> None:
    if len(test.args.args) - len(test.args.defaults) > bound and not test.decorator_list:
        raise ValueError(f"nothing calls {test.name}, which needs arguments. Call it; there are no pytest fixtures")


def _only_defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.Expr):
        return not any(isinstance(one, ast.Call) for one in ast.walk(node))
    return isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom))
