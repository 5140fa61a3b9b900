"""Works out where a batch goes, and in what shape: its table, its keys, and each column's type.

Nothing is altered here. A target is looked at once for each checkpoint, and the changes that staged rows will
need are applied to that picture of it, so each batch is planned for the table as its commit will find it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.destination import Contents
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import find_field
from headrace.stages.database.owners import Owner
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.precision import Limit
from headrace.stages.database.write.rows import keys_to_match, with_scope
from headrace.stages.database.write.segment import Segment, history_of
from headrace.stages.database.write.target import EXACT_IN_DOUBLE, ExistingTable, TargetTable
from headrace.stages.database.write_options import STAGING_TIMES, DatabaseWrite, Placement


@dataclass(frozen=True)
class Shape:
    # What a new segment for such a batch would be like.
    segment: Segment
    # The column of each field that is written, and the columns that this batch lacks.
    fields: dict[str, str]
    owner: Owner
    # Which origin and table it is of. The rows of two are never staged together.
    part: tuple[str, str] = ("", "")
    # The columns of all its fields, also of those that have had no value yet.
    named: tuple[str, ...] = ()
    # The columns that it is to add to a table that is there.
    added: tuple[str, ...] = ()
    is_load: bool = False
    # Its keys include those that the source has for the table, and no stage has changed these.
    has_source_key: bool = False
    # A key in another spelling is another row's, unless a delete of the old spelling comes with it.
    has_exact_keys: bool = False
    absent: tuple[str, ...] = ()
    applies_changes: bool = False
    needs_dry_run: bool = False
    # For a table that someone else made: what the column of each field keeps of a value.
    limits: dict[str, Limit] = field(default_factory=dict)

    @property
    def place(self) -> tuple[str, ...]:
        """The table, and the scope in it."""
        return self.segment.target, *self.segment.scope.values()

    def continues(self, segment: Segment) -> bool:
        names = ("columns", "keys", "absent", "soft")
        return all(getattr(self.segment, name) == getattr(segment, name) for name in names)


def _has_exact_keys(info: TableInfo) -> bool:
    types = info.own_types()
    is_caseless = any(types.get(key, "").endswith("citext") for key in info.keys)
    return info.changelog or (info.dialect == "postgres" and not is_caseless)


class Planner:
    def __init__(self, config: DatabaseWrite, context: Context, dialect: Dialect, native: str | None) -> None:
        self._context = context
        self._native = native
        self._config = config
        self._dialect = dialect
        self._targets: dict[tuple[str, str], TargetTable] = {}
        # For each place, the load that it was last emptied for; for each target, the columns ever absent.
        self._loads: dict[object, str] = {}
        self._absent: dict[str, set[str]] = {}

    def shape(self, batch: Batch, info: TableInfo | None) -> Shape:
        placement = self._config.placement(info.name if info else None)
        target = self._target(placement)
        fields = target.columns_for(batch.column_names)
        schema = self._as_held(batch, target, info)
        own_key = target.table.primary_key if target.table else ()
        key_fields = keys_to_match(self._config, placement, info, list(fields), own_key)
        keys = tuple(fields[key] for key in key_fields)
        wanted = self._wanted(target, schema, info, key_fields)
        scope = self._scope(placement, fields)
        # A scope's column keeps its type, since other writers' rows are found by it.
        columns = target.take(
            wanted | {name: target.types[name] for name in scope if name in target.types}, keys
        )
        applies_changes = bool(keys and info and info.changelog)
        lacking = info.absent if info and applies_changes else ()
        absent = tuple(fields[name] for name in lacking if fields.get(name) in columns)
        ever_absent = self._absent.setdefault(target.name, set())
        ever_absent.update(absent)
        owner = self._owner(placement, info, is_keyed=bool(keys))
        segment = self._segment(placement, target, owner).but(
            scope=scope,
            columns=columns,
            keys=keys,
            absent=tuple(name for name in columns if name in ever_absent),
            soft=applies_changes and self._config.deletes == "Soft",
        )
        table = target.table
        replaces = self._config.mode == "Replace" or bool(info and info.load and not self._config.mode)
        if (
            table
            and table.is_own
            and replaces
            and not (keys or scope)
            and fields
            and not set(own_key) <= set(fields.values())
        ):
            segment, table = segment.but(unkeys=True), table.without_key()
        written = {name: column for name, column in fields.items() if column in columns}
        return Shape(
            segment,
            written,
            owner,
            part=(info.origin, info.name) if info else ("", ""),
            named=tuple(fields.values()),
            added=tuple(name for name in columns if table and name not in table.types),
            is_load=bool(info and info.load),
            has_source_key=bool(
                info and info.keys and {*info.keys} <= {*key_fields} & dict(info.types).keys()
            ),
            has_exact_keys=bool(info and _has_exact_keys(info)),
            absent=absent,
            applies_changes=applies_changes,
            needs_dry_run=bool(table and table.may_refuse(columns, keys)),
            limits=self._limits(target, written),
        )

    def starts_load(self, shape: Shape, info: TableInfo | None, is_reset: Callable[[Shape], bool]) -> bool:
        """Whether the table must be emptied before this batch."""
        mode = self._config.mode
        load = "run" if mode == "Replace" else info.load if info and mode != "Append" else None
        place = (shape.place, None if mode == "Replace" else shape.part)
        if load is None or self._loads.get(place) == load:
            return False
        self._loads[place] = load
        return mode != "Upsert" or is_reset(shape)

    def table_to_empty(self) -> Shape | None:
        """A run that is to replace a named table, and has no records, leaves it empty."""
        return self.named_table() if self._config.mode == "Replace" else None

    def named_table(self) -> Shape | None:
        """The table of the option `table`, if it exists, for a run that has no records."""
        if not self._config.table:
            return None
        placement = self._config.placement(None)
        target, owner = self._target(placement), self._owner(placement, None, is_keyed=False)
        if target.table is None:
            return None
        schema = with_scope(pa.table({}), placement)[0].schema
        scope = self._scope(placement, target.columns_for(schema.names))
        new = {
            name: type_
            for name, type_ in self._wanted(target, schema, None, ()).items()
            if name not in target.types
        }
        target.take(new, ())
        columns = {name: target.types[name] for name in scope}
        return Shape(self._segment(placement, target, owner).but(scope=scope, columns=columns), {}, owner)

    def holds_output(self) -> bool | None:
        """Of the tables that are being written. The rows in a user's table may be of any origin."""
        filled = [
            target.table
            for place, target in self._targets.items()
            if target.table and not self._is_empty(place, target.table)
        ]
        if self._targets and not filled:
            return False
        return any(table.is_own for table in filled) or None

    def contents(self, source: str | None) -> Contents | None:
        if source is None and not self._config.table:
            return None
        placement = self._config.placement(source)
        place = (placement.schema or self._dialect.default_schema, placement.table)
        if (table := self._dialect.find(*place)) is None:
            return "Gone"
        # To write a user's table needs no right to read it.
        return ("Empty" if self._is_empty(place, table) else "Filled") if table.is_own else None

    def _is_empty(self, place: tuple[str, str], table: ExistingTable) -> bool:
        # A run without state is never refused over a user's table, so it needs no right to read one.
        is_asked = table.is_own or not self._context.ephemeral
        return is_asked and not has_row(self._dialect, self._dialect.quote(*place), "1 = 1")

    def forget(self) -> None:
        """Others may change a table between checkpoints."""
        self._targets.clear()

    def _as_held(self, batch: Batch, target: TargetTable, info: TableInfo | None) -> pa.Schema:
        """Numbers that happen to be whole this time are no reason to set a column of doubles aside."""
        schema, declared = batch.schema, dict(info.types) if info else {}
        for name, column in target.columns_for(schema.names).items():
            is_double = target.types.get(column, "").lower().startswith(("double", "float"))
            if is_double and name not in declared and batch[name].type == pa.int64():
                ends = pc.min_max(batch[name]).as_py().values()
                if all(abs(end or 0) <= EXACT_IN_DOUBLE for end in ends):
                    schema = schema.set(schema.get_field_index(name), pa.field(name, pa.float64()))
        return schema

    def _wanted(
        self, target: TargetTable, schema: pa.Schema, info: TableInfo | None, keys: Collection[str]
    ) -> dict[str, str]:
        """A field without a type yet waits for its column, unless it is a key.

        One that was made of an odd value changes no column: the database casts it, or refuses the row.
        """
        fields = target.columns_for(schema.names)
        for key in (each for each in keys if fields[each] not in target.types):
            if pa.types.is_null(schema.field(key).type):
                schema = schema.set(schema.get_field_index(key), pa.field(key, pa.string()))
        own = self._dialect.types_for(schema, info, keys)
        for name in set(info.odd).difference(info.types_in(self._native)) if info else ():
            # Records with a source's own odd value were refused before they came here.
            is_refused = info and name in dict(info.types) and name not in keys
            if is_refused or fields.get(name) in target.types:
                own.pop(name, None)
        found = {column: own.get(name) or target.types.get(column) for name, column in fields.items()}
        return {column: type_ for column, type_ in found.items() if type_}

    def _target(self, placement: Placement) -> TargetTable:
        place = (placement.schema or self._dialect.default_schema, placement.table)
        if place not in self._targets:
            table = self._dialect.look_up(place[0], placement)
            follows_drift = self._config.drift == "Follow"
            self._targets[place] = TargetTable(".".join(place), table, self._dialect.widest, follows_drift)
        return self._targets[place]

    def _limits(self, target: TargetTable, fields: Mapping[str, str]) -> dict[str, Limit]:
        """The time of staging is no record's value, so a column may round it."""
        if target.table is None or target.table.is_own:
            return {}
        types = target.table.types
        found = {
            name: self._dialect.limit_of(types[column]) for name, column in fields.items() if column in types
        }
        return {name: limit for name, limit in found.items() if limit and name not in STAGING_TIMES}

    def _scope(self, placement: Placement, fields: Mapping[str, str]) -> dict[str, str]:
        """By column."""
        found = {find_field(name, fields): str(value) for name, value in placement.scope}
        if None in found:
            raise StageError(f"scope: {placement} computes that column itself", reason="InvalidOption")
        return {fields[name]: value for name, value in found.items() if name}

    def _owner(self, placement: Placement, info: TableInfo | None, *, is_keyed: bool) -> Owner:
        context = self._context
        # A run replaces the table once, with all that reaches the stage.
        own = None if self._config.mode == "Replace" else info
        origins = (own.origin,) if own and own.origin else context.feeds.origins.get(context.stage, ())
        return Owner(
            job=context.owner,
            stage=context.stage,
            origins=tuple(sorted(origins)),
            source=own.name if own else "",
            scope=placement.owned_scope,
            action=self._config.action(placement, info.keys if info else (), is_keyed=is_keyed),
        )

    def _segment(self, placement: Placement, target: TargetTable, owner: Owner) -> Segment:
        for name in (name for columns in placement.indexes for name in columns):
            if name not in target.types:
                raise StageError(f"indexes: {target.name} has no column '{name}'", reason="ColumnNotFound")
        schema = placement.schema or self._dialect.default_schema
        return Segment(
            target=self._dialect.quote(schema, placement.table),
            schema_name=schema,
            table=placement.table,
            existed=target.table is not None,
            job=owner.job,
            source=owner.source,
            history=history_of(self._context, owner.source),
            indexes=placement.indexes,
            grant_select=placement.grant_select,
        )
