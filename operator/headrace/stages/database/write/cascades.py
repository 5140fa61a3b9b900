"""Keeps the emptying of a table from removing rows of others, through foreign keys that cascade."""

from collections.abc import Sequence

from headrace.api.errors import StageError
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.planning import Shape
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.target import ExistingTable


def without_cascades(dialect: Dialect, segments: Sequence[Segment], shapes: Sequence[Shape]) -> list[Segment]:
    """One commit's segments. A load that other tables refer to deletes only the rows that it lacks."""
    result = list(segments)
    for index, (segment, shape) in enumerate(zip(segments, shapes, strict=True)):
        if not (segment.empties and segment.existed and (child := _harmed_table(dialect, segments, index))):
            continue
        table = dialect.find(segment.schema_name, segment.table)
        is_whole = not shape.applies_changes and sum(each.place == shape.place for each in shapes) == 1
        if not (table and is_whole and _can_update(dialect, segment, table)):
            raise StageError(
                f"emptying {segment.name} would delete or change rows of {child} too, through a foreign key. "
                "Drop its ON DELETE action, or empty that table first",
                reason="DeleteCascades",
                retryable=True,
            )
        kept = {*segment.columns, *table.has_default, *table.generated, *table.not_null}
        blanks = tuple(name for name in table.types if name not in kept)
        result[index] = segment.but(spares=True, blanks=blanks, has_updates=True)
    return result


def blocked_by_foreign_key(segment: Segment, cause: str) -> StageError:
    return StageError(
        f"{segment.name} cannot be emptied for a load while rows of another table refer to it: {cause}. "
        "Drop that foreign key",
        reason="DeleteRefused",
        retryable=True,
    )


def _harmed_table(dialect: Dialect, segments: Sequence[Segment], index: int) -> str | None:
    """A table that refers to the one which is emptied, has rows by then, and is not emptied afterwards."""
    segment = segments[index]
    for schema, name in dialect.cascades(segment.schema_name, segment.table):
        child = dialect.quote(schema, name)
        if any(each.target == child and each.empties for each in segments[index:]):
            continue
        before = [each for each in segments[:index] if each.target == child]
        is_empty = (
            (before[-1].empties and not before[-1].rows) if before else not has_row(dialect, child, "TRUE")
        )
        if not is_empty and has_row(dialect, segment.target, "TRUE"):
            return f"{schema}.{name}"
    return None


def _can_update(dialect: Dialect, segment: Segment, table: ExistingTable) -> bool:
    """With another unique index, rows that swap their values could not be updated one by one."""
    changes = table.drift(segment.columns, segment.keys, dialect.widest)
    has_types = all(each.action in ("Add", "Widen") for each in changes)
    return bool(segment.keys) and has_types and set(table.unique) == {frozenset(segment.keys)}
