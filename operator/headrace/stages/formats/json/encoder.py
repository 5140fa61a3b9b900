"""Writes JSON Lines, or one JSON array."""

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import Pieces, arrays, end_to_end
from headrace.stages.formats.encoder import Encoder


class JsonLinesEncoder(Encoder):
    def write(self, batch: Batch) -> None:
        self.write_rows([*self.objects(batch), "\n"], batch.num_rows)

    def objects(self, batch: Batch) -> Pieces:
        return self.renderer.objects(batch.column_names, arrays(batch))


class JsonArrayEncoder(JsonLinesEncoder):
    def start(self) -> None:
        self.sink.write(b"[")
        self._is_first = True

    def write(self, batch: Batch) -> None:
        for part in end_to_end([",\n", *self.objects(batch)], batch.num_rows):
            self.sink.write(part[self._is_first :])
            self._is_first = False

    def end(self) -> None:
        self.sink.write(b"\n]\n")
