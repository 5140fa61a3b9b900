"""Waiting on conditions instead of on the clock."""

import asyncio
import time


def eventually(check, timeout=60, interval=0.2):
    """Calls `check` until it gives something true, and returns that.

    A failed assertion or a key that is not there yet counts as "not yet", and is raised at the time-out.
    """
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except (AssertionError, LookupError):
            pass
        time.sleep(interval)
    result = check()
    assert result, f"still {result!r} after {timeout} s"
    return result


async def until(check, timeout=60):
    """Like `eventually`, but the event loop goes on."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.01)
    return result
