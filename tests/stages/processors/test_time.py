"""Watermarks, and what becomes of state when runs, versions and instances change."""

from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.analysis.compile import check_job
from headrace.api.plan import Lane, PlannedStage
from headrace.engines.standard import watermarks
from headrace.engines.standard.event_time import EventTimeAssigner
from headrace.plugin.batch import numbered
from headrace.plugin.config import EventTime
from headrace.stages.processors.execution import spool
from tests.analysis import builders
from tests.stages.processors.harness import SCRIPTS, STOP, Trial, at, sql, timed, windows
from tests.support.waiting import eventually


def running(trial):
    trial.rig.job["checkpointInterval"] = "1s"
    return trial.rig.running()


def test_a_window_closes_when_the_watermark_reaches_its_end_and_a_stop_closes_none(tmp_path):
    trial = Trial(
        tmp_path, windows(), {"a": [timed((5,), (69,)), STOP, timed((59,), (70,)), STOP, timed((59,))]}
    )
    assert trial.engine().outcome == "Drained"
    assert trial.rows() == []
    assert trial.engine().outcome == "Drained"
    assert trial.values("window_start", "f0") == [(at(0), 2)]
    assert trial.run().values("window_start", "f0") == [(at(0), 2), (at(60), 2)]
    assert [each["code"] for each in trial.errors()] == ["Late"]


def test_the_slowest_input_holds_a_window_open(tmp_path):
    scripts = {"a": [timed((5,), (500,))], "b": [timed((6,)), STOP, timed((7,))]}
    assert Trial(tmp_path, windows(), scripts).run().values("f0") == [(3,), (1,)]


def test_an_idle_input_holds_no_window_open(tmp_path):
    origin = {"follow": True, "eventTime": {"field": "t", "idleAfter": "200ms"}}
    trial = Trial(tmp_path, windows(size="1h"), {"a": [timed((5,), (6,), (3600,))], "b": []}, origin)
    with running(trial):
        eventually(lambda: trial.rig.totals.in_ == 3 and trial.rig.totals.out + trial.rig.totals.errors > 0)
    assert trial.values("window_start", "f0") == [(at(0), 2)]


def test_arrival_time_closes_windows_without_another_record(tmp_path):
    trial = Trial(tmp_path, windows(size="100ms"), {"a": [timed((5,), (1,))]}, {"follow": True})
    with running(trial):
        eventually(trial.rows)
    assert trial.values("f0") == [(2,)]


def test_windows_of_windows(tmp_path):
    trial = Trial(tmp_path, windows(), {"a": [timed((5,), (6,), (61,)), timed((130,)), STOP, timed((131,))]})
    stages = trial.rig.pipeline["stages"]
    stages.append({"name": "wider", "inputs": ["it"], **windows("sum(f0)", "count(*)", size="2m")})
    next(each for each in stages if each["name"] == "out")["inputs"] = ["wider"]
    assert trial.run().values("window_start", "f0", "f1") == [(at(0), 3, 2), (at(120), 2, 1)]


def test_a_record_without_a_time_or_with_a_bad_operand_spares_its_window(tmp_path):
    records = pa.table(
        {"t": ["2026-01-01T13:00:01+01:00", "soon", None, "2026-01-01 12:00:02"], "v": [*"123x"]}
    )
    trial = Trial(tmp_path, windows("sum(v::INT)"), {"a": [records]}).run()
    assert trial.values("window_start", "f0") == [(at(0), 1)]
    assert sorted((each["stage"], each["code"], each["record"]["v"]) for each in trial.errors()) == [
        ("a", "NoEventTime", "2"),
        ("a", "NoEventTime", "3"),
        ("it", "ExpressionFailed", "x"),
    ]


@pytest.mark.parametrize(
    "value",
    [
        *(
            "2026-01-01T12:00:00",
            "2026-01-01 12:00:00.5",
            "1969-12-31T23:59:59.999999Z",
            "2026-01-01T12:00:00Z",
        ),
        *("2026-01-01T12:00:00.1234567", "2026-01-01T12:00:00-0130", "2026-01-01T12", "2026-01-01T12Z"),
        *("2026-01-01", "2026-02-30T00:00:00", "0000-01-01T00:00:00", "9999-12-31T00:00:01"),
        pa.scalar(-1500, pa.timestamp("ns")),
        pa.scalar(5, pa.timestamp("s", "Europe/Berlin")),
    ],
)
def test_a_time_is_read_alike_whatever_else_is_in_its_batch(value):
    def read(*values):
        output = EventTimeAssigner(None, EventTime(field="t"), None).process(
            numbered(pa.table({"t": values}))
        )
        return output.lanes[""]["_hr_time"].to_pylist()

    assert read(value) == read(value, None)


