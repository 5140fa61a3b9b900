"""A local engine's log: rotated by the engine itself, so that no line is lost, and read across rotations."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# As the kubelet's default.
_LARGEST_BYTES = 10 * 2**20
_LOOK_SECONDS = 1
_OUTPUTS = (1, 2)


def keep_short(log: Path) -> None:
    """For a process whose standard output and error are this file."""

    def watch() -> None:
        while True:
            # On a full disk it is tried again.
            with suppress(OSError):
                if log.stat().st_size > _LARGEST_BYTES:
                    rotate(log)
            time.sleep(_LOOK_SECONDS)

    threading.Thread(target=watch, name="log", daemon=True).start()


def rotate(log: Path) -> None:
    """The name moves last, so that a reader who finds a new file under it knows the old one is complete."""
    fresh = log.with_suffix(".new")
    with fresh.open("ab") as file:
        _older(log).unlink(missing_ok=True)
        _older(log).hardlink_to(log)
        for output in _OUTPUTS:
            os.dup2(file.fileno(), output)
    fresh.replace(log)


def _older(log: Path) -> Path:
    return log.with_suffix(".1")


class LogTail:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._file = log.open("rb")
        with suppress(FileNotFoundError):
            older = _older(log).open("rb")
            self._file.close()
            self._file = older

    def new_pieces(self) -> Iterator[bytes]:
        """What was written since the last call, a line or the start of one at a time."""
        while True:
            has_moved = self._has_moved()
            yield from self._file
            if not has_moved:
                return
            self._file.close()
            self._file = self._log.open("rb")

    def close(self) -> None:
        self._file.close()

    def _has_moved(self) -> bool:
        try:
            return not os.path.samestat(self._log.stat(), os.fstat(self._file.fileno()))
        except FileNotFoundError:
            return False
