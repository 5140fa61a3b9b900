"""What can be wrong with one line, or with a whole block."""

from dataclasses import dataclass

MALFORMED = "Malformed"
MISFIT = "TypeMismatch"
NOT_UTF8 = (
    "the line is not valid in the file's encoding, by default UTF-8; set encoding, such as windows-1252"
)


@dataclass(frozen=True)
class Problem:
    # Counted from 0, within the block.
    line: int
    code: str
    message: str
    text: bytes


class UnreadableError(Exception):
    """No more of this input can be read. The message says why, and quotes no value."""
