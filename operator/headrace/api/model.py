"""The base of every type that users write or the system stores, and the scalar types they share."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

Json = Any

_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"

Duration = Annotated[str, Field(pattern=f"^({_DURATION_PART})+$", max_length=32)]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
StageName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_]*$", max_length=63)]


@dataclass(frozen=True)
class Rule:
    """A constraint across fields, stated for the API server (CEL) and for offline checks side by side."""

    cel: str
    holds: Callable[[Any], bool]
    message: str


class Model(BaseModel):
    """Immutable, camelCase on the wire, and tolerant of fields that a newer release stored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()
    # The field that tells items apart in a list. The API server keeps it unique and merges by it.
    list_key: ClassVar[str | None] = None

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if not rule.holds(self):
                raise ValueError(rule.message)
        return self

    def dump(self) -> dict[str, Json]:
        return self.model_dump(mode="json", exclude_none=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def seconds(duration: str) -> float:
    """The length of a `Duration` such as `500ms` or `1h30m`."""
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, duration))


def digest(value: Json) -> str:
    """A hash that is the same before and after the value has passed through an API server."""
    canonical = json.dumps(_as_stored(value), sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()


def _as_stored(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_stored(item) for item in value]
    # The API server writes 2.0 back as 2.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _positive(duration: str) -> str:
    if not seconds(duration):
        raise ValueError("must be more than zero")
    return duration


TimeLimit = Annotated[Duration, AfterValidator(_positive)]
