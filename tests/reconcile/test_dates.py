"""Followers and their dates, case by case. `tests/oracles/test_dates.py` generates the rest."""

from datetime import UTC, datetime, timedelta

import pytest

from headrace.api.checkpoint import Checkpoint
from tests.reconcile.asking import ask
from tests.reconcile.world import World

DATED = "'x' <> ${run.date}"


def daily(hour, minute=0, zone="UTC"):
    return {"cron": f"{minute} {hour} * * *", "timeZone": zone}


class Fleet(World):
    """It begins at noon on the first of June. Runs succeed at once, except those of the Jobs named here."""

    def __init__(self, where=DATED, now=datetime(2026, 6, 1, 12, 0, 10, tzinfo=UTC), **jobs):
        super().__init__(now)
        self.failing, self.slow = set(), set()
        self.pipeline(where=where)
        for name, spec in jobs.items():
            self.job(name, **spec)
        self.work()

    def work(self):
        self.settle()
        while busy := [x.job for x in self.pods.values() if x.state == "Running" and x.job not in self.slow]:
            self.fail(busy[0], retryable=False) if busy[0] in self.failing else self.finish(busy[0])

    def wait(self, **duration):
        self.advance(on_wake=self.work, **duration)

    def set(self, name, **fields):
        self.edit(name, **fields)
        self.work()

    def keep_dates_apart(self, name):
        self.claims.add("lake")
        self.apply("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})
        source = {"name": "numbers", "type": "generate", "config": {"count": 10}}
        config = {"connection": "lake", "path": "out/${run.date}"}
        sink = {"name": "out", "type": "files.write", "inputs": ["numbers"], "config": config}
        self.apply("Pipeline", name, {"stages": [source, sink]})
        self.set(name, pipeline={"name": name})

    def days(self, job="mart"):
        return [int(run.date[-2:]) for run in self.runs(job)]


@pytest.fixture
def fleet():
    return Fleet(
        orders={"schedule": daily(1)}, rates={"schedule": daily(2)}, mart={"after": ["orders", "rates"]}
    )


def test_a_missed_night_shifts_nothing_and_is_told_until_it_is_backfilled(fleet):
    fleet.wait(days=1)
    fleet.failing = {"orders"}
    fleet.wait(days=1)
    assert fleet.message("mart") == (
        "waiting for a success of orders for 2026-06-03 "
        "(the tick at 2026-06-03T01:00:00Z; its latest run failed)"
    )
    fleet.failing = set()
    fleet.wait(days=2)
    assert fleet.days() == [2, 4, 5]
    assert fleet.runs("mart")[-1].after == {name: fleet.runs(name)[-1].id for name in ("orders", "rates")}
    for name, told in zip(("orders", "mart"), fleet.told("DatesLost"), strict=True):
        assert told.endswith(f"`headrace backfill {name} --from 2026-06-03 --to 2026-06-03`")
        assert fleet.status(name).warnings == [told]
    fleet.job(
        "mart-backfill-20260603", backfill={"date": "2026-06-03", "scheduledTime": "2026-06-03T00:00:00Z"}
    )
    fleet.work()
    assert (fleet.status("mart").warnings, len(fleet.status("orders").warnings)) == ([], 1)
    fleet.now += timedelta(days=30)
    fleet.settle()
    assert not any("2026-06-03" in each for each in fleet.status("orders").warnings)


def test_a_job_without_a_date_loses_none():
    fleet = Fleet("true", orders={"schedule": daily(1)}, mart={"after": ["orders"]})
    fleet.failing = {"orders"}
    fleet.wait(days=2)
    fleet.failing = set()
    fleet.wait(days=1)
    assert (fleet.days(), fleet.told("DatesLost")) == ([4], [])


def test_a_rerun_after_midnight_repairs_the_night_for_the_followers_too():
    fleet = Fleet(orders={"schedule": daily(23)}, mart={"after": ["orders"]}, report={"after": ["mart"]})
    fleet.failing = {"orders"}
    fleet.wait(hours=20)
    fleet.set("orders", runToken="fails too")
    fleet.failing = set()
    ask(fleet, "Rerun", "orders")
    fleet.work()
    fleet.wait(days=1)
    assert (fleet.days("orders"), fleet.days("report"), fleet.told("DatesLost")) == ([1, 1, 1, 2], [1, 2], [])
    assert fleet.runs("report")[0].scheduled_time == datetime(2026, 6, 1, 23, tzinfo=UTC)


def test_the_date_is_that_of_the_first_job_whichever_tick_daylight_saving_puts_last():
    fleet = Fleet(
        now=datetime(2026, 3, 5, 12, tzinfo=UTC),
        east={"schedule": daily(20, 30, "America/New_York")},
        utc={"schedule": daily(1)},
        mart={"after": ["east", "utc"]},
    )
    fleet.wait(days=5)
    assert (fleet.days(), fleet.days("utc")) == ([5, 6, 7, 8, 9], [6, 7, 8, 9, 10])


@pytest.mark.parametrize("after", [["a", "b"], ["b", "a"]])
def test_ticks_twelve_hours_apart_pair_by_their_date(after):
    fleet = Fleet(a={"schedule": daily(6)}, b={"schedule": daily(18)}, mart={"after": after})
    fleet.wait(days=2, hours=8)
    assert fleet.days() == [2, 3]


def test_beside_a_daily_job_each_tick_is_followed_and_only_one_waits():
    fleet = Fleet(
        rates={"schedule": daily(14, 20)},
        clicks={"schedule": {"cron": "0 */2 * * *"}},
        mart={"after": ["rates", "clicks"]},
    )
    fleet.wait(hours=26)
    assert [run.scheduled_time.hour for run in fleet.runs("mart")] == [*range(14, 24, 2), *range(0, 14, 2)]
    assert (
        fleet.message("mart")
        == "waiting for a success of rates for 2026-06-02 (the tick at 2026-06-02T14:20:00Z)"
    )


def test_a_weekly_job_beside_a_daily_one_neither_holds_it_up_nor_gives_the_date():
    fleet = Fleet(
        dims={"schedule": {"cron": "0 23 * * 1"}},
        orders={"schedule": daily(1)},
        mart={"after": ["dims", "orders"]},
    )
    fleet.wait(days=9)
    assert fleet.days() == list(range(2, 11))


def test_a_diamond_runs_once_for_a_rerun_of_its_root():
    fleet = Fleet(
        root={}, left={"after": ["root"]}, right={"after": ["root"]}, mart={"after": ["left", "right"]}
    )
    fleet.set("right", state="Stopped")
    fleet.set("root", runToken="again")
    assert (len(fleet.runs("mart")), fleet.message("mart")) == (
        1,
        "waiting for a success of right for 2026-06-01 (it is stopped)",
    )
    fleet.set("right", state="Running")
    assert len(fleet.runs("mart")) == 2


def test_a_root_that_an_edit_cuts_off_holds_nothing_up():
    fleet = Fleet(root={"schedule": daily(1)}, side={"after": ["root"]}, mart={"after": ["root", "side"]})
    fleet.wait(days=1)
    fleet.set("side", after=[])
    fleet.wait(days=1)
    assert fleet.days() == [2, 3]


@pytest.mark.parametrize("upstream", [{"schedule": daily(1)}, {}])
def test_a_follower_with_a_schedule_does_not_fall_a_day_behind(upstream):
    fleet = Fleet(orders=upstream, mart={"after": ["orders"], "schedule": daily(3)})
    for day in range(2, 6):
        fleet.failing = {"orders"} if day == 3 else set()
        fleet.wait(hours=13)
        if not upstream:
            fleet.set("orders", runToken=str(day))
        fleet.wait(hours=11)
    assert [(run.date[-1], f"{run.started_at:%d %H}") for run in fleet.runs("mart")] == [
        (day, f"0{day} 03") for day in "245"
    ]
    assert "mart --from 2026-06-03 --to 2026-06-03" in fleet.status("mart").warnings[0]


def test_a_follower_that_was_stopped_runs_the_latest_night_and_names_the_others(fleet):
    fleet.wait(days=1)
    fleet.set("mart", state="Stopped")
    fleet.wait(days=4)
    fleet.set("mart", state="Running")
    assert fleet.days() == [2, 6]
    assert "mart --from 2026-06-03 --to 2026-06-05" in fleet.told("DatesLost")[0]


@pytest.mark.parametrize("upstream", [{"schedule": daily(12)}, {}])
def test_two_successes_during_the_follower_s_run_skip_no_date_in_silence(upstream):
    fleet = Fleet(orders=upstream, mart={"after": ["orders"]})
    fleet.keep_dates_apart("orders")
    fleet.slow = {"mart"}
    for token in "abc":
        fleet.wait(days=1)
        if not upstream:
            fleet.set("orders", runToken=token)
    fleet.slow = set()
    fleet.work()
    assert fleet.days()[-2:] == [2, 4]
    assert "mart --from 2026-06-03 --to 2026-06-03" in fleet.told("DatesLost")[0]


def test_a_run_does_not_resume_on_the_input_of_a_later_night(fleet):
    fleet.keep_dates_apart("orders")
    fleet.slow = {"mart"}
    fleet.wait(days=1, hours=13, minutes=30)
    fleet.fail("mart")
    fleet.wait(minutes=10)
    assert not fleet.live("mart") and "for 2026-06-02 is waiting for a success of rates" in fleet.message(
        "mart"
    )
    fleet.slow = set()
    fleet.wait(hours=1)
    assert fleet.days() == [2, 3]
    assert "mart --from 2026-06-02 --to 2026-06-02" in fleet.told("DatesLost")[0]


@pytest.mark.parametrize("own", [{}, {"schedule": daily(3)}])
def test_a_run_is_given_up_when_the_job_before_it_starts_the_next_night(own):
    fleet = Fleet(orders={"schedule": daily(1)}, mart={"after": ["orders"], **own})
    fleet.slow = {"mart"}
    fleet.wait(days=1)
    (engine,) = fleet.live("mart")
    fleet.slow = {"mart", "orders"}
    fleet.wait(hours=13)
    assert (fleet.ready("mart"), fleet.may_write(engine)) == (("Stalled", "InputReplaced"), False)
    fleet.drain("mart")
    assert "orders has gone on to 2026-06-03" in fleet.status("mart").runs[0].message
    fleet.slow = set()
    fleet.work()
    fleet.wait(hours=3)
    assert (fleet.days(), [run.phase for run in fleet.status("mart").runs]) == (
        [2, 3],
        ["Succeeded", "Failed"],
    )
    assert "mart --from 2026-06-02 --to 2026-06-02" in fleet.told("DatesLost")[0]


@pytest.mark.parametrize("own", [{}, {"schedule": daily(3)}])
def test_a_run_that_waited_for_its_pool_does_not_start_on_a_later_night(own):
    pool = {"pool": {"name": "db", "limit": 1}}
    fleet = Fleet(orders={"schedule": daily(1)}, mart={"after": ["orders"], **pool, **own})
    fleet.slow = {"hog"}
    fleet.job("hog", **pool)
    fleet.work()
    fleet.wait(days=1, hours=14)
    fleet.slow = set()
    fleet.work()
    fleet.wait(hours=2)
    assert fleet.days() == [3]
    assert "mart --from 2026-06-02 --to 2026-06-02" in fleet.told("DatesLost")[0]


@pytest.mark.parametrize(("where", "cron"), [("true", "0 1 * * *"), (DATED, "0 */4 * * *")])
def test_a_run_goes_on_without_a_date_or_within_its_night(where, cron):
    fleet = Fleet(where, orders={"schedule": {"cron": cron}}, mart={"after": ["orders"]})
    fleet.slow = {"mart"}
    fleet.wait(hours=13 if where == DATED else 48)
    assert len(fleet.runs("orders")) > 1 and fleet.may_write(*fleet.live("mart"))


def test_jobs_that_are_never_at_rest_together_do_not_starve_their_follower():
    each_minute = {"schedule": {"cron": "* * * * *"}}
    fleet = Fleet("true", quick=each_minute, slow=each_minute, mart={"after": ["quick", "slow"]})
    fleet.slow = {"slow"}
    for _ in range(6):
        fleet.wait(seconds=150)
        fleet.finish("slow")
        fleet.work()
    assert len(fleet.runs("mart")) == 3


def as_stored_by_the_first_release(fleet, **after):
    for checkpoint in fleet.all(Checkpoint):
        run = checkpoint.spec.run.but(roots=None, last_success=None)
        fleet.write(checkpoint, run=run.but(after=run.after | after) if run.after else run)


def test_an_upgrade_starts_no_run_and_the_next_night_is_whole(fleet):
    fleet.wait(days=2)
    as_stored_by_the_first_release(fleet, rates=fleet.runs("rates")[0].id)
    fleet.work()
    assert fleet.days() == [2, 3]
    fleet.wait(days=1)
    assert (fleet.days(), fleet.told("DatesLost")) == ([2, 3, 4], [])
    assert fleet.runs("mart")[-1].after["rates"] == fleet.runs("rates")[-1].id


def test_a_success_that_the_first_release_kept_only_the_id_of_has_its_date():
    fleet = Fleet(orders={"schedule": daily(1)}, mart={"after": ["orders"], "state": "Stopped"})
    fleet.wait(days=1)
    fleet.failing = {"orders"}
    fleet.wait(days=1)
    as_stored_by_the_first_release(fleet)
    fleet.set("mart", state="Running")
    assert fleet.days() == [2]
