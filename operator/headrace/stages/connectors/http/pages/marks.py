"""Knows a record again by its content, without what a service writes anew in each answer."""

import hashlib
import re
from collections.abc import Collection, Iterator
from typing import Any

from headrace.stages.formats.json import values as json_values

_SIGNED_QUERY = re.compile(rb'\?(?:[^"\s?]*[-&;])?sig(?:nature)?=[^"\s]*', re.IGNORECASE)


def mark_of(body: bytes) -> str:
    return hashlib.blake2b(body, digest_size=8).hexdigest()


def steady_mark(body: bytes, varying: Collection[str] = ()) -> str:
    """`varying` is as `differences` gives it."""
    if varying:
        body = json_values.as_bytes(_without(json_values.loads(body.decode()), varying, ""))
    return mark_of(_SIGNED_QUERY.sub(b"", body))


def differences(one: Any, other: Any, path: str = "") -> Iterator[str]:
    """The places where two records have different values. They are hashed, since a key may be private."""
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one.keys() & other.keys():
            yield from differences(one[name], other[name], f"{path}.{name}")
    elif isinstance(one, list) and isinstance(other, list):
        for pair in zip(one, other, strict=False):
            yield from differences(pair[0], pair[1], f"{path}.*")
    elif one != other:
        yield mark_of(ascii(path).encode())


def _without(value: Any, varying: Collection[str], path: str) -> Any:
    if isinstance(value, dict):
        return {name: _without(each, varying, f"{path}.{name}") for name, each in value.items()}
    if isinstance(value, list):
        return [_without(each, varying, f"{path}.*") for each in value]
    return None if mark_of(ascii(path).encode()) in varying else value
