"""How an operation ends: the errors that it may raise, and its answer when it has changed something."""

from dataclasses import dataclass


class CommandError(Exception):
    """The command cannot do as asked, and has changed nothing further."""


class UsageError(CommandError):
    """An argument is wrong, or one that is needed was left out."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class RunError(CommandError):
    """A run could not begin or go on. The message may have several lines."""


class ManifestError(CommandError):
    """The manifests are not valid. The message has a line for each problem, as file:line: message."""


@dataclass(frozen=True)
class Answer:
    # The outcome for programs, as JSON, and the same for people.
    data: object
    text: str = ""
    is_done: bool = True
