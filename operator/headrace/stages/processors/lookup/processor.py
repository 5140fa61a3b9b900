"""Keeps a lookup's rows in a spool, and joins each batch to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import MAIN
from headrace.api.wording import did_you_mean
from headrace.plugin.batch import SOURCE, Batch, Rejected, absent_in, with_fields, without_metadata
from headrace.plugin.context import Context
from headrace.plugin.processor import PIECE_BYTES, BatchProcessor, Output
from headrace.plugin.sizes import cuts, row_bytes
from headrace.plugin.tables import Fields, table_of, with_table
from headrace.sql.fields import fields_named, find_field
from headrace.sql.queries.query import table_for
from headrace.sql.queries.windows import PLACE
from headrace.sql.steps import Attempt, Failure, Step
from headrace.sql.typed_text import TypedText, marked, marks_in, typed_text
from headrace.stages.processors.execution.index import HashIndex, taken
from headrace.stages.processors.execution.matching import comparable, key_types
from headrace.stages.processors.execution.passes import SortedQuery
from headrace.stages.processors.execution.spool import Spool
from headrace.stages.processors.execution.workspace import Tables, Workspace
from headrace.stages.processors.lookup.cache import Cached
from headrace.stages.processors.lookup.config import LookedUp, Lookup

_MATCHES = "_hr_matches"
# A match is as wide as the fields that it takes.
_MATCHES_AT_ONCE = 2**15
# A row's position among all.
_FOUND = "_hr_found"
# A join with fewer takes no longer than the index does.
MOST_SCANNED = 2**16
# With fewer, it matters little how many share a key.
_FEW = 64
# As the values in which rows may differ: no two do.
_NOTHING = "1"
_INDEXED_AT_ONCE = 2**19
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


class _Candidates:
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
        hashed, tables = f"hash({theirs})", {"rows": self.rows}
        entries = self._spooled(
            self._workspace.stream(
                f"SELECT {hashed} AS hash, {_FOUND} FROM {_ROWS}", tables, _INDEXED_AT_ONCE
            )
        )
        if differing and self._has_repeats(entries):
            needed = _needed_rows(hashed, [each.of_row for each in keys], differing)
            entries = self._spooled(self._workspace.stream_sorted(needed, tables))
        if len(entries) <= MOST_SCANNED:
            return taken(self.rows, entries[_FOUND].combine_chunks())
        index = HashIndex(self._folder)
        for start in range(0, len(entries), _INDEXED_AT_ONCE):
            part = entries.slice(start, _INDEXED_AT_ONCE)
            index.add(part["hash"], part[_FOUND].combine_chunks())
        index.compact()
        return _Indexed(index, f"SELECT hash({ours}) FROM {_RECORDS}")

    def _spooled(self, batches: Iterator[pa.Table]) -> pa.Table:
        spool = Spool(self._folder)
        for batch in batches:
            spool.append(batch)
        return spool.table()

    def _has_repeats(self, entries: pa.Table) -> bool:
        """Arrow counts faster, but only DuckDB can spill."""
        first = entries["hash"][:_INDEXED_AT_ONCE]
        if pc.count_distinct(first).as_py() < len(first):
            return True
        query = f"SELECT count(DISTINCT hash) FROM {_ROWS}"
        return len(first) < len(entries) and self._fetch(query, {"rows": entries})[0][0].as_py() < len(
            entries
        )

    def _fetch(self, query: str, tables: Tables) -> pa.Table:
        with self._workspace.explaining(), self._workspace.bound(query, tables) as relation:
            return sql.fetch(relation)


def _needed_rows(hashed: str, keys: list[str], differing: str) -> SortedQuery:
    """The hash and the position of each key's first row, and of the first that differs from it."""

    def unsorted(condition: str) -> str:
        key, items = f"row({', '.join(keys)})", f"min({hashed}) AS hash, min({_FOUND}) AS {_FOUND}"
        groups = f"FROM {_ROWS} WHERE {condition} GROUP BY {key}"
        if differing == _NOTHING:
            return f"SELECT {items} {groups}"
        firsts = f"SELECT {key} AS key, {items} {groups}, row({differing})"
        return f"SELECT min(hash) AS hash, unnest(min({_FOUND}, 2)) AS {_FOUND} FROM ({firsts}) GROUP BY key"

    return SortedQuery(unsorted, _FOUND, keys=keys)


