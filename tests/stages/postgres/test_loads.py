"""What a load or a new copy must not merge, wipe or repeat."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from headrace.stages.database.write.writer_table import WriterTable
from tests.analysis.impact.builders import compute, stage
from tests.support.writers import another_job, reset_table

pytestmark = pytest.mark.server("postgres")

_METHODS = {
    "FullTable": {"method": "FullTable"},
    "Incremental": {"replicationKey": "id"},
    "LogBased": {"method": "LogBased"},
}


@pytest.fixture
def pair(pair):
    pair.source.run("""
        CREATE TABLE t (id int PRIMARY KEY, kind int, pin int, doc json); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t SELECT n, n % 3, 4711, '{}' FROM generate_series(1, 5) n
    """)
    return pair


def read(method="FullTable", **options):
    return {"tables": [{"name": "t", **_METHODS[method], **options}]}


def count(pair):
    return pair.target.value("SELECT count(*) FROM t")


@pytest.mark.parametrize("method", _METHODS)
def test_keys_that_different_rows_share_stop_the_first_copy(pair, method):
    report = pair.wire(read(method, keys=["kind"])).failure()
    assert (report.reason, "(kind)" in report.message, pair.target.columns("t")) == ("KeyNotUnique", True, {})
    pair.wire(read(method, keys=["kind", "id"])).run()
    pair.assert_equal("t")


@pytest.mark.parametrize(("stages", "write"), [([], {"keys": ["kind"]}), ([compute(id="id // 2")], {})])
def test_keys_that_a_later_stage_gives_a_load_must_be_unique_too(pair, stages, write):
    assert pair.wire(read(), *stages, write=write).failure().reason == "KeyNotUnique"
    pair.wire(read(), *stages, write=write | {"mode": "Upsert"}).run()
    assert count(pair) == 3


@pytest.mark.parametrize("keyed", ["origin", "destination"])
def test_rows_that_are_alike_may_share_a_key(pair, keyed):
    keys = {"keys": ["kind"]}
    origin, write = (keys, {}) if keyed == "origin" else ({}, keys)
    pair.wire(read(excludeColumns=["id"], **origin), write=write | {"sdcColumns": True}).run()
    assert count(pair) == 3


@pytest.mark.parametrize("method", _METHODS)
def test_a_new_copy_keeps_the_users_columns_and_none_of_its_own_old_values(pair, method):
    pair.wire(read(method), batch={"size": 2}).run()
    pair.target.run("""
        ALTER TABLE t ADD note text, ADD seen bool NOT NULL DEFAULT false, ADD unused int;
        UPDATE t SET note = 'n' || id, seen = true
    """)
    pair.source.run("DELETE FROM t WHERE id BETWEEN 2 AND 4; INSERT INTO t (id, kind) VALUES (6, 0)")
    reset_table(pair, "public.t")
    pair.wire(
        read(method), stage("select", drop=["pin"]), compute(kind="'k' || kind"), batch={"size": 2}
    ).run()
    assert pair.target.rows("SELECT id, kind, note, seen FROM t ORDER BY id") == [
        (1, "k1", "n1", True),
        (5, "k2", "n5", True),
        (6, "k0", None, False),
    ]
    assert set(pair.target.columns("t")) == {"id", "kind", "doc", "note", "seen", "unused"}


def test_a_load_that_cannot_match_rows_stops_before_it_wipes_the_users_column(pair):
    keyless = read(excludeColumns=["id"])
    pair.wire(keyless).run()
    pair.target.run("ALTER TABLE t ADD note text, ADD at timestamptz DEFAULT now()")
    pair.run()
    pair.target.run("UPDATE t SET note = 'mine'")
    report = pair.failure()
    assert (report.reason, "'note'" in report.message) == ("TablesCollide", True)
    assert pair.target.value("SELECT count(note) FROM t") == 5
    pair.wire(keyless, write="mode: Replace").run()


@pytest.mark.parametrize("way", ["empty", "consent"])
@pytest.mark.parametrize(("mode", "is_whole"), [(None, True), ("Append", True), ("Append", False)])
def test_a_reset_appends_no_row_again_unasked(pair, mode, is_whole, way):
    pair.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    pair.wire(read("Incremental"), write={"mode": mode}).run()
    pair.rig.arrange(new_run=True, reset=True) if is_whole else reset_table(pair, "public.t")
    report = pair.failure()
    assert (report.reason, pair.failure().reason, count(pair)) == ("RepeatedRecords", "RepeatedRecords", 5)
    if way == "empty":
        pair.target.run("TRUNCATE t")
    else:
        pair.rig.job["discardOffsets"] = re.findall(r"add '(\S+)'", report.message)
    assert [pair.run(), pair.run(), count(pair)] == [5, 0, 5 if way == "empty" else 10]


def test_the_reset_of_a_keyless_table_without_a_mode_replaces_it(pair):
    pair.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    pair.wire(read("Incremental")).run()
    reset_table(pair, "public.t")
    pair.run()
    assert count(pair) == 5


def test_a_soft_delete_marks_a_row_that_leaves_where(pair):
    pair.wire(read("Incremental", where="pin > 0"), write="deletes: Soft").run()
    pair.source.run("UPDATE t SET pin = 0 WHERE id = 5")
    pair.run()
    assert pair.target.rows("SELECT id, pin FROM t WHERE _sdc_deleted_at IS NOT NULL") == [(5, 4711)]


@pytest.mark.parametrize("meets_after", [False, True])
@pytest.mark.parametrize("method", ["FullTable", "Incremental"])
def test_of_two_jobs_that_claim_a_new_table_at_once_at_most_one_writes(
    pair, monkeypatch, method, meets_after
):
    barrier, add = threading.Barrier(2, timeout=20), WriterTable.add

    def together(writers, target, owner, *rest):
        for is_after in (False, True):
            if owner.job and (meets_after or not is_after):
                with suppress(threading.BrokenBarrierError):
                    barrier.wait()
            if not is_after:
                add(writers, target, owner, *rest)

    jobs = [pair, another_job(pair, "other")]
    for job, where in zip(jobs, ("id < 3", "id >= 3"), strict=True):
        job.wire(read(method, where=where)).rig.arrange(new_run=True)
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(WriterTable, "add", together)
        reports = list(threads.map(lambda job: job.rig.engine(), jobs))
    assert not barrier.broken
    assert "TablesCollide" in [each.reason for each in reports]
    winner = jobs[reports[0].reason == "TablesCollide" and reports[1].reason != "TablesCollide"]
    winner.run()
    assert count(pair) == (2 if winner is pair else 3)
