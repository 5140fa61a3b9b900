"""Reads a text file in blocks, from where its entry left off.

An entry has the checksum of all that was read, which proves that a file has only grown. An unfinished last
line stays unread until the file is final, since its writer may yet complete it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from zlib_ng.zlib_ng import crc32

from headrace.plugin.batch import Unparsed
from headrace.stages.connectors.files.read.input_file import UNREADABLE, Block, FilesReading, InputFile
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.connectors.files.read.text_stream import HEAD_BYTES, TAIL_BYTES, TextStream
from headrace.stages.formats.decoder import (
    LONGEST_RECORD,
    MALFORMED,
    Decoded,
    Decoder,
    UnreadableError,
    mark_length,
)
from headrace.stages.formats.json.decoder import JsonLinesDecoder, open_json
from headrace.stages.formats.text.decoder import PlainTextDecoder
from headrace.stages.storage.interface import StoredFile
from headrace.stages.storage.paths import Format, printable

BLOCK_BYTES = 4 << 20
_TOO_LONG = "a record is longer than 32 MiB"
_LONGEST_EXCERPT = 64 << 10
_KEY_BYTES = 1024
_Lines = Callable[[], Sequence[int]]


class TextFile(InputFile):
    def __init__(self, text: TextStream, file: StoredFile, format_: Format, reading: FilesReading) -> None:
        super().__init__(text.file)
        self.is_converted = not text.is_plain()
        self._text = text
        self._file = file
        self._format = format_
        self._reading = reading
        self._recounted: dict[tuple[int, int], tuple[int, int, tuple[int, ...] | None]] = {}

    def first_line_key(self) -> int:
        key, known = self._key_of(self._text), self._reading.keys
        # A file that was begun before `encoding` was set keeps its key, and so its instance.
        if known and key not in known and (undecoded := self._text.undecoded()):
            earlier = self._key_of(undecoded)
            self._text.seek(0)
            return earlier if earlier in known else key
        return key

    def _key_of(self, text: TextStream) -> int:
        # The first line of a CSV file is the same in all its kin.
        count = 2 if self._format == "csv" else 1
        lines = text.head.lstrip()[:_KEY_BYTES].split(b"\n")[:count]
        return crc32(b"".join(line.rstrip() for line in lines))

    def holds(self, entry: Entry, *, quickly: bool = False) -> bool:
        if quickly and (tail := self._reading.tails.get(entry)):
            self._text.seek(entry.offset)
            return self._text.offset == entry.offset and self._text.tail.endswith(tail)
        if self._text.checksum(entry.offset) == entry.crc:
            self._reading.tails.note(entry, self._text.tail)
            return True
        return self._recount(entry)

    def _recount(self, entry: Entry) -> bool:
        """Whether it holds an entry from before `encoding` was set, which counts undecoded bytes."""
        text, undecoded = self._text, self._text.undecoded()
        if undecoded is None or undecoded.checksum(entry.offset) != entry.crc:
            return False
        within = entry.within and (text.offset_of(entry.within[0]), *entry.within[1:])
        offset = text.offset_of(entry.offset)
        self._recounted[entry.offset, entry.crc] = offset, text.checksum(offset) or 0, within
        return True

    def is_covered_by(self, entry: Entry) -> bool:
        return self._text.is_plain() and entry.offset >= self._file.size

    def part_read(self, entry: Entry) -> Entry | None:
        if entry.within or self._text.checksum(entry.offset) is not None or self._text.damage:
            return None
        end, unfinished = self._text.offset, entry._replace(size=-1, version="")
        whole, places = self._text.checksum(end) or 0, self._reading.tails.places(entry.key)
        for offset, crc, tail in places:
            if 0 < offset - end <= len(tail) and crc32(tail[end - offset :], whole) == crc:
                return unfinished._replace(offset=end, crc=whole)
        last = max((each for each in places if each[0] <= end), default=None)
        if last and self._text.checksum(last[0]) == last[1]:
            return unfinished._replace(offset=last[0], crc=last[1])
        return None

    def share_before(self, entry: Entry) -> float:
        return min(self._text.stored_offset() / max(self._file.size, 1), 1)

    def blocks(self, entry: Entry, *, final: bool) -> Iterator[Block]:
        if recounted := self._recounted.get((entry.offset, entry.crc)):
            entry = entry._replace(offset=recounted[0], crc=recounted[1], within=recounted[2])
        try:
            # A log that was truncated under a writer which does not append has zeros before its next line.
            needs_head = not entry.offset or self._format not in ("jsonl", "text")
            zeros, head = self._text.after_zeros() if needs_head else (0, self._text.head)
            decoder = self._decoder(head)
            if decoder is None:
                return
            decoder.start += zeros
            if entry.offset < zeros:
                entry = entry._replace(offset=zeros, crc=self._text.checksum(zeros) or 0)
            if entry.within:
                yield self._resumed(entry, entry.within, decoder)
                entry = entry._replace(within=None)
            for block in self._blocks_from(entry, decoder, final):
                entry = block.after
                yield block
        except UnreadableError as error:
            self.is_waiting = not final and entry.offset == 0 and len(self._text.head) < HEAD_BYTES
            if not self.is_waiting:
                yield self._refusal(entry, UNREADABLE, str(error), b"")

    def _resumed(self, entry: Entry, within: tuple[int, ...], decoder: Decoder) -> Block:
        start, line, records_out, *rows_left = within
        self._text.seek(start)
        data = self._text.read(entry.offset - start)
        earlier = None if rows_left else decoder.first_release_places(data[max(0, decoder.start - start) :])
        decoded = _take(decoder, data, start, final=True)
        block, places = self._block((start, line), entry._replace(within=None), decoded), decoded.places
        if rows_left:
            return replace(block, done=max(0, places.rows - rows_left[0]))
        # Release 0.1.0 reported all of a block's problems with its first records.
        earlier = earlier or places
        reported = set(earlier.gaps)
        new = {
            row: each
            for row, each in zip(places.problems, block.unparsed, strict=True)
            if row not in reported
        }
        places = replace(places, problems=list(new))
        return replace(block, unparsed=list(new.values()), places=places, done=earlier.row_of(records_out))

    def _decoder(self, head: bytes) -> Decoder | None:
        if self._text.foreign:
            raise UnreadableError(f"the file is {self._text.foreign}")
        if self._format in ("jsonl", "text"):
            decoder = JsonLinesDecoder(self._reading) if self._format == "jsonl" else PlainTextDecoder()
            decoder.start = mark_length(head)
            return decoder
        if self._format == "json":
            return open_json(self._reading, head)
        from headrace.stages.formats.csv.decoder import CsvDecoder
        from headrace.stages.formats.csv.layout import find_layout

        layout = find_layout(head, self._reading.config, is_whole=len(head) < HEAD_BYTES)
        if layout is None and self._text.head_damage:
            raise UnreadableError(self._text.head_damage)
        return CsvDecoder(self._reading, layout) if layout else None

    def _blocks_from(self, entry: Entry, decoder: Decoder, final: bool) -> Iterator[Block]:
        text = self._text
        if text.offset != entry.offset:
            text.seek(entry.offset)
        entry = self._before_cut_line(entry)
        buffer, size, tail = b"", BLOCK_BYTES, text.tail
        while True:
            buffer += text.read(max(0, size - len(buffer)))
            at_end = len(buffer) < size
            # Someone is writing to it, so its last line may not be whole.
            final = final and not text.is_larger_than(self._file.size)
            decoded = _take(decoder, buffer, entry.offset, final=at_end and final and not text.damage)
            if decoded.length:
                data, buffer = memoryview(buffer)[: decoded.length], buffer[decoded.length :]
                size = BLOCK_BYTES
                start, entry = (entry.offset, entry.line), _past(entry, data, decoded.line_breaks)
                self._reading.tails.note(entry, tail := (tail + data[-_KEY_BYTES:])[-_KEY_BYTES:])
                yield self._block(start, entry, decoded)
            elif size < LONGEST_RECORD:
                size *= 2
            elif not at_end:
                refusal, buffer = self._skip_line(entry, buffer, decoder)
                entry, size, tail = refusal.after, BLOCK_BYTES, b""
                yield refusal
            if at_end and not (decoded.length and buffer):
                break
        yield from self._leftover(entry, buffer[max(0, decoder.start - entry.offset) :], decoder, final)

    def _before_cut_line(self, entry: Entry) -> Entry:
        """If the last line was taken for whole and has since gone on, it is read again from its start."""
        text, line = self._text, self._text.tail.rpartition(b"\n")[2].lstrip(b"\0")
        if self._format not in ("csv", "text") or not line or len(line) == TAIL_BYTES:
            return entry
        if text.read(1) in (b"", b"\r", b"\n"):
            text.seek(entry.offset)
            return entry
        start = entry.offset - len(line)
        return entry._replace(offset=start, crc=text.checksum(start) or 0)

    def _leftover(self, entry: Entry, rest: bytes, decoder: Decoder, final: bool) -> Iterator[Block]:
        """Reports an end that makes no record. The offset stays before it, in case it is completed."""
        if cause := self._text.damage or decoder.why_left(rest):
            self.is_waiting = not final
            if final:
                yield self._refusal(entry, MALFORMED, cause, rest)

    def _skip_line(self, entry: Entry, buffer: bytes, decoder: Decoder) -> tuple[Block, bytes]:
        if not decoder.has_lines:
            raise UnreadableError(f"{_TOO_LONG}, or {decoder.why_left(buffer)}")
        refusal = self._refusal(entry, "RecordTooLong", f"{_TOO_LONG}; check format and quote", buffer)
        while b"\n" not in buffer and (more := self._text.read(BLOCK_BYTES)):
            entry, buffer = _past(entry, buffer), more
        line, newline, rest = buffer.partition(b"\n")
        return Block(refusal.start, _past(entry, line + newline), None, refusal.unparsed), rest

    def _block(self, start: tuple[int, int], after: Entry, decoded: Decoded) -> Block:
        unparsed = [self._unparsed(start[1] + p.line, p.code, p.message, p.text) for p in decoded.problems]
        lines = _counted_from(start[1] + 1, decoded.lines)
        return Block(start, after, decoded.records, unparsed, lines=lines, places=decoded.places)

    def _refusal(self, entry: Entry, code: str, message: str, text: bytes) -> Block:
        line = entry.line + text.count(b"\n", 0, len(text) - len(text.lstrip(b", \t\r\n")))
        return Block(
            (entry.offset, entry.line),
            entry,
            None,
            [self._unparsed(line, code, message, text[:_LONGEST_EXCERPT])],
            True,
        )

    def _unparsed(self, line: int, code: str, message: str, text: bytes) -> Unparsed:
        shown = text.rstrip(b"\r\n").decode(errors="backslashreplace")
        return Unparsed(code, message, f"{printable(self._file.path)}:{line + 1}", shown)


def _take(decoder: Decoder, buffer: bytes, offset: int, *, final: bool) -> Decoded:
    """What precedes the records counts as read only with the first of them."""
    before = max(0, decoder.start - offset)
    decoder.is_at_start = offset <= decoder.start
    if not before:
        return decoder.take(buffer, final=final)
    decoded = decoder.take(buffer[before:], final=final)
    lines = buffer.count(b"\n", 0, before)
    problems = [replace(problem, line=problem.line + lines) for problem in decoded.problems]
    length = decoded.length and decoded.length + before
    return Decoded(
        length, decoded.records, problems, None, _counted_from(lines, decoded.lines), decoded.places
    )


def _counted_from(first: int, lines: _Lines | None) -> _Lines | None:
    return lines and cache(lambda: [first + line for line in lines()])


def _past(entry: Entry, data: bytes | memoryview, line_breaks: int | None = None) -> Entry:
    lines = bytes(data).count(b"\n") if line_breaks is None else line_breaks
    return entry._replace(
        offset=entry.offset + len(data), crc=crc32(data, entry.crc), line=entry.line + lines
    )
