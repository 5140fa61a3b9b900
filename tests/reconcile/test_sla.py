"""Metrics, verdicts, causes and alerts, in virtual time."""

import pytest

from headrace.api.resource import HOLD_ANNOTATION
from headrace.api.sla import ACKNOWLEDGED_ANNOTATION

FLOWING = {"topology": "t", "job": "c", "metric": "ThroughputRate", "min": 1, "window": "20s"}


def alerts(estate):
    return [each.state for each in estate.verdict.alerts]


@pytest.mark.parametrize(
    ("metric", "value"), [("ThroughputRate", 160 / 100), ("ErrorRate", 40 / 100), ("ErrorRatio", 0.2)]
)
def test_a_short_run_of_several_instances_counts_though_the_operator_was_down(estate, metric, value):
    estate.copy("a", "in", "out", follow=False, instances=2)
    estate.settle()
    estate.deliver("a", 100, errors=20, progress="Done")
    estate.sleep(seconds=90)
    estate.sla(job="a", metric=metric, max=1000, window="100s")
    assert (estate.verdict.state, estate.verdict.value) == ("Met", value)
    estate.advance(seconds=11)
    assert estate.verdict.value == (None if metric == "ErrorRatio" else 0)


def test_a_reset_and_a_scale_down_lose_no_counts(estate):
    estate.copy("a", "in", "out", follow=False, instances=2)
    estate.sla(job="a", metric="ThroughputRate", max=1000, window="100s")
    estate.deliver("a", 100, progress="Done")
    estate.advance(seconds=1)
    estate.edit("a", resetToken="again", instances=1)
    estate.settle()
    estate.deliver("a", 50, progress="Done")
    assert estate.verdict.value == 2.5


def test_breaking_the_first_of_three_breaches_the_third_names_the_first_and_alerts_once(estate):
    estate.chain()
    estate.sla(**FLOWING, for_="10s")
    estate.flow("abc", 30)
    assert (estate.verdict.state, estate.verdict.value) == ("Met", 20)
    estate.fail("a", retryable=False)
    estate.advance(seconds=29)
    assert estate.verdict.state == "Met"
    estate.advance(seconds=1)
    assert (estate.verdict.state, estate.verdict.cause) == ("Breached", "job/a")
    assert "it broke" in estate.verdict.cause_message
    assert [each.rpartition("/")[2] for each in estate.verdict.impact] == ["one", "b", "two", "c", "three"]
    assert estate.verdict.is_true("Breached") and estate.verdict.is_true("Ready")

    estate.advance(minutes=5)
    estate.edit("a", runToken="mended")
    estate.settle()
    estate.deliver("a")
    assert (estate.verdict.state, estate.verdict.cause) == ("Breached", "job/a")
    estate.flow("abc", 5)
    assert (estate.verdict.state, estate.verdict.cause, estate.verdict.impact) == ("Met", None, [])
    assert alerts(estate) == ["Breached", "Met"]
    assert (len(estate.told("Breached")), len(estate.told("Recovered"))) == (1, 1)


@pytest.mark.parametrize("every", [4.9, 5, 5.3])
@pytest.mark.parametrize("window", ["12s", "5m"])
def test_a_steady_rate_does_not_dip_between_commits(estate, every, window):
    estate.copy("a", "in", "out")
    estate.settle()
    for commit in range(85):
        if commit == 70:
            estate.sla(job="a", metric="ThroughputRate", min=99, max=101, window=window)
        estate.advance(seconds=every)
        estate.deliver("a", round(100 * every))
    assert (estate.verdict.value, alerts(estate)) == (100, [])


def test_a_dip_shorter_than_for_is_no_breach(estate):
    estate.chain()
    estate.sla(**FLOWING, for_="10s")
    for _ in range(3):
        estate.flow("abc", 25, every=25)
    assert alerts(estate) == []


@pytest.mark.parametrize("scope", [{"topology": "t"}, {"topology": None}])
def test_a_job_that_hangs_is_the_cause_when_none_has_failed(estate, scope):
    estate.chain()
    estate.sla(**FLOWING | scope)
    estate.flow("abc", 20)
    estate.flow("a", 30)
    assert estate.verdict.cause == "job/b"
    assert "delivered nothing since" in estate.verdict.cause_message


def test_the_furthest_is_the_cause_though_a_short_cut_brings_it_near(estate):
    estate.copy("a", "zero", "one")
    estate.copy("b", "one", "two")
    estate.copy("bb", "two", "more")
    estate.copy("c", "one more", "three")
    estate.topology(selector={})
    for name in ("a", "b"):
        estate.fail(name, retryable=False)
    estate.sla(**FLOWING)
    estate.advance(seconds=21)
    assert estate.verdict.cause == "job/a"


def test_a_new_job_gets_a_window_and_a_dead_one_does_not(estate):
    estate.chain()
    estate.sla(**FLOWING | {"window": "1h"})
    assert estate.verdict.state == "NoData"
    estate.fail("c")
    assert (estate.verdict.state, estate.verdict.value, estate.verdict.cause) == ("Breached", 0, "job/c")


