"""Keeps the record of what each destination has written, and refuses to go on from offsets without it."""

import hashlib
import hmac
import time
from collections.abc import Iterator, Mapping, Sequence

from headrace.api.checkpoint import CheckpointSpec, Delivery
from headrace.api.errors import StageError
from headrace.api.model import digest
from headrace.api.wording import did_you_mean
from headrace.edits.history import History, Tables, Written, delivery_of, pack_tables
from headrace.edits.outline import Outline, upstream
from headrace.edits.replicas import keeping, reload_stall
from headrace.edits.stalls import quoted
from headrace.engines.standard.branches import is_filtered
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.stage_factory import StageFactory
from headrace.plugin.config import DestinationConfig
from headrace.plugin.destination import Contents
from headrace.plugin.tables import TableInfo
from headrace.sql.covers import Strength
from headrace.stages.registry import connection_type

# An output is looked at after this long, and then ever more seldom.
_FIRST_LOOK_SECONDS = 2
_MOST_PLACES_LEFT = 8


class Deliveries:
    def __init__(
        self, factory: StageFactory, grant: CheckpointSpec, history: History, *, has_output: bool
    ) -> None:
        self._factory = factory
        self._grant = grant
        self._history = history
        self._delivery = delivery_of(history.plan, grant.epoch).but(job_uid=grant.job_uid)
        self._tables: Tables = {stage: dict(each) for stage, each in history.tables.items()}
        self._packed: Tables = {}
        self._places: dict[tuple[str, str], str] = {}
        self._writers: Sequence[DestinationWriter] | None = None
        self._started = time.monotonic()
        self._next_look: float = _FIRST_LOOK_SECONDS
        self._is_unrecorded = has_output and history.latest is None
        # A reset of all offsets replaces no table by itself, so a stale one gets a token of its own.
        self._marks: dict[tuple[str, str], str] = {}
        self._rekeyed = {stage: self._hashed_otherwise(stage) for stage in history.tables}
        outdated = (*history.stale_replicas.values(), *self._rekeyed.values())
        stale = (table for each in outdated for table in each if table)
        of_reset = dict.fromkeys(stale if history.is_reset else (), factory.feeds.reset_token)
        self._tokens = history.renewals | history.new_table_resets | of_reset

    @property
    def reset_tables(self) -> dict[str, str]:
        """What the stages are to go by."""
        return self._history.after_resets(self._tokens)[0]

    def begin(self, writers: Sequence[DestinationWriter]) -> None:
        """Before any record moves."""
        self._writers = writers
        for warning in (*self._history.warnings(), *self._history.unread_warnings()):
            self._factory.warn(warning)
        for writer in writers:
            name = writer.stage.name
            if self._is_unrecorded:
                self._tables[name] = {"": Written(is_assumed=True)}
            stale = self._history.stale_replicas.get(name, {})
            if None in stale and _contents(writer, "") not in ("Gone", "Empty"):
                stall = self._history.reload_stall(name, stale)
                raise StageError(stall.message, reason=stall.reason)
            self._refuse_repeats(writer)
            self._require_same_keys(name)
            if self._history.is_reset:
                self._tables[name] = {key: each.but(is_assumed=True) for key, each in self._own(name).items()}
            elif self._history.latest and self._factory.feeds.origins[name] & self._factory.feeds.resumed:
                self._require_target(writer)

    def record(self, *, ended: bool) -> Delivery | None:
        """For a checkpoint that covers all that the destinations have been given."""
        # No stage was opened, or the plan is of an earlier release and does not identify its stages.
        if self._writers is None or not all(each.digest for each in self._history.plan.stages):
            return self._history.latest
        if (age := time.monotonic() - self._started) > self._next_look:
            self._next_look = 2 * age
            for writer in self._writers:
                self._note_sweeping(writer)
        for writer in self._writers:
            self._note_written(writer)
        if self._tables != self._packed or not self._delivery.tables:
            self._packed = {stage: dict(each) for stage, each in self._tables.items()}
            self._delivery = self._delivery.but(tables=pack_tables(self._tables))
        tokens, spent = self._history.after_resets(self._accepted_tokens(ended=ended))
        return self._delivery.but(reset_tables=tokens, spent_tokens=spent)

    def has_added_to(self, writer: DestinationWriter) -> bool:
        """Whether a destination's output is still what it built up run by run, without replacing it."""
        name = writer.stage.name
        return self._history.was_adding(name) and any(
            written.place in ("", self._place(name, table))
            and _contents(writer, table) not in ("Gone", "Empty")
            for table, written in self._history.tables.get(name, {}).items()
        )

    def _own(self, stage: str) -> dict[str, Written]:
        return self._tables.setdefault(stage, {})

    def _note_written(self, writer: DestinationWriter) -> None:
        own = self._own(writer.stage.name)
        if "" in own and own[""].is_assumed and (tables := self._announced(writer.stage.name)):
            own |= dict.fromkeys(tables - own.keys(), own.pop(""))
        for table, (has_keys, columns) in writer.take_written().items():
            known = own.get(table, Written())
            names = sorted(each for each in {*columns, *(known.columns or ())} if not each.startswith("_hr_"))
            place = self._place(writer.stage.name, table)
            left = [each for each in (*known.left, known.place) if each not in ("", place)]
            own[table] = known.but(
                columns=names,
                has_keys=has_keys,
                place=place,
                left=left[-_MOST_PLACES_LEFT:],
                key_mark=self._key_mark(writer.stage.name, table),
                is_assumed=False,
            )
        for table in own.keys() & writer.leaves_rows.keys():
            own[table] = own[table].but(has_rows=writer.leaves_rows[table])

    def _key_mark(self, stage: str, table: str) -> str:
        if (stage, table) not in self._marks:
            self._marks[stage, table] = table and _mark_of_keys(
                self._factory, self._history.outline, stage, table
            )
        return self._marks[stage, table]

    def _hashed_otherwise(self, stage: str) -> list[str]:
        """The replicas whose rows have hashes by a key that has been replaced."""
        return [
            table
            for table, written in sorted(self._history.tables[stage].items())
            if written.key_mark
            and keeping(self._history.outline, stage, table, has_keys=written.has_keys) == "Replica"
            and (mark := self._key_mark(stage, table))
            and not set(written.key_mark.split()) <= set(mark.split())
        ]

    def _require_same_keys(self, stage: str) -> None:
        own, plan = self._own(stage), self._history.plan
        marks = {table: self._key_mark(stage, table) for table in self._rekeyed.get(stage, ())}
        waiting = [table for table in marks if not self._is_coming(table)]
        token = f"{stage}:{digest([[own[table].key_mark, marks[table]] for table in waiting])[-8:]}"
        if waiting and token not in plan.discard_offsets:
            stale: dict[str | None, set[str]] = {table: set() for table in waiting}
            stall = reload_stall(plan.job, stage, stale, token, edit="the mask's new key")
            raise StageError(stall.message, reason=stall.reason)
        own |= {table: own[table].but(key_mark=mark) for table, mark in marks.items()}

    def _announced(self, stage: str) -> frozenset[str]:
        origins = self._factory.feeds.origins[stage]
        return frozenset(name for origin in origins for name in self._factory.catalog.tables_of(origin) or ())

    def _refuse_repeats(self, writer: DestinationWriter) -> None:
        """A table that is read again from its start must not be appended to its own earlier rows."""
        name, plan = writer.stage.name, self._history.plan
        repeated = sorted(
            table
            for table, written in self._own(name).items()
            if table
            and self._is_appended_again(name, table, written)
            and written.place in ("", self._place(name, table))
            and _contents(writer, table) not in ("Gone", "Empty")
        )
        tokens = [self._tokens.get(table) for table in repeated]
        token = f"{name}:{digest([repeated, tokens, self._grant.reset.epoch])[-8:]}"
        if repeated and token not in plan.discard_offsets:
            raise StageError(
                f"after the reset, '{name}' would append the rows of {quoted(set(repeated))} to those that "
                "it has written before. Empty or drop its table, and the Job goes on. To append them to "
                f"whatever that holds, add '{token}' to the Job's discardOffsets",
                reason="RepeatedRecords",
                retryable=True,
            )

    def _is_appended_again(self, stage: str, table: str, written: Written) -> bool:
        if not self._history.reloads(table):
            return False
        from headrace.stages.database.read_options import DatabaseRead
        from headrace.stages.database.write_options import DatabaseWrite

        outline = self._history.outline
        config, origins = (
            outline[stage].config,
            (outline[each].config for each in self._factory.feeds.origins[stage]),
        )
        if not isinstance(config, DatabaseWrite) or not any(
            isinstance(each, DatabaseRead) and each.method_of(table) == "Incremental" for each in origins
        ):
            return False
        mode = config.write_mode(TableInfo(name=table, keys=("key",) * written.has_keys))
        # The reset of a single table is a load, which replaces it.
        is_load = not self._history.is_reset or self._tokens.get(table) == self._factory.feeds.reset_token
        return mode == "Append" or (mode == "Unstated" and not is_load)

    def _require_target(self, writer: DestinationWriter) -> None:
        stage, earlier, last = writer.stage, self._history.earlier(writer.stage.name), self._history.latest
        if earlier and earlier.digest == stage.digest and earlier.config != stage.config:
            # Each run writes to a place of its own.
            return
        is_new_job = last is not None and last.job_uid not in (None, self._grant.job_uid)
        own, missing = self._own(stage.name), set()
        is_incomplete = earlier is None
        tables = own if earlier else dict(self._of_siblings(stage.name))
        if earlier is None:
            # Whatever a new replica's table holds, it lacks the changes that the others were given.
            outline, keyed = self._history.outline, (name for name, each in tables.items() if each.has_keys)
            replicas = (
                name for name in keyed if keeping(outline, stage.name, name, has_keys=True) == "Replica"
            )
            missing = {name for name in replicas if not (tables[name].is_assumed or self._is_coming(name))}
        for table, written, kind in self._lacking(writer, tables):
            is_moved = written.place != self._place(stage.name, table)
            is_emptied = written.has_keys and written.has_rows
            if (
                kind == "Gone"
                or (kind == "Replica" and (is_moved or is_emptied))
                or (is_new_job and not is_moved)
            ):
                missing.add(table)
            elif is_moved:
                is_incomplete = True
                own.pop(table, None)
            elif kind == "History":
                own[table] = written.but(is_swept=True)
        missing |= {table for table, written in own.items() if self._has_returned(stage.name, table, written)}
        if missing:
            self._refuse_unless_agreed(stage.name, missing)
        elif is_incomplete:
            self._factory.warn(
                f"'{stage.name}' writes to a new place, and gets only what is read from now on. "
                f"To give it the earlier records too, change the Job's resetToken{self._repeats(stage.name)}"
            )

    def _repeats(self, stage: str) -> str:
        """What a reset for the sake of one destination would do to the others, as a sentence to append."""
        outline, origins = self._history.outline, self._factory.feeds.origins
        appending = {
            other
            for other, tables in self._history.tables.items()
            if other != stage and origins.get(other)
            for table, each in tables.items()
            if keeping(outline, other, table or None, has_keys=each.has_keys) == "History"
        }
        if not appending:
            return ""
        return (
            f". What is read again also goes to {quoted(appending)} again, so first remove the earlier "
            f"output there, or instead move '{stage}' to a Job of its own"
        )

    def _has_returned(self, stage: str, table: str, written: Written) -> bool:
        """Whether a replica is to go on in a table that it has left, as after a revert."""
        return (
            bool(written.left)
            and not (written.is_assumed or self._is_coming(table))
            and self._place(stage, table) in written.left
            and keeping(self._history.outline, stage, table or None, has_keys=written.has_keys) == "Replica"
        )

    def _lacking(
        self, writer: DestinationWriter, tables: Mapping[str, Written]
    ) -> list[tuple[str, Written, str]]:
        """Those whose target has nothing, each with how it keeps rows. Gone is a replica without a table."""
        name, found = writer.stage.name, list[tuple[str, Written, str]]()
        seen: dict[str, Contents | None] = {}
        for table, written in tables.items():
            kind = keeping(self._history.outline, name, table or None, has_keys=written.has_keys)
            place = self._place(name, table)
            is_coming = self._is_coming(table) or (table and kind == "Replaced")
            if written.is_assumed or is_coming or (written.is_swept and written.place == place):
                continue
            if place not in seen:
                seen[place] = _contents(writer, table)
            if seen[place] in ("Gone", "Empty"):
                found.append((table, written, "Gone" if (kind, seen[place]) == ("Replica", "Gone") else kind))
        return found

    def _is_coming(self, table: str) -> bool:
        return self._history.reloads(table) or table in self._history.renewals

    def _place(self, stage: str, table: str) -> str:
        if (stage, table) not in self._places:
            config, specs = self._history.outline[stage].config, self._history.plan.connections
            assert isinstance(config, DestinationConfig)
            used = {
                name: connection_type(specs[name].type).model_validate(specs[name].config)
                for name in config.connections()
            }
            datasets = config.datasets_fed(used, [table or None])
            self._places[stage, table] = digest(sorted(each.id for each in datasets))[-8:]
        return self._places[stage, table]

    def _of_siblings(self, stage: str) -> Iterator[tuple[str, Written]]:
        """What a new destination would have got, where that can be told from what the others did."""
        origins = self._factory.feeds.origins
        if not any(is_filtered(self._factory.stages, each) for each in origins[stage]):
            for other, tables in self._history.tables.items():
                if origins.get(other) == origins[stage]:
                    yield from ((name, each.but(place="")) for name, each in tables.items() if name)

    def _refuse_unless_agreed(self, stage: str, missing: set[str]) -> None:
        grant, plan = self._grant, self._history.plan
        place = self._history.outline[stage].digest
        token = f"{stage}:{digest([sorted(missing), place, grant.job_uid, grant.reset.epoch])[-8:]}"
        if token in plan.discard_offsets:
            own = self._own(stage)
            for name in missing & own.keys():
                written = own.pop(name)
                # The place that it leaves is not forgotten.
                if written.place not in ("", self._place(stage, name)):
                    own[name] = written.but(is_assumed=True)
            return
        options = "".join(f" --table {each}" for each in sorted(missing))
        options = "" if "" in missing or len(options) > 300 else options
        what = "what the Job has read" if "" in missing else f"the rows of {quoted(missing)}"
        raise StageError(
            f"the Job would go on from its offsets, but the target of '{stage}' is new, gone, empty or "
            f"behind, and lacks {what}. To read that again, run `headrace reset {plan.job}{options}`, or "
            f"change the Job's {'resetTables' if options else 'resetToken'}{self._repeats(stage)}. "
            f"To go on with only what is new, add '{token}' to its discardOffsets",
            reason="TargetMissing",
        )

    def _note_sweeping(self, writer: DestinationWriter) -> None:
        """An output that is found empty while the Job lives is one that consumers take away."""
        name, own = writer.stage.name, self._own(writer.stage.name)
        appended = {
            table: each
            for table, each in own.items()
            if keeping(self._history.outline, name, table or None, has_keys=each.has_keys) == "History"
        }
        own |= {table: written.but(is_swept=True) for table, written, _ in self._lacking(writer, appended)}

    def _accepted_tokens(self, *, ended: bool) -> dict[str, str]:
        """Those whose table is known to be read. One whose table is known not to be is a mistake."""
        factory, outline = self._factory, self._history.outline
        origins = [name for name, each in outline.items() if each.is_origin]
        announced = {
            name: tables for name in origins if (tables := factory.catalog.tables_of(name)) is not None
        }
        read = {name for tables in announced.values() for name in tables}
        if unknown := sorted(self._history.new_table_resets.keys() - read):
            from headrace.stages.database.read_options import DatabaseRead

            # Other origins may announce a table only when they come to it.
            listing = {name for name in origins if isinstance(outline[name].config, DatabaseRead)}
            is_over = ended and factory.writer.instance == 0 and len(factory.stages) == len(outline)
            if is_over or (listing and announced.keys() == listing):
                raise StageError(
                    f"resetTables names '{unknown[0]}', which is not read{did_you_mean(unknown[0], read)}",
                    reason="TableNotFound",
                )
        written = {name for tables in self._history.tables.values() for name in tables}
        return {table: token for table, token in self._tokens.items() if table in read | written}


def _mark_of_keys(factory: StageFactory, outline: Outline, destination: str, table: str) -> str:
    """Tells the keys that hash a table's values, if any. It says no more of them than a hashed value does."""
    keys = set()
    for stage in upstream(outline, [destination]).values():
        covers = (cover for _, flow in stage.flows(table) if flow for cover in flow.covers_in(table))
        if stage.config and any(cover.strength == Strength.KEYED for cover in covers):
            keys |= {factory.connection(name).secret("key") or "" for name in stage.config.connections()}
    marks = (
        hmac.new(key.encode(), b"headrace key mark", hashlib.sha256).hexdigest()[:8] for key in keys if key
    )
    return " ".join(sorted(marks))


def _contents(writer: DestinationWriter, table: str) -> Contents | None:
    return writer.call(lambda: writer.destination.contents(table or None)).result()
