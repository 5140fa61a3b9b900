"""How text, times and near misses are worded, alike in statuses, messages and the terminal."""

import difflib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

# Names as alike as this differ by a slip, and are seldom two fields.
SLIP = 0.8


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Users' text must neither start a new line nor steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def first_of(messages: Sequence[str]) -> str:
    """The first one, and how many more there are."""
    return messages[0] + (f" (and {len(messages) - 1} more)" if len(messages) > 1 else "")


def timestamp(moment: datetime) -> str:
    """As Kubernetes writes a time: in UTC, to the second."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def did_you_mean(name: str, known: Iterable[str], *, likeness: float = 0.6) -> str:
    """A clause to append to a message, or nothing if no known name is close."""
    by_folded = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_folded, n=1, cutoff=likeness)
    return f"; did you mean '{by_folded[close[0]]}'?" if close else ""
