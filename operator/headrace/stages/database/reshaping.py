"""After a load has replaced the rows of a table that Headrace made: which of its columns are left over."""

import re
from collections.abc import Iterable

from headrace.stages.database.dialect import Dialect, has_row
from headrace.stages.database.drift import is_versioned
from headrace.stages.database.segment import Segment


def stale_columns(dialect: Dialect, segment: Segment) -> list[str]:
    """Those that the load lacks, and in which no row has a value."""
    table = dialect.find(segment.schema_name, segment.table) if segment.keeps else None
    if table is None or not table.is_own:
        return []
    # Headrace makes no column with a default, so someone else has added that one.
    kept = {
        name.lower() for name in (*segment.keeps, *table.primary_key, *table.has_default, *table.generated)
    }
    # Another scope's writer may be about to fill any column but one that was set aside.
    stale = (
        name for name in table.types if name.lower() not in kept and (is_versioned(name) or not segment.scope)
    )
    quote = dialect.statements.quote
    return [name for name in stale if not has_row(dialect, segment.target, f"{quote(name)} IS NOT NULL")]


def is_in_view(table: str, column: str, views: Iterable[str]) -> bool:
    """For a database that would let a column go although a view needs it. `views` are their definitions."""

    def names(view: str, name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", view, re.IGNORECASE))

    return any(names(view, table) and (names(view, column) or "*" in view) for view in views)
