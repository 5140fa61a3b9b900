"""Whether the log can keep a copy of a table true. It is judged before the table is published."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.read.generated import Formula, formulas_of
from headrace.stages.connectors.postgres.read.meanings import Meanings
from headrace.stages.connectors.postgres.read.parts import Part, parts_of
from headrace.stages.connectors.postgres.read.row_security import rows_hidden
from headrace.stages.connectors.postgres.read.table import table_info
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read_options import SourceTable

FIRST_TO_LOG_GENERATED = 180000


@dataclass(frozen=True)
class LoggedTable:
    table: Table
    info: TableInfo
    # The table itself is among them.
    parts: list[Part]
    formulas: dict[str, Formula]
    meanings: Meanings

    @classmethod
    def of(cls, session: Session, table: Table, entry: SourceTable) -> "LoggedTable":
        relation = table.relation
        keys = entry.keys or table.log_keys or table.primary_key
        info = table_info(relation.name, entry, list(table.columns.values()), keys)
        read = dict(info.types)
        parts, formulas = parts_of(session, [relation.oid]), formulas_of(session, table, read)
        found = cls(table, info, parts, formulas, Meanings.of(session, table, read))
        if problem := next(found._problems(session.driver.info.server_version), None):
            raise problem
        return found

    @property
    def leaves(self) -> list[Part]:
        return [each for each in self.parts if each.has_rows]

    @property
    def can_publish_root(self) -> bool:
        """That publishes future partitions too. Of all identities, they inherit only the primary key."""
        table, key = self.table, self.table.primary_key
        return table.relation.kind != "p" or (set(key) == set(self.info.keys) and table.is_unique(key))

    @property
    def may_share_keys(self) -> bool:
        """Whether two rows can have one key inside a transaction, and the log tells them apart."""
        return not self.table.is_unique(self.info.keys) and all(each.is_full for each in self.leaves)

    def needs_in_log(self) -> Collection[str]:
        inputs = (name for each in self.formulas.values() for name in each.casts)
        return [*self.info.keys, *(name for name, _ in self.info.types if name not in self.formulas), *inputs]

    def _problems(self, version: int) -> Iterator[StageError]:
        table, name = self.table, self.info.name
        if not table.relation.readable:
            yield unfit(f"permission denied for {name}. Grant the role SELECT on it", "NotPermitted")
        if table.hides_rows:
            yield rows_hidden(name, can_accept=False)
        if table.has_heirs:
            yield unfit(
                f"other tables inherit from {name}, and its key does not tell their rows from its own. "
                "Give it the method FullTable or Incremental. Its children can be LogBased",
                "NotInLog",
            )
        for part in self.leaves:
            yield from self._part_problems(part)
        if not self.info.keys:
            yield unfit(f"{name} has no key. Give it a primary key, or set keys", "NoKey")
        for column, formula in self.formulas.items():
            if column in self.info.keys and version < FIRST_TO_LOG_GENERATED:
                message = f"the key of {name} has the generated column '{column}', which the log lacks"
                yield unfit(f"{message}. Give it other keys and REPLICA IDENTITY FULL", "NoKey")
            differs = len({each.expressions.get(column) for each in self.parts}) > 1
            if differs or not formula.casts.keys() <= table.columns.keys():
                message = f"the generated column '{column}' of {name} depends on where its row is stored"
                yield unfit(f"{message}. Put it in excludeColumns", "NotInLog")

    def _part_problems(self, part: Part) -> Iterator[StageError]:
        name, keys = self.info.name, self.info.keys
        is_root = part.oid == part.root
        if not part.is_logged:
            yield unfit(
                f"the log lacks the rows of {name if is_root else part.name}, which is no logged table. "
                f"Give {name} the method FullTable or Incremental",
                "NotInLog",
            )
        if part.is_full and part.virtual:
            yield unfit(
                f"publishing {name} would make its updates fail, as {part.name} has REPLICA IDENTITY FULL "
                f"and the virtual column '{part.virtual[0]}'. Give it a primary key that is not deferrable, "
                "and REPLICA IDENTITY DEFAULT",
                "NoKey",
            )
        if keys and (part.is_full or set(part.identity) == set(keys)):
            return
        full = f"run ALTER TABLE {part.name} REPLICA IDENTITY FULL"
        if not keys:
            advice = "Give it a primary key, or set keys" + (
                "" if part.is_full or part.identity else f" and {full}"
            )
        elif is_root:
            advice = f"Its key is deferrable, or is not its replica identity, so {full}"
        else:
            advice = f"Each partition has its own replica identity, so {full}, and likewise for the others"
        yield unfit(f"the log cannot tell the rows of {name} apart. {advice}", "NoKey")


def unfit(message: str, reason: str) -> StageError:
    """The database's owner may mend it at any time."""
    return StageError(message, reason=reason, retryable=True)
