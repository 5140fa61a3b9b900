"""What evaluating a chain of stages gives."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import MAIN
from headrace.engines.evaluation.changes import changes_for_lanes
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.binding import Program
from headrace.plugin.tables import with_table


@dataclass(frozen=True)
class Result:
    # The output of the chain's last stage.
    lanes: Mapping[str, Batch]
    # What each stage refused.
    rejected: list[tuple[str, Rejected]] = field(default_factory=list)
    # How many records each stage filtered out.
    dropped: Counter[str] = field(default_factory=Counter)
    # Each stage that records reached, with the columns that only padded them.
    entered: list[tuple[Program, frozenset[str]]] = field(default_factory=list)


def into_lanes(program: Program, batch: Batch, alive: pa.ChunkedArray | None = None) -> dict[str, Batch]:
    """Deals out the records that are `alive`, copying each once for each lane that it goes to."""
    table = program.table
    if program.otherwise is None:
        lanes = {MAIN: _only(batch, alive)}
    elif table and table.changelog:
        records, matches = _matches(program, _only(batch, alive))
        lanes = changes_for_lanes(records, matches, table.keys)
    else:
        records, matches = _matches(program, batch)
        lanes = {
            lane: _only(records, mask if alive is None else pc.and_kleene(alive, mask))
            for lane, mask in matches.items()
        }
    return {lane: with_table(each, table) for lane, each in lanes.items() if lane not in program.closed}


def _matches(program: Program, batch: Batch) -> tuple[Batch, dict[str, pa.ChunkedArray]]:
    matches = {lane: batch[name] for lane, name in program.lanes.items()}
    matches[program.otherwise or MAIN] = pc.invert(reduce(pc.or_, matches.values()))
    return batch.drop_columns(list(program.lanes.values())), matches


def _only(batch: Batch, mask: pa.ChunkedArray | None) -> Batch:
    return batch if mask is None or pc.all(mask, skip_nulls=False).as_py() else batch.filter(mask)