@pytest.mark.parametrize("bound", [FLOWING, {"job": "c", "metric": "Freshness", "max": 20}])
@pytest.mark.parametrize("how", ["state", "hold", "instances", "topology"])
def test_a_job_that_is_stopped_on_purpose_does_not_breach_nor_at_once_after(estate, how, bound):
    def set_stopped(stopped):
        state = "Stopped" if stopped else "Running"
        edits = {"state": {"state": state}, "instances": {"instances": int(not stopped)}}
        estate.edit("c", {HOLD_ANNOTATION: str(stopped)} if how == "hold" else {}, **edits.get(how, {}))
        estate.topology(jobs=["c"], state=state if how == "topology" else "Running")

    estate.chain()
    estate.sla(**bound)
    estate.flow("abc", 10)
    set_stopped(True)
    estate.drain("c")
    estate.advance(minutes=3)
    set_stopped(False)
    estate.advance(seconds=19)
    assert (estate.verdict.state, alerts(estate)) == ("NoData", [])
    estate.advance(seconds=2)
    assert estate.verdict.state == "Breached"


def test_an_upstream_job_that_is_stopped_is_named(estate):
    estate.chain()
    estate.sla(**FLOWING)
    estate.edit("b", state="Stopped")
    estate.flow("a", 25)
    assert (estate.verdict.cause, estate.verdict.cause_message) == ("job/b", "its state is Stopped")


def test_the_freshness_of_a_topology_is_that_of_its_stalest_job(estate):
    estate.chain()
    estate.sla(topology="t", metric="Freshness", max=60)
    estate.flow("abc", 5)
    estate.flow("ac", 60)
    assert estate.verdict.state == "Met"
    estate.advance(seconds=1)
    assert (estate.verdict.state, estate.verdict.job, estate.verdict.cause) == ("Breached", "b", "job/b")
    assert 60 < estate.verdict.value < 61


def test_an_age_is_written_a_bounded_number_of_times_and_then_never(estate):
    estate.copy("a", "in", "out", follow=False)
    estate.sla(job="a", metric="Freshness", max=1800)
    estate.deliver("a", progress="Done")
    before = estate.writes
    estate.advance(minutes=2)
    assert estate.writes == before
    estate.advance(minutes=29)
    assert estate.verdict.state == "Breached"
    assert estate.writes - before <= 11
    before = estate.writes
    estate.advance(hours=1)
    assert estate.writes == before


def test_lag_grows_while_nothing_is_read(estate):
    estate.copy("a", "in", "out")
    estate.sla(job="a", metric="Lag", max=60)
    assert estate.verdict.state == "NoData"
    estate.deliver("a", lag_seconds=0)
    estate.advance(minutes=5)
    assert (estate.verdict.state, estate.verdict.value) == ("Met", 0)
    estate.deliver("a", lag_seconds=50)
    estate.advance(seconds=11)
    assert estate.verdict.state == "Breached"
    estate.deliver("a", lag_seconds=0)
    estate.fail("a", retryable=False)
    assert estate.verdict.state == "Met"
    estate.advance(seconds=61)
    assert estate.verdict.state == "Breached"


def test_a_long_run_breaches_before_it_ends_and_until_one_is_short_enough(estate):
    estate.copy("a", "in", "out", follow=False)
    estate.sla(job="a", metric="RunDuration", max=60)
    estate.advance(seconds=61)
    assert estate.verdict.state == "Breached"
    estate.advance(seconds=29)
    estate.deliver("a", progress="Done")
    estate.edit("a", runToken="again")
    estate.settle()
    assert (estate.verdict.state, estate.verdict.value) == ("Breached", 90)
    estate.advance(seconds=7)
    estate.deliver("a", progress="Done")
    assert (estate.verdict.state, estate.verdict.value, alerts(estate)) == ("Met", 7, ["Breached", "Met"])


def test_an_acknowledgement_holds_for_one_breach_and_disabling_ends_a_breach(estate):
    estate.chain()
    estate.sla(**FLOWING)
    estate.advance(seconds=21)
    acknowledged = {ACKNOWLEDGED_ANNOTATION: estate.verdict.breach}
    estate.sla(acknowledged, **FLOWING)
    assert (estate.verdict.acknowledged, len(estate.told("Acknowledged"))) == (True, 1)
    estate.sla(acknowledged, **FLOWING, enabled=False)
    assert (estate.verdict.state, alerts(estate)) == ("Inactive", ["Breached", "Inactive"])
    assert not estate.verdict.is_true("Breached")
    estate.advance(seconds=5)
    estate.sla(acknowledged, **FLOWING)
    assert (estate.verdict.state, estate.verdict.acknowledged) == ("Breached", False)


def test_missing_references_are_named_and_silence_nothing(estate):
    estate.sla(**FLOWING, notify=[{"connection": "hook"}])
    assert (estate.ready("s", "DataSLA"), estate.verdict.state) == (("Reconciling", "JobNotFound"), "NoData")
    estate.copy("c", "in", "out")
    estate.settle()
    estate.advance(seconds=21)
    assert (estate.verdict.condition("Ready").reason, estate.verdict.state) == (
        "TopologyNotFound",
        "Breached",
    )
    estate.topology()
    assert estate.message("s", "DataSLA") == "there is no Connection 'hook'"
    assert estate.verdict.alerts[0].deliveries[0].state == "Pending"
