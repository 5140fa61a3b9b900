"""Event time as numbers: microseconds since 1970, in UTC.

A lane's watermark is a promise that no later record on it has an earlier time.
"""

import time

from headrace.api.model import seconds
from headrace.sql.metadata import TIME as TIME

# The watermarks of a lane that promises nothing yet, and of one that has ended.
BEGINNING = -(2**62)
END = 2**62
# The fields in which a window gives its bounds.
WINDOW_START, WINDOW_END = "window_start", "window_end"
# Begins the snapshot of a stage that holds no record, only the time up to which the end of a run closed it.
CLOSED = b"closed"


def microseconds(duration: str) -> int:
    return round(seconds(duration) * 1e6)


def now() -> int:
    return time.time_ns() // 1000
