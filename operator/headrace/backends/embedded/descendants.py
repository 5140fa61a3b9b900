"""Finds and ends all that a task has started, also in another process group or session.

That needs Linux. Elsewhere none is found, and only the task's own group is ended.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
# One that takes longer to die is stuck in the kernel, and will run none of its own code again.
_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.005


class _Process(NamedTuple):
    pid: int
    group: int
    is_zombie: bool


def adopt_orphans() -> None:
    """A descendant whose parent ends then becomes a child of this process, and so stays a descendant."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def terminate_other_groups() -> None:
    """Passes on a SIGTERM that this process's group has got."""
    for each in _descendants(os.getpid()):
        if each.group != os.getpgrp():
            _send(each.pid, signal.SIGTERM)


def kill_descendants(root: int) -> None:
    """Returns when they are dead. It looks again and again, since one may fork just before it is killed."""
    deadline, signalled, foreign = time.monotonic() + _PATIENCE_SECONDS, set[int](), set[int]()
    while True:
        found = [each for each in _descendants(root) if each.pid not in foreign]
        left = [each.pid for each in found if not (each.is_zombie and each.pid in signalled)]
        foreign |= {pid for pid in left if not _send(pid, signal.SIGKILL)}
        signalled.update(left)
        if not left or time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)


def kill_task(leader: subprocess.Popen[bytes]) -> None:
    """The leader dies last, because only through it can the others be found."""
    # Once it has been waited for, its id may be another's.
    if leader.returncode is None:
        # Or it would report the kill as a failure of the program.
        _send(leader.pid, signal.SIGSTOP)
        kill_descendants(leader.pid)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)


def _descendants(root: int) -> list[_Process]:
    """Parents first, so that no shell goes on to its next command when its child is killed."""
    children: dict[int, list[_Process]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, group = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append(_Process(int(folder.name), int(group), state == b"Z"))
    found = children.pop(root, [])
    for each in found:
        found.extend(children.pop(each.pid, ()))
    return found


def _send(pid: int, number: signal.Signals) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
