"""Lets `headrace tail` watch a lane. A watcher never holds the flow up: it gets what it can keep up with.

The protocol is one line of JSON each way: a `TailRequest`, and then `{"record": ...}`, `{"error": ...}`,
or `{}` to learn whether the watcher is still there.
"""

import hmac
import json
import queue
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from operator import or_

from pydantic import ValidationError

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import ERRORS, Lane, Plan, PlannedStage, TailRequest
from headrace.api.wording import did_you_mean
from headrace.engines.evaluation.chain import Chain, Link
from headrace.engines.masking.source_names import SourceNames
from headrace.engines.standard.error_records import left_out
from headrace.plugin.batch import Batch, without_metadata
from headrace.plugin.config import DestinationConfig
from headrace.plugin.tables import OP, TABLE
from headrace.sql.fields import FieldSet
from headrace.sql.steps import Failure, Keep
from headrace.sql.text_columns import to_json
from headrace.stages.registry import config_of, stage_type

_MOST_WATCHERS = 8
_RECORDS_A_BATCH = 100
_LONGEST_REQUEST = 65536


class Watchers:
    def __init__(self) -> None:
        # Replaced whole, so that the flow reads it without a lock.
        self._queues: tuple[tuple[Lane, queue.Queue[Batch]], ...] = ()
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def offer(self, lane: Lane, batch: Batch) -> None:
        for wanted, batches in self._queues:
            if wanted == lane and batch.num_rows:
                with suppress(queue.Full):
                    batches.put_nowait(batch)

    @contextmanager
    def watching(self, lane: Lane) -> Iterator[queue.Queue[Batch]]:
        entry: tuple[Lane, queue.Queue[Batch]] = (lane, queue.Queue(maxsize=1))
        with self._lock:
            if len(self._queues) >= _MOST_WATCHERS:
                raise StageError(f"{_MOST_WATCHERS} others are watching this engine already")
            self._queues += (entry,)
        try:
            yield entry[1]
        finally:
            with self._lock:
                self._queues = tuple(each for each in self._queues if each is not entry)


def hidden_fields(plan: Plan, lane: Lane) -> list[str]:
    """What a mask or a drop covers there. Raises StageError if there is no such lane."""
    lanes = [Lane(stage.name, name) for stage in plan.stages for name in _lanes_of(stage.type, stage.config)]
    if lane not in lanes:
        raise StageError(f"there is no lane '{lane}'{did_you_mean(str(lane), map(str, lanes))}")
    hidden = covered_on(plan.stages, lane)
    # With errorRecords: Full, error records hold what masks cover.
    is_full = any(stage.covered != stage.redact for stage in plan.stages)
    return (hidden | FieldSet.of(["record", "metadata"]) if is_full else hidden).dump()


def covered_on(stages: Sequence[PlannedStage], lane: Lane) -> FieldSet:
    readers = [stage for stage in stages if lane in stage.inputs]
    own = next(stage for stage in stages if stage.name == lane.stage)
    if readers or not lane.carries_data:
        return reduce(or_, (FieldSet.load(stage.covered) for stage in readers), FieldSet())
    # Nothing is planned for a lane without a reader, so what entered its stage must tell.
    flow = config_of(own).column_flow()
    return ~FieldSet() if own.covered and (flow is None or flow.assigned) else FieldSet.load(own.covered)


def _lanes_of(type_: str, options: dict[str, object]) -> tuple[str, ...]:
    config = stage_type(type_).model_validate(options)
    # A destination's own name stands for what it is given to write.
    return (*config.lanes(), ERRORS, *[""] * isinstance(config, DestinationConfig))


def _answers(plan: Plan, watchers: Watchers, request: TailRequest) -> Iterator[str]:
    hidden, sources = hidden_fields(plan, request.lane), SourceNames(plan.stages)
    steps = [Keep(request.where, Failure.of_expression(request.where))] if request.where else []
    with sql.connect() as connection, watchers.watching(request.lane) as batches:
        chain = Chain([Link("where", lambda _: steps)], connection)
        yield "{}"
        while True:
            try:
                batch = batches.get(timeout=1)
            except queue.Empty:
                yield "{}"
                continue
            # Before the condition, which could otherwise be used to guess a hidden value.
            shown = sources.in_batch(batch.drop_columns(list(left_out(hidden, batch.column_names))))
            (matching,) = chain.evaluate(shown.replace_schema_metadata()).lanes.values()
            texts = to_json(without_metadata(matching.slice(0, _RECORDS_A_BATCH), TABLE, OP)).to_pylist()
            yield "\n".join(f'{{"record":{text}}}' for text in texts) or "{}"


@contextmanager
def serving(plan: Plan, watchers: Watchers, port: int, token: str) -> Iterator[int]:
    """Listens on loopback, and yields the port. In a pod, only a port-forward reaches that."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 30

        def handle(self) -> None:
            with suppress(OSError, ValidationError):
                request = TailRequest.model_validate_json(self.rfile.readline(_LONGEST_REQUEST))
                try:
                    for line in (
                        _answers(plan, watchers, request)
                        if hmac.compare_digest(request.token.encode(), token.encode())
                        else ()
                    ):
                        self.wfile.write(line.encode() + b"\n")
                except StageError as error:
                    self.wfile.write(json.dumps({"error": str(error)}).encode() + b"\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, args=(None,), name="tail", daemon=True).start()
        yield server.server_address[1]
