"""Help, completion, and the commands that need no cluster."""

import asyncio
import gzip
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
import yaml
from referencing import Registry, Resource

from headrace.api.resource import Key
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.store import SqliteStore
from headrace.cli.help import SECTIONS, with_command_first
from headrace.cli.main import build_app
from headrace.cli.status import watch_status
from headrace.control.ports import StoreError
from headrace.operations.client import NamespaceClient
from headrace.stages.connectors.files.read.origin import FilesOrigin
from headrace.stages.registry import CONNECTION_TYPES, STAGE_TYPES
from tests.support.cluster import run
from tests.support.command import HEADRACE, headrace
from tests.support.engine import Rig
from tests.support.manifests import job, pipeline
from tests.support.waiting import until

with_starter = pytest.mark.xdist_group("starter")


def commands(group=None, prefix=""):
    for name, each in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(each, "commands"):
            yield from commands(each, f"{name} ")
        elif not each.hidden:
            yield prefix + name, {option for parameter in each.params for option in parameter.opts}


def test_help_imports_nothing_heavy():
    script = """
import sys
import typer
own = set(sys.modules)
from headrace.cli.main import main
sys.argv = ["headrace", "--help"]
try:
    main()
finally:
    print("IMPORTED", *{name.partition(".")[0] for name in set(sys.modules) - own})
"""
    text, _, imported = run(sys.executable, "-c", script).partition("IMPORTED")
    assert "Usage: " in text
    light = (sys.stdlib_module_names - {"asyncio", "ssl", "sqlite3"}) | {"headrace", "typer"}
    assert set(imported.split()) - light == set()


def test_a_run_does_not_load_the_graph_library_or_the_job_reconciler():
    script = "import sys, headrace.operations.run; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script).split())
    assert "headrace.analysis.folder" in loaded
    assert not {"networkx", "headrace.reconcile.job"} & loaded


def test_help_has_each_command_in_one_section():
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(
        {name.split()[0] for name, _ in commands()}
    )
    text = headrace("-h").stdout
    assert re.search(r"^Look:\n  status +Show how", text, re.MULTILINE)


def test_commands_share_their_options():
    options = dict(commands())
    for name, own in options.items():
        if "--context" in own:
            assert {"-n", "--namespace", "--kubeconfig"} <= own, name
    # These print no result: they serve, or pass lines on.
    assert {name for name, own in options.items() if "-o" not in own} == {"logs", "tail", "ui", "operator"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-n shop --context=prod offsets show a", "offsets show a -n shop --context=prod"),
        ("-A status", "status -A"),
        ("-n shop stop -- a", "stop -n shop -- a"),
        ("--version", "--version"),
        ("-n", "-n"),
    ],
)
def test_where_to_act_may_come_before_the_command(typed, meant):
    assert with_command_first(typed.split()) == meant.split()


def completed(line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split(" ")) - 1)}
    env = {**os.environ, **words, "_HEADRACE_COMPLETE": "complete_bash"}
    return run(Path(sys.executable).with_name("headrace"), env=env).split()


@with_starter
@pytest.mark.slow
def test_the_shell_completes_commands_types_and_jobs(starter):
    assert completed("headrace sta") == ["stages", "status", "start"]
    assert completed("headrace stages files.") == ["files.read", "files.write"]
    assert completed(f"headrace errors --state {starter.folder} re") == ["revenue"]
    assert completed(f"headrace errors --state {starter.folder}/none re") == []


@with_starter
@pytest.mark.slow
def test_errors(starter):
    def errors(name, *more):
        return headrace("-n", "default", "errors", name, "--state", starter.folder, *more).stdout

    found = json.loads(errors("orders", "-o", "json"))
    assert found["stages"] == [{"stage": "typed", "in": 6, "out": 5, "errors": 1}]
    assert (found["lastError"]["code"], found["storedIn"]) == ("ConversionFailed", ["volume://lake/rejects"])
    assert re.search(r"^typed +6 +1 +16.7%$", errors("orders"), re.MULTILINE)
    assert errors("revenue") == "'revenue' has had no errors.\n"
    assert "Instance 0 failed at 'typed'" in errors("broken")
    assert re.match("Waiting: .*broken", errors("lost"))


def test_init_writes_manifests_that_are_valid_for_headrace_and_for_editors(tmp_path):
    headrace("init", tmp_path / "new")
    headrace("validate", tmp_path / "new", "--strict", "--complete")
    schemas = {each.name: json.loads(each.read_text()) for each in (tmp_path / "new/.schemas").iterdir()}
    registry = Registry().with_resources(
        (name, Resource.from_contents(each)) for name, each in schemas.items()
    )
    manifests = [each for each in (tmp_path / "new").rglob("*.yaml") if not each.name.endswith(".test.yaml")]
    manifests.remove(tmp_path / "new/secrets.yaml")
    assert len(manifests) == 5
    for file in manifests:
        hint = re.match(r"# yaml-language-server: \$schema=(.*)", file.read_text())[1]
        validator = jsonschema.Draft7Validator(
            json.loads((file.parent / hint).read_text()), registry=registry
        )
        for document in yaml.safe_load_all(file.read_text()):
            validator.validate(document)
            assert not validator.is_valid({**document, "spec": {**document["spec"], "misspelt": 1}})


