"""A refresh token that rotates belongs to one Job."""

from headrace.api.checkpoint import StoredCredential
from headrace.api.job import Job
from headrace.api.resource import BACKFILL_LABEL

STORED = [StoredCredential(secret="api/token", encrypted="")]
REFUSED = ("Stalled", "RefreshTokenShared")


def connect(world, name="p", key="token", **oauth2):
    oauth2 = {"tokenUrl": "https://a/t", "grant": "RefreshToken", "clientId": "a", **oauth2}
    world.secrets["api"] = frozenset({"token", "other"})
    secrets = {"refreshToken": {"name": "api", "key": key}}
    world.apply(
        "Connection",
        name,
        {"type": "http", "config": {"url": "https://a", "oauth2": oauth2}, "secrets": secrets},
    )
    poll = {"name": "in", "type": "http.poll", "config": {"connection": name}}
    world.apply("Pipeline", name, {"stages": [poll, {"name": "out", "type": "discard", "inputs": ["in"]}]})


def test_of_two_new_jobs_only_one_starts_even_through_two_connections(world):
    connect(world)
    connect(world, "q")
    world.job("j")
    world.job("k", pipeline={"name": "q"})
    world.settle()
    assert (len(world.live("j")), world.live("k"), world.ready("k")) == (1, [], REFUSED)
    assert "belongs to the Job 'j'" in world.message("k")
    connect(world, "q", key="other")
    world.settle()
    assert len(world.live("k")) == 1


def test_it_stays_with_the_job_that_stored_it_through_a_reset_and_a_deletion(world):
    connect(world)
    world.job("k")
    world.settle()
    world.write(world.checkpoint(job="k"), credentials=STORED)
    world.finish("k")
    world.job("a")
    world.edit("k", resetToken="again")
    world.settle()
    assert (len(world.live("k")), world.checkpoint(job="k").spec.credentials) == (1, STORED)
    world.delete("Job", "k")
    world.settle()
    assert (world.ready("a"), world.live("a")) == (REFUSED, [])


def test_a_backfill_is_refused_unless_the_token_does_not_rotate(world):
    connect(world)
    world.job("copy")
    copy = world.get(Job, "copy")
    world.resources["Job", "copy"] = copy.but(metadata=copy.metadata.but(labels={BACKFILL_LABEL: "j"}))
    world.job("j")
    world.settle()
    assert (world.ready("copy"), len(world.live("j"))) == (REFUSED, 1)
    # A backfill waits for a run of its Job on the same date.
    world.finish("j")
    world.settle()
    assert world.ready("copy") == REFUSED
    connect(world, rotates=False)
    world.settle()
    assert len(world.live("copy")) == 1
