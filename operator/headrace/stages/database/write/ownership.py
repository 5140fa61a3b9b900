"""The one check that lets a segment be published: it may remove or overwrite only its own writer's rows.

A writer registers as an owner and then reads the others, so of two that start at once, at least one sees the
other. The check is made when a segment is begun, and again just before the checkpoint. Later would be too
late to refuse: the offsets have moved by then.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.api.model import digest
from headrace.plugin.config import OriginConfig
from headrace.plugin.context import Context
from headrace.sql.fields import find_field
from headrace.stages.database.owners import Owner, are_apart, collision
from headrace.stages.database.write.adoption import Adoption
from headrace.stages.database.write.columns import LastColumns
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.planning import Shape
from headrace.stages.database.write.segment import Commit, Segment, history_of
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write.writer_table import Entry, WriterTable
from headrace.stages.database.write_options import DatabaseWrite
from headrace.stages.registry import config_of

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class _Request:
    segment: Segment
    owner: Owner
    # Its rows are only those that follow what it wrote before.
    continues: bool
    is_changelog: bool


class Ownership:
    def __init__(self, config: DatabaseWrite, context: Context, dialect: Dialect) -> None:
        self._config = config
        self._context = context
        self._dialect = dialect
        self._writers = WriterTable(dialect)
        self._adoption = Adoption(config, context, dialect)
        self._last_columns = LastColumns(context, dialect)
        self._jobs = {context.owner, *map(context.owner_named, config.take_over_from)}
        self._staging = Commit.empty(context).prefix
        self._input_tag = _lasting_input(context)
        # Each target and source that this engine has written, and the requests since the last checkpoint.
        self._begun: set[tuple[str, str]] = set()
        self._admitted: list[_Request] = []
        self._is_started = False
        # Whether the database holds commits of this Job, which its destination says after setting up.
        self.has_committed = False

    def admit(self, segment: Segment, shape: Shape) -> Segment:
        """Registers the owner of a segment whose staging table exists, or refuses it."""
        with self._context.feeds.lock:
            self._start()
            request = self._request(segment, shape)
            self._judge_in_engine(request)
            notes = self._last_columns.notes(segment, shape)
            if not segment.clears and (segment.target, request.owner) in (
                (each.segment.target, each.owner) for each in self._admitted
            ):
                return segment.but(receipt=self._writers.receipt(notes))
            entries = self._writers.of_table(segment.target)
            own = next((each for each in entries if each.owner.but(shares=False) == request.owner), None)
            is_known = own and own.history == segment.history and segment.existed and not segment.clears
            if is_known and not self._rivals(request, entries):
                history: str | None = segment.history
            else:
                history = self._register(request, entries)
            if request.continues and history == segment.history:
                self._last_columns.require_none_dropped(segment, shape)
            self._admitted.append(request)
        is_first = (segment.target, segment.source) not in self._begun
        self._begun.add((segment.target, segment.source))
        if history == segment.history:
            return segment.but(receipt=self._writers.receipt(notes))
        receipt = self._writers.receipt([*notes, (segment.target, request.owner, segment.history)])
        # What was read anew must not lie beside rows from before, which a mask may have come too late for.
        return segment.but(receipt=receipt, purges=segment.clears and is_first)

    def confirm(self) -> None:
        """Before the checkpoint: tables may have gone, and other writers come, while rows were staged."""
        with self._context.feeds.lock:
            self._start()
            requests, self._admitted = self._admitted, []
            for segment in {each.segment.target: each.segment for each in requests}.values():
                if segment.existed and not self._dialect.has_table(segment.schema_name, segment.table):
                    raise _target_missing(segment, "was dropped during the run")
            for request in (each for each in requests if each.segment.clears):
                self._judge(request, self._writers.of_table(request.segment.target))

    def is_reset(self, shape: Shape) -> bool:
        """Whether a table that only this source fills has been asked for anew since its last commit."""
        if not (token := self._context.reset_tables.get(shape.segment.source)):
            return False
        with self._context.feeds.lock:
            self._start()
        owner, entries = shape.owner, self._writers.of_table(shape.segment.target)
        near = [each for each in entries if each.owner.overlaps(owner) and each.owner.state != "Lost"]
        is_alone = all(each.owner.reads_as(owner) for each in near)
        return is_alone and any(each.history and not each.history.endswith(f"/{token}") for each in near)

    def _start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._adoption.adopt(has_committed=self.has_committed)

    def _request(self, segment: Segment, shape: Shape) -> _Request:
        is_resumed = not self._context.feeds.resumed.isdisjoint(shape.owner.origins)
        goes_on = is_resumed or (segment.target, segment.source) in self._begun
        input_tag = self._input_tag if shape.owner.action == "Append" else ""
        owner = shape.owner.but(staging=self._staging, input_tag=input_tag)
        is_whole = segment.clears or shape.is_load
        return _Request(segment, owner, goes_on and not is_whole, shape.applies_changes)

    def _judge_in_engine(self, request: _Request) -> None:
        """Stages commit side by side, so it does not matter which of two came first."""
        segment = request.segment
        owner = request.owner.but(action="Replace") if segment.clears else request.owner
        database = self._config.database(
            {name: each.config for name, each in self._context.connections.items()}
        )
        others = self._context.feeds.owners.setdefault(f"{database.dataset('.')} {segment.target}", [])
        for other in others:
            if isinstance(other, Owner) and other.feed != owner.feed and owner.collides(other):
                raise StageError(collision(segment.name, owner, other), reason="TablesCollide")
        if owner not in others:
            others.append(owner)

    def _register(self, request: _Request, entries: Sequence[Entry]) -> str | None:
        """Returns the history of the owner's last commit."""
        segment, owner = request.segment, request.owner
        table = self._dialect.find(segment.schema_name, segment.table)
        if table is None:
            entries = self._mark_lost(request, entries)
        self._require_earlier_rows(request, entries)
        self._require_no_old_scope(request, entries)
        self._require_no_predecessor(request, entries)
        is_sorted = True
        if table and owner.scope:
            is_snapshot = request.is_changelog and segment.clears
            is_sorted = self._adoption.extend_scope(segment, owner, table, is_snapshot=is_snapshot)
            table = self._dialect.find(segment.schema_name, segment.table)
            entries = self._writers.of_table(segment.target)
        self._judge(request, entries)
        if not is_sorted:
            raise StageError(
                f"{segment.name} has rows from before the scope, and nothing says whose they are. Fill in "
                f"their {' and '.join(owner.scope)}, or drop the table and reset the Jobs that write it",
                reason="TablesCollide",
                retryable=True,
            )
        earlier = [each for each in entries if each.owner.job in self._jobs and each.owner.overlaps(owner)]
        owner = owner.but(shares=table is not None and self._shares(request, table, entries, earlier))
        replaced = [each for each in earlier if self._replaces(request, each.owner)]
        kept = (each for each in replaced if each.owner.reads_as(owner) and each.owner.state != "Lost")
        history = next((each.history for each in kept), None)
        if [each.owner for each in replaced] != [owner]:
            self._writers.add(segment.target, owner, history, replaced)
            self._withdraw_if_late(request, {each.id for each in entries})
        return history

    def _withdraw_if_late(self, request: _Request, seen: set[str]) -> None:
        entries = self._writers.of_table(request.segment.target)
        new = [each for each in entries if each.id not in seen]
        try:
            self._judge(request, new)
        except StageError:
            self._writers.remove(
                each for each in new if each.owner.feed == request.owner.feed and not each.history
            )
            raise

    def _mark_lost(self, request: _Request, entries: Sequence[Entry]) -> list[Entry]:
        """The table is about to be made anew, which must not hide from its other writers that it was gone."""
        gone = [each for each in entries if each.history is not None and each.owner.state != "Lost"]
        if any(self._misses(request, each) for each in gone):
            raise _target_missing(request.segment, "has been dropped since this Job last wrote it")
        for entry in gone:
            self._writers.change(entry, state="Lost")
        return self._writers.of_table(request.segment.target) if gone else list(entries)

    def _require_earlier_rows(self, request: _Request, entries: Sequence[Entry]) -> None:
        segment, owner = request.segment, request.owner
        earlier = [each.owner for each in entries if self._misses(request, each, in_any_scope=True)]
        if any(each.state == "Lost" and each.overlaps(owner) for each in earlier):
            raise _target_missing(
                segment, "was dropped and made anew since this Job last wrote it", is_back=True
            )
        is_new = not any(each.overlaps(owner) for each in earlier)
        if is_new and segment.keys and owner.source and not self._adoption.is_dated(owner.scope):
            for other in (each for each in earlier if not self._adoption.is_current(segment.target, each)):
                before = ", ".join(f"{name} {value}" for name, value in other.scope.items())
                raise StageError(
                    f"the earlier rows of {segment.name} have the scope {before}, and the new scope would "
                    f"get only the changes. Put the scope back, or delete those rows and run "
                    f"`{segment.reset_command}`",
                    reason="ScopeChanged",
                )

    def _require_no_old_scope(self, request: _Request, entries: Sequence[Entry]) -> None:
        """After an edit of a scope's value, rows would be there under both, and the old ones never change."""
        segment, owner, context = request.segment, request.owner, self._context
        is_own_run = not context.ephemeral and context.owner_named(context.job) == context.owner
        if not (is_own_run and (segment.keys or segment.clears)):
            return
        left = [
            each
            for each in entries
            if each.history is not None
            and each.owner.state == "Writing"
            and each.owner.reads_as(owner)
            and are_apart(each.owner.scope, self._undated(owner.scope))
            and not self._adoption.is_current(segment.target, each.owner)
            and self._has_rows(segment, each.owner.scope)
        ]
        token = f"{owner.stage}:{digest(sorted(self._undated(owner.scope).items()))[-8:]}"
        if left and token not in context.consents:
            before = ", ".join(f"{name} {value}" for name, value in left[0].owner.scope.items())
            raise StageError(
                f"this Job wrote rows of {segment.name} with the scope {before}, and they would stay beside "
                "those of the new one. Put the scope back, or delete those rows. To keep them as they are, "
                f"add '{token}' to the Job's discardOffsets",
                reason="ScopeChanged",
                retryable=True,
            )
        for entry in left:
            self._writers.change(entry, state="Left")

    def _undated(self, scope: dict[str, str]) -> dict[str, str]:
        """Each date is meant to keep its own rows."""
        return {
            name: value
            for name, value in scope.items()
            if not (self._adoption.is_dated({name: value}) or _DATE.match(value))
        }

    def _require_no_predecessor(self, request: _Request, entries: Sequence[Entry]) -> None:
        """A Job that was renamed has no offsets, and only the owners can tell of its earlier name."""
        segment, owner = request.segment, request.owner
        if self._config.mode or request.continues or segment.clears or self._context.ephemeral:
            return
        for other in (each.owner for each in entries if each.history is not None):
            is_same = owner.input_tag and (other.input_tag, other.source) == (owner.input_tag, owner.source)
            is_there = other.job != owner.job and other.state != "Lost" and other.overlaps(owner)
            if is_same and is_there and self._has_rows(segment, other.scope):
                job = other.job_name(owner)
                raise StageError(
                    f"the Job '{job}' has appended the same input to {segment.name}, and this Job would "
                    f"append it again. If this is that Job, name it '{job}' again; or hold it, and give it "
                    f"the result of `headrace offsets export {job}` with `headrace offsets import`. If the "
                    "two pick different records, or to keep every copy, state mode: Append",
                    reason="RepeatedRecords",
                )

    def _misses(self, request: _Request, entry: Entry, *, in_any_scope: bool = False) -> bool:
        """Whether the request builds on the rows of that entry."""
        is_same = entry.owner.reads_as(request.owner) and entry.history == request.segment.history
        return request.continues and is_same and (in_any_scope or entry.owner.overlaps(request.owner))

    def _rivals(self, request: _Request, entries: Sequence[Entry]) -> list[Entry]:
        """The owners that it would harm. One of its own Job counts while another source still feeds it."""
        owner, segment = request.owner, request.segment

        def counts(other: Owner) -> bool:
            if other.job != owner.job:
                return other.job not in self._jobs
            return not other.reads_as(owner) and self._adoption.is_current(segment.target, other)

        writing = (each for each in entries if each.owner.state == "Writing")
        return [
            each for each in writing if owner.harms(each.owner, clears=segment.clears) and counts(each.owner)
        ]

    def _judge(self, request: _Request, entries: Sequence[Entry]) -> None:
        segment, owner = request.segment, request.owner
        for rival in self._rivals(request, entries):
            # In this order, since a commit turns staged rows into the table's.
            is_staging = bool(rival.owner.staging) and self._dialect.is_staging(rival.owner.staging)
            if is_staging or self._has_rows(segment, rival.owner.scope):
                message = collision(segment.name, owner, rival.owner)
                raise StageError(message, reason="TablesCollide", retryable=True)
            self._writers.remove([rival])

    def _shares(
        self, request: _Request, table: ExistingTable, entries: Sequence[Entry], earlier: Sequence[Entry]
    ) -> bool:
        """Whether rows of unknown origin will stay among the owner's. Refuses to remove them unasked."""
        segment, owner = request.segment, request.owner
        maker = table.maker if not entries and not owner.scope else None
        # Its owners are kept in another staging schema, or have been dropped.
        if maker and maker not in self._jobs:
            other = Owner(job=maker, stage="", action="Merge")
            if owner.harms(other, clears=segment.clears) and self._has_rows(segment, {}):
                raise StageError(
                    collision(segment.name, owner, other), reason="TablesCollide", retryable=True
                )
        known = [each.owner for each in earlier if each.owner.state != "Lost" and each.history is not None]
        is_handed_over = request.is_changelog and request.continues and not earlier
        is_all_ours = table.is_own or is_handed_over or (known and not any(each.shares for each in known))
        if not segment.clears and any(each.owner.shares for each in earlier):
            return True
        # The table has been looked at for this checkpoint, and a dry run may have locked it since.
        is_seen = any(
            (each.segment.target, each.owner.scope) == (segment.target, owner.scope)
            for each in self._admitted
        )
        if is_seen and not any(each.owner.shares for each in earlier):
            return False
        # Appending needs no right to read the table.
        if not (segment.clears or segment.keys or owner.scope):
            return not is_all_ours
        # A scope whose value its column cannot hold must fail here, and not in the commit.
        if (is_all_ours and not owner.scope) or not self._has_rows(segment, owner.scope) or is_all_ours:
            return False
        if segment.clears and self._config.mode != "Replace":
            replace = "empty the table" if request.is_changelog or self._config.mode else "set mode: Replace"
            raise StageError(
                f"{segment.name} has rows that this Job did not write, and the load would delete them. To "
                f"replace them, {replace}. To keep them, give the stage a scope",
                reason="TablesCollide",
                retryable=True,
            )
        return not segment.clears

    def _replaces(self, request: _Request, other: Owner) -> bool:
        owner = request.owner
        if other.job != owner.job or other.feed == owner.feed:
            return True
        if self._adoption.is_current(request.segment.target, other) and other.stage != owner.stage:
            return False
        return request.segment.clears or (other.reads_as(owner) and other.scope == owner.scope)

    def _has_rows(self, segment: Segment, scope: dict[str, str]) -> bool:
        table = self._dialect.find(segment.schema_name, segment.table)
        columns = {
            find_field(name, list(table.types) if table else []): value for name, value in scope.items()
        }
        if table is None or None in columns:
            return False
        within = self._dialect.statements.within({name: value for name, value in columns.items() if name})
        return has_row(self._dialect, segment.target, within)


