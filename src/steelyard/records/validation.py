"""Check a user's settings file against a schema, with one message that names the key."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from steelyard.records.errors import InputError, suggest

T = TypeVar("T", bound=BaseModel)


class Section(BaseModel):
    """A part of a settings file. It refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields and cls.model_config.get("extra") != "allow":
                raise ValueError(f"unknown key {key!r}. {cls.advice(str(key))}")
        return given

    @classmethod
    def advice(cls, key: str) -> str:
        return suggest(key, cls.model_fields)


def validate(schema: type[T], given: Any, place: str) -> T:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and part not in ("str", "int"))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            raise InputError(f"{place}: the key {key!r} is required.") from error
        if problem["type"] != "value_error":
            cause += f", not {problem['input']!r:.60}"
        raise InputError(
            f"{place}: {f'{key}: ' if key else ''}{cause.rstrip('.')}{'' if cause[-1] == '?' else '.'}"
        ) from error
