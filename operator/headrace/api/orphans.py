"""Finds stored offsets and state that a plan would leave behind, to replay or lose records in silence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from headrace.api.checkpoint import CheckpointSpec, EngineState
from headrace.api.model import digest
from headrace.api.plan import Plan, PlannedStage


@dataclass(frozen=True)
class Orphan:
    stage: str
    stored_source: str
    # None when the plan has no such origin.
    new_source: str | None

    @property
    def token(self) -> str:
        """What `discardOffsets` must list. It names this one change, so it consents to no later one."""
        return f"{self.stage}:{digest([self.stored_source, self.new_source])[-8:]}"

    def explain(self) -> str:
        if self.new_source is None:
            return (
                f"offsets are stored for the origin '{self.stage}', which the pipeline no longer has. "
                f"If it was renamed, set renamedFrom: {self.stage} on it. To give the offsets up, "
                f"add '{self.token}' to the Job's discardOffsets; to start over, change its resetToken"
            )
        return (
            f"the offsets of '{self.stage}' refer to {self.stored_source}, but it now reads "
            f"{self.new_source}. Change it back; or, to read the new source from its start, add "
            f"'{self.token}' to the Job's discardOffsets; or, to start over, change its resetToken"
        )


class OrphanedState(Orphan):
    """Its two sources are layouts."""

    def explain(self) -> str:
        change = (
            f"which does not fit {self.new_source}. Change it back"
            if self.new_source
            else f"which no stage takes over. If it was renamed, set renamedFrom: {self.stage} on it"
        )
        return (
            f"'{self.stage}' holds state for {self.stored_source}, {change}. To give up that state, and the "
            f"records that wait in it, add '{self.token}' to the Job's discardOffsets; "
            "to start over, change its resetToken"
        )


def stored_name(stage: PlannedStage, state: EngineState) -> str:
    """The name under which one Checkpoint holds the stage's offsets."""
    return stage.name_among(state.sources)


def find_orphans(plan: Plan, checkpoints: Iterable[CheckpointSpec]) -> list[Orphan]:
    """The orphans that the Job has not consented to."""
    specs = list(checkpoints)
    floor = max((spec.reset.epoch for spec in specs), default=0)
    found = {orphan.token: orphan for spec in specs for orphan in _orphans_in(spec.state, plan, floor)}
    found |= {orphan.token: orphan for spec in specs for orphan in _orphaned_state(spec, plan, floor)}
    return [orphan for token, orphan in sorted(found.items()) if token not in plan.discard_offsets]


def living_layouts(
    spec: CheckpointSpec, plan: Plan, floor: int
) -> Iterator[tuple[str, str, PlannedStage | None]]:
    """Each stage whose stored state still counts, with its layout and the stage that takes it over."""
    heirs = {stage.name_among(spec.state.layouts): stage for stage in plan.stages}
    for name, stored in spec.state.layouts.items():
        heir = heirs.get(name)
        is_spent = heir and heir.state_ends_with_run and stored.epoch < spec.run.first_epoch
        if stored.epoch >= floor and not is_spent:
            yield name, stored.value, heir


def _orphaned_state(spec: CheckpointSpec, plan: Plan, floor: int) -> Iterator[Orphan]:
    for name, layout, heir in living_layouts(spec, plan, floor):
        if heir is None or heir.state_layout != layout:
            yield OrphanedState(name, layout, heir.state_layout if heir else None)


def _orphans_in(state: EngineState, plan: Plan, floor: int) -> Iterator[Orphan]:
    origins = {stored_name(stage, state): stage for stage in plan.stages if not stage.inputs}
    for name, stored in state.sources.items():
        origin = origins.get(name)
        if stored.epoch >= floor and not (origin and origin.takes_offsets_of(stored.value)):
            yield Orphan(name, stored.value, origin.source if origin else None)
