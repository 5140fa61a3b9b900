"""What feeds each destination of an engine, for those that must not remove each other's output."""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from headrace.api.model import Model
from headrace.api.plan import PlannedStage

# The options that choose what an origin reads of its source.
SELECTING = ("path", "match", "tables")


@dataclass
class Feeds:
    """An engine's stages share one."""

    stages: Mapping[str, PlannedStage] = field(default_factory=dict)
    # For each stage, the origins whose records can reach it, other than as errors or events.
    origins: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The origins that go on from stored offsets, and so leave out what they delivered before.
    resumed: set[str] = field(default_factory=set)
    # By stage: the addresses of the files that it has selected to read. No destination may remove them.
    files: dict[str, set[str]] = field(default_factory=dict)
    # By origin that reads only what is new: the files that this run reads, as in `_hr_source`.
    new_files: dict[str, set[str]] = field(default_factory=dict)
    # Offsets of earlier epochs were discarded by a reset.
    reset_epoch: int = 0
    # By place: the owners that the destinations have registered since the engine started. `lock` guards it.
    owners: dict[str, list[Model]] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def reset_token(self) -> str:
        """In resetTables, the engine's own token for a table that this reset must replace."""
        return f"reset-{self.reset_epoch}"

    def input_tag(self, stage: str) -> str:
        """The same for the stages of any Job that get the same input. Empty for an error lane."""
        origins = [self.stages[name] for name in self.origins.get(stage, ())]
        sources = sorted(
            json.dumps([each.source, *map(each.config.get, SELECTING)], sort_keys=True) for each in origins
        )
        return hashlib.sha256(repr(sources).encode()).hexdigest()[:8] if sources else ""

    @classmethod
    def among(cls, stages: Iterable[PlannedStage]) -> Self:
        by_name, origins = {stage.name: stage for stage in stages}, dict[str, frozenset[str]]()
        for name, stage in by_name.items():
            above = (origins.get(lane.stage, ()) for lane in stage.inputs if lane.carries_data)
            origins[name] = frozenset[str]().union(*above) if stage.inputs else frozenset({name})
        return cls(by_name, origins)
