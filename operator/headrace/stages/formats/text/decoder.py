"""Decodes plain text: each line is a record with the field `text`."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.formats.decoder import (
    MALFORMED,
    NOT_UTF8,
    Decoded,
    Decoder,
    Places,
    Problem,
    is_utf8,
    was_windows_1252,
)
from headrace.stages.formats.json.arrow import as_array


class PlainTextDecoder(Decoder):
    def take(self, buffer: bytes, *, final: bool) -> Decoded:
        length = len(buffer) if final else buffer.rfind(b"\n") + 1
        if not length:
            return Decoded(0)
        data = buffer[:length].replace(b"\r\n", b"\n").removesuffix(b"\n")
        if is_utf8(data):
            texts = pc.split_pattern(as_array(data), "\n").values.cast(pa.string())
            return Decoded(length, pa.table({"text": texts}), places=Places(len(texts)))
        lines = data.split(b"\n")
        problems = [
            Problem(number, MALFORMED, NOT_UTF8, line)
            for number, line in enumerate(lines)
            if not is_utf8(line)
        ]
        records = pa.table({"text": pa.array(filter(is_utf8, lines), pa.string())})
        refused = [problem.line for problem in problems]
        return Decoded(length, records, problems, places=Places(len(lines), refused, refused))

    def first_release_places(self, data: bytes) -> Places | None:
        return Places(data.removesuffix(b"\n").count(b"\n") + 1) if was_windows_1252(data) else None
