"""What an engine does before it reads: learn where the Job stood, and finish what was pending."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, EngineState, Payload, StageState, Stamped
from headrace.api.errors import StageError, blaming
from headrace.api.orphans import find_orphans
from headrace.edits.history import History
from headrace.engines.checkpoint import offsets, processor_state
from headrace.engines.checkpoint.deliveries import Deliveries
from headrace.engines.checkpoint.handle import CheckpointHandle
from headrace.engines.checkpoint.offsets import Stored
from headrace.engines.checkpoint.payload import pack, unpack
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.engines.standard.destination_writer import commit_and_tell
from headrace.engines.standard.stage_factory import StageFactory
from headrace.plugin.destination import OUTPUT_LOST
from headrace.plugin.events import Event

_TRIES = 5


class RestoredError(Exception):
    """The Checkpoints were filled from the stateStore, so this engine's grant is out of date."""


@dataclass(frozen=True)
class Recovered:
    state: EngineState
    # The offsets that this instance's Checkpoint is to go on holding, and those of the whole Job.
    own: Mapping[str, StageState]
    merged: Mapping[str, StageState]
    # What destinations have to tell of the commits that were pending.
    events: Mapping[str, Sequence[Event]]
    # This instance's processor state.
    held: Mapping[str, Stamped]
    # The epoch that this run began with, and whether an earlier run has read anything.
    first_epoch: int
    has_run_before: bool
    # Nothing has been stored since a reset.
    starts_over: bool
    deliveries: Deliveries
    history: History
    # How far the Job had read, even if it now reads from the start.
    last_read: Mapping[str, StageState]
    # What the other instances have stored.
    peers: Sequence[EngineState]


def recover(factory: StageFactory, handle: CheckpointHandle, archive: StateArchive | None) -> Recovered:
    grant = handle.spec
    resources, everyone = _load(handle, archive)
    if orphans := find_orphans(factory.plan, (grant.but(state=each.state) for each in everyone)):
        raise StageError("; ".join(orphan.explain() for orphan in orphans), reason="OrphanedOffsets")
    history = History(
        factory.plan, [grant.but(instance=each.instance, state=each.state) for each in everyone]
    )
    if stalls := history.stalls():
        raise StageError("; ".join(each.message for each in stalls), reason=stalls[0].reason)
    valid = {each.instance: offsets.valid_offsets(factory.plan, grant, each) for each in everyone}
    merged = offsets.newest(valid.values())
    deliveries = Deliveries(
        factory, grant, history, has_output=any(each.state.totals.out for each in everyone)
    )
    factory.plan = factory.plan.but(reset_tables=deliveries.reset_tables)
    events: dict[int, dict[str, Sequence[Event]]] = {}
    for each in everyone:
        # A peer under the same assignment finishes its own. Any other's output must precede ours.
        if each.payload.pending and (each.instance == grant.instance or not _is_current_peer(each, grant)):
            events[each.instance] = _finish_commits(factory, archive, grant, each)
        tidy = Payload(stages=offsets.not_superseded(valid[each.instance], merged))
        if each.instance >= grant.instances and factory.writer.owns(each.instance) and tidy != each.payload:
            state = each.state.but(
                layouts={}, sources=offsets.sources_of(factory.plan.stages, tidy.stages, grant.epoch)
            )
            retired = Stored(each.instance, state, tidy)
            if _tidy_retired(handle, archive, resources.get(each.instance), retired):
                factory.pieces.collect_retired(each.instance)
    own = next(each for each in everyone if each.instance == grant.instance)
    edits = history.held_edits(grant.but(state=own.state))
    given_up = {each.heir for each in edits if each.discard in factory.plan.discard_offsets}
    held = processor_state.valid_state(factory.plan, grant, own)
    return Recovered(
        own.state,
        offsets.not_superseded(valid[grant.instance], merged),
        merged,
        events.get(grant.instance, {}),
        {name: each for name, each in held.items() if name not in given_up},
        grant.run.first_epoch,
        any(_has_read_before(each.state, grant.run.id) for each in everyone),
        all(each.state.epoch < grant.reset.epoch for each in everyone),
        deliveries,
        history,
        offsets.newest(offsets.last_stored(factory.plan, each) for each in everyone),
        [each.state.but(payload=None) for each in everyone if each is not own],
    )


def _has_read_before(state: EngineState, run_id: str) -> bool:
    return state.totals.in_ > (state.records.in_ if state.run_id == run_id else 0)


