"""Looks at one source table and its target, each in one snapshot, and notes the keys that differ."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.model import Json
from headrace.engines.standard.stage_factory import StageFactory
from headrace.operations.verify.checksums import (
    Checksums,
    Copied,
    Side,
    Sums,
    can_be_hashed,
    compare_checksums,
    sums_in_database,
)
from headrace.operations.verify.expected import Evaluator, copied_columns, unrepeatable_fields
from headrace.operations.verify.leftovers import exposed_columns, own_rows
from headrace.operations.verify.lineage import Lineage
from headrace.operations.verify.pushdown import Pushed, push_down, sums_of
from headrace.operations.verify.replicas import Replica
from headrace.operations.verify.suspects import Age, Key, Suspects
from headrace.operations.verify.values import IncomparableError, ValueTexts
from headrace.plugin.batch import METADATA, Batch
from headrace.plugin.tables import TableInfo, table_of
from headrace.sql.fields import FieldSet, find_field
from headrace.sql.metadata import POSITION
from headrace.stages.database.comparing import (
    CannotJudgeError,
    ColumnType,
    ComparedDatabase,
    HashingDatabase,
    kind_of,
)
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.write.rows import keys_to_match

CONCEALED = "***"
# For more keys than this, a look reads whatever differs in the whole table.
_MOST_LISTED = 20_000
_COMPUTED = {("Number", "Number"), ("Text", "Text"), ("Boolean", "Boolean"), ("Boolean", "Number")}
_PLACE, _HASH = "_hr_place", "_hr_hash"

# For the source and the target: the count of rows, and their checksum.
Totals = Sequence[tuple[int, int]]


class ReshapedError(CannotJudgeError):
    pass


class IncomparableColumnError(CannotJudgeError):
    def __init__(self, field: str, types: str) -> None:
        super().__init__(f"the values of '{field}' cannot be compared: it is {types}")
        self.field = field


@dataclass(frozen=True)
class _Column:
    field: str
    # None if the target lacks it, so that only NULL is the same.
    target: str | None
    type: ColumnType
    is_single: bool
    # Set if no stage changes its values.
    copied: Copied | None


class Comparison:
    def __init__(
        self,
        factory: StageFactory,
        replica: Replica,
        evaluator: Evaluator,
        skipped: Mapping[str, str],
        *,
        knows_run: bool,
    ) -> None:
        """`skipped` are the fields whose values cannot be compared, each with the reason."""
        self.skipped = skipped
        # How many rows the target should have had at the last look, and how many all looks have fetched.
        self.rows = self.rows_read = 0
        self._replica = replica
        self._evaluator = evaluator
        self._texts = ValueTexts(replica.target)
        with self.tables() as (source, target):
            arriving = evaluator.output(source.records(None)[0], source.info)
            self._types = (source.types, target and target.types)
            self.has_target = target is not None
            self._plan(
                factory, source, target, arriving, unrepeatable_fields(replica.path, knows_run=knows_run)
            )

    def _plan(
        self,
        factory: StageFactory,
        source: TableSource,
        target: TableSource | None,
        arriving: Sequence[Batch],
        unrepeatable: set[str],
    ) -> None:
        replica, infos = self._replica, [info for info in map(table_of, arriving) if info]
        if len(infos) != len(arriving) or any(
            each.relabelled or each.keys != infos[0].keys for each in infos
        ):
            raise CannotJudgeError(
                "a stage changes which table its records are of, or lanes give them other keys"
            )
        fields = {each.name: each.type for batch in arriving for each in batch.schema}
        fields = {name: type_ for name, type_ in fields.items() if name not in METADATA}
        self._fields = set(fields)
        keys = self._key_fields(infos[0], list(fields), target)
        self.uncompared = [name for name in fields if name.lower() in unrepeatable]
        compared = [
            name for name in fields if name not in self.uncompared and name.lower() not in replica.scope
        ]
        if not compared or not set(keys) <= set(compared):
            raise CannotJudgeError("its key depends on the time, the run or chance")
        whole = copied_columns(factory, replica.path, source.info, list(source.types))
        lineage = None if whole else self._evaluator.lineage(source.records(None)[0].schema, source.info)
        copies = whole or (lineage.copies if lineage else _copied_keys(source.info, infos))
        self._computed_by_query = _computed_by(replica.entry.query, source)
        source_types = _column_types(replica.source, source)
        target_types = _column_types(replica.target, target) if target else {}

        def column(name: str) -> _Column:
            own = name if name in target_types else find_field(name, target_types.keys() - fields.keys())
            type_ = target_types[own] if own else ColumnType("", kind_of(fields[name]))
            is_single = _is_single(fields[name]) or type_.name.removesuffix("[]") in ("real", "float")
            origin = copies.get(name)
            copied = Copied(origin, source_types[origin], own, type_) if origin and own else None
            return _Column(name, own, type_, is_single, copied)

        if reason := next((self.skipped[name] for name in keys if name in self.skipped), None):
            raise CannotJudgeError(reason)
        self._keys = [column(name) for name in keys]
        self._others = [column(name) for name in compared if name not in keys and name not in self.skipped]
        if not (self._keys or self._others):
            raise CannotJudgeError("; ".join(self.skipped.values()))
        written = {own for name in fields if (own := column(name).target)}
        unread = (
            set(factory.catalog.columns.get(replica.name, ()) if replica.entry.columns else ())
            - source.types.keys()
        )
        self.exposed = exposed_columns(replica, target, written, unread) if target else []
        self.keeps_all_rows = whole is not None
        self.hashed: list[Copied] = []
        columns = [*self._keys, *self._others]
        # A field that is named like a column of the scope may keep its row out.
        is_whole = len(columns) == len(fields) and all(each.target for each in columns)
        if is_whole and (whole or lineage) and isinstance(replica.target, HashingDatabase):
            self._plan_checksums(source, source_types, lineage)

    def _plan_checksums(
        self, source: TableSource, types: Mapping[str, ColumnType], lineage: Lineage | None
    ) -> None:
        """Without `lineage`, the stages only copy."""
        columns = [*self._keys, *self._others]
        pushed = push_down(lineage, self._replica.source, source, types) if lineage else Pushed()
        hashed = [each.copied or (pushed and _computed(each, pushed)) for each in columns]
        found = [each for each in hashed if each and (each.is_formula or can_be_hashed([each]))]
        self._pushed = pushed if len(found) == len(columns) else None
        self.hashed = found if self._pushed else [each for each in found if not each.is_formula]
        self._fetched = [each for each in columns if each.copied not in self.hashed]
        needed = {each.copied.source for each in self._fetched if each.copied}
        self._needed = [name for name in types if name in needed or (lineage and name in lineage.reads)]

    def _key_fields(self, info: TableInfo, fields: list[str], target: TableSource | None) -> list[str]:
        replica = self._replica
        own = [name for name in (target.info.keys if target else ()) if name.lower() not in replica.scope]
        present = [*fields, *replica.write.include_metadata]
        keys = keys_to_match(replica.write, replica.placement, info, present, own)
        return [name for name in keys if name.lower() not in replica.scope]

    @property
    def is_keyed(self) -> bool:
        return bool(self._keys)

    @property
    def fields(self) -> list[str]:
        """Those that are compared, in the order in which the suspects get them."""
        return [each.field for each in (*self._keys, *self._others)]

    @contextmanager
    def tables(self) -> Iterator[tuple[TableSource, TableSource | None]]:
        """The source's snapshot is the earlier one."""
        replica = self._replica
        with (
            replica.source.source(replica.name, replica.entry) as source,
            replica.target.target(replica.placement) as target,
        ):
            yield source, target

    def look(self, source: TableSource, target: TableSource | None, suspects: Suspects) -> Totals:
        """At all rows."""
        self._require_same_shape(source, target)
        if not (self.hashed and target):
            self._read(source, target, ("TRUE", "TRUE"), suspects)
            totals = suspects.totals()
            self.rows = totals[0][0]
        else:
            totals, conditions, self.rows = self._checksums(source, target)
            if conditions:
                self._read(source, target, conditions, suspects)
                self.rows += suspects.totals()[0][0]
        suspects.end_look()
        return totals

    def _checksums(self, source: TableSource, target: TableSource) -> Checksums:
        replica, pushed = self._replica, self._pushed or Pushed()
        assert isinstance(replica.target, HashingDatabase)
        sides = (
            Side(replica.source, source, source.where, True, pushed.conditions, pushed.doubts),
            Side(replica.target, target, own_rows(replica, target), is_source=False),
        )
        names = [each.target for each in self._keys]
        keys = [each for each in self.hashed if each.target in names]
        return compare_checksums(sides, self.hashed, keys, None if self._pushed else self._narrow_sums)

    def _narrow_sums(self, side: Side, place: str, row_hash: str) -> Sums:
        if not (side.is_source or self._fetched):
            return sums_in_database(side, place, row_hash)
        names = self._needed if side.is_source else [each.target for each in self._fetched if each.target]
        batches = side.database.select_with(
            side.table, {_PLACE: place, _HASH: row_hash}, names, side.condition
        )
        return sums_of(self._narrow_rows(side, batches))

    def _narrow_rows(self, side: Side, batches: Iterator[Batch]) -> Iterator[list[pa.Array]]:
        schema = side.table.records(None)[0].schema
        for batch in batches:
            self.rows_read += batch.num_rows
            numbers = batch.select([_PLACE, _HASH])
            if not side.is_source:
                yield [*numbers.columns, *(self._stored(batch, each) for each in self._fetched)]
                continue
            # No stage reads the other columns. Metadata passes all stages, and so can number the rows.
            fields = {each.name: pa.nulls(batch.num_rows, each.type) for each in schema}
            fields |= {name: batch[name] for name in self._needed} | {POSITION: pa.arange(0, batch.num_rows)}
            records = pa.table(fields).replace_schema_metadata(batch.schema.metadata)
            for output in self._evaluator.output(records, side.table.info):
                kept = numbers.take(output[POSITION]).columns
                yield [*kept, *(self._arriving(output, each) for each in self._fetched)]

    def look_again(self, source: TableSource, target: TableSource | None, suspects: Suspects) -> None:
        """At the suspects alone, if their keys lead to them."""
        if target and (conditions := self.locate(source, target, suspects)):
            self._require_same_shape(source, target)
            self._read(source, target, conditions, suspects)
            suspects.end_look()
        else:
            self.look(source, target, suspects)

    def locate(self, source: TableSource, target: TableSource, suspects: Suspects) -> list[str] | None:
        """For the source and the target, a condition that the suspects meet, and maybe other rows too."""
        tests = []
        for place, key in enumerate(self._keys if suspects.count <= _MOST_LISTED else ()):
            if (copied := key.copied) is None or not _is_spelt_as_stored(copied):
                continue
            values = suspects.values(place)
            pair = (
                _one_of(self._replica.source, source.quote(copied.source), copied.source_type, values),
                _one_of(self._replica.target, target.quote(copied.target), copied.target_type, values),
            )
            tests += [pair] if all(pair) else []
        return [" AND ".join(each) for each in zip(*tests, strict=True)] or None

    def mark(self, source: TableSource, condition: str, age: Age, suspects: Suspects) -> None:
        """Notes which suspects meet a condition in the source."""
        names = [each.copied.source for each in self._keys if each.copied]
        if not names or len(names) < len(self._keys):
            for keys, others in self._expected(source, condition):
                suspects.mark(age, keys or others)
            return
        # Also rows that `where` or a filter keeps out by now, and that the Job has yet to delete.
        for batch in _batches(source, condition, names):
            keys = [self._text(batch[name], key, ()) for name, key in zip(names, self._keys, strict=True)]
            suspects.mark(age, keys)

    def shown(self, key: Key, *, is_in_source: bool) -> dict[str, Json]:
        """A key that only the target has may be from before it was masked or computed, and so in clear."""
        hidden = FieldSet.load(self._replica.path[-1].covered)
        shown: dict[str, Json] = {}
        for column, text in zip(self._keys, key, strict=True):
            is_as_stored = column.copied and column.copied.source not in self._computed_by_query
            if column.field in hidden or not (is_in_source or is_as_stored):
                shown[column.field] = CONCEALED
            elif text and column.type.kind == "Number" and re.fullmatch(r"-?\d{1,15}", text):
                shown[column.field] = int(text)
            else:
                shown[column.field] = text
        return shown

    def _require_same_shape(self, source: TableSource, target: TableSource | None) -> None:
        if (source.types, target and target.types) != self._types:
            raise ReshapedError("its columns kept changing while it was compared")

    def _read(
        self, source: TableSource, target: TableSource | None, conditions: Sequence[str], suspects: Suspects
    ) -> None:
        for keys, others in self._expected(source, conditions[0]):
            suspects.add(keys, others, is_source=True)
        if target is None:
            return
        names = [each.target for each in (*self._keys, *self._others) if each.target]
        for batch in _batches(target, f"{own_rows(self._replica, target)} AND ({conditions[1]})", names):
            self.rows_read += batch.num_rows
            keys, others = (
                [self._stored(batch, each) for each in columns] for columns in (self._keys, self._others)
            )
            suspects.add(keys, others, is_source=False)

    def _expected(
        self, source: TableSource, condition: str
    ) -> Iterator[tuple[list[pa.Array], list[pa.Array]]]:
        for records in _batches(source, f"{source.where} AND ({condition})"):
            self.rows_read += records.num_rows
            for batch in self._evaluator.output(records, source.info):
                if not self._fields.issuperset(set(batch.column_names) - METADATA):
                    raise CannotJudgeError("a stage makes fields whose names depend on the data")
                keys, others = (
                    [self._arriving(batch, each) for each in columns]
                    for columns in (self._keys, self._others)
                )
                yield keys, others

    def _arriving(self, batch: Batch, column: _Column) -> pa.Array:
        if column.field not in batch.column_names:
            return pa.nulls(batch.num_rows, pa.string())
        values, info = batch[column.field], table_of(batch)
        if not column.target and column not in self._keys:
            return pc.if_else(values.is_valid(), "a value", None).combine_chunks()
        assert info
        return self._text(values, column, info.odd, dict(info.types).get(column.field))

    def _stored(self, batch: Batch, column: _Column) -> pa.Array:
        if column.target is None:
            return pa.nulls(batch.num_rows, pa.string())
        values = batch[column.target]
        is_odd = values.type == pa.string() and column.type.kind in ("Moment", "Time", "List")
        return self._text(values, column, [column.field] if is_odd else (), column.type.name)

    def _text(
        self, values: pa.ChunkedArray, column: _Column, odd: Sequence[str], own_type: str | None = None
    ) -> pa.Array:
        """An odd value, which only its database's type can hold, is compared as that spells it."""
        if column.field in odd and values.type == pa.string():
            return values.combine_chunks()
        is_stored = own_type == column.type.name
        try:
            return self._texts.of(
                values.combine_chunks(), column.type, is_stored=is_stored, is_single=column.is_single
            )
        except IncomparableError:
            types = f"{values.type} here and {column.type.name or 'absent'} in the target"
            raise IncomparableColumnError(column.field, types) from None


