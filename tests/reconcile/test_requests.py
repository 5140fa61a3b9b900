"""A request for a run or a reset is consumed once, whatever happens around it."""

import json

import pytest

from headrace.api.job import Job
from headrace.api.request import MAX_REQUESTS, REQUEST_PREFIX
from headrace.control.health import health_of
from headrace.edits.history import delivery_of, pack_tables
from tests.reconcile.asking import answer, ask
from tests.reconcile.world import CONTINUOUS


@pytest.fixture
def rested(world):
    world.start(instances=2, runToken="a", resetToken="a")
    world.finish()
    return world


def triggers(world):
    return [run.trigger for run in world.runs()]


@pytest.mark.parametrize("die_after", [0, 1, 2])
@pytest.mark.parametrize(("action", "trigger"), [("Rerun", "RunToken"), ("Reset", "ResetToken")])
def test_it_is_consumed_once_across_a_crash_and_a_lost_status(rested, action, trigger, die_after):
    id_ = ask(rested, action)
    assert not health_of(rested.get(Job, "j").dump()).is_ready
    rested.reconcile("Job", "j", die_after=die_after)
    rested.settle()
    rested.finish()
    rested.lose_status()
    rested.settle()
    assert (triggers(rested), answer(rested, id_).state) == (["Created", trigger], "Done")
    assert bool(rested.checkpoint().spec.reset.epoch) == (action == "Reset")
    assert rested.get(Job, "j").metadata.generation == 1


def test_an_event_tells_what_was_asked_and_does_not_vouch_for_the_name(rested):
    id_ = ask(rested, "Reset", by="ann\n")
    rested.settle()
    assert rested.told("Requested") == [
        rf"the request {id_} asks for a reset, and gives 'ann\n' as its sender"
    ]
    assert rested.told("RequestDone") == [f"the request {id_}: run {rested.runs()[1].id} has taken it up"]


def test_two_quick_requests_are_both_met_and_a_later_one_waits_for_the_run(rested):
    ids = [ask(rested, "Reset"), ask(rested, "Rerun")]
    rested.settle()
    assert [answer(rested, each).state for each in ids] == ["Done", "Done"]
    later = ask(rested, "Rerun")
    rested.settle()
    assert [(each.id, each.state) for each in rested.status().requests] == [(later, "Waiting")]
    rested.finish()
    rested.finish()
    assert triggers(rested) == ["Created", "ResetToken", "RunToken"]


def test_a_restored_annotation_or_job_repeats_nothing(rested):
    ask(rested, "Reset")
    saved = rested.get(Job, "j")
    for _ in range(2):
        rested.settle()
        rested.finish()
        ask(rested, "Rerun")
    rested.annotate("j", saved.metadata.annotations)
    rested.settle()
    rested.finish()
    rested.delete("Job", "j")
    rested.apply("Job", "j", saved.spec.dump(), saved.metadata.annotations)
    rested.settle()
    assert triggers(rested) == ["Created", "ResetToken", "RunToken", "RunToken", "Created"]
    assert "that of another Job" in rested.told("RequestRefused")[0]


def test_tokens_work_as_ever_between_requests(rested):
    for step in (
        "Reset",
        {"runToken": "b"},
        "Rerun",
        {"resetToken": "b"},
        {"runToken": "a", "resetToken": "a"},
    ):
        ask(rested, step) if isinstance(step, str) else rested.edit(**step)
        rested.settle()
        rested.finish()
    assert triggers(rested) == ["Created", "ResetToken", "RunToken", "RunToken", "ResetToken"]


def test_a_held_job_keeps_the_request_until_it_is_released(rested):
    rested.annotate("j", {"headrace.dev/hold": "true"})
    id_ = ask(rested, "Rerun")
    rested.settle()
    assert (answer(rested, id_).message, rested.live()) == ("waiting, because it is held", [])
    rested.annotate("j", {"headrace.dev/hold": None})
    rested.settle()
    assert triggers(rested) == ["Created", "RunToken"]


