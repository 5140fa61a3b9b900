"""Stores runs in RunHistory pages, and reads them back. Pages are fetched by name, never listed or watched.

Page 0 has the latest runs and an index of the other pages. When it is full, its older runs move to a new
page. That page is written first and an old one is deleted first, so a write that is cut short loses no run
and leaves no page that the index will not come to name.

A store that fails or hangs holds up a pass only briefly. The runs then wait in memory, and are tried again.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog

from headrace.api.history import Page, RunHistory, RunHistorySpec, RunRecord, Series, page_name
from headrace.api.job import Job
from headrace.api.resource import API_VERSION, JOB_LABEL, Key, Metadata
from headrace.control.loop import metrics
from headrace.control.loop.cache import Cache
from headrace.control.ports import Body, Store, StoreError
from headrace.reconcile.job.history import merged
from headrace.reconcile.outcome import RunNews

log = structlog.get_logger(__name__)

RUNS_KEPT = 400
_RUNS_A_PAGE = 25
# As many as a status lists stay in page 0, so that telling of them again reads no other page.
_RUNS_STAYING = 10
_PAGE_BYTES = 128 * 2**10
_PATIENCE_SECONDS = 3.0
_RETRY_SECONDS = 10.0
# For each Job, while the store fails.
_MOST_WAITING = 50


@dataclass(frozen=True)
class Pages:
    """One series of a Job's runs."""

    store: Store
    job: Job
    series: Series

    async def read(self, run: str | None = None) -> list[RunRecord]:
        """Given a run's id, it may leave out other runs."""
        _, head = await self._get(0)
        numbers = [
            number
            for number, keys in head.index.items()
            if run is None or any(key.endswith(f"/{run}") for key in keys)
        ]
        pages = [(await self._get(number))[1] for number in numbers]
        return list({each.key: each for page in (*pages, head) for each in page.runs}.values())

    async def write(self, records: Sequence[RunRecord]) -> None:
        body, stored = await self._get(0)
        head, places = stored, {key: number for number, keys in stored.index.items() for key in keys}
        for record in records:
            if record.key not in places:
                head = _with(head, record)
            elif record.load is not None:
                older_body, older = await self._get(places[record.key])
                if (changed := _with(older, record)) != older:
                    await self._put(places[record.key], older_body, changed)
        if head != stored:
            await self._put(0, body, await self._pruned(await self._with_room(head)))

    async def _with_room(self, head: Page) -> Page:
        if len(head.runs) >= _RUNS_A_PAGE + _RUNS_STAYING:
            moving = len(head.runs) - _RUNS_STAYING
        elif len(head.runs) > 1 and len(head.packed()) > _PAGE_BYTES:
            moving = len(head.runs) - 1
        else:
            return head
        number, runs = max(head.index, default=0) + 1, head.runs[:moving]
        await self._put(number, (await self._get(number))[0], Page(runs=runs))
        return Page(runs=head.runs[moving:], index=head.index | {number: [each.key for each in runs]})

    async def _pruned(self, head: Page) -> Page:
        index = dict(sorted(head.index.items()))
        # The newest run may still be going, and is not stored yet.
        while len(index) > 1 and len(head.runs) + sum(map(len, list(index.values())[1:])) > RUNS_KEPT:
            oldest = next(iter(index))
            if body := await self.store.get(self._key(oldest)):
                await self.store.delete(self._key(oldest), body["metadata"]["uid"])
            del index[oldest]
        return head.but(index=index)

    def _key(self, number: int) -> Key:
        name = page_name(self.job.name, self.job.metadata.uid or "", self.series, number)
        return Key(RunHistory.__name__, self.job.metadata.namespace, name)

    async def _get(self, number: int) -> tuple[Body | None, Page]:
        body = await self.store.get(key := self._key(number))
        if body is None:
            return None, Page()
        if body["spec"].get("formatVersion", 1) > 1:
            raise StoreError(f"the RunHistory '{key.name}' takes a newer Headrace")
        if (page := Page.unpacked(body["spec"].get("packed"))) is None:
            log.warning("a page of history is damaged, and its runs are lost", page=key.name)
        return body, page or Page()

    async def _put(self, number: int, stored: Body | None, page: Page) -> None:
        job, key = self.job, self._key(number)
        spec = RunHistorySpec(job=job.name, runs=len(page.runs), packed=page.packed())
        metrics.WRITES.labels("History").inc()
        if stored:
            await self.store.replace(stored | {"spec": spec.dump()})
            return
        metadata = Metadata(name=key.name, namespace=key.namespace, labels={JOB_LABEL: job.name})
        body = RunHistory(metadata=metadata, spec=spec).dump()
        owner = {"apiVersion": API_VERSION, "kind": "Job", "name": job.name, "uid": job.metadata.uid}
        body["metadata"]["ownerReferences"] = [owner]
        await self.store.create(body)


def _with(page: Page, record: RunRecord) -> Page:
    runs = {each.key: each for each in page.runs}
    runs[record.key] = merged(runs.get(record.key), record)
    return page.but(runs=list(runs.values()))


@dataclass
class _Backlog:
    pages: Pages
    records: dict[str, RunRecord] = field(default_factory=dict)
    has_failed: bool = False
    # Backfills that run side by side share their pages.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class HistoryWriter:
    def __init__(self, store: Store, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._backlogs: dict[tuple[str | None, Series], _Backlog] = {}
        # So that a thousand Jobs do not each wait for the same store.
        self._is_hanging = False

    async def tell(self, news: RunNews) -> None:
        """Never fails. Once the store has, it does not wait either."""
        backlog = self._backlogs.setdefault(
            (news.owner.metadata.uid, news.series), _Backlog(Pages(self._store, news.owner, news.series))
        )
        for record in news.records:
            backlog.records[record.key] = merged(backlog.records.get(record.key), record)
        backlog.has_failed |= self._is_hanging
        if not backlog.has_failed:
            await self._flush(backlog, _PATIENCE_SECONDS)
            return
        for key in list(backlog.records)[:-_MOST_WAITING]:
            del backlog.records[key]

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            for backlog in [each for each in self._backlogs.values() if each.has_failed]:
                await self._flush(backlog, _RETRY_SECONDS)

    async def _flush(self, backlog: _Backlog, patience: float) -> None:
        job = backlog.pages.job
        try:
            async with asyncio.timeout(patience), backlog.lock:
                sent, owner = dict(backlog.records), self._cache.get(job.key)
                if sent and owner and owner.uid == job.metadata.uid:
                    await backlog.pages.write(list(sent.values()))
                backlog.records = {
                    key: each for key, each in backlog.records.items() if each is not sent.get(key)
                }
        except Exception as error:
            if not backlog.has_failed:
                cause = str(error) if isinstance(error, StoreError) else type(error).__name__
                log.warning(
                    "could not store the history of runs, and will try again", job=job.name, error=cause
                )
            backlog.has_failed, self._is_hanging = True, isinstance(error, TimeoutError)
            return
        self._is_hanging = False
        # What came during a retry has no pass that waits to store it.
        backlog.has_failed &= bool(backlog.records)
        key = (job.metadata.uid, backlog.pages.series)
        if not backlog.records and self._backlogs.get(key) is backlog:
            del self._backlogs[key]
