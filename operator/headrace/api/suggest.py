"""Did you mean."""

import difflib
from collections.abc import Iterable

# Names as alike as this differ by a slip, and are seldom two fields.
SLIP = 0.8


def did_you_mean(name: str, known: Iterable[str], *, likeness: float = 0.6) -> str:
    """A clause to append to a message, or nothing if no known name is close."""
    by_folded = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_folded, n=1, cutoff=likeness)
    return f"; did you mean '{by_folded[close[0]]}'?" if close else ""
