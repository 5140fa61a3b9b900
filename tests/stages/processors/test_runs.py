"""Windows and joins at the end of a run, and what one misdated record does to later ones."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from headrace.analysis.compile import check_job
from headrace.analysis.graph import build_graph
from headrace.analysis.rules.state import check_open_state
from headrace.engines.standard import event_time
from headrace.sql import times
from tests.analysis import builders
from tests.stages.processors.harness import NOON, SCRIPTS, STOP, Trial, at, sql, timed, windows

HOURLY = {"schedule": {"cron": "@hourly"}}
STRICT = {"eventTime": {"field": "t"}}
DAY = 86_400


def window(**shape):
    return windows("count(*)", "sum(v)", groupBy=["k"], window=shape)


def join(*, required=True, **options):
    inputs = [{"name": "a", "keys": ["k"]}, {"name": "b", "keys": ["k"], "required": required}]
    return {"type": "join", "config": {"inputs": inputs, "within": "30s", **options}}


def over(frame):
    return sql(f"SELECT k, v, sum(v) OVER (PARTITION BY k ORDER BY _hr_time {frame} PRECEDING) AS s FROM a")


STAGES = {
    "tumbling": window(type="Tumbling", size="1m"),
    "hopping": window(type="Hopping", size="1m", slide="20s"),
    "sessions": window(type="Session", gap="25s"),
    "buckets": sql("SELECT date_trunc('minute', _hr_time) AS m, median(v) AS v FROM a GROUP BY 1"),
    "range": over("RANGE INTERVAL 30 SECOND"),
    "rows": over("ROWS 2"),
    "inner": join(),
    "outer": join(required=False),
}


def deliver(trial, **tables):
    for name, table in tables.items():
        SCRIPTS[name].append(table)
    trial.rig.run()
    return trial


def trial_of(folder, stage, job=HOURLY, origin=STRICT):
    trial = Trial(folder, stage, {name: [] for name in ("ab" if stage["type"] == "join" else "a")}, origin)
    trial.rig.job = dict(job)
    return trial


def then(trial, stage):
    stages = trial.rig.pipeline["stages"]
    stages.append({"name": "next", "inputs": ["it"], **stage})
    next(each for each in stages if each["name"] == "out")["inputs"] = ["next"]
    return trial


def warnings(trial):
    return trial.rig.checkpoints.specs[0].state.warnings


@pytest.mark.parametrize(
    ("kind", "job"),
    [*((kind, HOURLY) for kind in STAGES), ("tumbling", {"after": ["other"]})]
    + [(kind, {}) for kind in ("range", "rows", "inner")],
)
def test_runs_give_together_what_one_run_gives(kind, job, tmp_path):
    dice, stage = Random(kind), STAGES[kind]
    parts = trial_of(tmp_path / "parts", stage, job)
    runs = [
        {
            name: timed(*((second, dice.choice("pq"), second) for second in sorted(dice.sample(span, 3))))
            for name in parts.scripts
        }
        for span in (range(start, start + 45) for start in (0, 45, 90))
    ]
    runs.append({name: timed((DAY, name, 0)) for name in parts.scripts})
    for tables in runs:
        deliver(parts, **tables)
    whole = Trial(tmp_path / "whole", stage, {name: [each[name] for each in runs] for name in parts.scripts})

    def settled(trial):
        return sorted(str(row) for row in trial.rows() if 0 not in row.values())

    assert settled(parts) == settled(whole.run()) != []
    assert parts.errors() == []


def test_a_run_says_that_it_holds_results_and_close_at_end_releases_them(tmp_path):
    trial = deliver(trial_of(tmp_path, windows()), a=timed((1,), (2,)))
    assert (deliver(trial).rows(), "closeAtEnd: true" in warnings(trial)[0]) == ([], True)
    trial.change(windows(closeAtEnd=True))
    assert deliver(trial, a=timed((3,))).values("f0") == [(3,)]
    assert (deliver(trial, a=timed((4,))).values("f0"), warnings(trial)) == ([(3,), (1,)], [])


@pytest.mark.parametrize(
    ("first", "second", "early", "in_all"),
    [(False, False, [], [(3,)]), (True, False, [], [(3,)]), (False, True, [(2,)], [(2,), (1,), (1,)])],
)
def test_windows_of_windows_stay_open_until_a_stage_says_its_input_is_complete(
    first, second, early, in_all, tmp_path
):
    trial = then(
        trial_of(tmp_path, windows(closeAtEnd=first)), windows("sum(f0)", size="2m", closeAtEnd=second)
    )
    assert deliver(trial, a=timed((1,), (61,))).values("f0") == early
    assert deliver(trial, a=timed((62,), (200,))).values("f0") == in_all


def test_a_window_behind_a_stage_that_waits_for_the_end_still_closes(tmp_path):
    origin = {"read": "New", **STRICT}
    trial = then(trial_of(tmp_path, sql("SELECT v, _hr_time FROM a ORDER BY v"), origin=origin), windows())
    deliver(trial, a=timed((1, "p", 1)))
    assert deliver(trial, a=timed((2, "p", 2), (61, "p", 3))).values("f0") == [(2,)]


@pytest.mark.parametrize(("idle", "emitted"), [({}, []), ({"idleAfter": "1h"}, [("p", None)])])
def test_an_input_with_nothing_new_holds_a_join_open_unless_it_is_idle(idle, emitted, tmp_path, monkeypatch):
    trial = trial_of(tmp_path, join(required=False), origin={"eventTime": {"field": "t", **idle}})
    deliver(trial, a=timed((1, "p", 1)), b=timed((1, "q", 1)))
    assert deliver(trial, a=timed((500, "r", 2))).rows() == []
    later = times.now() + times.microseconds("61m")
    monkeypatch.setattr(times, "now", lambda: later)
    assert deliver(trial, a=timed((501, "r", 3))).values("k", "b_v") == emitted


@pytest.mark.parametrize("kind", ["tumbling", "hopping", "sessions", "outer"])
def test_without_a_schedule_a_closed_result_is_never_emitted_again(kind, tmp_path):
    stage = STAGES[kind]
    trial = deliver(trial_of(tmp_path, stage, {}), a=timed((1, "p", 1), (2, "p", 1)))
    before = trial.rows()
    assert deliver(trial, a=timed((3, "p", 5))).rows() == before != []
    (error,) = trial.errors()
    assert (error["code"], "closeAtEnd: true" in error["message"]) == ("Late", True)
    trial.change({**stage, "config": {**stage["config"], "closeAtEnd": True}})
    assert len(deliver(trial, a=timed((4, "p", 5))).rows()) > len(before)


def test_closed_windows_orphan_nothing(tmp_path):
    trial = deliver(trial_of(tmp_path, windows(), {}), a=timed((1, "p")))
    trial.change(windows(groupBy=["k"]))
    assert deliver(trial, a=timed((60, "q"))).values("k", "f0") == [(None, 1), ("q", 1)]


def test_a_backfill_closes_its_windows(tmp_path):
    job = {"after": ["other"], "backfill": {"date": "2026-01-01", "scheduledTime": "2026-01-01T00:00:00Z"}}
    assert deliver(trial_of(tmp_path, windows(), job), a=timed((1,))).values("f0") == [(1,)]


@pytest.mark.parametrize(
    ("reads", "options", "problems"),
    [
        (("New", "All"), {}, ["CannotStayOpen"]),
        (("New", "All"), {"closeAtEnd": True}, []),
        (("All", "All"), {}, []),
    ],
)
def test_a_join_cannot_stay_open_for_one_input_and_start_anew_for_another(reads, options, problems):
    origins = [builders.source(name, read=read, **STRICT) for name, read in zip("ab", reads, strict=True)]
    spec = builders.pipeline(
        *origins, {"name": "it", "inputs": ["a", "b"], **join(**options)}, builders.sink("it")
    )
    found = check_job(builders.job(**HOURLY), spec, {})
    assert [each.code for each in found if each.code == "CannotStayOpen"] == problems


def dated(*moments):
    return pa.table({"t": moments})


@pytest.mark.parametrize(
    ("misdated", "errors"),
    [
        (NOON.replace(year=2162), ["Early"]),
        (datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=20), []),
        (NOON, []),
    ],
    ids=["far ahead of the clock", "within maxAhead", "far ahead of the others"],
)
def test_one_misdated_record_makes_no_other_late(misdated, errors, tmp_path):
    old = [at(second) - timedelta(days=3650) for second in (1, 2, 3, 70)]
    trial = deliver(trial_of(tmp_path, windows()), a=dated(old[0], misdated, old[1], misdated))
    assert deliver(trial, a=dated(*old[2:])).values("f0") == [(3,)]
    assert [each["code"] for each in trial.errors()] == errors * 2


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("ahead", [DAY // 8, 3 * DAY, 200 * DAY])
def test_a_record_misdated_within_a_backlog_makes_no_other_late(ahead, place, size, tmp_path):
    old = [at(second) - timedelta(days=3650) for second in (1, 2, 3)]
    old.insert(place, old[0] + timedelta(seconds=ahead))
    trial = Trial(
        tmp_path, windows(), {"a": [dated(*old[at : at + size]) for at in range(0, 4, size)]}, STRICT
    )
    assert (trial.run().values("f0"), trial.errors()) == ([(3,), (1,)], [])


def test_a_misdated_record_at_the_end_of_a_run_makes_none_of_the_next_late(tmp_path):
    old = [at(second) - timedelta(days=3650) for second in (1, 30 * DAY, 2, 70)]
    trial = deliver(trial_of(tmp_path, windows()), a=dated(*old[:2]))
    assert (deliver(trial, a=dated(*old[2:])).values("f0"), trial.errors()) == ([(2,)], [])


def test_dedupe_knows_a_key_whose_type_has_changed(tmp_path):
    trial = trial_of(tmp_path, {"type": "dedupe", "config": {"keys": ["k"]}}, origin={})
    for keys in ([1], ["1"], [1.0, 2.5], [Decimal("1.00"), Decimal("2.50"), Decimal("10.00")], [10]):
        deliver(trial, a=pa.table({"k": keys}))
    assert [float(key) for (key,) in trial.values("k")] == [1, 2.5, 10]


@pytest.mark.parametrize("kind", ["tumbling", "rows"])
def test_a_stored_watermark_from_the_far_future_is_given_up(kind, tmp_path, monkeypatch):
    script = [timed((1, "p", 1), (150 * 365 * DAY, "p", 2)), STOP, timed((61, "p", 3))]
    trial = Trial(tmp_path, STAGES[kind], {"a": script}, {"eventTime": {"field": "t", "maxAhead": "99999d"}})
    with monkeypatch.context() as credulous:
        credulous.setattr(event_time.EventTimeAssigner, "_believed", lambda _, moments, now: moments)
        trial.engine()
    trial.origin = STRICT
    trial.change(STAGES[kind])
    assert sorted(row.get("v") or row["f1"] for row in trial.run().rows()) == [1, 2, 3]
    assert trial.errors() == []


def test_a_window_keeps_its_state_when_its_input_is_renamed(tmp_path):
    query = "SELECT count(DISTINCT v) AS n FROM tumble({}, INTERVAL 1 MINUTE) GROUP BY window_start"
    trial = deliver(trial_of(tmp_path, sql(query.format("a"))), a=timed((1, "p", 1)))
    trial.change(sql(query.format("passed")) | {"inputs": ["passed"]})
    trial.rig.pipeline["stages"].append({"name": "passed", "inputs": ["a"], **sql("FROM a")})
    assert deliver(trial, a=timed((2, "p", 2), (60, "p", 3))).values("n") == [(2,)]


@pytest.mark.parametrize(("options", "counts"), [({}, [1, 1]), ({"keepSnapshot": True}, [1, 2])])
def test_code_behind_read_all_keeps_its_snapshot_only_if_it_asks_to(options, counts, tmp_path):
    code = """seen = []
