"""Offsets across runs, upgrades, rescaling and lost state."""

import itertools
import json
import os
import threading
from datetime import UTC, datetime, timedelta

import pytest

from headrace.api.checkpoint import Sample
from headrace.api.job import Records
from headrace.api.orphans import find_orphans
from headrace.engines.checkpoint import checkpointer
from headrace.engines.checkpoint.store import UnavailableError
from headrace.engines.standard.run import run_engine
from headrace.plugin.config import OriginConfig
from headrace.plugin.origin import Emission, Origin, Position
from headrace.stages import registry
from tests.support.engine import Rig
from tests.support.waiting import eventually

STATE = {"state": {"type": "volume", "config": {"claimName": "state"}}}
WITH_STORE = {"stateStore": {"connection": "state"}}


def copying(origin, name="in", **stage):
    return {
        "stages": [
            {"name": name, **origin, **stage},
            {"name": "out", "type": "files.write", "inputs": [name], "config": {"path": "out"}},
        ]
    }


def numbers(count=None, **options):
    return {"type": "generate", "config": {"count": count, **options} if count else options}


def files(folder):
    return {"type": "files.read", "config": {"path": f"{folder}/*.jsonl"}}


def ids(rig):
    return sorted(record["id"] for record in rig.lines("out"))


def add_file(rig, name, *numbers):
    path = rig.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"id": number}) + "\n" for number in numbers))


def test_a_second_run_reads_only_what_is_new(tmp_path):
    rig = Rig(tmp_path, copying(numbers(3))).run().run()
    rig.pipeline = copying(numbers(5))
    assert ids(rig.run()) == [0, 1, 2, 3, 4]
    assert (rig.checkpoints.specs[0].state.records, rig.totals) == (Records.of(2, 2), Records.of(5, 5))


def test_inline_reads_appended_records_and_all_after_an_edit(tmp_path):
    rig = Rig(tmp_path, "")
    for listed in ([1], [1, 2], [1, 2], [3, 2]):
        rig.pipeline = copying({"type": "inline", "config": {"records": [{"id": each} for each in listed]}})
        rig.run()
    assert ids(rig) == [1, 2, 2, 3]


def test_read_all_and_reset_start_over_but_a_restart_does_not(tmp_path):
    rig = Rig(tmp_path, copying(numbers(2, read="All")))
    rig.pipeline["stages"][-1]["config"]["mode"] = "Append"
    rig.run().run()
    assert (rig.engine().outcome, ids(rig)) == ("Succeeded", [0, 0, 1, 1])
    rig.pipeline = copying(numbers(2))
    assert ids(rig.run()) == [0, 0, 1, 1]
    assert ids(rig.run(reset=True).run()) == [0, 0, 0, 1, 1, 1]


def test_rescaling_between_runs_loses_and_repeats_nothing(tmp_path):
    rig = Rig(tmp_path, "")
    for step, instances in enumerate([1, 3, 2, 4, 1], 1):
        rig.pipeline = copying(numbers(step * 2500))
        rig.run(instances=instances)
    assert ids(rig) == list(range(12500))


def test_a_renamed_origin_never_replays_silently(tmp_path):
    rig = Rig(tmp_path, copying(numbers(3000))).run(instances=2)
    rig.pipeline = copying(numbers(3000), "renamed")
    rig.arrange(new_run=True)
    report = rig.engine()
    assert (report.reason, report.retryable) == ("OrphanedOffsets", False)
    assert "renamedFrom: in" in report.message
    rig.pipeline = copying(numbers(3000), "renamed", renamedFrom="in")
    rig.run()
    rig.pipeline = copying(numbers(3001), "renamed")
    assert ids(rig.run()) == list(range(3001))


def test_a_new_source_needs_consent_and_that_consent_covers_no_other(tmp_path):
    rig = Rig(tmp_path, copying(files("a")))
    for folder, number in (("a", 1), ("b", 2), ("c", 3)):
        add_file(rig, f"{folder}/day.jsonl", number)
    rig.run().pipeline = copying(files("b"))
    (orphan,) = find_orphans(rig.grant().plan, rig.checkpoints.specs)
    rig.job = {"discardOffsets": [orphan.token]}
    assert ids(rig.run()) == [1, 2]
    rig.pipeline = copying(files("c"))
    assert rig.engine().reason == "OrphanedOffsets"


def in_background(rig, launch, stop):
    reports = []
    thread = threading.Thread(target=lambda: reports.append(run_engine(launch, rig.store, rig.mounts, stop)))
    thread.start()
    return reports


def test_a_drain_commits_all_that_was_read(tmp_path):
    rig, stop = Rig(tmp_path, copying(numbers(follow=True, rateLimit=500))), threading.Event()
    reports = in_background(rig, rig.grant(), stop)
    eventually(lambda: ids(rig))
    stop.set()
    assert eventually(lambda: reports)[0].outcome == "Drained"
    assert ids(rig) == list(range(rig.totals.in_))
    assert not rig.checkpoints.specs[0].state.has_pending


