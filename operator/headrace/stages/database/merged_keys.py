"""Finds keys that a source tells apart and a target's collation does not, such as `a` and `A`."""

from collections.abc import Sequence

from headrace.api.errors import StageError
from headrace.stages.database.dialect import Dialect
from headrace.stages.database.latest import REMOVES, SEQUENCE
from headrace.stages.database.segment import Segment

# More than a staging table has rows, so that one number orders the changes of several.
_SEGMENT_ROOM = 2**40


def loose_keys(segment: Segment) -> list[str]:
    """MySQL's dialect names a column's collation unless it is the exact one."""
    types = {key: segment.columns.get(key, "") for key in segment.keys}
    return [key for key, type_ in types.items() if " COLLATE " in type_ or type_.endswith("citext")]


def require_no_merged_keys(dialect: Dialect, segments: Sequence[Segment], *, with_published: bool) -> None:
    """Of one table's segments, in their order. A key may change its case, so only those that remain count."""
    sql, first = dialect.statements, segments[0]
    names = [sql.quote(key) for key in first.keys]
    keys, removes = ", ".join(names), sql.quote(REMOVES)
    changes = [
        f"SELECT {keys}, {number * _SEGMENT_ROOM} + {sql.quote(SEQUENCE)} AS hr_order, "
        f"CASE WHEN {removes} IS NULL THEN 1 ELSE 0 END AS hr_stays FROM {each.staged} p"
        for number, each in enumerate(segments)
    ]
    if with_published:
        theirs = ", ".join(f"t.{name}" for name in names)
        match = " AND ".join(f"t.{name} = p.{name}" for name in names)
        changes += [
            f"SELECT {theirs}, -1, 1 FROM {each.staged} p JOIN {each.target} t ON {match}"
            for each in segments
        ]
    loose = loose_keys(first)
    spellings = ", ".join(f"CAST({sql.quote(key)} AS {sql.text})" for key in loose)
    remaining = (
        f"SELECT {keys} FROM ({' UNION ALL '.join(changes)}) c GROUP BY {keys}, {spellings} "
        "HAVING max(CASE WHEN hr_stays = 1 THEN hr_order END) = max(hr_order)"
    )
    if dialect.rows(f"SELECT 1 FROM ({remaining}) r GROUP BY {keys} HAVING count(*) > 1 LIMIT 1"):
        raise StageError(
            f"{first.name} takes different keys for one, as it ignores case, accents or last spaces in "
            f"({', '.join(loose)}), so a row would overwrite another. Make that column compare exactly: "
            "with the collation utf8mb4_0900_bin in MySQL, utf8mb4_nopad_bin in MariaDB, or as text in "
            "PostgreSQL",
            reason="KeyNotUnique",
            retryable=True,
        )
