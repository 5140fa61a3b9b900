"""What `validate` says of the order in which Jobs run."""

import pytest
import yaml

from headrace.operations.validate import validate_manifests
from tests.support.manifests import manifest

NIGHTLY = {"schedule": {"cron": "@daily"}}


def copying(name, source, target, follow=False, **spec):
    reading = {"connection": "v", "path": source, **({"follow": True} if follow else {})}
    stages = [
        {"name": "in", "type": "files.read", "config": reading},
        {
            "name": "out",
            "type": "files.write",
            "inputs": ["in"],
            "config": {"connection": "v", "path": target},
        },
    ]
    return [
        manifest("Pipeline", name, {"stages": stages}),
        manifest("Job", name, {"pipeline": {"name": name}, **spec}),
    ]


def warnings(tmp_path, code, *jobs):
    volume = manifest("Connection", "v", {"type": "volume", "config": {"claimName": "v"}})
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([volume, *(each for job in jobs for each in job)]))
    found = validate_manifests([tmp_path], complete=True)
    assert not found.errors, found.problems
    return [each.message for each in found.problems if each.code == code]


@pytest.mark.parametrize(
    ("writer", "reader", "is_warned"),
    [
        (NIGHTLY, NIGHTLY, True),
        ({"after": ["other"]}, NIGHTLY, True),
        (NIGHTLY, NIGHTLY | {"after": ["other"]}, True),
        (NIGHTLY, NIGHTLY | {"after": ["land"]}, False),
        (NIGHTLY | {"after": ["mart"]}, NIGHTLY, False),
        (NIGHTLY | {"state": "Stopped"}, NIGHTLY, False),
        (NIGHTLY, {}, False),
        ({}, NIGHTLY, False),
        (NIGHTLY | {"follow": True}, NIGHTLY, False),
    ],
)
def test_a_scheduled_reader_should_follow_its_writer(tmp_path, writer, reader, is_warned):
    jobs = (copying("land", "in", "raw", **writer), copying("mart", "raw", "mart", **reader))
    found = warnings(tmp_path, "WriterNotFollowed", *jobs, copying("other", "a", "b", **NIGHTLY))
    assert ["Add 'land' to after" in each for each in found] == [True] * is_warned


def test_a_chain_is_enough(tmp_path):
    jobs = (
        copying("land", "in", "raw", **NIGHTLY),
        copying("check", "a", "b", after=["land"]),
        copying("mart", "raw", "mart", after=["check"], **NIGHTLY),
    )
    assert not warnings(tmp_path, "WriterNotFollowed", *jobs)


def test_members_that_disagree_on_a_pool_s_limit_are_told_which_counts(tmp_path):
    limits = {"a": ("db", 5), "b": ("db", 2), "c": ("db", 2), "d": ("api", 9)}
    jobs = (copying(name, "in", name, pool={"name": pool, "limit": n}) for name, (pool, n) in limits.items())
    (found,) = warnings(tmp_path, "PoolLimitsDiffer", *jobs)
    assert "the pool 'db' has the limit 2 and not 5, because the Job 'b' says so" in found
