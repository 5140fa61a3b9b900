"""Where no earlier manifest is at hand, the Checkpoint tells what was hidden."""

import json
import re

import pytest

from tests.analysis.impact.builders import ALLOW
from tests.oracles.deployment import Deployment, published, stage, write_records

MASK = {"fields": [{"name": "email", "method": "Hidden"}]}


class Site(Deployment):
    allowed = ""

    def use(self, type_="filter", config=None, *, reading=None, **writing):
        self.stages = [
            stage("in", "files.read", path=self.path("in"), **reading or {}),
            stage("hide", type_, "in", **config or {"where": "true"}),
            stage("out", "files.write", "hide", path=self.path("out"), **writing),
            stage("rejects", "files.write", "*.errors", path=self.path("rejects")),
        ]
        return self

    def put(self, number):
        write_records(self.folder / f"in/{number}.jsonl", [{"id": number, "email": "SECRET"}])
        return self

    def shows(self):
        return "SECRET" in str(published(self.path("out")))

    def _write(self, name):
        file = super()._write(name) / "job.yaml"
        pipeline, rest = file.read_text().split("\n", 1)
        pipeline = json.loads(pipeline)
        pipeline["metadata"]["annotations"] = {ALLOW: self.allowed}
        file.write_text(f"{json.dumps(pipeline)}\n{rest}")
        return file.parent


@pytest.mark.parametrize(
    ("type_", "config", "name"),
    [("mask", MASK, "email"), ("select", {"drop": ["email"]}, "email"), ("select", {"keep": ["id"]}, "*")],
)
def test_run_refuses_to_unmask_until_the_annotation_names_it(tmp_path, type_, config, name):
    site = Site(tmp_path).use(type_, config)
    assert site.put(1).run().succeeded
    site.use().put(2)
    for refused in (site.run(), site.run("--reset")):
        assert (refused.succeeded, f'"job:unmask:{name}"' in refused.said, site.shows()) == (
            False,
            True,
            False,
        )
    site.allowed = f"job:unmask:{name}"
    assert (site.run().succeeded, site.shows()) == (True, True)
    site.allowed = ""
    assert site.put(3).run().succeeded


def test_run_takes_a_harmless_edit_and_refuses_full_error_records(tmp_path):
    site = Site(tmp_path).use("mask", MASK)
    assert site.put(1).run().succeeded
    site.use("mask", {"fields": [{"name": "email", "method": "SetNull", "optional": True}]})
    assert site.put(2).run().succeeded
    site.pipeline["errorRecords"] = "Full"
    assert "job:unmask:email" in site.run().said


def test_a_new_job_on_an_old_checkpoint_must_hide_what_that_did(tmp_path):
    site = Site(tmp_path).use("mask", MASK)
    assert site.put(1).run().succeeded
    refused = site.use().put(2).operate()
    assert ("BreakingChange" in refused.said, site.shows()) == (True, False)
    site.allowed = "job:unmask:email"
    assert (site.operate().succeeded, site.shows()) == (True, True)


@pytest.mark.parametrize("reading", [{}, {"read": "New"}])
@pytest.mark.parametrize("edit", ["reset", "token"])
def test_an_idle_run_does_not_leave_clear_files_behind_a_new_mask(tmp_path, reading, edit):
    site = Site(tmp_path).use(reading=reading, mode="Replace")
    assert site.put(1).run().succeeded
    site.use("mask", MASK, reading=reading, mode="Replace")
    first, second = site.run(), site.run()
    assert (first.succeeded, "ResyncNeeded" in second.said) == (False, True)
    (token,) = set(re.findall(r"out:\w{8}", second.said))
    assert site.run(*(["--reset"] if edit == "reset" else ["--discard-offsets", token])).succeeded
    assert (site.shows(), site.run().succeeded) == (edit == "token", True)


def test_run_refuses_a_lookup_that_fetches_the_column_again(tmp_path):
    site = Site(tmp_path).use("mask", MASK)
    assert site.put(1).run().succeeded
    again = {"file": {"path": site.path("in")}, "keys": [{"field": "id"}], "fields": [{"name": "email"}]}
    site.stages[2:3] = [
        stage("again", "lookup", "hide", **again),
        stage("out", "files.write", "again", path=site.path("out")),
    ]
    assert ("job:unmask:email" in site.put(2).run().said, site.shows()) == (True, False)
