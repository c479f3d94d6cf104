"""Make a command out of a function that only declares flags, which are passed on to a library function."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, get_args

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OutputFlags, keywords

Decorator = Callable[[Callable[..., None]], Callable[..., int]]


def forwards_to(target: str, *groups: Any, **renamed: str) -> Decorator:
    """`target` is a public function's name, and perhaps its method's, as in "rerank cost".

    The command also gets the `groups` of flags, such as `SourceFlags`, and those for output. Positional arguments go on
    in order, and flags that are set go by their names, or as `renamed`.
    """
    function, *method = target.split()
    shared = {get_args(group)[0].__name__: group for group in (*groups, OutputFlags)}

    def decorate(declaration: Callable[..., None]) -> Callable[..., int]:
        own = inspect.signature(declaration)
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=get_args(group)[0](), annotation=group)
            for name, group in shared.items()
        ]
        signature = own.replace(parameters=[*own.parameters.values(), *added], return_annotation=int)

        @wraps(declaration)
        def command(*arguments: Any, **flags: Any) -> int:
            (given := signature.bind(*arguments, **flags)).apply_defaults()
            output, positional, options = given.arguments.pop("OutputOptions"), [*method], dict[str, Any]()
            for name, value in given.arguments.items():
                if dataclasses.is_dataclass(value):
                    options |= keywords(value)
                elif signature.parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY:
                    positional.append(value)
                elif value is not None:
                    options[renamed.get(name, name)] = value
            return emit(partial(getattr(steelyard, function), *positional, **options), output)

        command.__annotations__ = declaration.__annotations__ | shared | {"return": int}
        vars(command).update(__signature__=signature, target=target, renamed=renamed)
        return command

    return decorate
