"""What the checkpoint holds about the LogBased tables, and how events change it. No I/O."""

from typing import Literal, Self

from headrace.api.model import Model
from headrace.stages.connectors.mysql.binlog.position import LogPosition
from headrace.stages.connectors.mysql.binlog.statements import Effect


class TableProgress(Model):
    # Reload: the replica is to be emptied and filled. Fill: it has been emptied. Refresh: it has the right
    # rows, but not all the right values. The log is followed in all but the first: see `owes_changes`.
    needs: Literal["Reload", "Fill", "Refresh"] | None = "Reload"
    # The primary key of the last row that an interrupted Fill or Refresh delivered.
    mark: list[str] | None = None
    # During its Fill, the changes to rows after the mark are left out, as the copy has yet to read those.
    is_divided: bool = False
    keys: list[str] = []
    # The options columns and excludeColumns.
    selection: list[list[str]] = []
    # With excludeColumns: the columns that the last copy read.
    copied: list[str] = []
    resync: str | None = None
    # A replica keeps a dropped column, so one that is added later may meet stale values.
    lost_column: bool = False
    # An XA transaction is logged when it is prepared, and may yet be rolled back.
    uses_xa: bool = False
    # Another tool has kept the replica up to the stored position, and has not said by which keys.
    handed_over: bool = False
    # The Reload that it needs, or had last, is not its first.
    is_repeat: bool = False
    # Nobody asked for the Reload that it needs, so a history is owed the changes before it.
    owes_changes: bool = False
    # What lets foreign keys change its rows unlogged, and whether any of that has happened since its Reload.
    cascade_causes: list[str] = []
    has_cascaded: bool = False

    def is_followed(self, *, latest_only: bool) -> bool:
        return self.needs != "Reload" or (self.owes_changes and not latest_only)

    def after(self, effect: Effect) -> Self:
        if self.needs == "Reload":
            return self.but(mark=None)
        if effect == "Reload":
            return self.but(needs="Reload", mark=None, is_repeat=True, owes_changes=True)
        if effect == "DropColumn":
            return self.but(lost_column=True)
        if effect == "Refresh" or (effect == "AddColumn" and self.lost_column):
            return self.but(needs="Refresh", mark=None)
        return self

    def with_causes(self, causes: list[str]) -> Self:
        """The log that is yet to be read may be from the time of other foreign keys."""
        is_changed = causes != self.cascade_causes and not self.handed_over
        return self.but(cascade_causes=causes, has_cascaded=self.has_cascaded or is_changed)

    def configured(self, keys: list[str], selection: list[list[str]], resync: str | None) -> Self:
        now = self.but(keys=keys, selection=selection, resync=resync or self.resync, handed_over=False)
        if self.handed_over and now.resync == self.resync:
            return now
        if now.resync != self.resync:
            return now.after("Reload").but(owes_changes=False)
        if keys != self.keys:
            return now.after("Reload")
        return now if selection == self.selection else now.after("Refresh")


class Progress(Model):
    position: LogPosition | None = None
    # When reading began in this server's log, in milliseconds. `_hr_position` starts with it.
    era: int = 0
    tables: dict[str, TableProgress] = {}
