"""What goes into a tap's or target's config file, and how its secrets are kept out of everything else."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

from headrace.api.model import Json
from headrace.plugin.context import OpenConnection

_HIDDEN = "***"
# Credentials that a program makes for itself, such as an OAuth token, are known only by what precedes them.
_LABELLED = re.compile(
    r"""(?ix) ( \b(?:bearer|basic)\s+ | ://[^\s/:@]+:(?=[^\s/]*@)
      | (?:token|secret|password|passwd|api[-_]?key|signature)\\?["']?\s*[:=]\s*\\?["']? ) [^\s"'&@,]+"""
)


def secrets_of(connection: OpenConnection | None) -> dict[str, str]:
    if connection is None:
        return {}
    values = {option: connection.secret(option) or "" for option in connection.secrets}
    # An editor or `echo` ends a one-line value with a line break that is no part of it.
    return {option: text if "\n" in text.rstrip() else text.rstrip("\r\n") for option, text in values.items()}


def with_secrets(settings: Mapping[str, Json], secrets: Mapping[str, str]) -> dict[str, Json]:
    """A secret named `oauth.client_secret` goes inside the object `oauth`."""
    merged = dict(settings)
    for option, value in secrets.items():
        name, dot, rest = option.partition(".")
        inner = merged.get(name)
        merged[name] = with_secrets(inner if isinstance(inner, dict) else {}, {rest: value}) if dot else value
    return merged


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {each for secret in secrets for part in _parts(secret) for each in _spellings(part)}
        self._spellings = sorted(filter(None, spellings), key=len, reverse=True)

    def __call__(self, line: bytes) -> str:
        text = line.decode(errors="replace").rstrip("\r\n")
        for spelling in self._spellings:
            text = text.replace(spelling, _HIDDEN)
        return _LABELLED.sub(rf"\1{_HIDDEN}", text)


def _parts(secret: str) -> Iterator[str]:
    """Output is read by the line, and a program may print just one value of a secret that is JSON."""
    yield secret
    pieces = [*secret.splitlines(), *re.findall(r':\s*"((?:[^"\\]|\\.)*)"', secret)]
    yield from (each.strip() for piece in pieces for each in piece.split("\\n") if len(each.strip()) > 3)


def _spellings(text: str) -> Iterator[str]:
    yield from (text, quote(text), quote(text, safe=""), quote_plus(text))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (repr(text)[1:-1], repr(text.encode())[2:-1])
    yield base64.b64encode(text.encode()).decode().rstrip("=")
