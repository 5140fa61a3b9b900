"""Tokens that come back, Jobs that come back, and what `plan` says before a Job stalls."""

import re
import shutil

import pytest
import yaml

from headrace.analysis.impact import Namespace
from headrace.analysis.impact.preview import preview
from tests.analysis.impact.builders import job, mask, read, resources, stage, where, write
from tests.reconcile.world import FINITE
from tests.support.manifests import resource

DATABASE = resource(
    "Connection", "db", type="postgres", config={"host": "db", "database": "shop", "user": "u"}
)


@pytest.mark.parametrize("field", ["resetToken", "runToken"])
def test_a_token_that_a_revert_brings_back_starts_nothing(world, field):
    world.start(**{field: "a"})
    world.finish()
    started = []
    for token in ("b", "a", "b", "c", "a"):
        world.edit(**{field: token})
        world.settle()
        started.append(bool(world.live()))
        world.finish()
    assert started == [True, False, False, True, False]
    assert world.status().warnings == [
        f"its {field} is one that it had before, so it starts nothing: only new text does"
    ]


def test_a_job_that_is_applied_again_says_that_it_resumed_until_it_starts_over(world):
    world.start(FINITE)
    world.finish()
    assert world.status().warnings == []
    world.delete("Job", "j")
    world.job()
    world.settle()
    world.finish()
    assert world.status().warnings == world.told("ResumedFromOffsets") != []
    world.edit(resetToken="new")
    world.settle()
    assert world.status().warnings == []


def apply_anew(folder, **options):
    (folder.path / "all.yaml").write_text(
        yaml.safe_dump_all(
            each
            for each in yaml.safe_load_all((folder.path / "all.yaml").read_text())
            if each["kind"] != "Job"
        )
    )
    folder.once()
    folder.write(**options)


@pytest.mark.slow
def test_a_job_that_is_applied_again_stalls_if_its_output_is_gone_unless_consumers_take_it(folder):
    folder.write()
    folder.land(1)
    folder.once()
    apply_anew(folder)
    shutil.rmtree(folder.volume / "out")
    folder.once(code=1)
    ready = folder.status()["conditions"][0]
    assert (ready["reason"], bool(re.search(r"add 'out:\w+'", ready["message"]))) == ("TargetMissing", True)
    folder.write(resetToken="again")
    folder.once()
    assert folder.delivered() == [(1, "a")]

    shutil.rmtree(folder.volume / "out")
    folder.write(resetToken="again", runToken="next")
    folder.once()
    apply_anew(folder)
    folder.land(2)
    folder.once()
    assert folder.delivered() == [(2, "a")]


def planned(before, after):
    old = Namespace(resources([[DATABASE], before]))
    return preview("default", old, Namespace(resources([[DATABASE], after]), old), is_live=False)


def replica(*stages, method="LogBased", **spec):
    source = stage("postgres.read", connection="db", tables=[{"name": "public.people", "method": method}])
    pipeline, running = job("a", source, *stages, stage("postgres.write", connection="db", schema="copy"))
    return [pipeline, running | {"spec": running["spec"] | spec}]


def test_plan_says_that_a_replica_must_be_loaded_anew_unless_the_change_does_that():
    (stall,) = planned(replica(), replica(mask("ssn"))).orphans
    assert (stall.reason, "headrace reset a --table public.people" in stall.message) == ("ResyncNeeded", True)
    for settled in (
        {"resetTables": {"public.people": "1"}},
        {"resetToken": "1"},
        {"discardOffsets": [stall.token]},
    ):
        assert planned(replica(), replica(mask("ssn"), **settled)).orphans == []
    assert planned(replica(method="FullTable"), replica(mask("ssn"), method="FullTable")).orphans == []
    assert planned(replica(), replica(where("id > 0"))).orphans == []


def test_plan_says_that_held_records_would_evade_a_mask():
    def deduped(*stages):
        return job("a", read("raw"), *stages, write("out"))

    dedupe = stage("dedupe", keys=["email"]) | {"name": "once"}
    after_it = {"inputs": ["once"]}
    before = deduped(dedupe, mask("email") | after_it)
    (stall,) = planned(before, job("a", read("raw"), mask("email"), dedupe, write("out") | after_it)).orphans
    assert "its records have 'email'" in stall.message


def test_plan_warns_of_appended_output_and_of_a_new_place():
    found = planned(job("a", read("raw"), write("out")), job("a", read("raw"), mask("email"), write("new")))
    assert ([each.code for each in found.findings], found.orphans) == (["EarlierOutput", "NewTarget"], [])


@pytest.mark.parametrize(
    ("reading", "after", "expected"),
    [
        ({}, [where("id > 0")], ["EarlierInput"]),
        ({}, [], ["EarlierInput"]),
        ({}, [where("id  > 5")], []),
        ({"read": "All"}, [where("id > 0")], []),
    ],
)
def test_plan_warns_that_an_edited_filter_applies_only_to_new_records(reading, after, expected):
    def filtered(*stages):
        written = write("out", **({"mode": "Replace"} if reading else {}))
        return job("a", read("raw", **reading), *stages, written)

    assert [each.code for each in planned(filtered(where("id > 5")), filtered(*after)).findings] == expected


def test_a_token_for_a_table_that_no_origin_names_is_invalid():
    (effect,) = planned(replica(), replica(resetTables={"public.peple": "1"})).jobs
    assert (effect.effect, "did you mean 'public.people'" in effect.message) == ("Invalid", True)


def test_the_operator_keeps_a_replica_on_its_version_until_the_table_is_loaded_anew(world):
    """These Checkpoints do not say what wrote them, as those of release 0.1.0 do not."""
    world.apply("Connection", "db", DATABASE["spec"])
    world.apply("Pipeline", "p", replica()[0]["spec"])
    world.job()
    world.settle()
    world.finish()
    assert world.ready() == ("Ready", "Succeeded")
    world.apply("Pipeline", "p", replica(mask("ssn"))[0]["spec"])
    world.settle()
    assert (world.ready(), world.status().version) == (("Stalled", "ResyncNeeded"), 1)
    world.edit(resetTables={"public.people": "1"}, runToken="1")
    world.settle()
    assert [engine.version for engine in world.live()] == [2]
