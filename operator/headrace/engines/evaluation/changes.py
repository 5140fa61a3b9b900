"""What steps mean on a table's batches, so that a replica behind any of them stays true."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import MAIN
from headrace.engines.evaluation.conditions import selector
from headrace.plugin.batch import METADATA, ROW, Batch, with_fields
from headrace.plugin.binding import Evaluation, Program, Projection
from headrace.plugin.config import DestinationConfig, OriginConfig, StageConfig, operations_in
from headrace.plugin.steps import table_past
from headrace.plugin.tables import DELETE, INSERT, OP, TRUNCATE, UPDATE, TableInfo, table_of, with_table
from headrace.sql import relational
from headrace.sql.fields import fields_named
from headrace.sql.metadata import TABLE, UNCHANGED, is_of_metadata, metadata_asked
from headrace.sql.steps import Assign, Branch, Keep, Project, Require, Step
from headrace.sql.text_columns import to_json
from headrace.stages.processors.windows import waits_for_watermark

_REMOVES = f"{OP} IN ('{DELETE}', '{TRUNCATE}')"
_NOWHERE, _SHUNS, _PLACE = "_hr_nowhere", "_hr_shuns_", "_hr_place"
_NAMES = pa.list_(pa.string())


def for_changelog(steps: Sequence[Step], table: TableInfo) -> Iterator[Step]:
    """Removals pass every test of values, and nothing is computed for them but from keys or metadata."""
    selectors: list[Assign] = []
    for step in steps:
        match step:
            case Project():
                yield Project((*step.fields, *((each.name, each.name) for each in selectors)))
            case Assign() if is_of_metadata(step.sql):
                yield step
            case Assign():
                skipped = f"{OP} = '{TRUNCATE}'" if fields_named(step.name, table.keys) else _REMOVES
                yield replace(step, sql=f"CASE WHEN NOT {skipped} THEN {sql.enclosed(step.sql)} END")
            case Keep() | Branch():
                branch = step if isinstance(step, Branch) else Branch(((MAIN, step),), _NOWHERE)
                yield from (selectors := list(_selectors(branch)))
                tests = tuple((lane, _passing_removals(test)) for lane, test in branch.lanes)
                yield replace(branch, lanes=tests)
            case Require(field=name) if name and fields_named(name, table.absent):
                continue
            case _:
                yield replace(step, sql=_passing_removals(Keep(step.sql, step.failure)).sql)
        table = table_past(table, step)


def _passing_removals(test: Keep) -> Keep:
    return replace(test, sql=f"CASE WHEN {_REMOVES} THEN true ELSE {sql.enclosed(test.sql)} IS TRUE END")


def _selectors(branch: Branch) -> Iterator[Assign]:
    """For each lane that metadata can keep a change out of: a field that is true where it does."""
    taken: list[str] = []
    for index, (_, test) in enumerate(branch.lanes):
        own = selector(test.sql)
        reasons = [*([f"{own} IS FALSE"] if own else []), *(taken if branch.first_match_only else [])]
        if reasons:
            yield Assign(f"{_SHUNS}{index}", " OR ".join(reasons), test.failure)
        taken += [f"{own} IS TRUE"] if own else []
    if taken:
        yield Assign(f"{_SHUNS}{len(branch.lanes)}", " OR ".join(taken), branch.lanes[0][1].failure)


def changes_for_lanes(
    batch: Batch, matches: Mapping[str, pa.ChunkedArray], keys: Sequence[str]
) -> dict[str, Batch]:
    """The row of an update that does not match may be in the lane's replica, so it becomes a delete."""
    records = batch.drop_columns([name for name in batch.column_names if name.startswith(_SHUNS)])
    ops = batch[OP].cast(pa.string())
    is_update = pc.equal(ops, UPDATE)
    writes = pc.or_(is_update, pc.equal(ops, INSERT))
    lanes = {}
    for index, (lane, matching) in enumerate(matches.items()):
        changes, may_remove = records, pc.not_equal(ops, INSERT)
        if (shuns := f"{_SHUNS}{index}") in batch.column_names:
            may_remove = pc.and_not(may_remove, batch[shuns])
        if pc.any(leaves := pc.and_not_kleene(is_update, matching)).as_py():
            changes = with_fields(keys_only(records, keys, leaves), {OP: pc.if_else(leaves, DELETE, ops)})
        lanes[lane] = changes.filter(pc.or_kleene(pc.and_kleene(matching, writes), may_remove))
    return lanes


