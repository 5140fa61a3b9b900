"""Parts a TCP stream into messages, by line breaks or by the counts of RFC 6587."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_COUNT = re.compile(rb"([1-9][0-9]{0,8}) ")
_BEGINNING_OF_COUNT = re.compile(rb"[1-9][0-9]{0,8}")
_SHOWN_BYTES = 1024


class Frame(NamedTuple):
    body: bytes
    problem: str | None = None


class Framer:
    """Where the pieces of the stream end changes nothing."""

    def __init__(self, framing: Literal["Lines", "OctetCounting", "Either"], limit: int) -> None:
        self._framing = framing
        self._limit = limit
        self._buffer = bytearray()
        # What is still to be passed over of a message that was too long: so many bytes, or a line's rest.
        self._surplus = 0
        self._is_in_long_line = False

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        while self._skip() and (frame := self._next()):
            if frame.body or frame.problem:
                yield frame

    def end(self, *, orderly: bool) -> Iterator[Frame]:
        """A sender that closes after its last line need not end that line."""
        if rest := bytes(self._buffer):
            is_whole = orderly and not (self._framing != "Lines" and _COUNT.match(rest))
            if is_whole:
                yield from self.feed(b"\n")
            else:
                yield Frame(rest, "the connection ended in the middle of this message")

    def _skip(self) -> bool:
        """Whether there is more to look at."""
        count = min(self._surplus, len(self._buffer))
        self._surplus -= count
        if self._is_in_long_line:
            end = self._buffer.find(b"\n")
            self._is_in_long_line, count = end < 0, len(self._buffer) if end < 0 else end + 1
        del self._buffer[:count]
        return bool(self._buffer)

    def _next(self) -> Frame | None:
        if self._framing == "Lines":
            return self._line()
        if count := _COUNT.match(self._buffer):
            return self._counted(count.end(), int(count[1]))
        if _BEGINNING_OF_COUNT.fullmatch(self._buffer):
            return None
        line = self._line()
        if line and line.body and self._framing == "OctetCounting":
            return Frame(line.body, "the message does not start with its length")
        return line

    def _counted(self, start: int, length: int) -> Frame | None:
        kept = min(length, self._limit)
        if len(self._buffer) < start + kept:
            return None
        body = bytes(self._buffer[start : start + kept])
        del self._buffer[: start + kept]
        self._surplus = length - kept
        return self._too_long(body) if self._surplus else Frame(body)

    def _line(self) -> Frame | None:
        end = self._buffer.find(b"\n", 0, self._limit + 1)
        if end >= 0:
            body = bytes(self._buffer[:end])
            del self._buffer[: end + 1]
            return Frame(body.removesuffix(b"\r"))
        if len(self._buffer) <= self._limit:
            return None
        self._is_in_long_line = True
        return self._too_long(bytes(self._buffer[: self._limit]))

    def _too_long(self, beginning: bytes) -> Frame:
        return Frame(beginning[:_SHOWN_BYTES], "the message is longer than maxMessageSize; this is its start")
