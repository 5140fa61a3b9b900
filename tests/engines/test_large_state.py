"""Storing and restoring a state makes few copies of it. Memory is counted in allocated bytes."""

import base64
import random
import tracemalloc

import pyarrow as pa
import pytest

from headrace.api.checkpoint import CheckpointSpec, EngineState, Payload, StageState, Stamped
from headrace.engines.checkpoint import processor_state
from headrace.engines.checkpoint.payload import pack, unpack
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.plugin.snapshots import Snapshot, in_pieces
from headrace.stages.storage.disk import Disk

SPEC = CheckpointSpec.model_construct(id="a", instance=0, state=EngineState())
OFFSETS = {"in": StageState(splits={"0": Stamped(epoch=1, value={"state": "}"})})}


@pytest.mark.parametrize("size", [0, 1, 20_000, 30_000, 3 * 2**18, 2**21 + 2])
@pytest.mark.parametrize("has_store", [False, True])
def test_new_and_kept_snapshots_come_back_as_they_were(tmp_path, size, has_store):
    archive = StateArchive(Disk(tmp_path, confined=True), "job") if has_store else None
    snapshot, earlier = random.Random(size).randbytes(size), b"\xff" * (size // 7)
    kept = {'a "kept" one': Stamped(epoch=1, value=base64.b64encode(earlier).decode())}
    payload = Payload(
        stages=OFFSETS, state=processor_state.updated(kept, {"new": snapshot, "empty": None}, 2)
    )
    stored = pack(SPEC, payload, archive, roomy=True).model_dump_json()
    new = Stamped(epoch=2, value=base64.b64encode(snapshot).decode())
    assert unpack(EngineState.model_validate_json(stored), archive) == payload.but(state=kept | {"new": new})


def test_a_snapshot_is_copied_once_on_its_way_to_the_state_store(tmp_path):
    archive = StateArchive(Disk(tmp_path, confined=True), "job")
    snapshot = random.Random(0).randbytes(16 << 20)
    tracemalloc.start()
    try:
        state = pack(SPEC, Payload(state=processor_state.updated({}, {"big": snapshot}, 1)), archive)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert processor_state.snapshot_in(unpack(state, archive).state["big"]) == snapshot
    assert peak < 1.5 * len(snapshot)


def test_a_snapshot_is_unpacked_a_piece_at_a_time():
    large, empty = pa.table({"n": pa.arange(0, 2_000_000)}), pa.table({"text": pa.array([], pa.string())})
    content = Snapshot({"a": 1}, {"empty": empty, "large": large}).encode()
    before, rows = pa.total_allocated_bytes(), 0
    facts, names, pieces = in_pieces(content)
    assert (facts, names, next(pieces)) == ({"a": 1}, ["empty", "large"], ("empty", empty))
    for name, piece in pieces:
        assert (name, piece) == ("large", large.slice(rows, len(piece)))
        assert pa.total_allocated_bytes() - before < large.nbytes / 4
        rows += len(piece)
    assert rows == len(large)
