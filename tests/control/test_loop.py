"""The control loop, on the embedded store, with reconcilers made for each test."""

import asyncio
import time
from collections import Counter
from datetime import timedelta

import pytest

from headrace.api.checkpoint import Checkpoint
from headrace.api.job import Job
from headrace.api.pipeline import Pipeline
from headrace.api.resource import Key
from headrace.control.loop.cache import Cache
from headrace.control.loop.controller import Controller, Settings
from headrace.control.loop.entries import Stored
from headrace.control.ports import RefusedError, StoreError, key_of
from headrace.reconcile.conditions import Ready, conclude
from headrace.reconcile.outcome import Create, Outcome, Replace
from tests.support.backends import checkpoint
from tests.support.manifests import job, manifest, pipeline, ready
from tests.support.waiting import until


def says(resource, now, message="", **outcome):
    return Outcome(conclude(resource, resource.status, Ready("Seen", message), now), **outcome)


async def silence(_notify):
    await asyncio.Event().wait()


class Loop:
    def __init__(self, end, background):
        self.end, self.store, self._background = end, end.store, background
        self.passes = Counter()

    def start(self, reconcile_job, **settings):
        def counted(resource, view, now):
            self.passes[resource.name] += 1
            return reconcile_job(resource, view, now)

        self.controller = Controller(self.store, self.end.launcher, {"Job": counted}, Settings(**settings))
        self._background(self.controller.run())

    def ready(self, name):
        entry = self.controller.cache.get(Key("Job", "default", name))
        return ready(entry.body) if entry else {}

    async def says(self, name, message):
        await until(lambda: self.ready(name).get("message") == message)

    async def settled(self):
        await until(lambda: self.controller.listed.is_set() and self.controller.queue.idle)


@pytest.fixture
def loop(embedded, background):
    return Loop(embedded, background)


@pytest.mark.parametrize(
    "question",
    [
        lambda view: [view.get(Pipeline, "copy")],
        lambda view: view.all(Pipeline),
        lambda view: view.labelled(Pipeline, "team", "shop"),
    ],
    ids=["get", "all", "labelled"],
)
async def test_a_pass_runs_again_when_the_answer_to_its_question_changes(loop, question):
    await loop.store.create(job("a"))
    loop.start(lambda resource, view, now: says(resource, now, str([p.name for p in question(view) if p])))
    await loop.says("a", "[]")
    stored = await loop.store.create(
        manifest("Pipeline", "copy", pipeline()["spec"], labels={"team": "shop"})
    )
    await loop.says("a", "['copy']")
    await loop.store.delete(key_of(stored), stored["metadata"]["uid"])
    await loop.says("a", "[]")


async def test_the_reference_index_follows_edits_and_stays_in_its_namespace(loop):
    for each in (job("c"), job("b"), job("a", "other"), job("d", namespace="elsewhere")):
        await loop.store.create(each)
    loop.start(
        lambda r, view, now: says(r, now, "".join(j.name for j in view.referring(Job, Pipeline, "copy")))
    )
    await loop.says("a", "bc")
    await loop.store.apply(job("b", "other"))
    await loop.says("a", "c")


async def test_passes_grow_linearly_and_a_change_wakes_only_its_readers(loop):
    for number in range(300):
        await loop.store.create(job(f"j{number}", f"p{number}"))
    loop.start(lambda r, view, now: says(r, now, str(bool(view.get(Pipeline, r.spec.pipeline.name)))))
    await loop.settled()
    # One to write the status, and one to find that nothing is left to do.
    assert set(loop.passes.values()) == {2}
    loop.passes.clear()
    await loop.controller.relist()
    await loop.store.create(pipeline("p7"))
    await loop.says("j7", "True")
    await loop.settled()
    assert loop.passes == {"j7": 2}


async def test_a_pass_sees_its_own_writes_though_the_watch_is_silent(loop):
    def reconcile(resource, view, now):
        if view.get(Checkpoint, "a-0"):
            return says(resource, now, "granted")
        created.append(now)
        return Outcome(resource.status, [Create(checkpoint("a", "default"))])

    created = []
    loop.store.watch = silence
    await loop.store.create(job("a"))
    loop.start(reconcile)
    await loop.says("a", "granted")
    assert len(created) == 1


async def test_a_conflict_is_decided_again_on_what_the_store_holds(loop):
    def reconcile(resource, view, now):
        seen = view.get(Checkpoint, "a-0")
        if resource.spec.run_token and seen.spec.instances == 1:
            return Outcome(resource.status, [Replace(seen.but(spec=seen.spec.but(instances=2)))])
        return says(resource, now, f"epoch {seen.spec.epoch}, {seen.spec.instances} instances")

    loop.store.watch = silence
    await loop.store.create(job("a"))
    stored = await loop.store.create(checkpoint("a", "default").dump())
    loop.start(reconcile)
    await loop.settled()
    await loop.store.patch(key_of(stored), {"spec": {"epoch": 9}})
    loop.controller.cache.put(Stored(await loop.store.apply(job("a", runToken="go"))))
    await loop.says("a", "epoch 9, 2 instances")