def _batches(table: TableSource, condition: str, columns: Sequence[str] = ()) -> Iterator[Batch]:
    for raw in table.select(condition, columns=columns):
        yield from table.records(raw)


def _column_types(database: ComparedDatabase, table: TableSource) -> Mapping[str, ColumnType]:
    schema = table.records(None)[0].schema
    return {name: database.column_type(type_, schema.field(name).type) for name, type_ in table.types.items()}


def _copied_keys(source: TableInfo, arriving: Sequence[TableInfo]) -> dict[str, str]:
    """The engine follows keys through renames, and keeps the type only of a field that no stage has set."""
    if len(arriving[0].keys) != len(source.keys):
        return {}
    pairs = zip(arriving[0].keys, source.keys, strict=True)
    return {name: own for name, own in pairs if all(name in dict(each.types) for each in arriving)}


def _computed(column: _Column, pushed: Pushed) -> Copied | None:
    """If the source can make a text of it that is the target's only where the values are the same."""
    formula, type_ = pushed.formulas.get(column.field), column.type
    if not (formula and column.target):
        return None
    if formula.kind is None:
        return Copied("CAST(NULL AS CHAR)", ColumnType("", "Text"), column.target, type_, is_formula=True)
    if (formula.kind, type_.kind) not in _COMPUTED:
        return None
    # It can be hashed as the target's type wherever that needs no cast.
    is_alike = formula.kind == type_.kind and (formula.kind != "Number" or type_.name.startswith("numeric("))
    own = ColumnType(type_.name if is_alike else "", formula.kind)
    return Copied(formula.sql, own, column.target, type_, is_formula=True)


