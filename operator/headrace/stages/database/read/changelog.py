"""What the readers of a log share: what the stages below ask of them, and each change's position.

A position is three numbers of fixed width, so that it sorts as text in any collation. The era rises whenever
the log may have started over, as on another server. Then come the transaction's place in the log, and the
change's number in it. A copy has the place up to which the log was read before it, so it sorts after the
changes that were delivered and before those to come.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.plugin.config import DestinationConfig, ProcessorConfig
from headrace.plugin.context import Context
from headrace.sql.fields import fields_named
from headrace.sql.metadata import COMMITTED_AT, POSITION, UNCHANGED, metadata_asked
from headrace.stages.registry import config_of

# A change's place, its number, and the time of its commit in microseconds since 1970.
Mark = tuple[int, int, int]


@dataclass(frozen=True)
class Demand:
    """What the stages below an origin ask for. Nothing else is worked out."""

    position: bool = False
    committed_at: bool = False
    # Every destination upserts, so only the last version of a row counts.
    latest_only: bool = False
    # Every destination names the values that the log left out.
    names_unchanged: bool = False

    @classmethod
    def of(cls, context: Context) -> Self:
        feeds = context.feeds
        below = [stage for name, stage in feeds.stages.items() if context.stage in feeds.origins[name]]
        text = json.dumps([[stage.config, stage.preconditions, stage.required_fields] for stage in below])
        configs = (each for each in map(config_of, below) if isinstance(each, DestinationConfig))
        writers = [
            each for each in configs if not (flow := each.column_flow()) or flow.keeps_others or flow.used
        ]
        return cls(
            position=POSITION in text.lower(),
            committed_at=COMMITTED_AT in text.lower(),
            latest_only=all(each.upserts() for each in writers),
            names_unchanged=bool(writers) and all(UNCHANGED in metadata_asked(each) for each in writers),
        )

    @property
    def marks(self) -> bool:
        return self.position or self.committed_at


@dataclass
class Marker:
    """Adds `_hr_position` and `_hr_committed_at`, where they are asked for."""

    demand: Demand
    era: int = 0

    def changes(self, batch: Batch, marks: Sequence[Mark]) -> Batch:
        if not self.demand.marks:
            return batch
        return self._marked(
            batch, *(pa.array([mark[part] for mark in marks], pa.int64()) for part in range(3))
        )

    def copy(self, place: int, moment: int, *, is_exact: bool = True) -> Callable[[Batch], Batch]:
        """For the batches of a copy that begins at that moment, by the server's clock in microseconds.

        Where the log has only whole seconds, so has the copy, or a later change could seem to be earlier.
        """
        # No row is read in a nanosecond, so a later copy at the same place has higher numbers.
        number, moment = moment * 1000, moment if is_exact else moment - moment % 10**6

        def marked(batch: Batch) -> Batch:
            nonlocal number
            if not self.demand.marks:
                return batch
            rows = batch.num_rows
            numbers, number = pc.add(pa.arange(0, rows), number), number + rows
            return self._marked(batch, pa.repeat(place, rows), numbers, pa.repeat(moment, rows))

        return marked

    def _marked(self, batch: Batch, places: pa.Array, numbers: pa.Array, moments: pa.Array) -> Batch:
        if self.demand.position:
            digits = (pc.ascii_lpad(each.cast(pa.string()), 19, "0") for each in (places, numbers))
            batch = batch.append_column(
                POSITION, pc.binary_join_element_wise(f"{self.era:013}", *digits, "-")
            )
        if self.demand.committed_at:
            batch = batch.append_column(COMMITTED_AT, moments.cast(pa.timestamp("us", "UTC")))
        return batch


def before_copy(changes: Batch, marked: Callable[[Batch], Batch]) -> Batch:
    """Changes that a copy includes, from beyond its place. They are numbered with it, to sort before it."""
    own = [name for name in (POSITION, COMMITTED_AT) if name in changes.column_names]
    batch = marked(changes.drop_columns(own))
    if COMMITTED_AT not in own:
        return batch
    return batch.set_column(batch.column_names.index(COMMITTED_AT), COMMITTED_AT, changes[COMMITTED_AT])


def copies_at_once(
    demand: Demand, context: Context, keys: Sequence[str], *, is_repeat: bool, can_divide: bool
) -> bool:
    """Whether no checkpoint may fall inside a table's copy.

    A later copy would leave readers of the target with a part of the rows that they had. And a copy that is
    resumed repeats changes unless `up_to_key` can leave those out, which only an upsert absorbs. With
    a computed key, an insert that comes again would pass for a second row.
    """
    may_repeat = demand.latest_only and not _may_compute(context, keys)
    return is_repeat or context.feeds.reset_epoch > 0 or not (can_divide or may_repeat)


def _may_compute(context: Context, keys: Sequence[str]) -> bool:
    """Whether a stage below the origin sets a key, or gives it another name."""
    feeds = context.feeds
    below = (config_of(each) for name, each in feeds.stages.items() if context.stage in feeds.origins[name])
    for flow in (each.column_flow() for each in below if isinstance(each, ProcessorConfig)):
        if flow is None:
            return True
        # A field that is only kept stays as it is.
        changed = [name for name, read in flow.assigned.items() if name not in flow.copied or read != {name}]
        renamed = (source for name in flow.copied.intersection(changed) for source in flow.assigned[name])
        if any(fields_named(name, keys) for name in (*changed, *renamed, *flow.masked)):
            return True
    return False


def has_integer_keys(batch: Batch, keys: Sequence[str]) -> bool:
    """Only those sort here as they do in the database."""
    return all(pa.types.is_integer(batch[key].type) for key in keys)


def up_to_key(changes: Batch, keys: Sequence[str], last: Sequence[str]) -> Batch:
    """Without the changes to rows after that key, which a resumed copy reads as they are by then."""
    if not has_integer_keys(changes, keys):
        return changes
    beyond = pa.scalar(False)
    for key, text in reversed(list(zip(keys, last, strict=True))):
        bound = pa.scalar(int(text), changes[key].type)
        beyond = pc.or_(pc.greater(changes[key], bound), pc.and_(pc.equal(changes[key], bound), beyond))
    # A truncate has no key.
    return changes.filter(pc.invert(beyond.fill_null(False)))
