"""A lookup's rows, which are read again once they are older than `refresh` allows."""

from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from headrace.api.errors import StageError
from headrace.api.model import seconds

Rows = TypeVar("Rows")


class Cached(Generic[Rows]):
    def __init__(self, read: Callable[[], Rows], refresh: str | None) -> None:
        self._read = read
        self._refresh = refresh
        self._rows, self._read_at = read(), monotonic()

    def fresh(self) -> Rows:
        if self._refresh and monotonic() - self._read_at >= seconds(self._refresh):
            try:
                self._rows, self._read_at = self._read(), monotonic()
            except (StageError, OSError) as error:
                # Whatever the cause, it may pass, as when a file was caught half written.
                message = (
                    f"the lookup's rows are older than {self._refresh}, and cannot be read again: {error}"
                )
                raise StageError(message, reason="LookupStale", retryable=True) from None
        return self._rows
