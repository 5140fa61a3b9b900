"""Tries staged rows on a table that has demands of its own, in a transaction that is never committed."""

from collections import defaultdict

from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.applying import apply, clear
from headrace.stages.database.refusals import can_try, without_ddl
from headrace.stages.database.segment import Segment
from headrace.stages.database.target import Existing


class Trial:
    def __init__(self, session: Session) -> None:
        self.session = session
        # By staging table. They can be deleted only once the transaction has let go of them.
        self.refused: dict[str, list[int]] = defaultdict(list)
        session.run("BEGIN")

    def begin(self, segment: Segment, table: Existing) -> None:
        if segment.clears:
            clear(self.session, without_ddl(segment, table), table)

    def apply(self, segment: Segment, table: Existing, rows: range) -> dict[int, str]:
        tried = without_ddl(segment, table)
        if not can_try(tried, table):
            return {}
        reasons = dict(apply(self.session, tried, table, rows))
        self.refused[segment.staging] += reasons
        return reasons
