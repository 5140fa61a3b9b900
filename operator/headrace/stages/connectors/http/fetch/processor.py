"""Gives each input record either all the records of its answer, or one error record.

No message quotes the service, whose answer may repeat a value of the request.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing

import pyarrow as pa

from headrace.api.errors import AbandonedError
from headrace.api.model import Json, digest
from headrace.plugin.batch import LINE, METADATA, ROW, SOURCE, Batch, Rejected, absent_in, with_absent
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.tables import Fields
from headrace.sql.metadata import TIME
from headrace.sql.steps import Assign, Failure, Step
from headrace.sql.text_columns import to_json
from headrace.stages.connectors.http.client import Client
from headrace.stages.connectors.http.fetch.config import HttpFetch
from headrace.stages.connectors.http.fetch.decoding import BLOCK_BYTES, Block, Decoder
from headrace.stages.connectors.http.fetch.requests import Fetched, Requests, Service
from headrace.stages.connectors.http.fetch.templates import filled_json, filled_path, filled_text
from headrace.stages.connectors.http.pages.pager import Resource
from headrace.stages.formats import kinds
from headrace.stages.formats.fields import Declared, distinct_names
from headrace.stages.formats.json import values as json_values
from headrace.stages.messages.background import Background
from headrace.stages.messages.bodies import Refusal

_ROWS_AT_ONCE = 1000
_LOOK_SECONDS = 0.1
# Fewer resources may well all have been deleted.
_MANY_IGNORED = 10
# So long after a stop it may go on, so that a stream's small batch ends in a checkpoint.
_SECONDS_TO_FINISH = 2


class Fetcher(BatchProcessor):
    def __init__(self, config: HttpFetch, context: Context) -> None:
        self._config = config
        self._context = context
        self._client = Client(config, context, may_quote=False)
        self._service = Service(config, self._client, context.scratch)
        self._decoder = Decoder(Declared.of(config), context.catalog.repeats, is_redacting=context.redacting)
        # The working column for each name in the request, and for each carried field.
        self._asked = {name: f"_hr_asked_{place}" for place, name in enumerate(config.requested())}
        self._carried = {each.name: f"_hr_carried_{place}" for place, each in enumerate(config.carry)}
        self._template = json_values.loads(json.dumps(config.body_template()))
        self._source = digest([config.connection, config.path, config.records_path])[-8:]
        self.infers_fields = not config.columns
        self._deadline: float | None = None
        self._background = Background()

    def steps(self, fields: Fields) -> Sequence[Step]:
        made = [(self._asked[name], sql) for name, sql in self._config.requested().items()]
        made += [(self._carried[each.name], each.sql) for each in self._config.carry]
        return [Assign(column, sql, Failure.of_expression(sql)) for column, sql in made]

    def process(self, batch: Batch) -> Output:
        return Output.in_pieces(self._pieces(batch)) if batch.num_rows else Output()

    def snapshot(self) -> bytes | None:
        known, service = self._decoder.json.kinds, self._service
        stored: dict[str, Json] = {self._source: kinds.dump(known)} if known else {}
        if self._config.ignore_statuses:
            stored[f"{self._source} found"] = [service.has_found, 0 if service.has_found else service.ignored]
        return json.dumps(stored).encode() if stored else None

    def restore(self, snapshot: bytes) -> None:
        stored, service = json.loads(snapshot), self._service
        self._decoder.json.kinds = kinds.load(stored.get(self._source, {"fields": []}))
        found = stored.get(f"{self._source} found", [self._source in stored, 0])
        service.has_found, service.ignored = found

    def close(self) -> None:
        self._background.run(self._client.close())
        self._background.close()

    def _pieces(self, batch: Batch) -> Iterator[Output]:
        values = to_json(pa.table({name: batch[column] for name, column in self._asked.items()}))

        def resource_of(row: int) -> Resource:
            return self._resource(json_values.loads(values[row].as_py()))

        requests = Requests(self._service, batch.num_rows, resource_of, self._config.concurrency)
        try:
            for group in _groups(self._in_order(requests)):
                with ExitStack() as files:
                    for each in group:
                        files.enter_context(closing(each))
                    yield from self._outputs(batch, group)
            self._require_some_found()
        finally:
            if not self._background.loop.is_closed():
                self._background.run(requests.cancel())

    def _require_some_found(self) -> None:
        """A wrong path is answered as a deleted resource is."""
        if self._service.has_found or not self._service.ignored or self._config.may_find_nothing:
            return
        failure = self._client.failure(
            "no request has found anything yet, and ignoreStatuses hides that. Check path. "
            "If it is right, set mayFindNothing: true"
        )
        if self._service.ignored >= _MANY_IGNORED:
            raise failure
        self._context.warn(str(failure))

    def _resource(self, values: Mapping[str, Json]) -> Resource:
        config, pairs = self._config, self._config.query.items()
        query = {name: filled_text(each, values) if isinstance(each, str) else each for name, each in pairs}
        body = None if config.body is None else config.body | filled_json(self._template, values)
        return Resource(self._client.url(filled_path(config.path, values), query), body)

    def _in_order(self, requests: Requests) -> Iterator[Fetched]:
        while True:
            taking = asyncio.run_coroutine_threadsafe(requests.take(), self._background.loop)
            while not (self._is_overdue() or wait([taking], _LOOK_SECONDS).done):
                pass
            if taking.cancel():
                raise AbandonedError
            if not (taken := taking.result()):
                return
            yield from taken

    def _is_overdue(self) -> bool:
        if self._deadline is None and self._context.draining.is_set():
            self._deadline = time.monotonic() + _SECONDS_TO_FINISH
        return self._deadline is not None and time.monotonic() > self._deadline

    def _outputs(self, batch: Batch, group: Sequence[Fetched]) -> Iterator[Output]:
        """What is too large to hold is decoded twice, since its last record may yet refuse all of it."""
        pads, is_large = self._config.keep_input, group[0].size > BLOCK_BYTES
        refused, held = {each.row: each.refusal for each in group if each.refusal}, list[Block]()
        for block in self._decoder.blocks(group, pads=pads):
            refused = block.refused | refused
            held += [] if is_large else [block]
        if refused:
            yield Output(rejected=self._rejections(batch, refused))
        for block in self._decoder.blocks(group, pads=pads) if is_large and not refused else held:
            if kept := [place for place, row in enumerate(block.rows) if row not in refused]:
                yield Output({"": self._joined(batch, block, kept)})

    def _rejections(self, batch: Batch, refused: Mapping[int, Refusal]) -> list[Rejected]:
        entered = batch.drop_columns([*self._asked.values(), *self._carried.values()])
        by_cause = defaultdict(list)
        for row, why in sorted(refused.items()):
            by_cause[why].append(row)
        return [Rejected(entered.take(rows), *why) for why, rows in by_cause.items()]

    def _joined(self, batch: Batch, block: Block, kept: list[int]) -> Batch:
        assert block.records is not None
        own = {name: batch[column] for name, column in self._carried.items()}
        absent = set[str]()
        if self._config.keep_input:
            replaced = {name.lower() for name in (*own, *(each.name for each in self._config.declared()))}
            others = METADATA | {*self._asked.values(), *self._carried.values()}
            names = [name for name in batch.column_names if not (name in others or name.lower() in replaced)]
            own, absent = {name: batch[name] for name in names} | own, set(absent_in(batch) & set(names))
        # A field of the answer gives way by taking a number, so that neither is lost.
        names = distinct_names([*own, *block.records.column_names], self._context.catalog.repeats)[len(own) :]
        answered = dict(zip(names, block.records.columns, strict=True))
        pairs = zip(names, block.records.column_names, strict=True)
        absent.update(new for new, old in pairs if old in absent_in(block.records))
        answered |= {} if block.lines is None else {LINE: block.lines}
        metadata = {name: batch[name] for name in (SOURCE, TIME, ROW) if name in batch.column_names}
        rows = pa.array([block.rows[place] for place in kept])
        columns = {name: column.take(rows) for name, column in own.items()}
        columns |= {name: column.take(kept) for name, column in answered.items()}
        return with_absent(
            pa.table(columns | {name: each.take(rows) for name, each in metadata.items()}), absent
        )


def _groups(fetched: Iterable[Fetched]) -> Iterator[list[Fetched]]:
    """Cut by size and never by time, since the first group settles the types. A large one stands alone."""
    group, size = list[Fetched](), 0
    for each in fetched:
        if group and (size + each.size > BLOCK_BYTES or len(group) == _ROWS_AT_ONCE):
            yield group
            group, size = [], 0
        group.append(each)
        size += each.size
    if group:
        yield group