def _lasting_input(context: Context) -> str:
    """Empty unless the origins are files or tables, which give a new Job the same records again."""
    feeds = context.feeds
    origins = (config_of(feeds.stages[name]) for name in feeds.origins.get(context.stage, ()))
    is_lasting = all(isinstance(each, OriginConfig) and each.reads_data_at_rest() for each in origins)
    return feeds.input_tag(context.stage) if is_lasting else ""


def _target_missing(segment: Segment, what: str, *, is_back: bool = False) -> StageError:
    advice = "" if is_back else ". To go on with only the new rows, create the table yourself"
    return StageError(
        f"{segment.name} {what}, so it would lack its earlier rows. To fill it again, run "
        f"`{segment.reset_command}`{advice}",
        reason="TargetMissing",
        retryable=True,
    )


def require_target(segments: Sequence[Segment], context: Context, dialect: Dialect) -> None:
    """In a commit: no table is to come back with only the rows of one checkpoint, unless a reset follows."""
    # The first for each table.
    for segment in {each.target: each for each in reversed(segments)}.values():
        builds_on_rows = segment.existed and not segment.clears
        if (
            builds_on_rows
            and segment.history == history_of(context, segment.source)
            and not dialect.has_table(segment.schema_name, segment.table)
        ):
            raise _target_missing(segment, "was dropped during the run")
