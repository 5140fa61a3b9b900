"""What a target has besides the replica: columns that the Pipeline hides, and rows marked as deleted."""

from collections.abc import Collection

from headrace.operations.verify.replicas import Replica
from headrace.plugin.hiding import hidden_by
from headrace.sql.fields import find_field
from headrace.stages.database.comparing import CannotJudgeError
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.write.target import unversioned
from headrace.stages.database.write_options import DELETED_AT
from headrace.stages.registry import config_of


def own_rows(replica: Replica, target: TableSource) -> str:
    """A condition for those of its scope that are not marked as deleted."""
    mark = _deletion_mark(replica, target)
    return _in_scope(replica, target) + (f" AND {mark} IS NULL" if mark else "")


def has_deleted_rows(replica: Replica, target: TableSource) -> bool:
    mark = _deletion_mark(replica, target)
    return bool(mark and _has_value(replica, target, mark))


def exposed_columns(
    replica: Replica, target: TableSource, written: Collection[str], unread: Collection[str]
) -> list[str]:
    """Those that the Pipeline drops or does not read, and that have values, also from before a retyping."""
    dropped = [each.name for stage in replica.path for each in hidden_by(config_of(stage)) if each.is_dropped]
    hidden = {
        name.lower() for name in (*dropped, *unread, *replica.entry.exclude_columns)
    } - replica.scope.keys()
    names = [
        name
        for name in target.types
        if hidden & {name.lower(), unversioned(name).lower()} and name not in written
    ]
    filled = replica.target.defaulted(replica.placement) if names else set()
    return [name for name in names if name not in filled and _has_value(replica, target, target.quote(name))]


def _has_value(replica: Replica, target: TableSource, column: str) -> bool:
    condition = f"{_in_scope(replica, target)} AND {column} IS NOT NULL"
    return bool(target.numbers(f"SELECT 1 FROM {target.relation} WHERE {condition} LIMIT 1"))


def _deletion_mark(replica: Replica, target: TableSource) -> str | None:
    column = find_field(DELETED_AT, target.types) if replica.write.deletes == "Soft" else None
    return column and target.quote(column)


def _in_scope(replica: Replica, target: TableSource) -> str:
    tests = ["TRUE"]
    for name, value in replica.scope.items():
        if not (column := find_field(name, [*target.types, *target.info.excluded])):
            raise CannotJudgeError(f"the target lacks the column '{name}' that tells its writers apart")
        tests.append(f"{target.quote(column)} = {replica.target.literal(value)}")
    return " AND ".join(tests)