def keys_only(batch: Batch, keys: Sequence[str], where: pa.ChunkedArray | pa.Array) -> Batch:
    """With NULL in each field of those records that is neither a key nor metadata."""
    kept, places = METADATA.union(keys), pc.if_else(where, None, pa.arange(0, batch.num_rows))
    return pa.table(
        {name: batch[name] if name in kept else batch[name].take(places) for name in batch.column_names}
    )


def last_of_each(keys: Batch) -> pa.ChunkedArray:
    """For each distinct record, the place of its last occurrence."""
    if any(pa.types.is_nested(each) or isinstance(each, pa.BaseExtensionType) for each in keys.schema.types):
        keys = pa.table({"keys": to_json(keys)})
    numbered = keys.append_column(_PLACE, pa.arange(0, keys.num_rows))
    return numbered.group_by(keys.column_names, use_threads=False).aggregate([(_PLACE, "max")])[
        f"{_PLACE}_max"
    ]


def merged_changes(batches: Sequence[Batch]) -> Batch:
    """One table's changes from several lanes, in order.

    Each lane has its own copy of a removal, and one is enough. A row that only moves between the lanes
    needs none, unless they give it different keys.
    """
    tables = [table for table in map(table_of, batches) if table]
    batch = pa.concat_tables(batches, promote_options="permissive")
    writes = pc.is_in(batch[OP], pa.array([INSERT, UPDATE]))
    order = pa.table({"row": batch[ROW], "writes": writes})
    places = pc.sort_indices(order, [("row", "ascending"), ("writes", "ascending")])
    ordered = batch.take(places)
    if not pc.all(writes).as_py():
        keys = dict.fromkeys(key for each in tables for key in each.keys)
        is_last = pc.is_in(pa.arange(0, len(batch)), last_of_each(ordered.select([ROW, *keys])))
        ordered = ordered.filter(pc.or_(writes.take(places), is_last))
    agreed = tuple(pair for pair in tables[0].types if all(pair in each.types for each in tables))
    absent = tuple(dict.fromkeys(name for each in tables for name in each.absent))
    odd = tuple(dict.fromkeys(name for each in tables for name in each.odd))
    return with_table(ordered, tables[0].but(types=agreed, absent=absent, odd=odd))


def require_no_tombstones(
    batch: Batch, config: DestinationConfig, configs: Mapping[str, StageConfig]
) -> None:
    """A destination that cannot tell one from a record would write NULLs, also over a row with its key."""
    if OP not in batch.column_names or table_of(batch) or config.takes_tombstones():
        return
    unstated = [
        name
        for name, each in configs.items()
        if isinstance(each, OriginConfig) and each.has_unstated_tombstones()
    ]
    if unstated and OP not in metadata_asked(config) and pc.any(pc.equal(batch[OP], DELETE)).as_py():
        raise StageError(
            f"a message without a value would be written as a record of NULLs. To leave such messages out, "
            f"set tombstones: Skip on '{unstated[0]}'. To write them so, state tombstones: Keep there",
            reason="BadRecord",
        )


def for_destination(batch: Batch, config: DestinationConfig) -> Batch:
    """A value that the log left out must not pass for NULL: the destination keeps it, or names it."""
    table, names_them = table_of(batch), UNCHANGED in metadata_asked(config)
    if not (table and table.absent):
        nothing = pa.scalar([], _NAMES)
        return batch.append_column(UNCHANGED, pa.repeat(nothing, batch.num_rows)) if names_them else batch
    writes, flow = pc.is_in(batch[OP], pa.array([INSERT, UPDATE])), config.column_flow()
    may_lack = names_them or config.upserts(table) or (flow and not flow.keeps_others)
    needed = [name for name in table.absent if not may_lack or (flow and fields_named(name, flow.used))]
    if needed and pc.any(writes).as_py():
        can_name = "include_metadata" in type(config).model_fields and not may_lack
        raise _not_in_log(needed[0], table, can_name=can_name)
    # A stage may have made something of the NULL that stands for such a value.
    batch = with_fields(batch, {name: pa.nulls(len(batch), batch[name].type) for name in table.absent})
    if not names_them:
        return batch
    lists = pa.array([[], [name for name in batch.column_names if name in table.absent]], _NAMES)
    return batch.append_column(UNCHANGED, lists.take(writes.cast(pa.int8())))


