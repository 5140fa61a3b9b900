"""What a mask or a drop hides, as analysis and the engine both need to know it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.config import StageConfig, plan_in
from headrace.sql import relational
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow, sources_of
from headrace.sql.plan_flows import flow_of


@dataclass(frozen=True)
class Hidden:
    """A field whose values must not get past a stage."""

    name: str
    # Only these parts of it, such as `a/b/0`.
    paths: tuple[str, ...] = ()
    # Only in the tables that match this, and only in the records for which this is not false.
    table: str | None = None
    when: str | None = None
    optional: bool = False
    is_dropped: bool = False

    def applies_to(self, table: str | None) -> bool:
        return relational.names_table(self.table, table)

    @property
    def verb(self) -> str:
        return "drop" if self.is_dropped else "mask"


def hidden_in(plan: relational.Plan) -> Iterator[tuple[int, Hidden]]:
    """What each mask and drop names, with the number of operations that come before it.

    Adjacent masks all see the same record, and so do adjacent drops, so those share their number.
    """
    place = 0
    for kind, run in groupby(plan, type):
        operations = list(run)
        if kind in (relational.Mask, relational.Drop):
            yield from ((place, _hidden(each)) for each in operations)
        place += len(operations)


def hidden_by(config: StageConfig | None) -> list[Hidden]:
    """The input fields that a stage masks or drops. The engine keeps them out of all that it says."""
    plan = plan_in(config)
    found = list(hidden_in(plan))
    earlier = {place: flow_of(plan[:place]) for place in {place for place, _ in found}}
    return [each for place, hidden in found for each in _on_entry(hidden, earlier[place])]


def _hidden(operation: relational.Operation) -> Hidden:
    if isinstance(operation, relational.Drop):
        return Hidden(operation.name, optional=operation.optional, is_dropped=True)
    assert isinstance(operation, relational.Mask)
    return Hidden(operation.name, tuple(operation.paths), operation.table, operation.when, operation.optional)


def _on_entry(hidden: Hidden, earlier: ColumnFlow | None) -> Iterator[Hidden]:
    """Under the name that it has in the input. A field that the stage itself makes has none."""
    if earlier is None or earlier.unpacked:
        yield replace(hidden, optional=True)
        return
    is_copy = fields_named(hidden.name, earlier.copied)
    for name in sources_of(earlier, hidden.name):
        if is_copy or name.lower() == hidden.name.lower():
            yield replace(hidden, name=name)


def is_plain_name(name: str) -> bool:
    """In a file that has lost its header the names are values, which no message may quote."""
    return bool(re.fullmatch(r"[^\W\d][\w /\[\]-]{0,63}", name))


def nearest_field(name: str, fields: Iterable[str]) -> str:
    return did_you_mean(name, filter(is_plain_name, fields))


def matches_nothing(
    problem: str, advice: str = "Correct the name or, if only some input has it, set optional: true"
) -> StageError:
    return StageError(
        f"{problem}{'' if problem.endswith('?') else '.'} {advice}", reason="MaskMatchesNothing"
    )
