"""What each release stored is opened by this one, which goes on from there."""

import json
import shutil
from contextlib import closing

import pytest

from headrace import __version__
from headrace.api.checkpoint import FORMAT_VERSION
from headrace.api.kinds import KINDS, parse
from headrace.backends.embedded.database import Database
from headrace.engines.checkpoint.payload import unpack
from headrace.engines.checkpoint.processor_state import FIELDS
from tests.releases import scenes
from tests.releases.write import STORED
from tests.support.command import headrace
from tests.support.output import json_lines

RELEASES = sorted(each.name for each in STORED.iterdir())


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "release")


def resources(folder):
    with closing(Database(folder / "state")) as database:
        return [body for kind in KINDS for body in database.all(kind)]


def test_this_version_has_its_fixtures():
    assert __version__ in RELEASES, "run `make release-fixtures`"


def test_every_stored_field_is_still_read(release):
    def within(stored, read):
        if isinstance(stored, dict):
            return all(name in read and within(value, read[name]) for name, value in stored.items())
        if isinstance(stored, list):
            return len(stored) == len(read) and all(map(within, stored, read))
        return stored == read

    bodies = [body for scene in ("up", *scenes.FORMS) for body in resources(release / scene)]
    promised = json.loads((release / "contract.json").read_text())
    its_kinds = {kind for kind in KINDS if f"CRD Namespaced headrace.dev/v1 {kind}" in promised}
    assert {body["kind"] for body in bodies} == its_kinds - {"GitSource"}
    for body in bodies:
        read = parse(body).model_dump(mode="json")
        assert within({part: body[part] for part in ("spec", "status") if part in body}, read), body


@pytest.mark.slow
def test_up_reads_only_what_is_new_and_publishes_no_version(release):
    def of_kind(kind):
        return [body for body in resources(folder) if body["kind"] == kind]

    folder = release / "up"
    revisions, (before,) = of_kind("Revision"), of_kind("Job")
    scenes.backdate(folder)
    scenes.land(folder, {"a.jsonl": '{"id": 11}\n', "b.csv": "id\n21\n"})
    manifests = folder / "folder.yaml"
    manifests.write_text(manifests.read_text().replace("runToken: first", "runToken: second"))
    scenes.up_once(folder)
    files = (folder / "volumes/data/out").glob("[!._]*.jsonl")
    ids = [record["id"] for record in json_lines(*files)]
    assert sorted(ids) == [0, 1, 10, 11, 20, 21, 100]
    (after,) = of_kind("Job")
    assert of_kind("Revision") == revisions
    # Another hash would restart every running engine on an upgrade.
    assert after["status"]["restartHash"] == before["status"]["restartHash"]
    assert [run["records"]["in"] for run in after["status"]["runs"]] == [2, 5]
    told = headrace("history", f"job/{after['metadata']['name']}", "--state", folder / "state", "-o", "json")
    earlier, latest = json.loads(told.stdout)
    assert (earlier["phase"], earlier["records"]["in"], latest["complete"]) == ("Succeeded", 5, True)


@pytest.mark.parametrize(
    ("form", "how"),
    [("payload", "stored plan"), ("packed", "new plan"), ("blob", "new plan"), ("blob", "lost")],
)
def test_a_half_done_run_ends_as_if_it_had_never_stopped(release, form, how):
    folder, expected = release / form, json.loads((release / "results.json").read_text())
    with scenes.scripted(stops=False):
        rig = scenes.stateful_rig(folder, form)
        ((state, version),) = ((spec.state, spec.format_version) for spec in rig.checkpoints.specs)
        assert getattr(state, form)
        if form != "blob":
            # Format 2 also holds the fields that stages have met.
            own = [FIELDS] if version >= 2 else []
            assert unpack(state).state.keys() == {"one", "two", *own, *expected}
            assert state.has_pending
        if how == "lost":
            rig.use_state("rebuilt")
            assert rig.engine().outcome == "Restored"
        # What was read before cannot be read again, so it can come only from the state.
        scenes.SCRIPTS["one"][0] = None
        report = scenes.resume_with_stored_plan(rig) if how == "stored plan" else rig.engine()
    assert report.outcome == "Succeeded", report
    assert all(expected.values())
    # An earlier release would misread what this one has stored, and refuses it by this number.
    rig.arrange(new_run=True)
    assert [spec.format_version for spec in rig.checkpoints.specs] == [FORMAT_VERSION]
    assert scenes.results(folder) == expected
