"""Tries staged rows on a table that has demands of its own, in a transaction that is never committed."""

from collections import defaultdict

from headrace.stages.database.rows import DELETED_AT
from headrace.stages.database.segment import Segment
from headrace.stages.database.target import Existing
from headrace.stages.mysql.session import Session
from headrace.stages.mysql.write.applying import apply, clear


class Trial:
    def __init__(self, session: Session) -> None:
        self.session = session
        # By staging table. They can be deleted only once the transaction has let go of them.
        self.refused: dict[str, list[int]] = defaultdict(list)
        session.run("BEGIN")

    def begin(self, segment: Segment, table: Existing) -> None:
        if segment.clears:
            clear(self.session, _as_it_is(segment, table), table)

    def apply(self, segment: Segment, table: Existing, rows: range) -> dict[int, str]:
        tried = _as_it_is(segment, table)
        keeps_key = set(tried.keys) <= tried.columns.keys() and not table.is_rekeyed_by(tried.keys)
        if not (tried.columns and keeps_key):
            return {}
        reasons = dict(apply(self.session, tried, table, rows))
        self.refused[segment.staging] += reasons
        return reasons


def _as_it_is(segment: Segment, table: Existing) -> Segment:
    """DDL cannot be rolled back, so the trial goes without the columns that the commit will add or change."""
    columns = {name: type_ for name, type_ in segment.columns.items() if table.types.get(name) == type_}
    # The flag of an absent column is named by its place among them all.
    is_whole = list(columns) == list(segment.columns)[: len(columns)]
    return segment.but(
        columns=columns
        if is_whole
        else {name: each for name, each in columns.items() if name not in segment.absent},
        absent=segment.absent if is_whole else (),
        soft=segment.soft and DELETED_AT in columns,
    )
