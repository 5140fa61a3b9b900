"""Keeps a column that someone has dropped from coming back with values only in the rows that change.

The columns of a writer's last commit are noted among the claims, in the transaction of that commit.
"""

import json

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.database.claims import Claim
from headrace.stages.database.dialect import Dialect, has_row
from headrace.stages.database.planning import Shape
from headrace.stages.database.segment import Segment
from headrace.stages.database.writers import Writers

_NOBODY = Claim(job="", stage="")


class LastColumns:
    def __init__(self, context: Context, dialect: Dialect) -> None:
        self._context = context
        self._dialect = dialect
        self._writers = Writers(dialect)
        # By place: what is noted once all that is staged has been published.
        self._noted: dict[str, str | None] = {}

    def notes(self, segment: Segment, shape: Shape) -> list[tuple[str, Claim, str]]:
        """What the segment's receipt must record."""
        if self._context.ephemeral or not segment.keys:
            return []
        place, columns = _place(segment, shape), json.dumps(sorted(segment.columns))
        if place not in self._noted:
            if not (entries := self._writers.of_table(place)):
                self._writers.add(place, _NOBODY, None)
            self._noted[place] = entries[0].history if entries else None
        earlier, self._noted[place] = self._noted[place], columns
        return [] if earlier == columns else [(place, _NOBODY, columns)]

    def require_none_dropped(self, segment: Segment, shape: Shape) -> None:
        """For a segment that builds on the rows of earlier commits."""
        if not (shape.added and segment.keys):
            return
        entries = self._writers.of_table(_place(segment, shape))
        written = {name for each in entries for name in json.loads(each.history or "[]")}
        dropped = [name for name in shape.added if name in written]
        if dropped and has_row(self._dialect, segment.target, "1 = 1"):
            raise StageError(
                f"the column '{dropped[0]}' has been dropped from {segment.name}, and would come back with "
                f"values only in the rows that change. To fill it again, run `{segment.reset_command}`. To "
                "be rid of it, first leave it out in the pipeline",
                reason="TargetMissing",
                retryable=True,
            )


def _place(segment: Segment, shape: Shape) -> str:
    return f"last columns of {segment.target} from {segment.job} {' '.join(shape.part)}"
