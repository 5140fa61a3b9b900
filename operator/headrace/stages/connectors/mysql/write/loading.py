"""Fills a staging table: by LOAD DATA where the server allows it, and otherwise by INSERT.

LOAD DATA LOCAL alters a value that does not fit, and only warns. So a load with any warning is undone, and
done again by INSERT, which refuses such a row.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.sql.text_columns import content
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import listed, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.encoding import (
    EncodedColumn,
    MySqlEncoder,
    as_lines,
    as_tuples,
    rounded_documents,
)
from headrace.stages.database.write.refusals import refused_in
from headrace.stages.database.write.segment import SEQUENCE, Segment

_STATEMENT_BYTES = 2**20


class Loader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._encoder = MySqlEncoder()
        self._may_load = bool(session.value("SELECT @@local_infile"))
        self._largest_packet = int(session.value("SELECT @@max_allowed_packet"))

    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        """Returns why any row was refused."""
        # Not left to NOT NULL: once LOAD DATA has met a NULL there, MySQL refuses the good rows too.
        reasons = {
            row: f"its key '{key}' is NULL"
            for key in segment.keys
            for row in pc.indices_nonzero(columns[key].is_null()).to_pylist()
        }
        reasons |= self._rounded(segment, columns)
        rows: Sequence[int] = range(len(columns[SEQUENCE]))
        if reasons:
            rows = [row for row in rows if row not in reasons]
            columns = {name: column.take(pa.array(rows, pa.int64())) for name, column in columns.items()}
        reasons |= {rows[index]: why for index, why in self._fill(segment, columns).items()} if rows else {}
        return {row: f"{segment.name} refuses the row: {why}" for row, why in reasons.items()}

    def _rounded(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        """MySQL rounds a number in JSON without a warning. MariaDB keeps the text."""
        if self._session.is_mariadb:
            return {}
        return {
            row: f"the column '{name}' (json) would round a number. To keep it, convert the field to VARCHAR"
            for name, column in columns.items()
            if segment.columns.get(name) == "json"
            for row in rounded_documents(self._encoder.encode(column, "json").texts)
        }

    def _fill(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        encoded = {
            name: self._encoder.encode(column, segment.columns.get(name, "bigint"))
            for name, column in columns.items()
        }
        self._session.run("BEGIN")
        if self._may_load and self._loads_cleanly(segment.staging, encoded):
            reasons = {}
        else:
            self._session.run("ROLLBACK")
            self._session.run("BEGIN")
            reasons = dict(self._insert(segment, encoded))
        self._session.run("COMMIT")
        return reasons

    def _loads_cleanly(self, table: str, columns: Mapping[str, EncodedColumn]) -> bool:
        places, settings = [], []
        for index, (name, column) in enumerate(columns.items()):
            places.append(f"@v{index}" if column.around else quote(name))
            settings += [f"{quote(name)} = " + places[-1].join(column.around)] if column.around else []
        statement = (
            f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({', '.join(places)})"
        )
        statement += f" SET {', '.join(settings)}" if settings else ""
        try:
            return not self._session.load(statement, content(as_lines(list(columns.values()))))
        except ServerError as error:
            if not error.is_of_a_row:
                raise
            return False

    def _insert(self, segment: Segment, columns: Mapping[str, EncodedColumn]) -> Iterator[tuple[int, str]]:
        head = f"INSERT INTO {segment.staging} ({listed(columns)}) VALUES ".encode()
        tuples = as_tuples(list(columns.values()))

        def attempt(rows: range) -> str | None:
            statement = head + content(tuples.slice(rows[0], len(rows)))[:-1]
            # The server would hang up.
            if len(statement) + 1 >= self._largest_packet:
                return "it is larger than max_allowed_packet"
            return self._session.refusal(statement)

        ends = [0, *pc.cumulative_sum(pc.binary_length(tuples)).to_pylist()]
        start = 0
        while start < len(tuples):
            end = max(start + 1, bisect_right(ends, ends[start] + _STATEMENT_BYTES) - 1)
            yield from refused_in(range(start, end), attempt)
            start = end
