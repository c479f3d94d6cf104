"""An MCP server's tools, through the official SDK."""

import base64
import os
import shlex
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from steelyard.agents.toolbox import Handler, ToolResult
from steelyard.models.config import read_environment
from steelyard.records.errors import InputError, ScoringError, import_extra
from steelyard.records.jsonio import dumps
from steelyard.records.messages import Image, Tool
from steelyard.records.validation import Section

_INVALID_PARAMETERS = -32602
_MAX_PAGES = 100
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _split_command(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


class McpServer(Section):
    """A `command` to start afresh for each episode, or a `url`. `env` names variables to hand to the command."""

    command: Annotated[list[str], BeforeValidator(_split_command)] = Field(default_factory=list)
    url: str | None = None
    env: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        return self

    def target(self, folder: Path) -> Any:
        """What the SDK's client connects to. Raises InputError if the server cannot be started."""
        mcp = import_extra("mcp", extra="mcp", purpose="An MCP server")
        if self.url:
            return self.url
        name, *arguments = self.command
        # `python` means this interpreter, which has the SDK even if its environment is not activated.
        program = sys.executable if name == "python" else shutil.which(folder / name if os.sep in name else name)
        if program is None:
            raise InputError(f"mcp: there is no program named {name!r}.")
        variables = read_environment(Path.cwd(), folder)
        if unset := [variable for variable in self.env if variable not in variables]:
            raise InputError(f"mcp: env lists the names of variables, and {unset[0].partition('=')[0]} is not set.")
        given = {variable: variables[variable] for variable in self.env}
        return mcp.StdioServerParameters(
            command=os.path.abspath(program), args=arguments, env=given, cwd=folder.resolve()
        )


async def connect(target: Any, stack: AsyncExitStack, seconds: float) -> list[Handler]:
    """Start or reach a server, and list its tools. It stays open until `stack` is closed."""
    import mcp

    log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
    listed: list[Any] = []
    try:
        transport = target if isinstance(target, str) else mcp.stdio_client(target, errlog=log)
        client = await stack.enter_async_context(mcp.Client(transport, read_timeout_seconds=seconds))
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if not (cursor := page.next_cursor):
                break
    except Exception as error:
        log.seek(0)
        cause = log.read(2**20).strip().rpartition("\n")[2] or _innermost(error)
        for secret in (getattr(target, "env", None) or {}).values():
            cause = cause.replace(secret, "[hidden]")
        raise ScoringError(f"the MCP server did not start: {cause[:300]}") from None
    return [
        Handler(Tool(tool.name, tool.description or "", tool.input_schema), partial(_call, client, tool.name), True)
        for tool in listed
    ]


async def _call(client: Any, name: str, arguments: dict[str, Any]) -> ToolResult:
    try:
        result = await client.call_tool(name, arguments)
    except Exception as error:
        if getattr(error, "code", None) == _INVALID_PARAMETERS:
            raise ValueError(str(error)) from None
        raise ScoringError(f"the MCP server failed on {name}: {_innermost(error)}"[:400]) from None
    parts = [_read_part(part) for part in result.content]
    text = "\n".join(part.text for part in parts)
    if result.is_error:
        raise ValueError(text)
    images = tuple(image for part in parts for image in part.images)
    return ToolResult(text or dumps(result.structured_content).decode(), images=images)


def _read_part(part: Any) -> ToolResult:
    if part.type == "resource_link":
        return ToolResult(" ".join(filter(None, (f"[link: {part.uri}]", part.title or part.name, part.description))))
    content = part.resource if part.type == "resource" else part
    label = f"[resource: {content.uri}]\n" if part.type == "resource" else ""
    if hasattr(content, "text"):
        return ToolResult(label + content.text)
    kind, data = content.mime_type or "unknown type", content.blob if label else content.data
    if kind in _IMAGE_TYPES:
        return ToolResult(f"{label}[image, attached]", images=(Image(data, kind),))
    if kind.startswith("text/") or kind.endswith("json"):
        return ToolResult(label + base64.b64decode(data).decode(errors="replace"))
    return ToolResult(f"{label}[{kind}, which cannot be shown]")


def _innermost(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