def transform(record, emit): seen.append(1); emit({"count": len(seen)})
def snapshot(): return seen
def restore(snapshot): seen.extend(snapshot)"""
    trial = trial_of(
        tmp_path, {"type": "python", "config": {"code": code, **options}}, origin={"read": "All"}
    )
    assert deliver(deliver(trial, a=timed((1,)))).values("count") == [(each,) for each in counts]


def with_lateness(trial, stage, lateness):
    trial.origin = {"eventTime": {"field": "t", "lateness": lateness}}
    trial.change(stage)
    return trial


@pytest.mark.parametrize(
    ("kind", "counts", "late"), [("tumbling", [1, 3], [50]), ("hopping", [1, 1, 1, 2, 2, 2], [50, 70])]
)
def test_a_raised_lateness_takes_the_records_whose_windows_are_open(kind, counts, late, tmp_path):
    trial = deliver(trial_of(tmp_path, STAGES[kind]), a=timed((1, "p", 1), (90, "p", 90)))
    with_lateness(trial, STAGES[kind], "1h")
    deliver(trial, a=timed((50, "p", 50), (70, "p", 70), (85, "p", 85), (DAY, "p", 0)))
    assert [each["record"]["v"] for each in trial.errors()] == late
    assert [count for (count,) in trial.values("f0")] == counts


def test_a_raised_lateness_lets_no_forgotten_key_pass_again(tmp_path):
    stage = {"type": "dedupe", "config": {"keys": ["k"], "within": "10s"}}
    trial = deliver(trial_of(tmp_path, stage), a=timed((1, "p", 1), (90, "q", 2)))
    deliver(with_lateness(trial, stage, "1h"), a=timed((2, "p", 3), (50, "p", 4), (85, "q", 5)))
    assert trial.values("v") == [(1,), (2,), (4,)]
    assert [(each["code"], each["record"]["v"]) for each in trial.errors()] == [("Late", 3)]


def test_a_held_number_meets_its_text(tmp_path):
    trial = deliver(trial_of(tmp_path, STAGES["tumbling"]), a=timed((1, 1.0, 1), (2, 2.5, 1)))
    deliver(trial, a=timed((3, "1", 1), (4, "2.5", 1), (60, "A", 1)))
    assert trial.values("k", "f0") == [("1", 2), ("2.5", 2)]


def test_the_largest_of_numbers_does_not_go_on_as_that_of_texts(tmp_path):
    trial = deliver(trial_of(tmp_path, windows("max(v)")), a=timed((1, "p", 9), (2, "p", 100)))
    SCRIPTS["a"].append(timed((3, "p", "20"), (60, "p", "x")))
    trial.rig.arrange(new_run=True)
    assert (trial.engine().reason, trial.rows()) == ("OrphanedOffsets", [])


def test_a_join_does_not_tell_a_queue_to_read_all():
    queue = {"name": "a", "type": "amqp.read", "config": {"connection": "c", "queue": "q"}}
    stages = [
        queue,
        builders.source("b", read="All", **STRICT),
        {"name": "it", "inputs": ["a", "b"], **join()},
    ]
    graph = build_graph(builders.pipeline(*stages, builders.sink("it")), {})
    (found,) = check_open_state(graph, builders.job(**HOURLY).spec)
    assert "Have 'b' read only what is new" in found.message
