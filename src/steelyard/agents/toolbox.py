"""Tools: a schema for the model, and a way to run its calls."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from steelyard.models.function import Threads
from steelyard.records.errors import InputError, ScoringError, SteelyardError, suggest
from steelyard.records.jsonio import dumps, loads, storable
from steelyard.records.messages import Image, Tool, ToolCall
from steelyard.records.validation import Section, validate

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_THREADS = Threads()


@dataclass(frozen=True)
class Handler:
    """`run` takes a call's arguments. It raises ValueError to refuse them; any other error is the tool's own fault.

    `waits` is set if `run` returns something to await. A `final` tool is only offered: calling it is the answer.
    """

    tool: Tool
    run: Callable[[dict[str, Any]], Any]
    waits: bool = False
    final: bool = False


class ToolResult(NamedTuple):
    """What goes back to the model. `is_error` says that it reports the model's mistake."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


class Toolbox:
    def __init__(self, handlers: Iterable[Handler]) -> None:
        self._handlers: dict[str, Handler] = {}
        for handler in handlers:
            if self._handlers.setdefault(handler.tool.name, handler) is not handler:
                raise InputError(f"Two tools are named {handler.tool.name!r}. Rename one.")
        self.tools = tuple(handler.tool for handler in self._handlers.values())
        self.final = {name for name, handler in self._handlers.items() if handler.final}

    async def answer(self, call: ToolCall, wait: Callable[[Awaitable[Any]], Awaitable[Any]]) -> ToolResult:
        """`wait` applies the time limit."""
        try:
            if (handler := self._handlers.get(call.name)) is None:
                raise ValueError(f"there is no tool named {call.name[:80]!r}. {suggest(call.name, self._handlers)}")
            result = handler.run(parse_arguments(call))
            if handler.waits:
                result = await wait(result)
        except ValueError as error:
            return ToolResult(storable(f"Error: {error}"), is_error=True)
        except SteelyardError:
            raise
        except Exception as error:
            raise ScoringError(f"the tool {call.name} failed: {type(error).__name__}: {error}"[:400]) from error
        if isinstance(result, ToolResult):
            return result._replace(text=storable(result.text))
        return ToolResult(storable(result) if isinstance(result, str) else "ok" if result is None else _json(result))


def parse_arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = loads(call.arguments) if call.arguments.strip() else {}
    except ValueError as error:
        raise ValueError(f"the arguments are not valid JSON: {error}") from error
    if not isinstance(arguments, dict):
        raise ValueError("the arguments must be a JSON object, from each parameter's name to its value")
    return arguments


def function_tool(function: Callable[..., Any], *, threaded: bool = False, episode: Any = None) -> Handler:
    """Make a tool of a typed function. A parameter named `episode` gets the Episode, and is hidden from the model.

    With `threaded`, a plain function runs in a thread, so that it cannot hold up other episodes.
    """
    tool, schema, wants_episode = _describe(getattr(function, "__func__", function), inspect.ismethod(function))
    is_async = inspect.iscoroutinefunction(function)
    own = {"episode": episode} if wants_episode else {}

    def run(arguments: dict[str, Any]) -> Any:
        keywords = validate_arguments(schema, arguments) | own
        if threaded and not is_async:
            return _THREADS.run(lambda given: function(**given), keywords)
        return function(**keywords)

    return Handler(tool, run, is_async or threaded)


class _Schema(Section):
    name: str = Field(pattern=f"^{_NAME.pattern}$")
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})


def schema_tool(given: Mapping[str, Any]) -> Handler:
    """A tool that is written as its schema, plainly or inside OpenAI's {type: function, function: ...}."""
    schema = validate(_Schema, given.get("function", given), "solver tools: a tool's schema")
    return Handler(Tool(schema.name, schema.description, schema.parameters), lambda _: None, final=True)


def arguments_schema(parameters: Mapping[str, tuple[Any, Any]]) -> type[BaseModel]:
    """A validator for {name: (type, default or ...)}. Aliases let a parameter have any name, such as `schema`."""
    fields: Any = {
        f"p{index}": (kind, Field(default, alias=name))
        for index, (name, (kind, default)) in enumerate(parameters.items())
    }
    model: type[BaseModel] = create_model(
        "Arguments", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields
    )
    return model


def make_tool(name: str, description: str, schema: type[BaseModel]) -> Tool:
    if not _NAME.fullmatch(name):
        raise InputError(f"A tool's name holds up to 64 letters, digits, _ and -, which {name!r} does not.")
    parameters = schema.model_json_schema()
    for part in (parameters, *parameters["properties"].values()):
        part.pop("title", None)
    return Tool(name, description, parameters)


def validate_arguments(schema: type[BaseModel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        values = vars(schema.model_validate(arguments))
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5]]
        raise ValueError("; ".join(problems)) from None
    return {field.alias or name: values[name] for name, field in schema.__pydantic_fields__.items()}


@cache
def _describe(function: Callable[..., Any], is_method: bool) -> tuple[Tool, type[BaseModel], bool]:
    name = getattr(function, "__name__", "")
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
        if any(one.kind not in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) for one in parameters):
            raise TypeError("each parameter must have a name of its own")
        shown = {
            one.name: (hints.get(one.name, Any), ... if one.default is one.empty else one.default)
            for one in parameters
            if one.name != "episode"
        }
        schema = arguments_schema(shown)
        return make_tool(name, inspect.getdoc(function) or "", schema), schema, len(shown) < len(parameters)
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name or function!r} cannot be a tool: {cause}") from error


def _json(result: Any) -> str:
    return dumps(result.model_dump() if isinstance(result, BaseModel) else result).decode()
