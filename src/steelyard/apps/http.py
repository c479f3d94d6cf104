"""`http/NAME`: an application behind an HTTP address, as a model."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import quote

from yarl import URL

from steelyard.models.config import VARIABLE
from steelyard.models.connection import Connection, Response
from steelyard.models.faults import classify
from steelyard.models.function import structured_reply
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.models.wire import Wire
from steelyard.records.errors import CallError, Fault, InputError, listing, suggest
from steelyard.records.jsonio import digest, dumps
from steelyard.records.messages import Reply, Request
from steelyard.records.results import Notice
from steelyard.tasks.templates import Template, find_variables

# What a template can use in, and the value or text out.
Filler: TypeAlias = Callable[[Mapping[str, Any]], Any]

_ENVIRONMENT = "_environment"
_OWN = frozenset({"prompt", "messages", "settings", "session_id", _ENVIRONMENT})
_EXPRESSION = re.compile(r"(\{\{.*?\}\})", re.S)
_PLAIN_NAME = re.compile(r"\s*\{\{[\w\s.]+\}\}\s*")


class AppConnection(Connection):
    """The address is used as it is given, and no key is sent unless the model names one."""

    def __init__(self, setup: ProviderSetup) -> None:
        self.variables: dict[str, str] = {}
        super().__init__(setup, "http", Wire)

    def _usual_roots(self) -> tuple[URL | None, URL | None]:
        return None, None

    def _root(self, address: str) -> URL:
        self.address = address
        if "{%" in address or re.match(r"[^/]*(//[^/?]*)?\{\{", address):
            raise InputError(f"The address of {self.setup.name} may have {{{{ values }}}} only after its host.")
        return self._parse(address)

    def _split_body(self, value: Any, name: str = "") -> tuple[Any, Any]:
        """The body is a template, so its variables are only noted here."""
        if isinstance(value, list):
            return value, [self._split_body(inner, name)[1] for inner in value]
        if isinstance(value, str) and (VARIABLE.search(value) or "{{" in value):
            self.variables |= {found[1]: self._expand(found[0]) for found in VARIABLE.finditer(value)}
            return value, value
        return super()._split_body(value, name)


class AppProvider(Provider):
    """Sends `body`, filled in for each item, and picks the parts that `reply` names from the answer."""

    changes_unseen = True

    def __init__(self, setup: ProviderSetup) -> None:
        super().__init__(setup)
        config = setup.config
        if not config.base_url:
            raise InputError(f"{config.model} needs the application's address: set base_url in steelyard.toml.")
        self.connection = connection = AppConnection(setup)
        self.endpoint, self._method = connection.endpoint, config.method or "POST"
        self._names: set[str] = set()
        self._address = [self._address_part(part) for part in _EXPRESSION.split(connection.address)]
        self._headers = {
            name: self.compile(text, f"headers.{name}") for name, text in config.headers.items() if "{{" in text
        }
        for text in config.headers.values():
            connection.variables |= {name: setup.environment[name].strip() for name in VARIABLE.findall(text)}
        self._body = (
            self._compile_body(config.body or {"prompt": "{{ prompt }}"}, "body") if self._method != "GET" else None
        )
        self.identity = {**connection.identity(connection.root), "method": self._method, "reply": config.reply}
        self._run, self._unsent, self._sessions = secrets.token_hex(8), set[str](), set[str]()

    def compile(self, source: str, key: str) -> Filler:
        """A column or a prompt is filled in as text. A list, or a filter's result, keeps its type."""
        source = VARIABLE.sub(rf"{{{{ {_ENVIRONMENT}['\1'] | string }}}}", source)
        self._names |= (names := find_variables(source))
        template, plain = Template(source, f"{self.setup.name}: {key}", names), _PLAIN_NAME.fullmatch(source)

        def fill(values: Mapping[str, Any]) -> Any:
            value = template.value(values, "The request")
            return template.text(values, "The request") if plain and not isinstance(value, list | dict) else value

        return fill

    def fields_used(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        if "row" in self._names:
            return fields
        for name in sorted(self._names - _OWN - fields.keys()):
            raise InputError(
                f"{self.setup.name} sends the column {name!r}, which an item lacks. {suggest(name, fields)}"
            )
        return {name: fields[name] for name in self._names - _OWN}

    async def complete(self, request: Request) -> Reply:
        values = self.values(request)
        headers = {name: _as_text(fill(values)) for name, fill in self._headers.items()}
        for name in (name for name, text in headers.items() if not text.isprintable()):
            raise CallError(f"the value for the header {name} holds a line break or a control character", Fault.ITEM)
        url = URL("".join(part(values) for part in self._address), encoded=True).with_user(None)
        if {".", ".."} & set(url.raw_parts):
            raise CallError("a value would change the address's folder", Fault.ITEM)
        body = None if self._body is None else dumps(self._body(values))
        response = await self.connection.send(url, body, method=self._method, headers=headers)
        if not 200 <= response.status < 300:
            error = classify(response.status, response.headers, _decode(self.connection.redact(response.data)))
            if response.status == 404:
                raise CallError(f"HTTP 404 from {self.endpoint}. Check the path in base_url.", error.fault)
            raise error
        return await self.read(response, values)

    def values(self, request: Request) -> dict[str, Any]:
        """What the templates can use. `session_id` is the same for all turns of one conversation."""
        self._unsent |= request.settings.keys() if "settings" not in self._names else set()
        session = digest([self._run, request.item, request.sample, request.place, request.messages[0].content]).hex()
        if len(request.messages) > 1 and "messages" not in self._names and session not in self._sessions:
            self._unsent.add("the system prompt or the earlier turns")
        if "session_id" in self._names:
            self._sessions.add(session)
        if request.tools or any(message.images for message in request.messages):
            raise InputError(f"{self.setup.name} is an application, which cannot be sent tools or images.")
        return {
            **(request.fields or {}),
            "prompt": request.prompt,
            "messages": [{"role": turn.role, "content": turn.content} for turn in request.messages],
            "settings": dict(request.settings),
            "session_id": session,
            _ENVIRONMENT: self.connection.variables,
        }

    async def read(self, response: Response, values: Mapping[str, Any]) -> Reply:
        if response.arrivals is not None:
            raise CallError("the application answered with a stream of events; ask it for one whole reply", Fault.SETUP)
        data = self.connection.redact(response.data, is_reply=True)
        body, parts = _decode(data), {"text": data.decode(errors="replace")}
        for name, path in self.setup.config.reply.items():
            try:
                parts[name] = follow(body, path.split(".") if path else [])
            except LookupError:
                has = f"has the keys {listing(body, 8)}" if isinstance(body, dict) else f"is {str(body)!r:.80}"
                raise CallError(f"the reply has no {path} (for reply.{name}); it {has}", Fault.REJECTED) from None
        return structured_reply(parts)

    def notices(self) -> list[Notice]:
        message = f"{self.setup.name} was not sent {listing(sorted(self._unsent))}, for which its `body` has no place."
        return [Notice("not_sent", message)] if self._unsent else []

    async def close(self) -> None:
        await self.connection.close()

    def _compile_body(self, value: Any, key: str) -> Filler:
        if isinstance(value, dict):
            named = {name: self._compile_body(inner, f"{key}.{name}") for name, inner in value.items()}
            return lambda values: {name: fill(values) for name, fill in named.items()}
        if isinstance(value, list):
            listed = [self._compile_body(inner, key) for inner in value]
            return lambda values: [fill(values) for fill in listed]
        return self.compile(value, key) if isinstance(value, str) else lambda _: value

    def _address_part(self, part: str) -> Filler:
        if not part.startswith("{{"):
            return lambda _: quote(part, safe="/:?&=@%+,;$!*'()[]")
        fill = self.compile(re.sub(r"\|\s*urlencode\s*(?=}}$)", "", part), "base_url")
        return lambda values: quote(_as_text(fill(values)), safe="", errors="replace")


def follow(value: Any, path: list[str]) -> Any:
    """The part of a JSON value at a path of keys and positions, in which * stands for each entry of a list."""
    for at, step in enumerate(path):
        if step == "*" and isinstance(value, list):
            found = [follow(entry, path[at + 1 :]) for entry in value]
            return [one for part in found for one in part] if "*" in path[at + 1 :] else found
        if not (isinstance(value, dict) or (isinstance(value, list) and re.fullmatch(r"-?\d+", step))):
            raise KeyError(step)
        value = value[step] if isinstance(value, dict) else value[int(step)]
    return value


def _decode(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()
