"""How an operation ends."""

from collections.abc import Sequence
from dataclasses import dataclass


class CommandError(Exception):
    """The command cannot do as asked, and has changed nothing further."""


class UsageError(CommandError):
    """An argument is wrong, or one that is needed was left out."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class ManifestError(CommandError):
    """The manifests are not valid. The message has a line for each problem, as file:line: message."""


@dataclass(frozen=True)
class Answer:
    # What `-o json` prints. Otherwise it is the text and the table.
    data: object
    text: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    is_done: bool = True