def test_fields_may_appear_and_widen_within_a_window(tmp_path):
    script = [
        timed((1, None, None)),
        STOP,
        timed((2, None, Decimal("0.25"))),
        STOP,
        timed((3, "p", Decimal("1.125"))),
    ]
    trial = Trial(tmp_path, windows("sum(v)", "max(v)", "count(*)", groupBy=["k"]), {"a": script}).run()
    assert trial.values("k", "f0", "f1", "f2") == [("p", 1.125, 1.125, 1), (None, 0.25, 0.25, 2)]


@pytest.mark.parametrize("expr", ["count(*)", "count(DISTINCT t)"])
def test_a_key_is_null_until_a_record_has_it(expr, tmp_path):
    trial = Trial(tmp_path, windows(expr, groupBy=["k"]), {"a": [timed((1,), (2,), (90,)), timed((91, "p"))]})
    assert trial.run().rows()[0] == {"window_start": at(0), "window_end": at(60), "k": None, "f0": 2}


def test_an_average_of_times_has_no_partial_result_and_still_works(tmp_path):
    trial = Trial(
        tmp_path, windows("avg(t)", "max(epoch(t - window_start))"), {"a": [timed((1,)), STOP, timed((5,))]}
    )
    assert trial.run().values("f0", "f1") == [(at(3), 5)]
    trial = Trial(tmp_path / "alone", windows("avg(t)"), {"a": [timed((1,)), STOP, timed((5,))]})
    assert trial.run().values("f0") == [(at(3),)]


def test_partial_results_keep_the_state_small_and_records_need_a_store(tmp_path):
    values = pa.array(hash(str(each * 7919 % 104729).encode()) / 3 for each in range(60_000))
    script = [pa.table({"t": pa.repeat(at(1), len(values)), "v": values}), STOP]
    assert Trial(tmp_path / "sum", windows("sum(v)"), {"a": script}).engine().outcome == "Drained"
    assert (
        Trial(tmp_path / "median", windows("median(v)"), {"a": script}).engine().reason == "StateStoreNeeded"
    )
    trial = Trial(tmp_path / "stored", windows("count(DISTINCT v)"), {"a": script})
    (trial.rig.mounts.volumes / "state").mkdir(parents=True)
    trial.rig.connections = {"state": {"type": "volume", "config": {"claimName": "state"}}}
    trial.rig.job = {"stateStore": {"connection": "state"}}
    assert trial.run().values("f0") == [(60_000,)]


def test_a_change_that_open_windows_do_not_survive_waits_for_consent(tmp_path):
    trial = Trial(tmp_path, windows(), {"a": [timed((1, "p")), STOP, timed((2, "p"))]})
    trial.engine()
    trial.change(windows(groupBy=["k"]))
    report = trial.engine()
    assert (report.reason, "holds state for tumble" in report.message) == ("OrphanedOffsets", True)
    trial.rig.job = {"discardOffsets": [report.message.split("add '")[1].partition("'")[0]]}
    assert trial.run().values("k", "f0") == [("p", 1)]


def test_names_order_and_having_may_change_under_open_windows(tmp_path):
    query = "SELECT {} FROM tumble(a, INTERVAL 1 MINUTE) GROUP BY window_start {}"
    script = [timed((1, "p", 5)), STOP, timed((2, "q", 7))]
    trial = Trial(tmp_path, sql(query.format("sum(v) AS x, min(k) AS y", "")), {"a": script})
    trial.engine()
    trial.change(sql(query.format("min(k) AS low, sum(v) + 1 AS more", "HAVING sum(v) > 1")))
    assert trial.run().rows() == [{"low": "p", "more": 13}]


@pytest.mark.parametrize(("read", "passed", "refused"), [("New", [1, 2], [1, 1]), ("All", [1, 1, 2], [1, 1])])
def test_dedupe_remembers_across_runs_unless_each_reads_everything(read, passed, refused, tmp_path):
    stage, first = {"type": "dedupe", "config": {"keys": ["v"]}}, timed((1, "p", 1), (2, "q", 1))
    trial = Trial(tmp_path, stage, {"a": [first]}, {"read": read}, lanes=("duplicates",)).run()
    SCRIPTS["a"] = [first, timed((3, "r", 2))] if read == "All" else [first, timed((3, "r", 1), (3, "r", 2))]
    trial.rig.run()
    assert [row["v"] for row in trial.rows()] == passed
    assert [row["v"] for row in trial.rows("duplicates")] == refused