def test_an_idle_engine_writes_nothing_and_exits_when_replaced(tmp_path):
    rig = Rig(tmp_path, copying(numbers(3, follow=True)), {"checkpointInterval": "1s"})
    loads, load = [], rig.store.load
    reports = in_background(rig, rig.grant(), threading.Event())
    eventually(lambda: ids(rig) and not rig.checkpoints.specs[0].state.has_pending)
    settled = load(0)
    rig.store.load = lambda instance: loads.append(instance) or load(instance)
    eventually(lambda: loads)
    assert load(0) == settled
    rig.grant()
    assert eventually(lambda: reports)[0].outcome == "Fenced"


def test_a_stopped_aggregate_publishes_no_partial_result(tmp_path):
    pipeline = copying(numbers(5000, rateLimit=100))
    total = {
        "name": "total",
        "type": "aggregate",
        "inputs": ["in"],
        "config": {"fields": [{"name": "id", "expr": "count(*)"}]},
    }
    pipeline["stages"] = [pipeline["stages"][0], total, {**pipeline["stages"][1], "inputs": ["total"]}]
    rig, stop = Rig(tmp_path, pipeline), threading.Event()
    stop.set()
    assert (rig.engine(stop=stop).outcome, ids(rig), rig.totals) == ("Abandoned", [], Records())
    del pipeline["stages"][0]["config"]["rateLimit"]
    assert (rig.engine().outcome, ids(rig)) == ("Succeeded", [5000])


@pytest.mark.parametrize("arrives", [True, False])
def test_a_swap_that_times_out_is_read_again_before_anything_is_decided(tmp_path, arrives):
    rig = Rig(tmp_path, copying(numbers(3)))
    launch, swap, tries = rig.grant(), rig.store.swap, []

    def unreliable(checkpoint):
        tries.append(checkpoint)
        if len(tries) > 1:
            return swap(checkpoint)
        if arrives:
            swap(checkpoint)
        raise UnavailableError("timed out")

    rig.store.swap = unreliable
    assert run_engine(launch, rig.store, rig.mounts, threading.Event()).outcome == "Succeeded"
    assert (ids(rig), rig.totals) == ([0, 1, 2], Records.of(3, 3))


@pytest.mark.parametrize("lineage", ["test", "rebuilt"])
def test_wiped_checkpoints_come_back_from_the_state_store(tmp_path, lineage):
    (tmp_path / "volumes/state").mkdir(parents=True)
    rig = Rig(tmp_path, copying(numbers(4000)), WITH_STORE, STATE).run(instances=3)
    before = rig.checkpoints
    rig.use_state("after-the-wipe")
    rig.lineage = lineage
    assert rig.engine().outcome == "Restored"
    assert rig.checkpoints.terms.run == before.terms.run
    assert rig.checkpoints.next_epoch > before.next_epoch
    rig.pipeline = copying(numbers(6000))
    assert ids(rig.run().run(instances=2)) == list(range(6000))


class Hoard(OriginConfig):
    size: int

    def source(self, connections):
        return "hoard"

    def open(self, context):
        return _Hoarder(self.size)


class _Hoarder(Origin):
    starts = []

    def __init__(self, size):
        self._size = size

    def read(self, start):
        self.starts.append(len(start.splits.get("0", "")) // 2)
        yield Emission(position=Position({"0": os.urandom(self._size).hex()}))


@pytest.mark.parametrize(("size", "place"), [(100, "payload"), (100_000, "packed"), (500_000, "blob")])
def test_state_of_any_size_comes_back_and_the_checkpoint_stays_small(tmp_path, monkeypatch, size, place):
    monkeypatch.setitem(registry.STAGE_TYPES, "hoard", f"{__name__}:Hoard")
    (tmp_path / "volumes/state").mkdir(parents=True)
    rig = Rig(tmp_path, copying({"type": "hoard", "config": {"size": size}}), connections=STATE)
    assert rig.engine().reason == ("StateStoreNeeded" if place == "blob" else None)
    rig.job = WITH_STORE
    checkpoint = rig.run().run().run().run().store.load(0)
    assert _Hoarder.starts[-1] == size
    assert getattr(checkpoint.spec.state, place)
    assert len(json.dumps(checkpoint.dump())) < 256 * 1024
    assert len([path for path in (tmp_path / "volumes/state").rglob("*") if path.is_file()]) <= 4


def test_a_checkpoint_of_a_newer_format_is_left_alone(tmp_path):
    rig = Rig(tmp_path, copying(numbers(3)))
    rig.arrange()
    checkpoint = rig.store.load(0)
    rig.store.swap(checkpoint.but(spec=checkpoint.spec.but(format_version=99)))
    assert (rig.engine().reason, ids(rig)) == ("NewerFormat", [])


def test_history_stays_short_and_is_fine_where_it_is_recent():
    start, samples = datetime(2026, 1, 1, tzinfo=UTC), []
    for step in range(1, 5000):
        samples = checkpointer.extended_history(
            samples, Sample(time=start + timedelta(seconds=5 * step), totals=Records.of(step))
        )
    now = samples[-1].time
    assert len(samples) < 150 and samples[0].totals.in_ == 1
    for older, newer in itertools.pairwise(samples):
        assert newer.time - older.time <= max(timedelta(seconds=5), (now - newer.time) / 10)
