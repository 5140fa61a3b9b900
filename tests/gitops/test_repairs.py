"""Jobs that come from git are repaired without a commit, under `headrace up URL` with real engines."""

import json
import subprocess

import pytest

from tests.support.command import HEADRACE, as_process
from tests.support.folder import Folder
from tests.support.manifests import job, resource
from tests.support.output import json_lines
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def copying(name, source, target, reads=None, writes=None):
    stages = [
        {
            "name": "in",
            "type": "files.read",
            "config": {"connection": "data", "path": source, **(reads or {})},
        },
        {
            "name": "out",
            "type": "files.write",
            "inputs": ["in"],
            "config": {"connection": "data", "path": target, **(writes or {})},
        },
    ]
    return resource("Pipeline", name, stages=stages)


def manifests():
    script = 'cd "$DATA_PATH"; day=$HEADRACE_RUN_DATE; mkdir -p days; cat raw/$day/*.jsonl >> days/$day.jsonl'
    task = {
        "image": "busybox",
        "command": ["sh", "-c", script],
        "writes": [{"connection": "data", "path": "days"}],
    }
    return [
        resource("Connection", "data", type="volume", config={"claimName": "data"}),
        copying("load", "in/${run.date}.jsonl", "raw/${run.date}"),
        copying("mart", "days/*.jsonl", "out"),
        job("load", "load", schedule={"cron": "0 3 * * *"}, retry={"limit": 0}),
        resource("Job", "gather", task=task, after=["load"]),
        job("mart", "mart", after=["gather"]),
    ]


def test_a_backfill_outlives_its_command_and_a_sync_neither_undoes_nor_repeats_a_request(local, tmp_path):
    folder = Folder(tmp_path)
    folder.land(1, name="2025-01-01")
    (folder.volume / "in/2025-01-02.jsonl").write_text("not JSON\n")
    backfill = ["backfill", "load", "--from=2025-01-01", "--to=2025-01-02", "--downstream"]

    def delivered():
        return sorted(each["id"] for each in json_lines(*(folder.volume / "out").glob("[!._]*.jsonl")))

    local.push({"all.yaml": manifests()})
    with (
        (tmp_path / ".log").open("w") as log,
        subprocess.Popen(
            [*HEADRACE, "up", local.url, "--interval=1s"], cwd=tmp_path, stdout=log, stderr=log
        ) as up,
    ):
        try:
            eventually(lambda: folder.status("mart")["conditions"][0]["status"] == "True")
            with subprocess.Popen([*HEADRACE, *backfill, "--state", tmp_path]) as command:
                eventually(lambda: folder.status("load")["requests"])
                command.kill()
            eventually(lambda: folder.status("load")["requests"][0]["state"] == "Failed")
            folder.land(2, name="2025-01-02")
            assert [(each["job"], each["result"]) for each in folder.json(*backfill)] == [
                ("load-backfill-20250101", "Skipped"),
                ("gather-backfill-20250101", "Skipped"),
                ("load-backfill-20250102", "Succeeded"),
                ("gather-backfill-20250102", "Succeeded"),
                ("mart", "Succeeded"),
            ]
            assert delivered() == [1, 2]

            folder.command("hold", "mart")
            folder.command("reset", "mart")
            changed = manifests()
            changed[-1]["spec"]["checkpointInterval"] = "2s"
            commit = local.push({"all.yaml": changed})
            eventually(lambda: commit in json.dumps(folder.json("status")))
            folder.command("release", "mart")
            eventually(lambda: delivered() == [1, 1, 2, 2])
        finally:
            up.terminate()
    as_process("up", local.url, "--once", cwd=tmp_path)
    assert [run["trigger"] for run in folder.status("mart")["runs"]] == ["ResetToken", "RunToken"]
    log = (tmp_path / ".log").read_text()
    assert "asks for a reset" in log and "Reverted" not in log
