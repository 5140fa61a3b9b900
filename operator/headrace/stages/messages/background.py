"""An event loop on a thread of its own, which keeps connections alive while a stage waits for the engine."""

import asyncio
import threading
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import wait
from typing import Any, TypeVar

from headrace.api.model import Json
from headrace.plugin.context import Writer
from headrace.plugin.origin import Position, StoppedError
from headrace.stages.messages.origin import Message

T = TypeVar("T")

_LOOK_SECONDS = 0.1
_MOST_MESSAGES = 10_000


class Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        # The default handler would log exceptions whose text quotes a peer's data.
        self.loop.set_exception_handler(lambda *_: None)
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T], stopping: threading.Event | None = None) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        while stopping and not wait([future], _LOOK_SECONDS).done:
            if stopping.is_set():
                future.cancel()
                raise StoppedError
        return future.result()

    def close(self) -> None:
        self.run(_cancel_others())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


async def _cancel_others() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=1)


class Inbox:
    """Messages on their way from the loop to the origin's thread, numbered from 1 as they arrive.

    A number means something only to this engine, so the offset that carries it names the epoch too.
    """

    def __init__(self, writer: Writer) -> None:
        self._split, self._epoch = str(writer.instance), writer.epoch
        self._messages: deque[Message] = deque()
        self._changed = threading.Condition()
        self.count = 0
        self.waiting_bytes = 0

    def put(self, message: Message) -> None:
        with self._changed:
            self.count += 1
            self.waiting_bytes += _weight(message)
            self._messages.append(message._replace(move=(self._split, [self._epoch, self.count])))
            self._changed.notify()

    def take(self, timeout: float = _LOOK_SECONDS) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._messages, timeout)
            taken = [self._messages.popleft() for _ in range(min(len(self._messages), _MOST_MESSAGES))]
            self.waiting_bytes -= sum(map(_weight, taken))
        return taken

    def safe_through(self, position: Position) -> int:
        """The number of the last message that this position covers."""
        offset: Json = position.splits.get(self._split)
        return int(offset[1]) if offset and offset[0] == self._epoch else 0


def _weight(message: Message) -> int:
    """About what it takes in memory, which for a short message is mostly not its body."""
    return len(message.body or b"") + 400
