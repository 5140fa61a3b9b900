"""SQLstream sets ROWTIME anywhere, and here only an origin sets the time. This moves it there."""

from dataclasses import replace

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.sqlstream.relations import INPUTS, Node
from headrace.sql.expressions import InvalidSqlError
from headrace.sql.queries.plans import Whole, plan_of
from headrace.translate import GapError
from headrace.translate.sqlstream.tree import duration


class Clocks:
    def __init__(self) -> None:
        self._made: dict[tuple[Node, str | None, int], Node] = {}

    def retimed(self, node: Node, time: str | None, lateness: int) -> Node:
        """A copy of the stages up to the origin, since others may go on reading those by the old time."""
        if (key := (node, time, lateness)) not in self._made:
            self._made[key] = self._copy(node, time, lateness)
        return self._made[key]

    def _copy(self, node: Node, time: str | None, lateness: int) -> Node:
        if node.type == UNSUPPORTED:
            return node
        if node.uses_time or len(node.inputs) > 1:
            raise GapError(
                "a new ROWTIME is translated only before any window, union or other use of ROWTIME"
            )
        if node.inputs:
            return replace(node, inputs=(self.retimed(node.inputs[0], time, lateness),))
        if time is None:
            raise GapError("a new ROWTIME is translated only if it is computed from the source's columns")
        clock: dict[str, Json] = {"field" if time.isidentifier() else "expr": time}
        clock["lateness"] = duration(lateness) if lateness else None
        return replace(node, config=node.config | {"eventTime": clock})


def require_runnable(last: Node) -> None:
    """Asks the planner of the `sql` stage about the stages that a SELECT has become."""
    nodes = list(last.upstream())
    is_endless = any(each.config.get("follow", True) for each in nodes if not each.inputs)
    for node in (each for each in nodes if each.type == "sql" and not each.parts):
        try:
            plan = plan_of(node.config["query"].replace(INPUTS[0], "a").replace(INPUTS[1], "b"))
        except InvalidSqlError as error:
            raise GapError(f"its translation is refused: {error}") from None
        if isinstance(plan, Whole) and is_endless:
            raise GapError(f"it cannot run on a stream here: {plan.reason}")
