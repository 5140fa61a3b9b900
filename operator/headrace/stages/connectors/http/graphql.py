"""What sets GraphQL apart from other JSON over HTTP."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from headrace.api.model import Json

_OPERATION = re.compile(r"""(?:\s|#[^\n]*)*+((query|mutation|fragment)\b[^{]*\{|\{\s*[^\s"'}])""")
# As Shopify, GitHub and Linear say it.
_THROTTLED = re.compile(r"THROTTLED|RATE_?LIMITED")
_LONGEST_REFUSAL = 8192


def query_in(body: Mapping[str, Json] | None) -> str | None:
    """The GraphQL document of a request's body, if it has one."""
    query = (body or {}).get("query")
    # `{name}` alone stands for a field.
    is_document = isinstance(query, str) and _OPERATION.match(query) and not re.match(r"\{[-\w.]+\}", query)
    return query if is_document else None


def declares(query: str, variable: str) -> bool:
    return bool(re.search(rf"\${re.escape(variable)}\s*:", query))


def cut_lists(value: Json, paged: Json, path: str = "") -> Iterator[str]:
    """The paths of the lists that have a next page. `paged` is the `pageInfo` that paging follows."""
    if isinstance(value, list):
        for each in value:
            yield from cut_lists(each, paged, path)
    elif isinstance(value, dict):
        info = value.get("pageInfo")
        if isinstance(info, dict) and info is not paged and info.get("hasNextPage") is True:
            yield path
        for name, each in value.items():
            yield from cut_lists(each, paged, f"{path}.{name}" if path else name)


def is_throttled(answer: bytes) -> bool:
    """GraphQL has no 429: a spent budget is an error inside an answer of 200."""
    if len(answer) <= _LONGEST_REFUSAL and b'"errors"' in answer:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            errors = json.loads(answer)["errors"]
            codes = (each.get("type") or (each.get("extensions") or {}).get("code") for each in errors)
            return any(_THROTTLED.fullmatch(str(code)) for code in codes)
    return False