def test_a_job_that_stays_on_its_last_version_can_be_rerun_but_keeps_its_token(rested):
    rested.edit(pipeline={"name": "p", "version": 9}, runToken="b")
    ask(rested, "Rerun")
    rested.settle()
    rested.finish()
    assert (triggers(rested), rested.checkpoint().spec.run.token) == (["Created", "RunToken"], "a")


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ("now", "Invalid JSON"),
        ([], "should be an object"),
        ({"action": "Delete"}, "action: Input should be"),
        ({"action": "Reset", "table": "a"}, "table: Extra inputs"),
        ({"action": "Reset", "tables": ["public.a"]}, "an option that Reset does not take"),
        ({"action": "ResetTables"}, "needs tables"),
        ({"action": "Backfill", "from": "2026-01-02", "to": "2026-01-01"}, "in that order"),
        ({"action": "Backfill", "from": "0001-01-01", "to": "2026-01-01"}, "from: Input should be greater"),
        ({"action": "Backfill", "from": "2026-01-01", "to": "2026-01-01"}, "uses neither"),
    ],
)
def test_a_malformed_request_is_reported_and_harms_nothing(world, request_, cause):
    engines = world.start(CONTINUOUS if "uses" not in cause else {"count": 1})
    if isinstance(request_, dict):
        request_ = request_ | {"jobUid": world.get(Job, "j").metadata.uid}
    world.annotate("j", {REQUEST_PREFIX + "x": request_ if request_ == "now" else json.dumps(request_)})
    world.settle()
    (told,) = world.told("RequestRefused")
    assert cause in told
    assert (world.live(), answer(world, "x").state) == (engines, "Refused")


def test_the_status_stays_small_and_no_request_is_forgotten(rested):
    for _ in range(3 * MAX_REQUESTS):
        ask(rested, "Rerun")
    rested.settle()
    rested.finish()
    assert (len(rested.status().requests), len(rested.runs())) == (MAX_REQUESTS, 2)


@pytest.fixture
def replica(world):
    config = {"host": "db.test", "database": "shop", "user": "u"}
    world.apply("Connection", "db", {"type": "postgres", "config": config})
    reading = {"connection": "db", "tables": [{"name": "public.*", "method": "LogBased"}], "follow": True}
    stages = [{"name": "in", "type": "postgres.read", "config": reading}]
    world.apply("Pipeline", "p", {"stages": [*stages, {"name": "out", "type": "discard", "inputs": ["in"]}]})
    world.job(resetTables={"public.a": "first"})
    world.settle()
    take_tokens(world)
    return world


def take_tokens(world):
    (engine,) = world.live()
    plan = world.launches[-1].plan
    delivery = delivery_of(plan, engine.epoch).but(tables=pack_tables({}), reset_tables=plan.reset_tables)
    world.commit(engine, delivery=delivery)
    world.settle()


def test_a_table_keeps_its_token_until_an_engine_has_taken_it(replica):
    id_ = ask(replica, "ResetTables", tables=["public.a"])
    replica.settle()
    replica.drain()
    replica.fail()
    replica.advance(seconds=1)
    assert [each.plan.reset_tables["public.a"] for each in replica.launches] == ["first", id_, id_]
    assert answer(replica, id_).state == "Running"
    take_tokens(replica)
    assert (answer(replica, id_).state, replica.live()[0].stopping_since) == ("Done", None)
    replica.edit(resetTables={"public.a": "second"})
    replica.settle()
    replica.drain()
    assert replica.launches[-1].plan.reset_tables == {"public.a": "second"}


def test_a_table_that_no_origin_reads_is_refused_and_restarts_nothing(replica):
    engines, id_ = replica.live(), ask(replica, "ResetTables", tables=["public.a", "other.a"])
    replica.settle()
    assert (answer(replica, id_).state, replica.live()) == ("Refused", engines)
    assert "no origin reads a table 'other.a'" in answer(replica, id_).message


def test_a_table_that_the_source_lacks_is_refused_and_the_job_goes_on(replica):
    id_ = ask(replica, "ResetTables", tables=["public.typo"])
    replica.settle()
    replica.drain()
    replica.fail(
        reason="TableNotFound", message="resetTables names 'public.typo', which is not read", retryable=False
    )
    assert (answer(replica, id_).state, len(replica.live()), replica.status().failures) == ("Refused", 1, [])
    assert replica.launches[-1].plan.reset_tables == {"public.a": "first"}