def _is_current_peer(stored: Stored, grant: CheckpointSpec) -> bool:
    return stored.instance < grant.instances == stored.state.instances


def _load(
    handle: CheckpointHandle, archive: StateArchive | None
) -> tuple[dict[int, Checkpoint], list[Stored]]:
    for _ in range(_TRIES):
        resources = {each.spec.instance: each for each in handle.load_all()}
        handle.confirm()
        try:
            heads = archive.heads() if archive else {}
            if _was_wiped(handle.spec, list(resources.values()), heads):
                _restore(handle, list(resources.values()), heads)
                raise RestoredError
            states = {instance: head.state for instance, head in heads.items() if head.id == handle.spec.id}
            for instance, resource in resources.items():
                if resource.spec.state.sequence or instance not in states:
                    states[instance] = resource.spec.state
            # What is unpacked is not also kept in its packed form, for as long as the engine runs.
            return resources, [
                Stored(instance, state.but(packed=None), unpack(state, archive))
                for instance, state in states.items()
            ]
        except FileNotFoundError:
            # A running peer removed a file between our learning its name and reading it.
            continue
    raise StageError(
        "a file that the Checkpoint names is missing from the stateStore",
        reason="StateMissing",
        retryable=True,
    )


def _was_wiped(
    grant: CheckpointSpec, resources: Sequence[Checkpoint], heads: Mapping[int, CheckpointSpec]
) -> bool:
    if any(each.spec.state.sequence and each.spec.id == grant.id for each in resources):
        return False
    return any(
        head.id != grant.id or head.epoch >= grant.epoch for head in _of_newest_lineage(heads).values()
    )


def _of_newest_lineage(heads: Mapping[int, CheckpointSpec]) -> dict[int, CheckpointSpec]:
    latest = max(heads.values(), key=_stored_at, default=None)
    return {instance: head for instance, head in heads.items() if latest and head.id == latest.id}


def _stored_at(head: CheckpointSpec) -> float:
    return head.state.time.timestamp() if head.state.time else 0


def _restore(
    handle: CheckpointHandle, resources: Sequence[Checkpoint], heads: Mapping[int, CheckpointSpec]
) -> None:
    heads = _of_newest_lineage(heads)
    newest = max(heads.values(), key=lambda head: head.epoch)
    top = max(
        max(spec.epoch, spec.state.epoch) for spec in (*heads.values(), *(each.spec for each in resources))
    )
    for resource in resources:
        spec = resource.spec
        if not spec.state.sequence:
            state = heads[spec.instance].state if spec.instance in heads else spec.state
            restored = spec.but(
                id=newest.id, run=newest.run, reset=newest.reset, epoch=top + 1 + spec.instance, state=state
            )
            if spec.instance in heads:
                restored = restored.but(credentials=heads[spec.instance].credentials)
            # If someone else wrote it meanwhile, its next engine takes the state from the head.
            handle.amend(resource, restored)


def _finish_commits(
    factory: StageFactory, archive: StateArchive | None, grant: CheckpointSpec, stored: Stored
) -> dict[str, Sequence[Event]]:
    events = {}
    if archive:
        # Its engine may have died between the swap and the head, and nothing is published without one.
        archive.put_head(grant.but(instance=stored.instance, state=stored.state))
    for pending in stored.payload.pending:
        with (
            blaming(pending.stage),
            closing(factory.destination(pending.stage, pending.type, pending.config)) as destination,
        ):
            try:
                events[pending.stage] = commit_and_tell(destination, pending.staged)
            except StageError as error:
                # After a reset the input is read again, which makes up for it.
                if error.reason != OUTPUT_LOST or grant.reset.epoch <= stored.state.epoch:
                    raise
    return events


def _tidy_retired(
    handle: CheckpointHandle, archive: StateArchive | None, resource: Checkpoint | None, tidy: Stored
) -> bool:
    """No engine of its own will clear a retired instance's commits, or follow a rename, so we do."""
    grant = handle.spec
    if resource and resource.spec.instances != grant.instances:
        # The Job has been rescaled again, and that instance may be running.
        return False
    spec = grant.but(
        instance=tidy.instance, state=tidy.state.but(epoch=grant.epoch, sequence=tidy.state.sequence + 1)
    )
    spec = spec.but(state=pack(spec, tidy.payload, archive))
    is_stored = resource is None or handle.amend(resource, resource.spec.but(state=spec.state))
    if is_stored and archive:
        archive.put_head(spec)
    return is_stored
