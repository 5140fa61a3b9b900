"""Sends a batch and waits for the answers, so that a checkpoint has nothing to add."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence

from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.stages.connectors.http import documents
from headrace.stages.connectors.http.client import Client
from headrace.stages.connectors.http.failures import Failures
from headrace.stages.connectors.http.transport import Answer, Request
from headrace.stages.connectors.http.write.config import HttpWrite
from headrace.stages.formats.json.values import json_text
from headrace.stages.messages.background import Background
from headrace.stages.messages.bodies import Refusal
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.encoding import Encoder, rejections

# These object to what was sent. Any other failure would meet every record alike.
_REFUSING = (400, 409, 413, 422)
_SIGN_IN = re.compile(rb"""<input[^<>]{0,500}type=["']?password""", re.IGNORECASE)


class HttpDestination(Destination):
    def __init__(self, config: HttpWrite, context: Context) -> None:
        self._config = config
        self._encoder = Encoder()
        self._client = Client(config, context, may_quote=not context.redacting)
        self._failures = Failures(config.fail_when)
        self._background = Background()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        records = self._encoder.objects(batch, self._config)
        return rejections(batch, self._background.run(self._send_all(records)))

    def close(self) -> None:
        self._background.run(self._client.close())
        self._background.close()

    async def _send_all(self, records: list[bytes]) -> dict[int, Refusal]:
        groups, refused = self._groups(records), dict[int, Refusal]()

        async def work() -> None:
            for rows in groups:
                refused.update(await self._send(records, rows))

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._config.concurrency):
                    workers.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return refused

    async def _send(self, records: list[bytes], rows: range) -> dict[int, Refusal]:
        """A refused request is sent again in halves, until the records at fault stand alone."""
        sent = records[rows.start : rows.stop]
        answer = await self._client.call(self._request(sent))
        if answer.status < 300:
            self._require_success(answer, sent)
            return {}
        if answer.status not in _REFUSING:
            raise self._client.refusal(answer)
        if len(rows) == 1:
            return {rows.start: Refusal("Refused", f"the service refuses the record: {answer}")}
        middle = len(rows) // 2
        return await self._send(records, rows[:middle]) | await self._send(records, rows[middle:])

    def _require_success(self, answer: Answer, sent: list[bytes]) -> None:
        """Such a failure may be a rate limit as well as a bad record, so it makes no error records."""
        try:
            document = documents.load(answer.body, answer.charset)
        except ValueError:
            if not self._config.fail_when and _SIGN_IN.search(answer.body):
                raise self._client.failure(f"{answer} with a sign-in page", retryable=True) from None
            document = None
        for receipt in document if isinstance(document, list) and document else [document]:
            if why := self._failures.in_receipt(receipt, sent):
                said = self._client.quoted(json_text(receipt)) if receipt else ""
                cause = f"{answer} with a failure: {why}" + f" (it says {said})" * bool(said)
                raise self._client.failure(cause, retryable=True)

    def _groups(self, records: list[bytes]) -> Iterator[range]:
        config = self._config
        most = 1 if config.format == "single" else config.max_records
        room = size_in_bytes(config.max_request_size) - len(self._request([b""]).body or b"")
        start = size = 0
        for row, record in enumerate(records):
            if row > start and (row - start >= most or size + len(record) > room):
                yield range(start, row)
                start, size = row, 0
            size += len(record) + 1
        if records:
            yield range(start, len(records))

    def _request(self, records: list[bytes]) -> Request:
        config, url = self._config, self._client.url()
        limit = size_in_bytes(config.max_response_size)
        if config.format == "jsonl":
            return Request(config.method, url, b"\n".join(records) + b"\n", "application/x-ndjson", limit)
        body = records[0] if config.format == "single" else b"[%b]" % b",".join(records)
        if config.records_field:
            body = b"{%b:%b}" % (json.dumps(config.records_field).encode(), body)
        return Request(config.method, url, body, limit=limit)