async def test_nothing_is_decided_before_the_first_full_list(loop):
    async def failing(*_):
        raise StoreError("down")

    await loop.store.create(job("a"))
    working, loop.store.list = loop.store.list, failing
    loop.start(lambda resource, view, now: says(resource, now, "seen"), relist_seconds=0.05)
    await until(lambda: loop.controller.cache.entries() and loop.controller.trouble())
    assert not loop.passes
    loop.store.list = working
    await loop.says("a", "seen")
    assert loop.controller.trouble() is None


async def test_a_resource_that_does_not_parse_or_makes_its_reconciler_raise_affects_no_other(loop):
    def reconcile(resource, view, now):
        return says(resource, now, f"{1 // resource.spec.instances} of {len(view.all(Job))}")

    for each in (job("garbled", instances="many"), job("raises", instances=0), job("sound")):
        await loop.store.create(each)
    loop.start(reconcile, workers=1)
    await loop.says("sound", "1 of 2")
    await until(lambda: loop.ready("raises").get("reason") == "InternalError")
    assert loop.ready("garbled")["reason"] == "Invalid"
    assert loop.ready("garbled")["message"].startswith("spec.instances: ")
    await loop.store.apply(job("raises"))
    await loop.says("raises", "1 of 2")


async def test_a_refused_change_shows_in_the_status_and_backs_off_despite_the_writes_before_it(loop):
    async def refusing(_):
        refused_at.append(time.monotonic())
        raise RefusedError("exceeded quota")

    def reconcile(resource, view, now):
        seen = view.get(Checkpoint, "a-0")
        grant = Replace(seen.but(spec=seen.spec.but(epoch=seen.spec.epoch + 1)))
        return says(resource, now, "started", changes=[grant, Create(checkpoint("b", "default"))])

    refused_at = []
    await loop.store.create(job("a"))
    await loop.store.create(checkpoint("a", "default").dump())
    loop.store.create = refusing
    loop.start(reconcile)
    await until(lambda: len(refused_at) >= 5)
    assert refused_at[4] - refused_at[3] >= 0.35
    assert (loop.ready("a")["reason"], loop.ready("a")["message"]) == ("ChangeRefused", "exceeded quota")


async def test_a_correction_that_comes_during_a_failing_pass_does_not_wait_for_the_back_off(
    loop, monkeypatch
):
    async def refusing(_):
        loop.controller.cache.put(Stored(await loop.store.apply(job("a", runToken="mended"))))
        raise RefusedError("invalid")

    def reconcile(resource, view, now):
        changes = [] if resource.spec.run_token else [Create(checkpoint("a", "default"))]
        return says(resource, now, "applied", changes=changes)

    monkeypatch.setattr("headrace.control.loop.queue._FIRST_BACKOFF", 3600)
    monkeypatch.setattr("headrace.control.loop.queue._LONGEST_BACKOFF", 3600)
    await loop.store.create(job("a"))
    loop.store.create = refusing
    loop.start(reconcile)
    await loop.says("a", "applied")


async def test_a_pass_can_ask_to_be_woken(loop):
    def reconcile(resource, view, now):
        due.append(now + timedelta(seconds=0.2))
        return says(resource, now, "due") if now >= due[0] else Outcome(resource.status, wake_at=due[0])

    due = []
    await loop.store.create(job("a"))
    loop.start(reconcile)
    await loop.says("a", "due")


async def test_a_decision_made_without_the_answer_about_a_secret_is_never_applied(loop):
    async def recording(key, uid, status):
        written.append(status["conditions"][0]["message"])
        return await write(key, uid, status)

    written = []
    write, loop.store.write_status = loop.store.write_status, recording
    loop.end.launcher.supply({("default", "db"): {"password": b"hunter2"}}, {})
    await loop.store.create(job("a"))
    loop.start(lambda r, view, now: says(r, now, f"{view.secret_keys('db')} {view.secret_keys('other')}"))
    await loop.settled()
    assert written == ["frozenset({'password'}) None"]


def entry(version, uid="u"):
    return Stored(manifest("Job", "a", job("a")["spec"], uid=uid, resourceVersion=str(version)))


KEY = Key("Job", "default", "a")


@pytest.fixture
def cache():
    return Cache(lambda _: None, lambda _: None)


def test_late_news_neither_turns_an_entry_back_nor_revives_it(cache):
    cache.put(entry(10))
    cache.put(entry(9))
    assert cache.get(KEY).version == 10
    cache.drop(KEY, "u")
    cache.put(entry(11))
    assert cache.get(KEY) is None
    cache.put(entry(13, uid="namesake"))
    cache.drop(KEY, "u")
    assert cache.get(KEY).uid == "namesake"


def test_a_list_does_not_undo_what_happened_while_it_was_on_its_way(cache):
    asked_at = time.monotonic()
    cache.put(entry(10))
    cache.correct_all([], asked_at)
    cache.correct_all([entry(9)], asked_at)
    assert cache.get(KEY).version == 10
    cache.drop(KEY, "u")
    cache.correct_all([entry(10)], asked_at)
    assert cache.get(KEY) is None


def test_a_list_overrules_the_cache_after_etcd_was_restored(cache):
    cache.put(entry(10))
    cache.correct_all([entry(4)], time.monotonic())
    assert cache.get(KEY).version == 4
    cache.drop(KEY, "u")
    cache.correct_all([entry(4)], time.monotonic())
    assert cache.get(KEY).version == 4
