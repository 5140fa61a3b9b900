"""Decides which stored offsets count, and which ones a Checkpoint goes on holding.

Offsets are stamped with the epoch that wrote them. After rescaling, a split's offset may stand in any
of the Job's Checkpoints, and the highest stamp is the true one. A Checkpoint gives up an offset only
when another holds a newer one, so nothing has to be moved, and there is no moment at which to lose it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from headrace.api.checkpoint import CheckpointSpec, EngineState, Payload, StageState, Stamped
from headrace.api.orphans import stored_name
from headrace.api.plan import Plan, PlannedStage
from headrace.plugin.origin import Position


@dataclass(frozen=True)
class Stored:
    """One instance's state, with its payload unpacked."""

    instance: int
    state: EngineState
    payload: Payload


def valid_offsets(plan: Plan, grant: CheckpointSpec, stored: Stored) -> dict[str, StageState]:
    """What one Checkpoint holds for the plan's origins, under their present names."""
    found = {stage.name: _valid_for(stage, grant, stored) for stage in plan.stages if not stage.inputs}
    return {name: state for name, state in found.items() if state.splits or state.memory}


def _valid_for(stage: PlannedStage, grant: CheckpointSpec, stored: Stored) -> StageState:
    name = stored_name(stage, stored.state)
    source = stored.state.sources.get(name)
    if name not in stored.payload.stages or (source and not stage.takes_offsets_of(source.value)):
        return StageState()
    floor = max(grant.reset.epoch, grant.run.first_epoch if stage.source is None else 0)
    return stored.payload.stages[name].since(floor)


def last_stored(plan: Plan, stored: Stored) -> dict[str, StageState]:
    """The same, with those that no longer count."""
    names = {stage.name: stored_name(stage, stored.state) for stage in plan.stages if not stage.inputs}
    return {name: stored.payload.stages[old] for name, old in names.items() if old in stored.payload.stages}


def newest(holdings: Iterable[Mapping[str, StageState]]) -> dict[str, StageState]:
    """For each stage, the offset with the highest stamp in each split."""
    merged: dict[str, StageState] = {}
    for holding in holdings:
        for stage, state in holding.items():
            known = merged.get(stage, StageState())
            splits = {
                split: _newer(offset, known.splits.get(split)) for split, offset in state.splits.items()
            }
            memory = _newer(state.memory, known.memory) if state.memory else known.memory
            merged[stage] = StageState(splits=known.splits | splits, memory=memory)
    return merged


def _newer(one: Stamped, other: Stamped | None) -> Stamped:
    return other if other and other.epoch > one.epoch else one


def not_superseded(own: Mapping[str, StageState], merged: Mapping[str, StageState]) -> dict[str, StageState]:
    return {
        stage: state.but(
            splits={
                split: offset
                for split, offset in state.splits.items()
                if offset == merged[stage].splits[split]
            }
        )
        for stage, state in own.items()
    }


def starting_position(
    stage: str, own: Mapping[str, StageState], merged: Mapping[str, StageState]
) -> Position:
    state = merged.get(stage, StageState())
    # A new instance starts from another's inferred schema, so that their output agrees.
    memory = own.get(stage, state).memory or state.memory
    return Position({split: offset.value for split, offset in state.splits.items()}, memory and memory.value)


def advanced(
    held: Mapping[str, StageState], moves: Mapping[str, Position], epoch: int
) -> dict[str, StageState]:
    result = dict(held)
    for stage, moved in moves.items():
        state = result.get(stage, StageState())
        splits = {split: Stamped(epoch=epoch, value=value) for split, value in moved.splits.items()}
        memory = state.memory if moved.memory is None else Stamped(epoch=epoch, value=moved.memory)
        if splits or memory:
            result[stage] = StageState(splits=state.splits | splits, memory=memory)
    return result


def sources_of(
    stages: Sequence[PlannedStage], held: Mapping[str, StageState], epoch: int
) -> dict[str, Stamped]:
    """Only an origin that has offsets has anything to orphan."""
    return {
        stage.name: Stamped(epoch=epoch, value=stage.source)
        for stage in stages
        if stage.source is not None and stage.name in held
    }