def test_dedupe_knows_a_key_whatever_its_type_or_its_batch(tmp_path):
    long = "x" * 50
    batches = [[7, None], ["7", "short", ""], ["short", long, None], [long, long + "y", ""], [7, 8]]
    script = [each for keys in batches for each in (pa.table({"k": keys}), STOP)]
    trial = Trial(tmp_path, {"type": "dedupe", "config": {"keys": ["k"]}}, {"a": script}, {}).run()
    assert [row["k"] for row in trial.rows()] == [7, None, "short", "", long, None, long + "y", 8]


OVER = "SELECT sum(v) OVER (PARTITION BY {} ORDER BY _hr_time ROWS 1 PRECEDING) FROM a"
KEYED = {
    "dedupe": lambda key: {"type": "dedupe", "config": {"keys": [key], "within": "1m"}},
    "windows": lambda key: windows(groupBy=[key]),
    "grouped": lambda key: sql(
        f"SELECT a.{key}, count(*) FROM tumble(a, '1 minute') GROUP BY window_start, 1"
    ),
    "sliding": lambda key: sql(OVER.format(key)),
    "joined": lambda key: sql(f"FROM a JOIN a b ON a.{key} = b.{key} AND a._hr_time = b._hr_time"),
}


def scaling_problems(*stages):
    origin = builders.source("a", partitionedBy=["k"], eventTime={"field": "t"})
    wired = [
        {"name": f"s{n}", "inputs": [f"s{n - 1}" if n else "a"], **each} for n, each in enumerate(stages)
    ]
    spec = builders.pipeline(origin, *wired, builders.sink(wired[-1]["name"]))
    return [each.code for each in check_job(builders.job(instances=2), spec, {}) if each.severity == "Error"]


@pytest.mark.parametrize("kind", KEYED)
def test_a_keyed_stage_scales_only_on_the_fields_that_the_origin_is_partitioned_by(kind):
    assert scaling_problems(KEYED[kind]("k")) == []
    assert scaling_problems(KEYED[kind]("other")) == ["CannotScale"]


def test_only_an_origin_sets_the_time_that_windows_go_by():
    shifted = {"type": "compute", "config": {"fields": [{"name": "_hr_time", "expr": "other"}]}}
    assert scaling_problems(shifted, windows(groupBy=["k"])) == ["TimeChanged"]
    assert scaling_problems(sql("SELECT k, _hr_time FROM a"), windows(groupBy=["k"])) == []


def test_scaling_follows_a_key_through_sql_and_join():
    assert scaling_problems(sql("SELECT k AS key FROM a WHERE v > 1"), windows(groupBy=["key"])) == []
    assert scaling_problems(sql("SELECT lower(k) AS k FROM a"), windows(groupBy=["k"])) == ["CannotScale"]
    assert scaling_problems(sql("SELECT count(*) FROM a")) == ["CannotScale"]
    assert scaling_problems({"type": "dedupe", "config": {"keys": ["k"], "count": 5}}) == ["CannotScale"]
    for key, expected in (("k", []), ("other", ["CannotScale"])):
        config = {"inputs": [{"name": "a", "keys": ["k"]}, {"name": "s0", "keys": [key]}], "within": "1m"}
        assert (
            scaling_problems(sql("FROM a"), {"type": "join", "inputs": ["a", "s0"], "config": config})
            == expected
        )


def test_an_origin_waits_only_for_a_partner_that_is_behind_and_moving(monkeypatch):
    monkeypatch.setattr(watermarks, "MOST_RECORDS_AHEAD", 2)
    clocks = {name: EventTimeAssigner(None, EventTime(field="t"), None) for name in "abc"}
    stages = [PlannedStage(name=name, type="") for name in clocks]
    stages.append(PlannedStage(name="both", type="", inputs=[Lane("a"), Lane("b")]))
    aligned = watermarks.Alignment(stages, clocks, {"both"})

    def read(name, *seconds):
        clocks[name].process(pa.table({"t": list(map(at, seconds))}))
        aligned.note(name, len(seconds))
        return aligned.too_far_ahead()

    assert read("b", 0) == read("c", 50, 60, 70) == read("a", 10, 20) == set()
    assert read("a", 30) == {"a"}
    assert read("b", 25) == set()
    assert read("a", 40, 50) == {"a"}
    clocks["b"].has_ended = True
    assert aligned.too_far_ahead() == set()


def test_a_spool_keeps_no_more_than_its_bound_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2**20)
    held, before = spool.Spool(tmp_path), pa.total_allocated_bytes()
    for start in range(0, 4_000_000, 50_000):
        held.append(pa.table({"_hr_time": pa.arange(start, start + 50_000).cast(pa.timestamp("us"))}))
    held.forget_before(1_000_001)
    everything = held.table()
    assert 800_000 < held.earliest() <= 1_000_001
    assert everything.num_rows == 4_000_000 - held.earliest()
    assert pa.total_allocated_bytes() - before < 2 * 2**20 < everything.nbytes