def _not_in_log(field: str, table: TableInfo, *, can_name: bool = False) -> StageError:
    full = "REPLICA IDENTITY FULL on the table"
    remedy = (
        f"Add {UNCHANGED} to includeMetadata, which names such fields. With {full}, the log has them all"
        if can_name
        else f"Set {full}, and then run `headrace reset --table {table.name}`"
    )
    return StageError(
        f"this stage needs '{field}', which the log of {table.name} left out of an update that did not "
        f"change it. {remedy}",
        reason="ValueNotInLog",
    )


def table_after(table: TableInfo, program: Program) -> TableInfo:
    """Follows keys, source types and absent fields through a stage."""
    for operation in program.operations:
        if isinstance(operation, Projection):
            table = _projected(table, operation)
        else:
            table = _evaluated(table, operation, decides_lane=operation.target in program.lanes.values())
    return table


def _projected(table: TableInfo, projection: Projection) -> TableInfo:
    renamed = {source: name for name, source in projection.fields.items()}
    lost = [key for key in table.keys if key not in renamed]
    if lost and table.changelog:
        raise StageError(
            f"changes to {table.name} cannot be applied without its key '{lost[0]}'", reason="KeyDropped"
        )
    return table.but(
        keys=() if lost else tuple(renamed[key] for key in table.keys),
        absent=tuple(renamed[name] for name in table.absent if name in renamed),
        odd=tuple(renamed[name] for name in table.odd if name in renamed),
        types=tuple((renamed[name], type_) for name, type_ in table.types if name in renamed),
        custom=tuple((renamed[name], type_) for name, type_ in table.custom if name in renamed),
    )


def _evaluated(table: TableInfo, operation: Evaluation, *, decides_lane: bool) -> TableInfo:
    target, reads = operation.target, set(operation.term.fields.values()) - METADATA
    unknown = reads.intersection(table.absent)
    if unknown and (target is None or decides_lane or unknown != reads):
        raise _not_in_log(min(unknown), table)
    if target is None:
        return table
    if table.changelog and target in table.keys and not reads <= set(table.keys):
        raise StageError(
            f"the key '{target}' may be computed only from keys: a delete has nothing else",
            reason="KeyChanged",
        )
    # What is made only of unchanged values is unchanged.
    stays_absent = bool(unknown) or (not reads and target in table.absent)
    return table.but(
        absent=(*(name for name in table.absent if name != target), *([target] if stays_absent else [])),
        odd=(*(name for name in table.odd if name != target), *([target] if reads & set(table.odd) else [])),
        types=tuple(pair for pair in table.types if pair[0] != target),
        relabelled=table.relabelled or target == TABLE,
    )


def require_no_updates(stage: str, table: TableInfo | None, configs: Mapping[str, StageConfig]) -> None:
    """Without a log, nothing tells an update from an insert, so some stages would count a row twice."""
    if not (table and table.revised_at):
        return
    config, origin = configs[stage], configs.get(table.origin)
    if distinct := operations_in(config, relational.Distinct):
        if not distinct[0].keys or fields_named(table.revised_at, distinct[0].keys):
            return
        effect = "be dropped as a duplicate of its earlier form"
        remedy = f"To pass updates on, add '{table.revised_at}' to its keys, or give the table"
    elif waits_for_watermark(config):
        # Where records go by the time of their last change, each change is an event.
        time = origin.event_time if isinstance(origin, OriginConfig) else None
        if time and time.field and fields_named(table.revised_at, [time.field]):
            return
        effect, remedy = "count beside its earlier form", "To count each row once, give the table"
    else:
        return
    raise StageError(
        f"{table.name} is read by the method Incremental, so a row that is updated would {effect}. {remedy} "
        "the method FullTable, and replace the output. If rows never change, or if that is what you mean, "
        f"state read: New on '{table.origin}'",
        reason="OnlyNewRecords",
    ).at(stage)