def _computed_by(query: str | None, source: TableSource) -> FieldSet:
    """The columns to which a query may give other values than a table has."""
    if query is None:
        return FieldSet()
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(query, dialect=source.dialect)
    except sqlglot.errors.SqlglotError:
        return ~FieldSet()
    items = [item for select in tree.find_all(exp.Select) for item in select.expressions]
    made = FieldSet.of(each.alias for each in items if not isinstance(each.unalias(), exp.Column | exp.Star))
    # The database chooses a name that the query does not give, and a union takes the first one.
    is_unnamed = "" in made or tree.find(exp.SetOperation)
    is_renamed = any(each.alias.lower() != each.unalias().name.lower() for each in items if each.alias)
    is_nested = len(list(tree.find_all(exp.Select))) > 1
    return ~FieldSet() if made and (is_unnamed or (is_nested and is_renamed)) else made


def _is_single(type_: pa.DataType) -> bool:
    return bool((type_.value_type if pa.types.is_list(type_) else type_) == pa.float32())


def _is_spelt_as_stored(key: Copied) -> bool:
    """Whether the text by which a key is compared is the one that both databases would find it by."""
    source, target = key.source_type, key.target_type
    is_text = source.kind in ("Text", "Padded", "Other") and target.kind == "Text"
    return is_text or source.name == target.name or (source.is_integer and target.is_integer)


def _one_of(database: ComparedDatabase, column: str, type_: ColumnType, values: Sequence[str | None]) -> str:
    test = database.one_of(column, type_, [each for each in values if each is not None])
    return f"({test} OR {column} IS NULL)" if test and None in values else test or ""
