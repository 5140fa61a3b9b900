"""What an exception in users' code means. Its text could quote a record or a secret, so we give its place."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from headrace.api.errors import StageError, unexpected
from headrace.sql.steps import Failure

if TYPE_CHECKING:
    from headrace.plugin.context import Context

log = structlog.get_logger(__name__)

CODE_FAILED = "CodeFailed"
# What the file name of inline code starts with.
INLINE = "<code"
_HERE = Path(__file__).parent
# No record causes these, and their texts hold only names.
_MISTAKES = (NameError, ImportError)


def record_failure(error: BaseException, context: Context) -> Failure:
    """Raises StageError if the record is not to blame."""
    if isinstance(error, (StageError, MemoryError, OSError, SystemExit, *_MISTAKES)):
        raise _fatal(error, context) from None
    return Failure(CODE_FAILED, _described(error, context))


@contextmanager
def without_a_record(context: Context) -> Iterator[None]:
    """Around a call that is about no single record, so that any exception ends the run."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise _fatal(error, context) from None


def _fatal(error: BaseException, context: Context) -> StageError:
    if isinstance(error, StageError):
        return error
    if isinstance(error, MemoryError):
        return unexpected(error)
    # A system that is down may come back.
    return StageError(_described(error, context), reason=CODE_FAILED, retryable=isinstance(error, OSError))


def _described(error: BaseException, context: Context) -> str:
    if not context.redacting:
        log.debug("the code raised", stage=context.stage, exc_info=error)
    what = f"{type(error).__name__} ({error})" if isinstance(error, _MISTAKES) else type(error).__name__
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_foreign(each.filename)]
    if not frames:
        # The call itself failed, as when a function has the wrong number of arguments.
        return f"{what}: {error}" if isinstance(error, TypeError) else what
    inline = [each for each in frames if each.filename.startswith(INLINE)]
    frame = (inline or [each for each in frames if each.filename == frames[0].filename])[-1]
    file = "" if inline else f" of {Path(frame.filename).name}"
    return f"{what} at line {frame.lineno}{file}: {frame.line}"


def _is_foreign(file: str) -> bool:
    return not file.startswith(str(_HERE.parents[1]) + "/") and Path(file).name != "contextlib.py"
