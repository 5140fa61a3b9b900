"""The result of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    # Unknown: the user may not read what would tell.
    result: Literal["OK", "Warning", "Failed", "Unknown"]
    message: str
