"""A server that is away or refuses the password is waited out, and a mended Secret resumes the run."""

from datetime import timedelta

import pytest

from tests.reconcile.world import CONTINUOUS


def fail_until_failed(world, reason="ConnectFailed"):
    """Returns how long that took, or a day."""
    began = world.now
    while world.status().phase != "Failed" and world.now - began < timedelta(days=1):
        world.fail(reason=reason)
        if retry_at := world.status().failures[0].retry_at:
            world.advance(seconds=(retry_at - world.now).total_seconds())
    return world.now - began


@pytest.mark.parametrize(
    "reason",
    ["ConnectFailed", "AuthenticationFailed", "PermissionDenied", "ServiceUnavailable", "SecretMissing"],
)
def test_an_outage_is_retried_for_an_hour(world, reason):
    world.start()
    assert timedelta(hours=1) <= fail_until_failed(world, reason) <= timedelta(minutes=65)
    assert (world.ready(), len(world.runs())) == (("Stalled", reason), 1)


@pytest.mark.parametrize(
    ("retry", "starts"),
    [
        ({"limit": 2}, 3),
        ({"limit": 30}, 31),
        ({"for": "10s"}, 5),
        ({"for": "0s"}, 1),
        ({"for": "1h", "limit": 1}, 2),
    ],
)
def test_what_the_job_states_ends_the_retries(world, retry, starts):
    world.start(retry=retry)
    fail_until_failed(world)
    assert len(world.launches) == starts


def test_a_continuous_job_gives_up_only_if_it_says_so(world):
    world.start(CONTINUOUS, retry={"maxBackoff": "1h"})
    assert fail_until_failed(world) >= timedelta(days=1)
    world.edit(retry={"for": "1m"})
    world.settle()
    assert fail_until_failed(world) < timedelta(minutes=2)


def test_an_outage_leaves_the_three_retries_for_other_failures(world):
    world.start()
    for _ in range(6):
        world.fail(reason="ConnectFailed")
        world.advance(minutes=1)
    fail_until_failed(world, "StageFailed")
    assert len(world.launches) == 6 + 4


def test_a_run_that_waits_out_an_outage_swallows_no_tick(world):
    world.start(schedule={"cron": "*/10 * * * *"})
    world.advance(minutes=50, on_wake=lambda: world.live() and world.fail(reason="ConnectFailed"))
    assert [run.scheduled_time.minute for run in world.runs()] == [10, 20, 30, 40, 50]
    assert [run.phase for run in world.status().runs[1:]] == ["Failed"] * 4


@pytest.fixture
def guarded(world):
    """A nightly Job whose Connection has a Secret, at work on its first night."""
    world.secrets["api"], world.secret_versions["api"] = frozenset({"token"}), "1"
    secrets = {"token": {"name": "api", "key": "token"}}
    world.apply(
        "Connection", "api", {"type": "http", "config": {"url": "https://api.test"}, "secrets": secrets}
    )
    send = {"name": "out", "type": "http.write", "inputs": ["in"], "config": {"connection": "api"}}
    world.apply(
        "Pipeline", "p", {"stages": [{"name": "in", "type": "generate", "config": {"count": 1}}, send]}
    )
    world.job(schedule={"cron": "30 23 * * *"}, retry={"backoff": "10m", "maxBackoff": "10m"})
    world.settle()
    world.advance(hours=11, minutes=30)
    return world


@pytest.mark.parametrize("has_given_up", [True, False])
def test_a_mended_secret_resumes_the_same_run_once(guarded, has_given_up):
    world = guarded
    if has_given_up:
        fail_until_failed(world, "AuthenticationFailed")
    else:
        world.fail(reason="AuthenticationFailed")
    world.advance(minutes=2)
    assert not world.live()
    world.secret_versions["api"] = "2"
    world.advance(seconds=10)
    assert (len(world.live()), [run.date for run in world.runs()]) == (1, ["2026-06-01"])
    world.fail(retryable=False)
    world.advance(minutes=5)
    assert (world.live(), world.status().failures[0].count) == ([], 1)


def test_a_job_that_is_well_asks_for_no_secret(guarded):
    guarded.secret_versions = None
    guarded.finish()
    assert guarded.alarms["Job", "j"] == guarded.status().schedule.next_tick


def test_a_secret_that_is_mended_during_the_last_attempt_earns_one_more(guarded):
    guarded.secret_versions["api"] = "2"
    guarded.fail(reason="AuthenticationFailed", retryable=False)
    assert (len(guarded.live()), len(guarded.runs())) == (1, 1)
    guarded.fail(reason="AuthenticationFailed", retryable=False)
    guarded.advance(minutes=5)
    assert (guarded.live(), guarded.status().phase) == ([], "Failed")
