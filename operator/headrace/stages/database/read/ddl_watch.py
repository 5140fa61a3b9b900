"""Ends a read for whose lock DDL waits, since all other users of the table queue behind that DDL."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headrace.api.errors import StageError

# A read that is in the way at two looks in a row is ended. A short one is never looked at.
_LOOK_SECONDS = 2.0


@contextmanager
def yielding_to_ddl(name: str, is_in_the_way: Callable[[], bool], end: Callable[[], None]) -> Iterator[None]:
    """Both functions run in another thread, as the reader's own may be held up by a destination."""
    is_done, has_yielded = threading.Event(), threading.Event()

    def watch() -> None:
        looks = 0
        while not is_done.wait(_LOOK_SECONDS):
            try:
                looks = looks + 1 if is_in_the_way() else 0
                if looks > 1 and not is_done.is_set():
                    has_yielded.set()
                    end()
                    return
            except StageError:
                # The server may have no connection to spare just now.
                continue

    threading.Thread(target=watch, name="DDL watch", daemon=True).start()
    try:
        yield
    except StageError:
        if not has_yielded.is_set():
            raise
        message = f"the read of {name} was ended, since a statement such as ALTER TABLE was waiting for it"
        raise StageError(message, reason="TableChanged", retryable=True) from None
    finally:
        is_done.set()
