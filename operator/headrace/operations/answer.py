"""How an operation ends."""

from collections.abc import Sequence
from dataclasses import dataclass


class CommandError(Exception):
    """The command cannot do as asked, and has changed nothing further."""


@dataclass(frozen=True)
class Answer:
    # What `-o json` prints. Otherwise it is the text and the table.
    data: object
    text: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    is_done: bool = True
