"""`headrace up URL`, as a user runs it."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from headrace.api.resource import Key
from headrace.operations.client import Where, open_client
from tests.gitops.builders import connection, pipeline
from tests.support.command import HEADRACE
from tests.support.manifests import condition, job, resource
from tests.support.site import numbers
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
UP = [*HEADRACE, "up"]


def up_once(folder, *arguments, env=None):
    done = subprocess.run([*UP, *arguments, "--once", "-o", "json"], cwd=folder, env=env, capture_output=True)
    assert b"Traceback" not in done.stderr, done.stderr
    items = json.loads(done.stdout)["items"]
    return done.returncode, {f"{each['kind']}/{each['metadata']['name']}": each for each in items}


@contextmanager
def following(repository, folder):
    """Gives a function that waits for a text in the log."""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*UP, repository.url, "--interval=1s"], cwd=folder, stdout=log, stderr=log)
    try:
        yield lambda text: eventually(lambda: text in (folder / "log").read_text())
    finally:
        process.terminate()
    assert process.wait(60) == 0


def test_it_runs_a_commit_once_and_wipes_only_when_confirmed(local, tmp_path):
    database = resource("Connection", "db", type="generic", secrets={"key": {"name": "db", "key": "key"}})
    commit = local.push({"live/a.yaml": [pipeline(), job(), database], "other.yaml": [connection("other")]})
    arguments = (tmp_path, local.url, "--ref=branch=main", "--path=live", "--env-secrets")
    environment = os.environ | {"DB_KEY": "value"}
    code, first = up_once(*arguments, env=environment)
    assert (code, first["Job/copy"]["status"]["records"]["out"]) == (0, 3)
    assert first["Revision/pipeline-copy-v1"]["spec"]["commit"]["id"] == commit
    assert "Connection/other" not in first

    for options in ([], ["--prune"]):
        plan = [*HEADRACE, "plan", local.tree / "live", "--state", tmp_path, "-o", "json", *options]
        (planned,) = json.loads(subprocess.run(plan, capture_output=True, check=True).stdout)["namespaces"]
        assert planned["changes"] == []

    local.push({"live": None})
    code, refused = up_once(*arguments, env=environment)
    assert (code, refused["Job/copy"]["metadata"]["uid"]) == (1, first["Job/copy"]["metadata"]["uid"])
    confirmation = condition(refused["GitSource/up"], "Ready")["message"].split()[-2:]
    code, wiped = up_once(*arguments, *confirmation)
    assert (code, {name.partition("/")[0] for name in wiped}) == (0, {"GitSource", "Revision", "Checkpoint"})


@pytest.mark.parametrize("pushed", [{}, {"b.yaml": "a: ["}], ids=["same head", "refused head"])
def test_what_was_edited_by_hand_while_it_was_down_is_reverted(local, tmp_path, pushed):
    async def edit_by_hand():
        async with open_client(Where(tmp_path)) as target:
            await target.store.patch(Key("Job", "default", "copy"), {"spec": {"state": "Running"}})
            await target.store.delete(Key("Connection", "default", "a"), uid)

    commit = local.push({"a.yaml": [pipeline(), job(state="Stopped"), connection("a")]})
    uid = up_once(tmp_path, local.url)[1]["Connection/a"]["metadata"]["uid"]
    asyncio.run(edit_by_hand())
    if pushed:
        local.push(pushed)
    code, after = up_once(tmp_path, local.url)
    status = after["GitSource/up"]["status"]
    assert (code, status["appliedCommit"]) == (len(pushed), commit)
    assert {each["name"]: each["fields"] for each in status["reverted"]} == {"copy": ["spec.state"], "a": []}
    assert (after["Job/copy"]["spec"]["state"], "Connection/a" in after) == ("Stopped", True)


def test_it_follows_pushes_and_leaves_a_hold_alone(local, tmp_path):
    def headrace(*arguments):
        command = [*UP[:-1], *arguments, "--state", tmp_path]
        return subprocess.run(command, capture_output=True, text=True).stdout

    first = local.push({"a.yaml": [pipeline(), job(state="Stopped", checkpointInterval="2s")]})
    with following(local, tmp_path) as logged:
        logged(f"applied {first[:8]}")
        assert "comes from the GitSource 'up'" in headrace("start", "copy")
        headrace("hold", "copy")
        logged(f"applied {local.push({'a.yaml': [pipeline(), job()]})[:8]}")
        [body] = [
            each for each in json.loads(headrace("status", "-o", "json"))["items"] if each["kind"] == "Job"
        ]
        assert body["spec"] == {"pipeline": {"name": "copy"}}
        assert "headrace.dev/hold" in body["metadata"]["annotations"]


def test_a_pushed_version_that_breaches_an_sla_is_rolled_back(local, tmp_path):
    good, bad = numbers(), numbers()
    good["spec"]["stages"][1] = {"name": "out", "type": "discard", "inputs": ["in"]}
    bad["spec"]["stages"][1] = good["spec"]["stages"][1] | {"preconditions": ["id < 0"], "onError": "Discard"}
    guarded = job("numbers", "numbers", checkpointInterval="1s", rollout={"probation": "1h"})
    clean = resource("DataSLA", "clean", job="numbers", metric="ErrorRatio", max=0.01)
    local.push({"pipeline.yaml": [good], "job.yaml": [job("numbers", "numbers"), clean]})
    with following(local, tmp_path) as logged:
        logged("started version 1")
        local.push({"pipeline.yaml": [bad], "job.yaml": [guarded, clean]})
        logged("going back to version 1, because version 2 breached the SLA 'clean'")
        eventually(lambda: "started version 1" in (tmp_path / "log").read_text().partition("going back")[2])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere"], "neither a folder nor a git URL"),
        (["https://hunter2@127.0.0.1/repo"], "must hold no credentials"),
        (["file:///repo", "--ref=main"], "give branch=NAME"),
        ([".", "--path=a"], "need a git URL"),
    ],
)
def test_wrong_usage(tmp_path, arguments, complaint):
    done = subprocess.run(
        [*UP, *arguments], cwd=tmp_path, env=os.environ | {"COLUMNS": "200"}, capture_output=True
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert complaint.encode() in done.stderr
    assert b"hunter2" not in done.stderr
