"""The Pipeline reconciler with a preflight. A pass never waits: the verdict asks for another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from headrace.api.pipeline import Issue, Pipeline
from headrace.api.resource import Key
from headrace.control.ports import StoreError
from headrace.control.preflight.pool import PROCESSES, TOO_COSTLY, PreflightPool, is_plain
from headrace.reconcile.outcome import Outcome
from headrace.reconcile.pipeline import reconcile_pipeline
from headrace.reconcile.view import View


class PreflightedPipelines:
    def __init__(self, pool: PreflightPool, wake: Callable[[Key], None]) -> None:
        self._pool = pool
        self._wake = wake
        self._threads = ThreadPoolExecutor(2 * PROCESSES, "preflight")
        self._asked: dict[Key, tuple[object, asyncio.Future[Issue | None]]] = {}

    def reconcile(self, pipeline: Pipeline, view: View, now: datetime) -> Outcome:
        if _has_passed(pipeline) or (
            pipeline.key not in self._asked and is_plain(pipeline.spec.model_dump_json().encode())
        ):
            return reconcile_pipeline(pipeline, view, now)
        edit = (pipeline.metadata.uid, pipeline.metadata.generation)
        asked_about, verdict = self._asked.get(pipeline.key, (None, None))
        # One question at a time for each Pipeline, however often it is edited.
        if verdict is None or (verdict.done() and asked_about != edit):
            verdict = asyncio.wrap_future(self._threads.submit(self._pool.objection, pipeline.spec))
            verdict.add_done_callback(lambda _: self._wake(pipeline.key))
            self._asked[pipeline.key] = (edit, verdict)
        if not verdict.done():
            return Outcome(pipeline.status)
        if verdict.exception() or verdict.result() is None:
            del self._asked[pipeline.key]
        if error := verdict.exception():
            # Not the spec's fault, so the pass is tried again and the status stays.
            raise StoreError(str(error))
        return reconcile_pipeline(pipeline, view, now, verdict.result())

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()


def _has_passed(pipeline: Pipeline) -> bool:
    """The status remembers, so a new leader checks nothing again."""
    status = pipeline.status
    is_current = status.observed_generation == pipeline.metadata.generation
    return is_current and all(each.code != TOO_COSTLY for each in status.issues)
