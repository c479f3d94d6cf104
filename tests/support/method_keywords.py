"""The keywords that a table of methods takes, for checking the TypedDict of the function that chooses among them."""

import inspect
import typing


def method_keywords(methods):
    """Each keyword's type: the union over the methods that take it."""
    found = {}
    for method in methods.values():
        for one in inspect.signature(method).parameters.values():
            packed = one.kind is one.VAR_KEYWORD
            types = typing.get_args(one.annotation)[0].__annotations__ if packed else {one.name: one.annotation}
            for name, kind in types.items():
                found[name] = typing.Union[found.get(name, kind), kind]  # noqa: UP007 (built at run time)
    return found
