"""Writes records of one field as lines of plain text."""

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.sql.text_columns import arrays
from headrace.stages.formats.encoder import Encoder


class PlainTextEncoder(Encoder):
    def write(self, batch: Batch) -> None:
        if batch.num_columns != 1:
            raise StageError(
                "the format text takes records of one field; select it first", reason="UnsupportedType"
            )
        (column,) = arrays(batch)
        self.write_rows([self.renderer.text(column).fill_null(""), "\n"], batch.num_rows)
