"""Makes a task's output fit for a status, which more people may read than a Secret.

A task has its secrets in clear, and `set -x` or a traceback prints them. So each value is looked for as it
is and in the usual encodings, and so is each longer piece of it, since lines get wrapped and cut.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from urllib.parse import quote, quote_plus

from headrace.api.plan import Report
from headrace.api.wording import printable, shorten

_LAST_LINES = 10
_LAST_CHARACTERS = 800
_PIECE = 12
# A shorter value is hidden only as a whole word, or the gaps in other words would spell it out.
_SHORT = 8
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Concealer:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        lines = (line for secret in secrets for form in _forms(secret) for line in form.splitlines())
        forms = {line.strip() for line in lines} - {""}
        self._pieces = {form[at : at + _PIECE] for form in forms for at in range(len(form) - _PIECE + 1)}
        self._whole = [
            re.compile(re.escape(form) if len(form) >= _SHORT else rf"(?<!\w){re.escape(form)}(?!\w)")
            for form in forms
            if len(form) < _PIECE
        ]

    def conceal(self, text: str) -> str:
        starts = range(len(text) - _PIECE + 1) if self._pieces else ()
        spans = [(at, at + _PIECE) for at in starts if text[at : at + _PIECE] in self._pieces]
        spans += [found.span() for pattern in self._whole for found in pattern.finditer(text)]
        if not spans:
            return text
        hidden = {at for span in spans for at in range(*span)}
        runs = groupby(range(len(text)), hidden.__contains__)
        return "".join("***" if is_hidden else "".join(text[at] for at in run) for is_hidden, run in runs)


def _forms(secret: bytes) -> Iterator[str]:
    for value in {secret, secret.strip()}:
        text = value.decode(errors="replace")
        if text.strip():
            yield from (text, quote(value), quote(value, safe=""), quote_plus(value), value.hex())
            yield from (json.dumps(text)[1:-1], repr(text)[1:-1])
            # As shells and SQL quote it.
            yield from (text.replace("'", escaped) for escaped in ("'\\''", "'\"'\"'", "''"))
            yield base64.b64encode(value).decode()
        # Within a longer text, such as a Basic header, its Base64 depends on where it starts.
        for offset in range(3) if len(value) >= _SHORT else ():
            encoded = base64.b64encode(bytes(offset) + value).decode()
            yield encoded[offset and offset + 1 : (offset + len(value)) * 4 // 3]


def exit_report(code: int) -> Report:
    if code == 0:
        return Report(outcome="Succeeded")
    return Report(outcome="Failed", reason="TaskFailed", message=f"the task exited with code {code}")


def with_last_lines(report: Report, output: str, concealer: Concealer) -> Report:
    """They come on one line, since tables and Events show no more."""
    # A colour may start in the middle of a secret.
    plain = concealer.conceal(_COLOUR.sub("", output))
    lines = [printable(line) for each in plain.splitlines() if (line := " ".join(each.split()))]
    if not lines:
        return report
    told = shorten(" | ".join(lines[-_LAST_LINES:])[::-1], _LAST_CHARACTERS)[::-1]
    return report.but(message=f"{report.message}. Its last lines: {told}")
