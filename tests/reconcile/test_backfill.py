"""The operator carries out a backfill, on virtual time. The Job that is asked is always `a`."""

import random
from collections import Counter

import pytest

from headrace.api.job import Job
from headrace.reconcile.job.requests import withdrawal
from tests.reconcile.asking import answer, ask
from tests.reconcile.world import World

DAYS = ["2026-05-01", "2026-05-02", "2026-05-03"]
NIGHTLY = {"cron": "0 3 * * *"}
HOLD = "headrace.dev/hold"


def add(world, name, *after, reads="in/${run.date}/*.jsonl", origin=None, writes=None, **spec):
    world.claims.add("lake")
    world.apply("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})
    reading = {"connection": "lake", "path": reads, **(origin or {})}
    writing = {"connection": "lake", "path": name}
    if "${run" in reads:
        writing |= {"path": name + "/${run.date}", "mode": "Replace"} if writes is None else writes
        reading |= {"read": "All"} if writes is None else {}
    stages = [
        {"name": "in", "type": "files.read", "config": reading},
        {"name": "out", "type": "files.write", "inputs": ["in"], "config": writing | (writes or {})},
    ]
    world.apply("Pipeline", name, {"stages": stages})
    trigger = {"after": list(after)} if after else {"schedule": NIGHTLY}
    world.apply("Job", name, {"pipeline": {"name": name}, **trigger, **spec})
    world.settle()
    assert world.ready(name)[0] == "Ready", world.message(name, "Pipeline")


def add_undated(world, name, *after, **options):
    add(world, name, *after, reads="new/*.jsonl", **options)


def backfill(world, days=DAYS, **options):
    id_ = ask(world, "Backfill", "a", **{"from": days[0], "to": days[-1], "downstream": True, **options})
    world.settle()
    return id_


def at_work(world):
    return sorted({engine.job for engine in world.pods.values() if engine.state == "Running"})


def label(world, name):
    job = world.get(Job, name)
    return f"{job.parent}{job.spec.backfill.date[-1]}" if job.parent else name


def work_off(world, fails=()):
    """Ends all that runs, round after round. Returns the rounds, in which `b2` is the second date of `b`."""
    rounds = []
    while names := at_work(world):
        world.advance(seconds=1)
        rounds.append(" ".join(labels := [label(world, name) for name in names]))
        for name, each in zip(names, labels, strict=True):
            world.fail(name, retryable=False) if each in fails else world.finish(name)
    return rounds


def state(world, id_):
    return answer(world, id_, "a").state


@pytest.fixture
def diamond(world):
    for name, *after in ("a", "ba", "ca", "dbc"):
        add(world, name, *after)
    return world


def test_each_date_goes_through_a_diamond_and_the_jobs_themselves_stay_as_they_are(diamond):
    id_ = backfill(diamond, parallel=2)
    assert work_off(diamond) == ["a1 a2", "b1 b2 c1 c2", "d1 d2", "a3", "b3 c3", "d3"]
    assert (state(diamond, id_), [job.name for job in diamond.all(Job)]) == ("Done", [*"abcd"])
    assert not any(diamond.checkpoint(job=name) for name in "abcd")
    assert {(each.run.date, each.run.scheduled_time.hour) for each in diamond.launches} == {
        (x, 3) for x in DAYS
    }


def test_without_downstream_no_follower_runs_and_later_only_they_do(diamond):
    backfill(diamond, DAYS[:2], downstream=False)
    assert work_off(diamond) == ["a1", "a2"]
    backfill(diamond, DAYS[:2])
    assert work_off(diamond) == ["b1 c1", "d1", "b2 c2", "d2"]


def test_after_a_failure_it_begins_nothing_and_a_repeat_does_only_the_rest(diamond):
    id_ = backfill(diamond)
    assert work_off(diamond, fails=["b2"]) == ["a1", "b1 c1", "d1", "a2", "b2 c2"]
    assert diamond.told("RequestFailed") == [f"the request {id_}: b-backfill-20260502: it broke"]
    id_ = backfill(diamond)
    assert work_off(diamond) == ["b2", "d2", "a3", "b3 c3", "d3"]
    assert (state(diamond, id_), len(diamond.runs("b-backfill-20260502"))) == ("Done", 1)
    assert (state(diamond, backfill(diamond)), work_off(diamond)) == ("Done", [])


def test_a_date_that_was_loaded_anew_is_not_skipped_further_on(diamond):
    backfill(diamond)
    work_off(diamond)
    backfill(diamond, DAYS[1:2], again="x", downstream=False)
    assert work_off(diamond) == ["a2"]
    backfill(diamond)
    assert work_off(diamond) == ["b2 c2", "d2"]


def test_followers_without_dates_run_once_as_themselves_and_dated_ones_go_on_behind_them(world):
    add(world, "a")
    add_undated(world, "mart", "a")
    add_undated(world, "report", "mart")
    add(world, "e", "report", schedule=NIGHTLY)
    id_ = backfill(world, DAYS[:2])
    assert (work_off(world), state(world, id_)) == (["a1", "a2", "mart", "report", "e1", "e2"], "Done")
    assert world.checkpoint(job="mart").spec.reset.epoch == 0
    assert (state(world, backfill(world, DAYS[:2])), work_off(world)) == ("Done", [])


def test_a_follower_without_dates_that_failed_is_run_again_by_a_repeat(world):
    add(world, "a")
    add_undated(world, "mart", "a")
    id_ = backfill(world, DAYS[:1])
    assert (work_off(world, fails=["mart"]), state(world, id_)) == (["a1", "mart"], "Failed")
    id_ = backfill(world, DAYS[:1])
    assert (work_off(world), state(world, id_)) == (["mart"], "Done")


def test_a_run_that_began_before_the_dates_were_loaded_does_not_count(world):
    add(world, "a")
    add_undated(world, "mart", "a")
    ask(world, "Rerun", "mart")
    backfill(world, DAYS[:1])
    assert work_off(world) == ["a1 mart", "mart"]


@pytest.mark.parametrize(
    ("task", "rounds"),
    [
        ({"command": ["dbt", "build"]}, ["a1", "t1", "a2", "t2"]),
        ({"command": ["report"], "usesDate": False}, ["a1", "a2", "t"]),
        ({"command": ["report", "${run.date}"], "usesDate": False}, ["a1", "t1", "a2", "t2"]),
    ],
)
def test_a_task_gets_each_date_unless_it_is_known_to_use_none(world, task, rounds):
    add(world, "a")
    world.apply("Job", "t", {"task": {"image": "tools", **task}, "after": ["a"]})
    backfill(world, DAYS[:2])
    assert work_off(world) == rounds


@pytest.mark.parametrize(
    ("follower", "cause"),
    [
        ({"reads": "new/*.jsonl", "origin": {"follow": True}}, "the Job 'c' is continuous"),
        (
            {"writes": {"mode": "Replace"}, "origin": {"read": "All"}},
            "in the Job 'c', the stage 'out' has mode: Replace",
        ),
        (
            {"reads": "new/*.jsonl", "writes": {"path": "c/${run.date}"}},
            "in the Job 'c', the stage 'in' reads what is new",
        ),
        ({"state": "Stopped"}, "the Job 'c' may not run: its state is Stopped"),
    ],
)
def test_an_unfit_follower_is_refused_by_name_before_anything_starts(world, follower, cause):
    add(world, "a")
    add(world, "b", "a")
    add(world, "c", "b", **follower)
    refusal = answer(world, backfill(world), "a")
    assert (refusal.state, world.launches) == ("Refused", [])
    assert cause in refusal.message


def test_a_follower_does_not_append_a_date_twice_unasked(world):
    add(world, "a")
    add(world, "b", "a", writes={})
    backfill(world)
    work_off(world)
    backfill(world, DAYS[1:2], again="x", downstream=False)
    work_off(world)
    assert "the Job 'b' has appended 2026-05-02" in answer(world, backfill(world), "a").message
    assert work_off(world) == []


def test_a_hold_stops_the_dates_under_way_and_a_release_resumes_them(diamond):
    id_ = backfill(diamond, DAYS[:1])
    diamond.finish("a-backfill-20260501")
    diamond.annotate("b", {HOLD: "true"})
    diamond.settle()
    diamond.drain("b-backfill-20260501")
    assert (work_off(diamond), state(diamond, id_)) == (["c1"], "Running")
    diamond.annotate("b", {HOLD: None})
    diamond.settle()
    assert (work_off(diamond), state(diamond, id_)) == (["b1", "d1"], "Done")


def test_a_withdrawn_backfill_begins_nothing_more_and_leaves_no_job(diamond):
    diamond.annotate("a", withdrawal([backfill(diamond)]))
    assert (work_off(diamond), len(diamond.all(Job))) == (["a1"], 4)


def test_only_the_date_of_the_nightly_run_waits_for_it(world):
    add(world, "a")
    world.advance(hours=15)
    backfill(world, ["2026-06-01", "2026-06-02"], parallel=2)
    assert work_off(world) == ["a a1", "a2"]


def test_a_nightly_run_waits_for_the_backfill_of_a_task_and_goes_before_its_next_date(world):
    world.apply("Job", "a", {"task": {"image": "tools"}, "schedule": NIGHTLY})
    backfill(world)
    world.advance(hours=15)
    assert world.ready("a") == ("Reconciling", "WaitingForBackfill")
    assert work_off(world) == ["a1", "a", "a2", "a3"]
    assert [each.run.trigger for each in world.launches] == ["Backfill", "Schedule", "Backfill", "Backfill"]


def test_a_run_waits_only_for_the_backfill_of_its_own_date(world):
    add(world, "a")
    backfill(world, ["2026-05-31", "2026-06-01"], parallel=2)
    ask(world, "Rerun", "a")
    world.settle()
    assert not world.live("a")
    world.finish("a-backfill-20260601")
    assert at_work(world) == ["a", "a-backfill-20260531"]


def test_a_run_and_a_backfill_that_are_asked_for_together_take_turns(world):
    world.apply("Job", "a", {"task": {"image": "tools"}, "schedule": NIGHTLY})
    ask(world, "Rerun", "a")
    backfill(world, DAYS[:1])
    assert sorted(work_off(world)) == ["a", "a1"]


TONIGHT = "2026-06-02"


def fail_tonight(world):
    world.advance(hours=15)
    assert work_off(world, fails=["a"]) == ["a"]


@pytest.mark.parametrize("downstream", [False, True])
def test_a_backfill_resumes_the_failed_run_of_its_date_and_the_followers_run_once(diamond, downstream):
    fail_tonight(diamond)
    id_ = backfill(diamond, [TONIGHT], downstream=downstream)
    assert (work_off(diamond, fails=["a"]), state(diamond, id_)) == (["a"], "Failed")
    id_ = backfill(diamond, [TONIGHT], downstream=downstream)
    assert (work_off(diamond), state(diamond, id_)) == (["a", "b c", "d"], "Done")
    assert {each.run.date for each in diamond.launches} == {TONIGHT}
    for _ in range(3):
        id_ = backfill(diamond, [TONIGHT], downstream=downstream)
        assert (work_off(diamond), state(diamond, id_)) == ([], "Done")
        diamond.advance(hours=24)
        assert work_off(diamond) == ["a", "b c", "d"]


def test_a_resumed_run_that_fails_and_is_passed_over_does_not_count(diamond):
    fail_tonight(diamond)
    backfill(diamond, [TONIGHT])
    work_off(diamond, fails=["a"])
    diamond.advance(hours=24)
    work_off(diamond)
    backfill(diamond, [TONIGHT])
    assert work_off(diamond) == ["a2", "b2 c2", "d2"]


def test_a_job_without_a_schedule_is_resumed_for_the_date_that_failed(world):
    add(world, "a")
    world.apply("Job", "a", {"pipeline": {"name": "a"}})
    world.settle()
    work_off(world, fails=["a"])
    world.advance(hours=48)
    id_ = backfill(world, ["2026-06-01", TONIGHT])
    assert (work_off(world), state(world, id_)) == (["a", "a2"], "Done")
    assert [each.run.date for each in world.launches] == ["2026-06-01", "2026-06-01", TONIGHT]


def test_no_copy_is_made_beside_the_unfinished_run_of_a_stopped_job(world):
    add(world, "a")
    fail_tonight(world)
    add(world, "a", state="Stopped")
    assert (
        "its own run for 2026-06-02 is unfinished" in answer(world, backfill(world, [TONIGHT]), "a").message
    )
    assert work_off(world) == []


def test_a_follower_gets_no_date_that_its_other_parent_may_lack(world):
    for name, *after in ("a", "r", "mar"):
        add(world, name, *after)
    for night in range(4):
        world.advance(hours=24)
        work_off(world, fails=["r"] * (night == 1))
    for day in (DAYS[0], "2026-06-03"):
        refusal = answer(world, backfill(world, [day]), "a")
        assert (refusal.state, work_off(world)) == ("Refused", [])
        assert f"follows 'r', which is not known to have loaded {day}" in refusal.message
    ask(world, "Backfill", "r", **{"from": "2026-06-03", "to": "2026-06-03"})
    world.settle()
    work_off(world)
    backfill(world, ["2026-06-03", "2026-06-04"])
    assert work_off(world) == ["a3", "m3", "a4", "m4"]


@pytest.mark.parametrize(
    ("query", "outcome"),
    [
        ("select *, ${run.date} as d from i", "Refused"),
        ("select * from i where d = ${run.date}", "Running"),
    ],
)
def test_the_named_job_does_not_copy_all_its_input_into_each_date(world, query, outcome):
    add(world, "a")
    stages = [
        {"name": "i", "type": "files.read", "config": {"connection": "lake", "path": "new/*.jsonl"}},
        {"name": "q", "type": "sql", "inputs": ["i"], "config": {"query": query}},
        {"name": "o", "type": "files.write", "inputs": ["q"], "config": {"connection": "lake", "path": "a"}},
    ]
    world.apply("Pipeline", "a", {"stages": stages})
    world.settle()
    assert world.ready("a", "Pipeline")[0] == "Ready", world.message("a", "Pipeline")
    assert state(world, backfill(world)) == outcome


def test_a_date_whose_tick_is_still_to_come_is_named(world):
    add(world, "a", schedule={"cron": "0 23 * * *"})
    assert "2026-06-01 is left out" in answer(world, backfill(world, ["2026-06-01"]), "a").message


def test_a_date_gives_up_its_place_in_the_pool_before_it_is_deleted(world):
    add(world, "a", pool={"name": "db", "limit": 1})
    backfill(world, DAYS[:2])
    (engine,) = world.live("a-backfill-20260501")
    world.commit(engine, progress="Done")
    world.settle()
    world.end(engine, "Succeeded")
    world.settle()
    assert at_work(world) == ["a-backfill-20260502"]


def test_two_backfills_that_overlap_run_each_date_once(diamond):
    first = ask(diamond, "Backfill", "a", **{"from": DAYS[0], "to": DAYS[1], "downstream": True})
    second = backfill(diamond)
    assert set(Counter(" ".join(work_off(diamond)).split()).values()) == {1}
    assert (state(diamond, first), state(diamond, second), len(diamond.launches)) == ("Done", "Done", 12)


@pytest.mark.parametrize("seed", range(4))
def test_in_any_graph_with_crashes_each_run_succeeds_once_and_after_its_input(seed):
    world, chance, parents = World(), random.Random(seed), {"a": []}
    add(world, "a")
    for name in "bcde":
        parents[name] = chance.sample(sorted(parents), min(len(parents), chance.randint(1, 2)))
        add(world, name, *parents[name])
    id_, done = backfill(world, parallel=chance.randint(1, 3)), []
    while state(world, id_) != "Done":
        if state(world, id_) == "Failed":
            id_ = backfill(world, parallel=chance.randint(1, 3))
        name = chance.choice(at_work(world))
        job, day = label(world, name)
        assert all(parent + day in done for parent in parents[job])
        if chance.random() < 0.15:
            world.fail(name, retryable=False)
            continue
        (engine,) = world.live(name)
        world.commit(engine, progress="Done")
        world.end(engine, "Succeeded")
        done.append(job + day)
        if chance.random() < 0.3:
            world.lose_status("a")
        world.reconcile("Job", "a", die_after=chance.randint(0, 2))
        world.settle()
    assert sorted(done) == [job + day for job in "abcde" for day in "123"]
