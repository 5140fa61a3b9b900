"""Narrows a lookup's rows to those that may matter to a batch, so that its query need not go over all."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.sql.queries.query import table_for
from headrace.stages.processors.sql.run.index import HashIndex, taken
from headrace.stages.processors.sql.run.workspace import Tables, Workspace

# A row's position among all.
FOUND = "_hr_found"
# A join with fewer takes no longer than the index does.
MOST_SCANNED = 2**16
# With fewer, it matters little how many share a key.
_FEW = 64
_RECORDS, _ROWS = f"{table_for('keys')} record", f"{table_for('rows')} known"


class Key(NamedTuple):
    """The two sides of a comparison, as SQL."""

    of_record: str
    of_row: str


@dataclass(frozen=True)
class _Indexed:
    index: HashIndex
    # Gives the hashes of the records' keys.
    query: str


class Candidates:
    def __init__(self, rows: pa.Table, workspace: Workspace, folder: Path) -> None:
        self.rows = rows
        self._workspace = workspace
        self._folder = folder
        # What is equal depends on the types of the records' keys, which may change.
        self._prepared: dict[object, pa.Table | _Indexed] = {}

    def of(self, records: pa.Table, keys: tuple[Key, ...], differing: str | None) -> pa.Table:
        """With `differing`, a key needs only its first row, and the first that differs in these values."""
        if len(self.rows) <= _FEW:
            return self.rows
        if (case := (records.schema, keys, differing)) not in self._prepared:
            self._prepared[case] = self._prepare(records, keys, differing)
        if not isinstance(prepared := self._prepared[case], _Indexed):
            return prepared
        hashes = self._fetch(prepared.query, {"keys": records}).column(0)
        return taken(self.rows, prepared.index.candidates(hashes))

    def _prepare(
        self, records: pa.Table, keys: tuple[Key, ...], differing: str | None
    ) -> pa.Table | _Indexed:
        # Equal values have one hash only in one type.
        common = ", ".join(f"coalesce({each.of_record}, {each.of_row})" for each in keys)
        tables = {"keys": records, "rows": self.rows}
        with (
            self._workspace.explaining(),
            self._workspace.bound(f"SELECT {common} FROM {_RECORDS}, {_ROWS}", tables) as relation,
        ):
            types = list(map(str, relation.types))
        ours, theirs = (
            ", ".join(f"TRY_CAST({key} AS {type_})" for key, type_ in zip(side, types, strict=True))
            for side in zip(*keys, strict=True)
        )
        query = f"SELECT hash({theirs}) AS hash, {FOUND} FROM {_ROWS}"
        entries = self._fetch(query, {"rows": self.rows})
        if differing and pc.count_distinct(entries["hash"]).as_py() < len(entries):
            same = ", ".join(each.of_row for each in keys)
            firsts = (
                f"SELECT row({same}) AS key, min({FOUND}) AS {FOUND} FROM {_ROWS} "
                f"GROUP BY row({same}), row({differing})"
            )
            needed = f"SELECT unnest(min({FOUND}, 2)) FROM ({firsts}) GROUP BY key ORDER BY 1"
            entries = entries.take(self._fetch(needed, {"rows": self.rows}).column(0))
        if len(entries) <= MOST_SCANNED:
            return taken(self.rows, entries[FOUND].combine_chunks())
        index = HashIndex(self._folder)
        index.add(entries["hash"], entries[FOUND].combine_chunks())
        return _Indexed(index, f"SELECT hash({ours}) FROM {_RECORDS}")

    def _fetch(self, query: str, tables: Tables) -> pa.Table:
        with self._workspace.explaining(), self._workspace.bound(query, tables) as relation:
            return sql.fetch(relation)
