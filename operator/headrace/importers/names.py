"""Names that Kubernetes accepts and people recognise."""

import re
import unicodedata
from collections.abc import Container
from itertools import count

from headrace.api.model import Json
from headrace.translate.quoting import escaped

# A label's value may have 63 characters, and a number may have to follow.
_LONGEST = 56


def slug(title: str, fallback: str = "imported") -> str:
    """`Orders (EU) to DataLake` becomes `orders-eu-to-datalake`. It suits resources, stages and lanes."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", title) if not unicodedata.combining(each))
    name = "-".join(re.findall(r"[a-z0-9]+", plain.casefold()))
    if len(name) > _LONGEST:
        name = name[: _LONGEST + 1].rpartition("-")[0] or name[:_LONGEST]
    return name or fallback


def unused(name: str, taken: Container[str], separator: str = "-") -> str:
    """The name itself, or else with the first number from 2 that makes it new."""
    numbered = (f"{name}{separator}{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def escaped_throughout(value: Json) -> Json:
    """For options that have no parameters at all."""
    if isinstance(value, dict):
        return {key: escaped_throughout(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(escaped_throughout, value))
    return escaped(value) if isinstance(value, str) else value
