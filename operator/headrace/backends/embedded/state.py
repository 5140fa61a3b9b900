"""Finds a state folder, and lets one `headrace up` at a time have it."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from headrace.backends.embedded.database import FILE_NAME
from headrace.control.ports import StoreError

DEFAULT_STATE = ".headrace"
_LOCK = "up.lock"
# `is_up` holds the lock for an instant, which must not turn a starting `up` away.
_PATIENCE_SECONDS = 0.5


def find_state(given: Path) -> Path:
    """The folder itself, or the default state inside it. Nothing is created."""
    for folder in (given, given / DEFAULT_STATE):
        if (folder / FILE_NAME).is_file():
            return folder
    raise StoreError(f"{given} holds no state: `headrace up` has not run there")


def is_up(state_dir: Path) -> bool:
    try:
        with (state_dir / _LOCK).open() as file:
            return not _lock(file, fcntl.LOCK_SH)
    except OSError:
        return False


@contextmanager
def exclusively(state_dir: Path) -> Iterator[None]:
    """The kernel lets go of the lock however the process ends."""
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if state_dir.name == DEFAULT_STATE:
                (state_dir / ".gitignore").write_text("*\n", encoding="ascii")
            file = stack.enter_context((state_dir / _LOCK).open("a"))
        except OSError as error:
            raise StoreError(f"cannot keep the state in {state_dir}: {error.strerror}") from None
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise StoreError(f"another `headrace up` is using {state_dir}")
            time.sleep(_PATIENCE_SECONDS / 10)
        yield


def _lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