class Enricher(BatchProcessor):
    def __init__(self, config: Lookup, context: Context) -> None:
        self._config = config
        self._context = context
        self._origin = config.origin({name: each.config for name, each in context.connections.items()})
        self._workspace = Workspace(context)
        self._cache = Cached(
            lambda: _Candidates(self._read(), self._workspace, context.scratch), config.refresh
        )
        self._candidates = self._cache.fresh()

    @property
    def _rows(self) -> pa.Table:
        return self._candidates.rows

    def steps(self, fields: Fields) -> list[Step]:
        # This is what tells of a key that no record has.
        absent = (
            sql.identifier(each.field) for each in self._config.matched if not find_field(each.field, fields)
        )
        return [Attempt(name, Failure.of_expression(name)) for name in absent]

    def _read(self) -> pa.Table:
        spool = Spool(self._context.scratch, contiguous=True)
        count, typed = 0, dict[str, TypedText]()
        spool.append(pa.table({_FOUND: pa.array([], pa.int64())}))
        for batch in self._context.read_all(self._origin):
            if table := table_of(batch):
                typed |= {
                    name: each for name, type_ in table.own_types().items() if (each := typed_text(type_))
                }
            if batch.num_rows:
                self._require_keys(batch)
            spool.append(
                without_metadata(batch).append_column(_FOUND, pa.arange(count, count + batch.num_rows))
            )
            count += batch.num_rows
        rows = spool.table()
        for column in self._config.columns():
            if find_field(column, rows.column_names):
                continue
            if count:
                hint = did_you_mean(column, [name for name in rows.column_names if name != _FOUND])
                raise StageError(f"the lookup's rows have no column '{column}'{hint}", reason="UnknownField")
            rows = rows.append_column(column, pa.nulls(0))
        if not count:
            self._context.warn("the lookup has no rows")
        return marked(rows, typed)

    def _require_keys(self, batch: Batch) -> None:
        """The rows of a file that lacks a key would match no record."""
        present = set(batch.column_names).difference(absent_in(batch))
        for column in (each.source for each in self._config.matched) if SOURCE in present else ():
            if not fields_named(column, present):
                hint = did_you_mean(column, without_metadata(batch.select(sorted(present))).column_names)
                name = str(batch[SOURCE][0].as_py()).rpartition("/")[2]
                message = (
                    f"the lookup's rows have no column '{column}' in '{name}'{hint or '.'} "
                    "Correct the key, or the file"
                )
                raise StageError(message, reason="UnknownField")

    def process(self, batch: Batch) -> Output:
        self._candidates = self._cache.fresh()
        fields = self._config.fields or self._other_columns(batch)
        if self._config.on_multiple == "All":
            return Output.in_pieces(self._all_matches(batch.combine_chunks(), fields))
        matches = self._matches(batch, fields)
        if self._config.on_multiple == "Error" and pc.any(pc.greater(matches[_MATCHES], 1)).as_py():
            matches = self._matches(batch, fields, distinct=True)
        return self._enriched(batch, fields, matches)

    def _all_matches(self, batch: Batch, fields: list[LookedUp]) -> Iterator[Output]:
        if not batch.num_rows:
            yield self._enriched(batch, fields, self._matches(batch, fields))
        widths = row_bytes(batch)
        for matches in self._workspace.stream(*self._query(batch, fields), rows=_MATCHES_AT_ONCE):
            for start, end in cuts(widths.take(matches[PLACE].combine_chunks()), PIECE_BYTES):
                yield self._enriched(batch, fields, matches[start:end])

    def _matches(self, batch: Batch, fields: list[LookedUp], *, distinct: bool = False) -> pa.Table:
        query, tables = self._query(batch, fields, distinct=distinct)
        with self._workspace.explaining(), self._workspace.bound(query, tables) as relation:
            return sql.fetch(relation)

    def _enriched(self, batch: Batch, fields: list[LookedUp], matches: pa.Table) -> Output:
        missing = pc.is_null(matches[_FOUND])
        several = pc.greater(matches[_MATCHES], 1)
        rejected = []
        for policy, is_affected, code, message in (
            (self._config.on_missing, missing, "NoMatch", "no row of the lookup has the record's key"),
            (
                self._config.on_multiple,
                several,
                "ManyMatches",
                "several rows of the lookup have the record's key, and they differ. "
                "To take the first, set onMultiple: First",
            ),
        ):
            if policy == "Error" and (places := matches[PLACE].filter(is_affected)):
                rejected.append(Rejected(batch.take(places), code, message))
        if self._config.on_missing != "Pass":
            matches = matches.filter(pc.invert(missing))
        if self._config.on_multiple == "Error":
            matches = matches.filter(pc.less_equal(matches[_MATCHES], 1))
        is_one_to_one = matches.num_rows == batch.num_rows and self._config.on_multiple != "All"
        records = batch if is_one_to_one else batch.take(matches[PLACE])
        if self._config.on_multiple == "All" and (table := table_of(batch)):
            # An upsert by the source's key would keep only one of a record's matches.
            records = with_table(records, table.but(keys=()))
        values = {each.name: matches[f"value{index}"] for index, each in enumerate(fields)}
        return Output({MAIN: marked(with_fields(records, values), self._typed(fields))}, rejected)

    def _typed(self, fields: list[LookedUp]) -> dict[str, TypedText]:
        marks = marks_in(self._rows.schema)
        plain = (each for each in fields if not isinstance(each.default, str))
        return {each.name: marks[column] for each in plain for column in fields_named(each.source, marks)}

    def _other_columns(self, batch: Batch) -> list[LookedUp]:
        keys = [_FOUND, *(each.source for each in self._config.matched)]
        columns = [name for name in self._rows.column_names if not fields_named(name, keys)]
        if taken := [name for name in columns if fields_named(name, batch.column_names)]:
            raise StageError(
                f"the lookup's column '{taken[0]}' would overwrite a field; list the fields to set",
                reason="FieldExists",
            )
        return [LookedUp(name=name) for name in columns]

    def _query(self, batch: Batch, fields: list[LookedUp], *, distinct: bool = False) -> tuple[str, Tables]:
        """A row for each match, and for each record without one, in the order of the records.

        With `distinct`, which costs more, matches that agree in the fields count as one.
        """
        found = (find_field(each.field, batch.column_names) for each in self._config.matched)
        keys = pa.table(
            {
                f"key{index}": batch[name] if name else pa.nulls(batch.num_rows)
                for index, name in enumerate(found)
            }
        ).append_column(PLACE, pa.arange(0, batch.num_rows))
        ours, theirs = self._workspace.types(keys), self._workspace.types(self._rows)
        compared = []
        for index, each in enumerate(self._config.matched):
            column = find_field(each.source, theirs) or each.source
            field = find_field(each.field, batch.column_names) or each.field
            sides = [
                (f"record.key{index}", key_types(batch.schema).get(field, ours[f"key{index}"])),
                (f"known.{sql.identifier(column)}", key_types(self._rows.schema).get(column, theirs[column])),
            ]
            compared.append(Key(*comparable(sides)))
        conditions = [f"{each.of_record} = {each.of_row}" for each in compared]
        values = [f"{_value(each, theirs)} AS value{index}" for index, each in enumerate(fields)]
        same = f"PARTITION BY record.{PLACE}"
        first_only = (
            ""
            if self._config.on_multiple == "All"
            else f"QUALIFY row_number() OVER ({same} ORDER BY {_FOUND}) = 1"
        )
        taken = ", ".join([_NOTHING, *(f"known.{sql.identifier(each.source)}" for each in fields)])
        counted = f"DISTINCT row({taken})" if distinct else "*"
        items = ", ".join(
            [f"record.{PLACE}", _FOUND, f"count({counted}) OVER ({same}) AS {_MATCHES}", *values]
        )
        source = f"{table_for('keys')} record LEFT JOIN {table_for('rows')} known"
        query = f"SELECT {items} FROM {source} ON {' AND '.join(conditions)} {first_only} ORDER BY 1, 2"
        differing = {"All": None, "First": _NOTHING, "Error": taken}[self._config.on_multiple]
        return query, {"keys": keys, "rows": self._candidates.of(keys, tuple(compared), differing)}

    def close(self) -> None:
        self._workspace.close()


def _value(field: LookedUp, types: dict[str, str]) -> str:
    value = f"known.{sql.identifier(field.source)}"
    if field.default is None:
        return value
    default = sql.literal(field.default) if isinstance(field.default, str) else repr(field.default)
    if types[find_field(field.source, types) or field.source] == "VARCHAR":
        default = f"CAST({default} AS VARCHAR)"
    return f"CASE WHEN {_FOUND} IS NULL THEN {default} ELSE {value} END"
