"""How a stage says that it cannot go on, and the shape of a record on its lane `errors`."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

ERROR_FIELDS = ("job", "version", "stage", "code", "message", "time", "metadata", "record")
# As DuckDB, Arrow and SQLite say it. DuckDB stops by itself when the disk is nearly full.
_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|max_temp_directory_size|database or disk is full"
)
_OF_STORAGE = ("IOException", "OutOfMemoryException", "OperationalError")


class StageError(Exception):
    """Ends the run. The message reaches the Job's status, so it holds no secret and no record's value."""

    def __init__(self, message: str, *, reason: str = "StageFailed", retryable: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.retryable = retryable
        self.stage: str | None = None

    def at(self, stage: str) -> Self:
        self.stage = self.stage or stage
        return self


class AbandonedError(StageError):
    """A stage gives up its batch because the engine is to stop. The next engine reads that batch again."""

    def __init__(self) -> None:
        super().__init__("it was stopped in the middle of a batch", reason="Abandoned", retryable=True)


@contextmanager
def blaming(stage: str) -> Iterator[None]:
    """Turns whatever is raised into a StageError that names the stage."""
    try:
        yield
    except StageError as error:
        error.at(stage)
        raise
    except Exception as error:
        raise unexpected(error).at(stage) from error


def is_disk_full(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return (isinstance(error, OSError) or type(error).__name__ in _OF_STORAGE) and bool(
        _FULL.search(str(error))
    )


def unexpected(error: Exception) -> StageError:
    # Whatever writes a user's files says which, so this is the engine's own disk.
    if is_disk_full(error):
        message = (
            "the scratch disk is full; free some space, or give the engine more: ephemeral-storage in a "
            "cluster, and otherwise a larger disk for the state folder or TMPDIR"
        )
        return StageError(message, reason="DiskFull", retryable=True)
    if isinstance(error, MemoryError):
        return StageError("out of memory", reason="OutOfMemory", retryable=True)
    if isinstance(error, OSError):
        return StageError(str(error), reason="IOFailed", retryable=True)
    # Its message could quote a record or a secret, so only its type is given.
    return StageError(
        f"unexpected {type(error).__name__}; the log has the trace", reason="Crashed", retryable=True
    )
