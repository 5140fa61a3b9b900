"""Decides which stored processor state counts, and what a Checkpoint goes on holding.

Unlike an offset, state belongs to one instance and never moves. Its layout names the number of
instances, so rescaling orphans it, as any other change that it does not survive.
"""

import base64
import binascii
from collections.abc import Collection, Mapping

from headrace.api.checkpoint import CheckpointSpec, Stamped
from headrace.api.plan import Plan
from headrace.engines.checkpoint.offsets import Stored
from headrace.sql.times import CLOSED

# Stored among the stages' state, under a name that no stage can have: which fields their records have had.
FIELDS = ".fields"

# What the engine itself remembers of hidden fields. It fits any plan, and no stage can have this name.
HIDDEN_FIELDS = "(hidden fields)"

# Begins a line before a snapshot, with the names of its pieces. Nine bytes have no padding in Base64.
_PIECES = b"\0pieces: "


def valid_state(plan: Plan, grant: CheckpointSpec, stored: Stored) -> dict[str, Stamped]:
    """What one Checkpoint holds for the plan's stages, under their present names."""
    held, found = stored.payload.state, {}
    for stage in plan.stages:
        name = stage.name_among(held)
        layout = stored.state.layouts.get(name)
        floor = max(grant.reset.epoch, grant.run.first_epoch if stage.state_ends_with_run else 0)
        fits = stage.takes_state_of(layout and layout.value) and stored.state.instances == grant.instances
        if name in held and _is_only_closed(held[name]):
            fits = stage.at_end != "Forget"
        if name in held and fits and held[name].epoch >= floor:
            found[stage.name] = held[name]
    if FIELDS in held and held[FIELDS].epoch >= grant.reset.epoch:
        found[FIELDS] = held[FIELDS]
    if HIDDEN_FIELDS in held and held[HIDDEN_FIELDS].epoch >= grant.reset.epoch:
        found[HIDDEN_FIELDS] = held[HIDDEN_FIELDS]
    return found


def _is_only_closed(held: Stamped) -> bool:
    """Such a snapshot holds no record, so it fits any windows and an edit orphans nothing."""
    return _starts_with(held, CLOSED)


def _starts_with(held: Stamped, start: bytes) -> bool:
    if isinstance(held.value, bytes):
        return held.value.startswith(start)
    return str(held.value).startswith(base64.b64encode(start).decode())


def with_piece_names(snapshot: bytes | None, names: Collection[str]) -> bytes | None:
    """The names go wherever the snapshot does, also while its stage is not opened."""
    return _PIECES + " ".join(names).encode() + b"\n" + snapshot if snapshot and names else snapshot


def piece_names(held: Mapping[str, Stamped]) -> set[str]:
    lines = (_content(each).partition(b"\n")[0] for each in held.values() if _starts_with(each, _PIECES))
    return {name for line in lines for name in line.removeprefix(_PIECES).decode().split()}


def snapshot_in(held: Stamped) -> bytes:
    content = _content(held)
    return content.partition(b"\n")[2] if content.startswith(_PIECES) else content


def _content(held: Stamped) -> bytes:
    # `base64.b64decode` would first copy the text.
    return held.value if isinstance(held.value, bytes) else binascii.a2b_base64(held.value)


def updated(
    held: Mapping[str, Stamped], snapshots: Mapping[str, bytes | None], epoch: int
) -> dict[str, Stamped]:
    """A stage that was not opened, as under a false runIf, keeps what it had.

    A new snapshot stays as bytes, which `payload.pack` turns into Base64 a piece at a time.
    """
    kept = {name: each for name, each in held.items() if name not in snapshots}
    return kept | {
        name: Stamped(epoch=epoch, value=bytes(snapshot))
        for name, snapshot in snapshots.items()
        if snapshot is not None
    }


def outliving_the_run(plan: Plan, held: Mapping[str, Stamped]) -> dict[str, Stamped]:
    lasting = {stage.name for stage in plan.stages if not stage.state_ends_with_run}
    return {name: each for name, each in held.items() if name in lasting or name in (FIELDS, HIDDEN_FIELDS)}


def layouts_of(plan: Plan, held: Mapping[str, Stamped]) -> dict[str, Stamped]:
    """Only a stage that has state has anything to orphan."""
    return {
        stage.name: held[stage.name].but(value=stage.state_layout)
        for stage in plan.stages
        if stage.state_layout and stage.name in held and not _is_only_closed(held[stage.name])
    }
