"""After each connector has failed, its secret is nowhere."""

import base64
import json
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, closing

import aiohttp
import pytest
import yaml

from headrace.backends.embedded.database import Database
from headrace.backends.embedded.store import SqliteStore
from headrace.web.serving import serve_locally
from tests.security.careless import CANARY, PROTOCOLS, careless, closed_port
from tests.support.command import HEADRACE
from tests.support.engine import Rig
from tests.support.manifests import job, manifest

TABLES = {"tables": [{"name": "orders"}], "method": "FullTable"}
ONCE = {"retry": {"limit": 0}}
STAGES = {
    "postgres": {
        "postgres.read": TABLES,
        "postgres.write": {"table": "t"},
        "postgres.execute": {"sql": "SELECT 1"},
    },
    "mysql": {"mysql.read": TABLES, "mysql.write": {"table": "t"}, "mysql.execute": {"sql": "SELECT 1"}},
    "snowflake": {"snowflake.read": TABLES, "snowflake.write": {"table": "t"}},
    "amqp": {"amqp.read": {"queue": "q"}, "amqp.write": {"queue": "q"}},
    "kafka": {"kafka.read": {"topic": "t"}, "kafka.write": {"topic": "t"}},
    "http": {"http.poll": ONCE, "http.write": ONCE},
    "s3": {"files.read": {"path": "in/"}, "files.write": {"path": "out"}},
    "kinesis": {"kinesis.read": {"stream": "s"}},
}
# A program that prints its config file, and fails.
TALKER = {"command": sys.executable, "args": ["-ISc", "import sys; sys.exit(open(sys.argv[2]).read())"]}
STAGES["generic"] = {"singer.read": TALKER, "singer.write": TALKER | {"stream": "s"}}
# As it is, and within the base64 of a longer text, at each of the three alignments.
SPELLINGS = [CANARY, *(base64.b64encode(bytes(n) + CANARY.encode()).decode()[4:-4] for n in range(3))]


def connection(type_, port):
    url, host = f"http://127.0.0.1:{port}", {"host": "127.0.0.1", "port": port}
    database = {"database": "shop", "user": "me"}
    keys = ["accessKeyId", "secretAccessKey", "sessionToken"]
    config, options = {
        "postgres": (host | database, ["password"]),
        "mysql": (host | database, ["password"]),
        "snowflake": (
            database | {"account": "a", "endpoint": url, "checkRevocation": False, "connectTimeout": "1s"},
            ["password"],
        ),
        "amqp": (host | {"username": "me"}, ["password"]),
        "kafka": (
            {"brokers": [f"127.0.0.1:{port}"], "saslMechanism": "PLAIN", "username": "me", "timeout": "1s"},
            ["password"],
        ),
        "http": ({"url": url}, ["token"]),
        "s3": ({"bucket": "lake", "endpoint": url, "region": "us-east-1"}, keys),
        "kinesis": ({"endpoint": url, "region": "us-east-1"}, keys),
        "generic": ({}, ["anything"]),
    }[type_]
    return {
        "type": type_,
        "config": config,
        "secrets": {each: {"name": "vault", "key": "it"} for each in options},
    }


def stages(system, type_):
    tried = {
        "name": "tried",
        "type": type_,
        "config": {"connection": system, **STAGES[system][type_]},
    }
    if type_.endswith((".read", ".poll")):
        return [tried, {"name": "sink", "type": "discard", "inputs": ["tried"]}]
    return [
        {"name": "source", "type": "inline", "config": {"records": [{"id": 1}]}},
        tried | {"inputs": ["source"]},
        {"name": "errors", "type": "files.write", "inputs": ["*.errors"], "config": {"path": "errors"}},
    ]


def leaks(texts):
    return {
        place: text[max(0, at - 200) : at + 40]
        for place, text in texts.items()
        for each in SPELLINGS
        if (at := text.find(each)) >= 0
    }


def files_in(folder):
    return {str(path): path.read_bytes().decode("latin-1") for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("trouble", ["echoed", "refused", "pasted"])
@pytest.mark.parametrize(
    ("system", "type_"), [(system, each) for system in STAGES for each in STAGES[system]]
)
def test_an_engine_keeps_it_from_its_report_log_checkpoint_and_error_records(
    system, type_, trouble, tmp_path, capfd, caplog
):
    """`pasted` is a value with a line break and a typographic quote in it, which libraries like to cite."""
    caplog.set_level(logging.DEBUG, "headrace")
    secret = tmp_path / "secrets/vault/it"
    secret.parent.mkdir(parents=True)
    secret.write_text(f"{CANARY}\u201d\n{CANARY}" if trouble == "pasted" else f"{CANARY}\n")
    with ExitStack() as stack:
        server = stack.enter_context(careless(system)) if system in PROTOCOLS else None
        port = server.port if server and trouble != "refused" else stack.enter_context(closed_port())
        rig = Rig(tmp_path, {"stages": stages(system, type_)}, connections={system: connection(system, port)})
        report = rig.engine()
    secret.unlink()
    assert (report.outcome, report.stage) == ("Failed", "tried") or rig.lines("errors")
    assert report.reason != "Crashed"
    assert not server or trouble != "echoed" or server.visits
    said = {"report": json.dumps(report.dump()), "output": "".join(capfd.readouterr()), "log": caplog.text}
    assert leaks(said | files_in(tmp_path)) == {}


@pytest.mark.slow
async def test_no_status_event_revision_page_or_export_has_it(tmp_path):
    def headrace(*arguments):
        command = [*HEADRACE, *arguments, f"--state={state}"]
        done = subprocess.run(command, env=os.environ | {"VAULT_IT": CANARY}, capture_output=True, text=True)
        return done.stdout + done.stderr

    state, folder = tmp_path / "state", tmp_path / "manifests"
    folder.mkdir()
    with ExitStack() as stack:
        manifests = [manifest("Topology", "all", {"jobs": list(STAGES)})]
        for system, types in STAGES.items():
            port = stack.enter_context(careless(system)).port if system in PROTOCOLS else 0
            manifests += [
                manifest("Connection", system, connection(system, port)),
                manifest("Pipeline", system, {"stages": stages(system, next(iter(types)))}),
                job(system, system, **ONCE),
            ]
        (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
        said = {"up": headrace("up", folder, "--once", "--env-secrets", "-o", "json")}
    said["export"] = headrace("export", "all", "--out", tmp_path / "export")
    views = [
        "overview",
        "topology?name=all",
        *(f"{view}?name={each}" for view in ("job", "pipeline") for each in STAGES),
    ]
    with closing(Database(state)) as database:
        store = SqliteStore(database)
        assert [each["status"]["phase"] for each in await store.list("Job")] == ["Failed"] * len(STAGES)
        async with (
            serve_locally(store, 0) as url,
            aiohttp.ClientSession(url, raise_for_status=True) as session,
        ):
            said |= {
                view: await (await session.get(f"api/namespaces/default/{view}")).text() for view in views
            }
    assert "the password *** is wrong" in said["job?name=postgres"]
    assert "vault" in "".join(files_in(tmp_path / "export").values())
    # The state folder has every resource, Event and engine's log.
    assert leaks(said | files_in(tmp_path)) == {}
