"""How much of its sources a run covers, and which stages depend on that.

An origin delivers either all of its source or only what is new. A stage that replaces, or that sums up a
run, needs the first, and one that appends needs the second. Validation and the engine both ask here, so they
find the same mismatches and name the same edit.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from headrace.api.plan import EVENTS, MAIN, Lane
from headrace.plugin.config import (
    DestinationConfig,
    OriginConfig,
    ProcessorConfig,
    StageConfig,
    operations_in,
)
from headrace.plugin.tables import TableInfo
from headrace.sql import relational

# A destination that would append even this appends whatever it is given.
_KEYED_LOAD = TableInfo(name="any.table", keys=("key",), load="load")
_SET_ONCE = re.compile(r"(?i:creat|insert|(\b|_)id$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Coverage:
    # Each stage comes after all that it reads.
    configs: Mapping[str, StageConfig]
    inputs: Mapping[str, Sequence[Lane]]

    def replacing(self) -> list[str]:
        """The destinations that put a run's records in place of what they hold."""
        return [name for name, each in self.destinations().items() if each.write_mode(None) == "Replace"]

    def summing(self) -> list[str]:
        """The processors whose result is of a whole run."""
        processors = (item for item in self.configs.items() if isinstance(item[1], ProcessorConfig))
        return [name for name, each in processors if each.needs_whole_run()]

    def appending_unasked(self) -> list[str]:
        """The destinations that append any record, though their options do not say so."""
        destinations = self.destinations().items()
        return [name for name, each in destinations if each.write_mode(_KEYED_LOAD) == "Unstated"]

    def destinations(self, below: str | None = None) -> dict[str, DestinationConfig]:
        return {
            name: each
            for name, each in self.configs.items()
            if isinstance(each, DestinationConfig) and (below is None or below in self.above(name, _is_data))
        }

    def origins(self, stage: str) -> dict[str, OriginConfig]:
        """Those that a stage's result is of. Error records count where they would replace earlier ones."""
        is_destination = isinstance(self.configs[stage], DestinationConfig)
        return self._origins(self.above(stage, _is_no_event if is_destination else _is_data))

    def is_whole(self, stage: str) -> bool:
        """Whether each run gives a stage all of its sources."""
        return all(each.delivers_everything() for each in self.origins(stage).values())

    def repeating_origins(self, destination: str) -> list[str]:
        """Those whose records reach a destination again in each run."""
        origins = self._origins(self.above(destination, _is_data))
        # Behind an origin that merely keeps no offsets, a stage such as dedupe remembers earlier runs.
        unchecked = self.direct_origins(destination)
        return [
            name
            for name, each in origins.items()
            if each.reads_everything()
            or (each.delivers_everything() and name in unchecked and not each.states_read())
        ]

    def direct_origins(self, destination: str) -> dict[str, OriginConfig]:
        """Those whose records reach a destination without passing a stage that remembers earlier runs."""
        return self._origins(self._directly_above(destination))

    def repeated_children(self, destination: str) -> str | None:
        """The problem, if a destination gets a record's children again with each update of it."""
        above = self._directly_above(destination)
        for name, config in self.configs.items():
            if name in above and isinstance(config, ProcessorConfig) and config.lists_children():
                for origin in (x for x, each in self.direct_origins(name).items() if each.sends_updates()):
                    return (
                        f"it would append the records of '{name}' a second time when a record of '{origin}' "
                        "is updated. To keep each once, put a dedupe before it, or use a table with keys. "
                        "To keep every copy, state mode: Append"
                    )
        return None

    def _directly_above(self, stage: str) -> set[str]:
        return self.above(stage, lambda lane: lane.carries_data and not self._remembers(lane.stage))

    def forgetful(self) -> Iterator[tuple[str, str, str]]:
        """Each `dedupe` that starts anew in each run, an origin whose earlier records it needs, and why."""
        for stage in (
            name for name, each in self.configs.items() if operations_in(each, relational.Distinct)
        ):
            origins = self.origins(stage)
            anew = [name for name, each in origins.items() if each.reads_everything()]
            only_new = [name for name, each in origins.items() if not each.delivers_everything()]
            if anew and only_new and self.destinations(stage).keys() - self.replacing():
                remedy = f"Set read: All on '{only_new[0]}' too, and replace the output with mode: Replace"
                if not origins[only_new[0]].can_read_again():
                    remedy = f"Have '{anew[0]}' read only what is new"
                problem = (
                    f"it starts anew in each run, since '{anew[0]}' reads everything, so it would pass what "
                    f"repeats an earlier record of '{only_new[0]}'. {remedy}"
                )
                yield stage, only_new[0], problem

    def is_delivered_whole(self, origin: str) -> bool:
        """Whether what is new in an origin is said to be complete, and replaces an output as it is."""
        config, summing = self.configs[origin], self.summing()
        return (isinstance(config, OriginConfig) and config.states_read()) and any(
            origin in self.above(name, lambda lane: lane.carries_data and lane.stage not in summing)
            for name in self.replacing()
        )

    def replaced_by_deliveries(self, stage: str) -> tuple[list[str], list[str]]:
        """Of the destinations of a stage's main lane: those that each delivery replaces, and the others."""
        origins = self.origins(stage).values()
        is_stated = all(each.states_read() for each in origins) and not self.is_whole(stage)

        def is_main(lane: Lane) -> bool:
            return lane.name == MAIN if lane.stage == stage else lane.carries_data

        below = [name for name in self.destinations() if stage in self.above(name, is_main)]
        replaced = [name for name in self.replacing() if name in below and is_stated]
        return replaced, [name for name in below if name not in replaced]

    def above(self, stage: str, follows: Callable[[Lane], bool]) -> set[str]:
        found = {stage}
        for name in reversed(list(self.configs)):
            if name in found:
                found.update(lane.stage for lane in self.inputs[name] if follows(lane))
        return found - {stage}

    def only_new_problem(self, stage: str, origin: str) -> str:
        if isinstance(self.configs[stage], DestinationConfig):
            effect, also = "replace its output with only the records", ""
        else:
            effect = "give a result that covers only the records"
            appending = [name for name in self.appending_unasked() if name in self.destinations(stage)]
            also = "".join(f", with mode: Replace on '{name}'" for name in appending)
        remedy = f"set read: All on '{origin}'{also}"
        if not self._origins({origin})[origin].can_read_again():
            remedy = f"append the records of '{origin}' to files, and have another Job read all of those"
        return (
            f"it would {effect} that are new since the run before. To cover them all, {remedy}. "
            "If what is new is always complete by itself, state read: New there"
        )

    def _origins(self, names: set[str]) -> dict[str, OriginConfig]:
        configs = self.configs.items()
        return {name: each for name, each in configs if name in names and isinstance(each, OriginConfig)}

    def _remembers(self, stage: str) -> bool:
        config = self.configs.get(stage)
        return isinstance(config, ProcessorConfig) and config.state_layout() is not None


def marks_updates(cursor_field: str) -> bool:
    """Whether a record may get a new value there, as it does not in `id` or `created_at`."""
    return not _SET_ONCE.search(cursor_field)


def repeat_problem(what: str, *, may_replace: bool = True) -> str:
    replace = "To keep only the latest copy, set mode: Replace. " if may_replace else ""
    return f"it would append {what} a second time. {replace}To keep every copy, state mode: Append"


def _is_data(lane: Lane) -> bool:
    return lane.carries_data


def _is_no_event(lane: Lane) -> bool:
    return lane.name != EVENTS
