"""Fetches the resources of one batch, several at once, and hands over each whole and in order.

A failure is the record's own only if the service is seen to work: a resource that it has given before must
come again, and right after that the failure must come again too. Otherwise the run fails. So it does
for a failure that may pass, since an error record cannot always be replayed.
"""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from headrace.stages.connectors.http.client import Client
from headrace.stages.connectors.http.fetch.config import HttpFetch
from headrace.stages.connectors.http.fetch.templates import UnfitValueError
from headrace.stages.connectors.http.pages.cursor import PollError
from headrace.stages.connectors.http.pages.pager import LaterPageError, Pager, Resource
from headrace.stages.connectors.http.pages.passes import Passes
from headrace.stages.connectors.http.transport import RequestError
from headrace.stages.messages.bodies import Refusal

# More of one resource goes to disk.
_BYTES_IN_MEMORY = 256 << 10
# With more than this waiting for a slow resource or a slow destination, no further request begins.
_MOST_WAITING_BYTES = 32 << 20
_MOST_DOUBTS_IN_A_ROW = 50
# Each of these has used up its retries, which takes long.
_MOST_DOUBTS_AT_FIRST = 10
_OF_AN_OUTAGE = ("ConnectFailed", "ServiceUnavailable")
_GATHER_SECONDS = 0.05
_OF_THE_CONNECTION = (401, 407)
# A right or a paid plan may be missing for one resource or for all, and 400 may refuse the credential.
_OF_ONE_OR_ALL = (400, 402, 403)


@dataclass
class Fetched:
    """All pages of one record's resource, or why there are none."""

    row: int
    # Its records, one to a line.
    lines: IO[bytes] | None = field(default=None, repr=False)
    size: int = 0
    refusal: Refusal | None = None
    # Set with the refusal, while it may still be the service's fault.
    doubt: RequestError | None = None

    def close(self) -> None:
        if self.lines:
            self.lines.close()


class Service:
    """What the stage knows of the service, from batch to batch."""

    def __init__(self, config: HttpFetch, client: Client, scratch: Path) -> None:
        self._config = config
        self._client = client
        self._pager = Pager(config, client)
        self._scratch = scratch
        # The latest resource that got a proper answer.
        self.witness: Resource | None = None
        self._doubts_in_a_row = 0
        # Whether any resource has been found, and how many have got one of `ignoreStatuses`.
        self.has_found, self.ignored = False, 0

    async def fetch(self, row: int, resource: Resource, *, is_last_try: bool = False) -> Fetched:
        lines = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=str(self._scratch))  # noqa: SIM115
        try:
            await self._read(resource, lines, is_last_try=is_last_try)
        except BaseException as error:
            lines.close()
            if not isinstance(error, RequestError) or error.status in _OF_THE_CONNECTION:
                raise
            fetched = self._failed(row, error)
        else:
            fetched = Fetched(row, lines, lines.tell())
            self.has_found = True
        self.ignored += fetched.lines is None and fetched.refusal is None
        if fetched.doubt is None:
            self.witness, self._doubts_in_a_row = resource, 0
        elif not (is_last_try or (self.witness and fetched.doubt.status == 400)):
            self._doubts_in_a_row += 1
            seems_away = self.witness is None and fetched.doubt.reason in _OF_AN_OUTAGE
            if self._doubts_in_a_row >= (_MOST_DOUBTS_AT_FIRST if seems_away else _MOST_DOUBTS_IN_A_ROW):
                raise fetched.doubt
        return fetched

    async def judge(self, failed: Fetched, resource: Resource) -> Fetched:
        assert failed.doubt
        if self.witness is None or not await self._answers(self.witness):
            raise failed.doubt
        fetched = await self.fetch(failed.row, resource, is_last_try=True)
        if fetched.doubt and fetched.doubt.may_pass and self._config.on_unavailable == "Fail":
            raise self._client.failure(
                f"for one record {fetched.doubt.cause}, while other requests succeed. If that never passes, "
                "filter the record out, or set onUnavailable: ErrorRecord",
                retryable=True,
                reason="ServiceUnavailable",
            )
        return fetched

    async def _read(self, resource: Resource, lines: IO[bytes], *, is_last_try: bool) -> None:
        passes = Passes(self._config.paging, None, None)
        try:
            while True:
                async with aclosing(self._pager.pages(resource, is_last_try=is_last_try)) as pages:
                    async for page, is_positional in pages:
                        for _, body in passes.new_records(page, is_positional=is_positional):
                            lines.write(body + b"\n")
                        if passes.is_confirmed:
                            break
                if not passes.go_again():
                    return
        except PollError as error:
            raise self._client.failure(str(error), retryable=True) from None

    async def _answers(self, resource: Resource) -> bool:
        try:
            async with aclosing(self._pager.pages(resource, is_last_try=True)) as pages:
                await anext(pages, None)
        except RequestError as error:
            return error.status not in _OF_THE_CONNECTION and self._failed(0, error).doubt is None
        return True

    def _failed(self, row: int, error: RequestError) -> Fetched:
        if error.status in self._config.ignore_statuses and not isinstance(error, LaterPageError):
            return Fetched(row)
        is_certain = error.status in range(400, 500) and error.status not in _OF_ONE_OR_ALL
        refusal = Refusal("RequestFailed", f"the request for this record failed: {error.cause}")
        return Fetched(row, refusal=refusal, doubt=None if is_certain else error)


class Requests:
    """Those of one batch. Its coroutines run on one event loop."""

    def __init__(
        self, service: Service, rows: int, resource_of: Callable[[int], Resource], concurrency: int
    ) -> None:
        self._service = service
        self._rows = rows
        self._resource_of = resource_of
        self._concurrency = concurrency
        self._begun = self._taken = self._waiting_bytes = 0
        self._done: dict[int, Fetched] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None

    async def take(self) -> list[Fetched]:
        """Those that come next, or nothing at the end."""
        taken: list[Fetched] = []
        while not taken and self._taken < self._rows:
            self._start_workers()
            await self._gather()
            while (fetched := self._done.get(self._taken)) and not self._failure:
                if fetched.doubt and (taken or (self._workers and self._service.witness is None)):
                    break
                self._waiting_bytes -= self._done.pop(self._taken).size
                if fetched.doubt:
                    fetched = await self._service.judge(fetched, self._resource_of(fetched.row))
                taken.append(fetched)
                self._taken += 1
            if self._failure:
                raise self._failure
        self._start_workers()
        return taken

    async def cancel(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        for each in self._done.values():
            each.close()

    async def _gather(self) -> None:
        """Lets some answers come together, since each handover costs a change of threads."""
        head = self._done.get(self._taken)
        if self._workers and (head is None or (head.doubt and self._service.witness is None)):
            await asyncio.wait(self._workers, timeout=_GATHER_SECONDS)

    def _start_workers(self) -> None:
        while len(self._workers) < min(self._concurrency, self._rows - self._begun) and self._may_begin():
            self._workers.add(worker := asyncio.create_task(self._work()))
            worker.add_done_callback(self._workers.discard)

    def _may_begin(self) -> bool:
        return self._begun < self._rows and self._waiting_bytes < _MOST_WAITING_BYTES and not self._failure

    async def _work(self) -> None:
        while self._may_begin():
            row, self._begun = self._begun, self._begun + 1
            try:
                fetched = await self._service.fetch(row, self._resource_of(row))
            except UnfitValueError as error:
                fetched = Fetched(row, refusal=Refusal("UnfitValue", str(error)))
            except Exception as error:
                self._failure = self._failure or error
                return
            self._done[row] = fetched
            self._waiting_bytes += fetched.size
