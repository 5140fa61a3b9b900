"""Tasks as real processes, under `headrace up` and `headrace run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from headrace.backends.embedded.descendants import kill_task
from headrace.sdk import read_manifests
from tests.support.command import HEADRACE, as_process, headrace
from tests.support.folder import Folder
from tests.support.manifests import resource
from tests.support.waiting import eventually

PASSWORD, OTHER = "correct-horse-battery", "not-for-this-task"
CONNECTIONS = [
    resource("Connection", "lake", type="volume", config={"claimName": "data"}),
    resource("Connection", "api", type="generic", secrets={"password": {"name": "keys", "key": "mine"}}),
    resource("Connection", "other", type="generic", secrets={"password": {"name": "keys", "key": "other"}}),
    {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "keys"},
        "stringData": {"mine": PASSWORD, "other": OTHER},
    },
]
# Notes the id of an orphan that has its own session and ignores SIGTERM, and takes a SIGTERM for a good end.
ORPHAN = '(trap "" TERM; setsid sleep 120 > /dev/null 2>&1 & echo $! >> "$LAKE_PATH/pids")'
WAITS = f'trap "exit 0" TERM; {ORPHAN}; sleep 600 & echo waiting; wait'


def task(name, script, **spec):
    uses = {"reads": [{"connection": "api"}], "writes": [{"connection": "lake", "path": name}]}
    command = ["sh", "-c", script] if isinstance(script, str) else script
    return resource("Job", name, task={"image": "unused", "command": command, **uses}, **spec)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def write(folder, *jobs):
    (folder.path / "tasks.yaml").write_text(yaml.safe_dump_all([*CONNECTIONS, *jobs]))


def started(folder, count=1):
    pids = folder.volume / "pids"
    return eventually(lambda: pids.exists() and int(pids.read_text().split()[count - 1]))


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_a_night_with_tasks_that_succeed_fail_and_hang(folder, monkeypatch):
    monkeypatch.setenv("CLOUD_TOKEN", OTHER)
    folder.write()
    folder.land(1, 2, 3)
    counts = 'env > "$LAKE_PATH/env"; cat "$LAKE_PATH"/out/*.jsonl | wc -l > "$LAKE_PATH/${run.date}.txt"'
    write(
        folder,
        task("report", counts, after=["copy"]),
        task("flaky", 'test -e "$LAKE_PATH/tried" || { touch "$LAKE_PATH/tried"; exit 1; }'),
        task("broken", 'echo "login as $API_PASSWORD"; echo refused >&2; exit 3', retry={"limit": 0}),
        task("absent", ["no-such-program"], retry={"limit": 0}),
        task("slow", WAITS, timeout="2s"),
        resource("Topology", "night", selector={}),
    )
    folder.once(code=1)

    jobs = {
        each["metadata"]["name"]: each for each in folder.json("status")["items"] if each["kind"] == "Job"
    }
    reasons = {name: each["status"]["conditions"][0]["reason"] for name, each in jobs.items()}
    assert reasons == dict.fromkeys(["copy", "report", "flaky"], "Succeeded") | {
        "broken": "TaskFailed",
        "absent": "ConfigError",
        "slow": "TimedOut",
    }
    assert is_gone(started(folder))
    env = dict(line.split("=", 1) for line in (folder.volume / "env").read_text().splitlines())
    assert (folder.volume / f"{env['HEADRACE_RUN_DATE']}.txt").read_text() == "3\n"
    assert (env["API_PASSWORD"], env["HEADRACE_RUN_ID"]) == (
        PASSWORD,
        jobs["report"]["status"]["runs"][0]["id"],
    )
    assert OTHER not in env.values()

    assert "exited with code 3. Its last lines: login as *** | refused" in folder.command("status").stdout
    assert folder.command("logs", "broken").stdout == "login as ***\nrefused\n"
    stored = [each for each in (folder.path / ".headrace").rglob("*") if each.is_file()]
    assert stored and not any(PASSWORD.encode() in each.read_bytes() for each in stored)

    for command in (["offsets", "export", "report"], ["tail", "report", "out"], ["rollback", "report"]):
        assert "runs a task" in folder.command(*command, code=1).output
    assert "runs a task" in headrace("preview", folder.path, "--job", "report", code=1).output
    assert "TaskFailed" in json.dumps(folder.json("errors", "broken"))
    folder.command("export", "--out", exported := folder.path / ".exported")
    assert {each.name for each in read_manifests(exported) if each.kind == "Connection"} == {
        "api",
        "data",
        "lake",
    }


def test_a_stop_is_no_success_and_a_killed_up_takes_the_task_with_it(folder):
    write(folder, task("copy", WAITS))
    with subprocess.Popen([*HEADRACE, "up", folder.path]) as up:
        try:
            first = started(folder)
            folder.command("stop", "copy")
            assert folder.await_reason("Stopped")["runs"][0]["phase"] == "Stopped"
            assert is_gone(first)
            folder.command("start", "copy")
            second = started(folder, 2)
        finally:
            up.kill()
    eventually(lambda: is_gone(second))

    write(folder, task("copy", "true"))
    folder.once()
    assert [run["phase"] for run in folder.status()["runs"]] == ["Succeeded"]

    # The Job may go on with a pipeline, on the Checkpoint that the operator wrote.
    write(folder)
    folder.write(runToken="again")
    folder.land(1)
    folder.once()
    assert folder.delivered() == [(1, "a")]


def test_run_makes_one_attempt_in_the_foreground(folder):
    write(folder, task("fine", 'echo "$API_PASSWORD in $LAKE_PATH"'), task("slow", WAITS, timeout="1s"))
    done = as_process("run", os.path.relpath(folder.path), "--job", "fine", code=0)
    assert (done.stdout, done.stderr) == ("fine: Succeeded.\n", f"*** in {folder.volume}\n")
    late = as_process("run", folder.path, "--job", "slow", "-o", "json", code=1)
    assert json.loads(late.stdout)["reason"] == "TimedOut"
    assert is_gone(started(folder))


def test_a_kill_ends_the_descendants_of_a_task_and_no_other_process(folder):
    folder.volume.mkdir(parents=True, exist_ok=True)
    script = "import os, sys; from headrace.backends.embedded.descendants import adopt_orphans as a; a(); "
    command = [sys.executable, "-c", script + "os.system(sys.argv[1])", WAITS]
    env = {**os.environ, "LAKE_PATH": str(folder.volume)}
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as leader,
    ):
        leader.stdout.readline()
        kill_task(leader)
        assert is_gone(started(folder)) and other.poll() is None


def test_run_keeps_to_the_timeout_of_a_pipeline(folder):
    stages = [
        {"name": "in", "type": "generate", "config": {"count": 10**6, "rateLimit": 10}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    write(
        folder,
        resource("Pipeline", "p", stages=stages),
        resource("Job", "j", pipeline={"name": "p"}, timeout="1s"),
    )
    assert "within its timeout of 1s" in as_process("run", folder.path, "--job", "j", code=1).stderr
