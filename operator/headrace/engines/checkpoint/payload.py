"""Fits offsets, state and pending commits into a Checkpoint: as they are, compressed, or as a blob's name."""

import base64
import binascii
import io
import json
import math
import zlib
from collections.abc import Iterable, Mapping

from zlib_ng import zlib_ng

from headrace.api.checkpoint import CheckpointSpec, EngineState, Payload, Stamped
from headrace.api.errors import StageError
from headrace.engines.checkpoint.state_archive import StateArchive

_READABLE_BYTES = 32 * 2**10
# A Checkpoint may have 256 KiB. The rest is for the history, the warnings and the metadata.
_PACKED_BYTES = 208 * 2**10
# Snapshots are compressed already, and only their Base64 is left to undo.
_FOR_SPEED = 2
_LARGE_SNAPSHOT_BYTES = 2**20
# A multiple of three, so that only the last piece has padding in Base64.
_PIECE_BYTES = 3 * 2**18


def pack(
    spec: CheckpointSpec, payload: Payload, archive: StateArchive | None = None, *, roomy: bool = False
) -> EngineState:
    """The spec's state, with this payload. The snapshots in it are in Base64, or still bytes."""
    state = spec.state.but(payload=None, packed=None, blob=None, has_pending=bool(payload.pending))
    rest = payload.model_dump_json(exclude={"state"}).encode()
    text = _text(rest, payload.state)
    of_snapshots = sum(len(each.value) for each in payload.state.values())
    if len(rest) + of_snapshots <= _READABLE_BYTES:
        text = [whole := b"".join(text)]
        if len(whole) <= _READABLE_BYTES:
            held = {
                name: each.but(value=b"".join(_base64(each)).decode()) for name, each in payload.state.items()
            }
            return state.but(payload=payload.but(state=held))
    content = _compressed(text, of_snapshots, len(rest))
    size = 4 * math.ceil(len(content) / 3)
    if size <= _PACKED_BYTES or (roomy and archive is None):
        content = base64.b64encode(content)
        return state.but(packed=content.decode())
    if archive is None:
        raise StageError(
            f"the state takes {size // 1024} KiB compressed, and a Checkpoint has room for "
            f"{_PACKED_BYTES // 1024} KiB. Give the Job a stateStore",
            reason="StateStoreNeeded",
        )
    return state.but(blob=archive.put_blob(spec, content))


def _text(rest: bytes, held: Mapping[str, Stamped]) -> Iterable[bytes]:
    """The payload's JSON in pieces, as the whole would be one more copy of all state."""
    yield rest.removesuffix(b"}")
    yield b',"state":{'
    for number, (name, each) in enumerate(held.items()):
        yield f'{"," if number else ""}{json.dumps(name)}:{{"epoch":{each.epoch},"value":"'.encode()
        yield from _base64(each)
        yield b'"}'
    yield b"}}"


def _base64(held: Stamped) -> Iterable[bytes]:
    for start in range(0, len(held.value), _PIECE_BYTES):
        piece = held.value[start : start + _PIECE_BYTES]
        yield piece.encode() if isinstance(piece, str) else base64.b64encode(piece)


def _compressed(text: Iterable[bytes], of_snapshots: int, of_rest: int) -> bytes:
    if of_snapshots < _LARGE_SNAPSHOT_BYTES:
        return zlib.compress(b"".join(text))
    # Where they are nearly all, looking for repeats would triple the time.
    strategy = zlib.Z_HUFFMAN_ONLY if of_snapshots > 9 * of_rest else zlib.Z_DEFAULT_STRATEGY
    compressor, content = zlib_ng.compressobj(_FOR_SPEED, strategy=strategy), io.BytesIO()
    content.writelines(map(compressor.compress, text))
    content.write(compressor.flush())
    return content.getvalue()


def unpack(state: EngineState, archive: StateArchive | None = None) -> Payload:
    if state.packed:
        return Payload.model_validate_json(zlib_ng.decompress(binascii.a2b_base64(state.packed)))
    if state.blob is None:
        return state.payload or Payload()
    if archive is None:
        raise StageError(
            "the offsets are in a stateStore, which is not available here", reason="StateStoreNeeded"
        )
    return Payload.model_validate_json(zlib_ng.decompress(archive.get_blob(state.blob)))
