import json
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from structlog.testing import capture_logs

from headrace.stages.connectors.singer.process import Redactor
from tests.stages.singer.harness import PUPPET, calls, record, schema, script, tap
from tests.support.command import HEADRACE
from tests.support.engine import captured
from tests.support.manifests import resource
from tests.support.waiting import eventually

SECRET = 'hun"ter/2é'


def with_secret(rig):
    (rig.mounts.secrets / "s").mkdir(parents=True)
    (rig.mounts.secrets / "s/k").write_text(SECRET + "\n")
    secrets = {"oauth.refresh": {"name": "s", "key": "k"}}
    rig.connections = {"c": {"type": "generic", "config": {"site": "a", "page": 1}, "secrets": secrets}}
    return rig


def is_alive(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return status.strip()[:1] not in ("", "Z")


def test_secrets_reach_the_program_in_a_private_file_and_nothing_else(tmp_path):
    said = f"login {SECRET} {quote(SECRET)} {json.dumps(SECRET)} refused"
    settings = {"page": 2, "oauth": {"id": "x"}}
    rig = with_secret(tap(tmp_path, ["say", said], ["exit", 1], connection="c", settings=settings))
    with capture_logs() as logs:
        report = rig.engine()
    (call,) = calls(tmp_path)
    assert json.loads(call["config"]) == {"site": "a", "page": 2, "oauth": {"id": "x", "refresh": SECRET}}
    assert call["mode"] == 0o600 and not Path(call["argv"][-1]).exists()
    assert [each["said"] for each in logs if "said" in each] == ['login *** *** "***" refused']
    assert "hun" not in str([call["argv"], report, logs])


def test_a_secret_printed_to_stdout_is_not_in_the_error_record(tmp_path):
    with_secret(tap(tmp_path, f"using {SECRET}", connection="c", errors=True)).run()
    assert "using ***" in str(captured("errors"))


def test_a_tap_above_a_mask_is_not_logged(tmp_path):
    rig = tap(tmp_path, schema(email="string"), record(1, email="a@b"), ["say", "bad a@b"], ["exit", 1])
    mask = {"fields": [{"name": "email", "method": "Hash"}]}
    rig.pipeline["stages"][1]["inputs"] = ["mask"]
    rig.pipeline["stages"].append({"name": "mask", "type": "mask", "inputs": ["in"], "config": mask})
    with capture_logs() as logs:
        assert "as a mask lies downstream" in rig.engine().message
    assert "a@b" not in str(logs)


@pytest.mark.parametrize(
    "line",
    [
        "second-line-of-key",
        "inner-value",
        "Authorization: Bearer made-at-run-time",
        "GET /x?access_token=made-at-run-time&page=2",
        "{'api_key': 'made-at-run-time'}",
        "postgres://me:made-at-run-time@db/x",
    ],
)
def test_parts_of_secrets_and_labelled_tokens_are_hidden(line):
    shown = Redactor(["first-line\nsecond-line-of-key\n", '{"a": "inner-value"}'])(line.encode())
    assert "***" in shown and "-" not in shown


def test_what_a_tap_leaves_running_neither_holds_up_the_run_nor_outlives_it(tmp_path):
    tap(tmp_path, ["spawn"], schema(), record(1)).run()
    eventually(lambda: not is_alive((tmp_path / "grandchild").read_text()))


@pytest.mark.slow
def test_a_killed_engine_takes_the_tap_and_its_config_along(tmp_path):
    script(tmp_path, ["spawn"], ["hang"])
    stages = [
        {"name": "in", "type": "singer.read", "config": {**PUPPET, "catalog": "None"}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    pipeline = resource("Pipeline", "p", stages=stages)
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(pipeline))
    with subprocess.Popen([*HEADRACE, "run", "p.yaml"], cwd=tmp_path) as engine:
        try:
            eventually(lambda: (tmp_path / "grandchild").exists() and (tmp_path / "grandchild").read_text())
            (call,) = calls(tmp_path)
            pids = [call["pid"], (tmp_path / "grandchild").read_text()]
            assert all(map(is_alive, pids))
        finally:
            engine.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))
    assert not Path(call["argv"][-1]).exists()
