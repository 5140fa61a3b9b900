"""Writes CSV, in which quotes tell empty text from NULL."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import Pieces, arrays, content, joined, plain
from headrace.stages.formats.encoder import Encoder


class CsvEncoder(Encoder):
    def start(self) -> None:
        if self.options.byte_order_mark:
            self.sink.write("\ufeff".encode())
        if self.options.header:
            self.write(pa.table({name: [name] for name in self.schema.names}))

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.names == self.schema.names)

    def write(self, batch: Batch) -> None:
        # A line with nothing on it would not count as a row.
        null = '""' if batch.num_columns == 1 else ""
        pieces: Pieces = []
        for column in arrays(batch):
            pieces += [self._cells(plain(column)).fill_null(null), self.options.delimiter]
        self.write_rows([*pieces[:-1], "\n"], batch.num_rows)

    def _cells(self, column: pa.Array) -> pa.Array:
        text = self.renderer.text(column)
        if self.options.escape_formulas and column.type in (pa.string(), pa.json_()):
            text = pc.replace_substring_regex(text, r"^(\s*[-=+@]|[\t\r])", r"'\1")
        # Quotes tell empty text from NULL.
        quoted = pc.equal(pc.binary_length(text), 0)
        data = bytes(content(text))
        for special in f'"\r\n{self.options.delimiter}':
            if ord(special) in data:
                quoted = pc.or_(quoted, pc.match_substring(text, special))
        if not quoted.true_count:
            return text
        return pc.if_else(quoted, joined(['"', pc.replace_substring(text, '"', '""'), '"'], len(text)), text)