def test_init_makes_a_key_of_its_own_that_git_ignores(tmp_path):
    folders = [tmp_path / "empty", tmp_path / "begun"]
    for folder in folders:
        subprocess.run(["git", "init", "--quiet", folder], check=True)
    (folders[1] / ".gitignore").write_text("mine")
    for folder in folders:
        headrace("init", folder)
        subprocess.run(["git", "check-ignore", "--quiet", "secrets.yaml"], cwd=folder, check=True)
        assert (folder / "secrets.yaml").stat().st_mode & 0o077 == 0
    assert (folders[1] / ".gitignore").read_text().startswith("mine\n")
    assert len({(folder / "secrets.yaml").read_text() for folder in folders}) == 2


def test_init_overwrites_nothing_of_the_users(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "jobs.yaml").write_text("mine")
    assert "already has jobs.yaml" in headrace("init", tmp_path, code=1).stderr
    assert len(list(tmp_path.iterdir())) == 2
    assert "cannot write" in headrace("init", tmp_path / "jobs.yaml", code=1).stderr
    (tmp_path / "jobs.yaml").unlink()
    assert "README.md" not in json.loads(headrace("init", tmp_path, "-o", "json").stdout)["files"]
    (tmp_path / "jobs.yaml").write_text("mine")
    headrace("init", tmp_path, "--schemas")
    assert (tmp_path / "README.md").read_text() == (tmp_path / "jobs.yaml").read_text() == "mine"


def test_stages():
    listed = {each["type"]: each["role"] for each in json.loads(headrace("stages", "-o", "json").stdout)}
    assert listed.keys() >= {*STAGE_TYPES, *CONNECTION_TYPES}
    assert [listed[name] for name in ("mask", "log", "s3")] == ["Processor", "Destination", "Connection"]
    assert "fields[].lossy  <boolean>  default false" in headrace("stages", "convert").stdout
    assert "password" in json.loads(headrace("stages", "postgres", "-o", "json").stdout)["secrets"]
    assert "did you mean 'filter'" in headrace("stages", "fiter", code=1).stderr


class Flaky(SqliteStore):
    is_down = False

    async def list(self, kind, namespace=None):
        if self.is_down:
            raise StoreError("no answer")
        return await super().list(kind, namespace)


@pytest.mark.parametrize(
    ("output", "changes"),
    [
        ("text", [r"KIND .*\nJob +a +Stored\n", r"Job +a +Stored +Running\n", r"Job +a +Deleted\n"]),
        ("json", [rf'{{"type": "{each}", "object": .*\n' for each in ("ADDED", "MODIFIED", "DELETED")]),
    ],
)
async def test_watch_prints_each_change_once_and_outlasts_an_outage(tmp_path, capsys, output, changes):
    store, key, printed = Flaky(Database(tmp_path)), Key("Job", "default", "a"), {"out": "", "err": ""}

    def has_printed(stream, pattern):
        for name, text in capsys.readouterr()._asdict().items():
            printed[name] += text
        return re.fullmatch(pattern, printed[stream])

    uid = (await store.create(job("a")))["metadata"]["uid"]
    watching = asyncio.create_task(
        watch_status(NamespaceClient(store, None, "default", "default"), output, 0.01)
    )
    await until(lambda: has_printed("out", changes[0]))
    store.is_down = True
    await until(lambda: has_printed("err", "warning: no answer; trying again\n"))
    await store.write_status(key, uid, {"phase": "Running"})
    store.is_down = False
    await until(lambda: has_printed("out", "".join(changes[:2])))
    await store.delete(key, uid)
    await until(lambda: has_printed("out", "".join(changes)))
    watching.cancel()


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_stdout_only_the_result(tmp_path):
    origin = {"type": "generate", "config": {"count": 10**9, "rateLimit": 1000}}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(pipeline(origin=origin)))
    ours, theirs = pty.openpty()
    command = [*HEADRACE, "run", tmp_path, "-o", "json"]
    env = {"TERM": "xterm", "COLUMNS": "120", "PATH": os.environ["PATH"]}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        try:
            while not re.search(rb"copy .*0%.* [1-9][\d,]* in, [\d,]+ out", shown):
                shown += os.read(ours, 4096)
        finally:
            process.terminate()
            with suppress(OSError):
                while os.read(ours, 4096):
                    pass
            os.close(ours)
        assert json.load(process.stdout)["outcome"] == "Drained"


def test_the_share_of_files_read_rises_with_their_sizes(tmp_path, monkeypatch):
    shares = []
    monkeypatch.setattr(FilesOrigin, "share_read", property(None, lambda _, share: shares.append(share)))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text('{"id": 1}\n' * 100)
    (tmp_path / "in/b.jsonl.gz").write_bytes(gzip.compress(b'{"id": 2}\n' * 100))
    # Two blocks.
    pq.write_table(pa.table({"id": range(2 << 16)}), tmp_path / "in/c.parquet")
    a, b, c = (each.stat().st_size for each in sorted((tmp_path / "in").iterdir()))
    Rig(tmp_path, pipeline(origin={"type": "files.read", "config": {"path": "in/*"}})["spec"]).run()
    assert sorted(set(shares)) == pytest.approx(
        [each / (a + b + c) for each in (a, a + b, a + b + c / 2, a + b + c)]
    )
