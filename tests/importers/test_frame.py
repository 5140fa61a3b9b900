"""What all importers share, driven through a tool whose format is a list of stages in JSON."""

import base64
import io
import json
import stat
import zipfile
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

from headrace.cli.imports.shared import importing
from headrace.importers import files
from headrace.importers.credentials import Scrubber
from headrace.importers.draft import Credential, Migration, SourceError, Stage, unsupported
from headrace.importers.names import slug
from tests.support.command import headrace

PASSWORD = "tr0ub4dor&3"
TABLE = {"tables": [{"name": "public.orders", "columns": []}], "follow": False, "lookback": None}


@importing
def toy(path: Path):
    migration = Migration()
    for file in files.read_files(path, (".json",)):
        source = migration.add_source(file.name)
        try:
            options = file.json()
        except SourceError as error:
            source.fail(str(error))
            continue
        config = {"host": "db", "port": 5432, "database": "shop", "user": "etl"}
        shop = migration.connection("Shop DB", "postgres", config, {"password": Credential(PASSWORD)})
        pipeline = migration.add_pipeline(source, file.stem)
        pipeline.stages.append(Stage("orders", "postgres.read", [], {"connection": shop, **TABLE}))
        pipeline.stages.append(
            unsupported("odd", "it is odd", options["odd"], ["orders"])
            if "odd" in options
            else Stage("odd", "filter", ["orders"], {"where": options.get("where", "true")})
        )
        pipeline.stages.append(Stage("end", "discard", ["odd"]))
        source.count("processors", True, [f"{pipeline.name}/odd"])
        migration.add_job(source, pipeline).spec["instances"] = 1
    return migration


def run(*arguments, code=0):
    app = typer.Typer()
    app.command()(toy)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def export(folder, name="Orders (EU).json", **options):
    (folder / name).write_text(json.dumps(options))
    return folder / name


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def spec(path):
    return yaml.safe_load(path.read_text())["spec"]


def test_a_whole_import_is_valid_and_states_no_default_and_no_secret(tmp_path):
    out = tmp_path / "out"
    report = run(export(tmp_path), "--out", out)
    headrace("validate", out, "--complete", "--strict")
    reading = spec(out / "pipeline-orders-eu.yaml")["stages"][0]["config"]
    assert reading == {"connection": "shop-db", "tables": [{"name": "public.orders"}]}
    assert spec(out / "job-orders-eu.yaml") == {"pipeline": {"name": "orders-eu"}}
    assert spec(out / "connection-shop-db.yaml") == {
        "type": "postgres",
        "config": {"host": "db", "database": "shop", "user": "etl", "sslMode": "prefer"},
        "secrets": {"password": {"name": "shop-db", "key": "password"}},
    }
    assert "shop-db/password: --write-secrets would write it" in report
    assert len(list(out.iterdir())) == 3


def test_a_gap_stays_in_place_without_credentials_and_validate_rejects_it(tmp_path):
    odd = {"script": f"login('etl', '{PASSWORD}')", "apiKey": "k-123", "size": 3}
    report = json.loads(run(export(tmp_path, odd=odd), "--out", tmp_path / "out", "-o", "json", code=3))
    assert report["sources"][0]["gaps"] == [{"place": "orders-eu/odd", "message": "it is odd"}]
    original = spec(tmp_path / "out/pipeline-orders-eu.yaml")["stages"][1]["config"]["original"]
    assert original == {"script": "login('etl', '<removed>')", "apiKey": "<removed>", "size": 3}
    refusal = headrace("validate", tmp_path / "out", code=1).output
    assert "stage 'odd': the import left a gap here: it is odd" in refusal
    assert "1 error," in refusal


def test_what_validate_would_refuse_is_a_gap_and_counts_as_untranslated(tmp_path):
    export(tmp_path, "a.json", where="1 +")
    export(tmp_path, "b.json")
    lines = [line.split() for line in run(tmp_path, "--coverage", code=3).splitlines()]
    assert lines[1:] == [["sources", "1", "2", "50.0%"], ["processors", "1", "2", "50.0%"]]


def test_secrets_are_written_on_request_for_the_owner_alone(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "secrets.yaml").touch(0o644)
    assert PASSWORD not in run(export(tmp_path), "--out", out, "--write-secrets", "--force")
    assert stat.S_IMODE((out / "secrets.yaml").stat().st_mode) == 0o600
    data = yaml.safe_load((out / "secrets.yaml").read_text())["data"]
    assert base64.b64decode(data["password"]).decode() == PASSWORD
    assert (out / ".gitignore").read_text() == "/secrets.yaml\n"


def test_an_edited_file_is_not_overwritten_and_a_link_is_not_followed(tmp_path):
    out, mine = tmp_path / "out", tmp_path / "mine.yaml"
    run(export(tmp_path), "--out", out)
    run(export(tmp_path), "--out", out)
    mine.write_text("mine")
    (out / "job-orders-eu.yaml").unlink()
    (out / "job-orders-eu.yaml").symlink_to(mine)
    (out / "pipeline-orders-eu.yaml").write_text("edited")
    refusal = run(export(tmp_path), "--out", out, code=1)
    assert "'pipeline-orders-eu.yaml' and 'job-orders-eu.yaml' with other content" in refusal
    assert (out / "pipeline-orders-eu.yaml").read_text() == "edited"
    run(export(tmp_path), "--out", out, "--force")
    assert mine.read_text() == "mine"


def test_the_names_in_a_zip_never_become_paths(tmp_path):
    members = {"../../up.json": "{}", "/root.json": "{}", "in.zip": zipped({"up.json": "{}"})}
    (tmp_path / "all.zip").write_bytes(zipped({**members, "__MACOSX/._up.json": "\0"}))
    run(tmp_path / "all.zip", "--out", tmp_path / "a/out")
    found = {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("pipeline-*")}
    assert found == {f"a/out/pipeline-{name}.yaml" for name in ("up", "up-2", "root")}


def test_a_zip_is_read_within_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 2**20)
    (tmp_path / "all.zip").write_bytes(zipped({"a.json": "{}", "big.json": " " * 2**21, "c.json": "{}"}))
    report = run(tmp_path / "all.zip", "--out", tmp_path / "out", code=3)
    assert "big.json: not imported: it is larger than 1 MiB" in report
    assert "the rest is not read" in report


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'{\n"a": "\xe9"}', "line 2 is not UTF-8"),
        (b'{\r\n"a": }', "line 2 is not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b'"\\ud800"', "impossible value"),
        (zipped({"a.json": "{}"})[:-30], "the zip is damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unreadable_file_is_refused_with_the_reason(tmp_path, content, reason):
    (tmp_path / "a.json").write_bytes(content)
    assert reason in run(tmp_path / "a.json", "--out", tmp_path / "out", code=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_heeded(encoding):
    assert files.File("a.json", '{"é": 1}'.encode(encoding)).json() == {"é": 1}


@pytest.mark.parametrize(
    "original",
    [
        {"conf.awsSecretAccessKey": "hunter2"},
        {"db_conn": {"password": ["hunter2"]}},
        [{"key": "Authorization", "value": "hunter2"}],
        [{"name": "sasl.jaas.config", "value": "hunter2"}],
        "jdbc:mysql://db/shop?user=a&password=hunter2&ssl=1",
        "amqp://me:hun@ter2hunter2@broker/",
        "jdbc:oracle:thin:scott/hunter2@db:1521",
        "OPTIONS (PASSWORD 'it''s hunter2')",
        "OPTIONS (\"PASSWORD\" 'hunter2')",
        '{"client_secret": "hunter2"}',
        "api_key = 'hunter2'",
        "curl -H 'X: Bearer hunter2hunter2'",
        {"s3ConfigBean.sseConfig.customerKey": "hunter2"},
        {"conf.key": "hunter2"},
        {"config.appId": "hunter2"},
        {"dbPass": "hunter2"},
        {"jwtSigningKey": "hunter2"},
        {"dataFormatConfig.basicAuthUserInfo": "me:hunter2"},
        {"requestHeaders": "Accept:text/csv\nX-Api-Key:hunter2"},
        {"requestHeaders": "Authorization: Token hunter2\nAccept:text/csv"},
        {"kafkaProperties": "acks:all,ssl.key.password:hunter2"},
        "curl -s -u me:hunter2 https://example.com",
        "mysql -u root -phunter2 shop",
    ],
)
def test_a_credential_is_recognised(original):
    cleaned = json.dumps(Scrubber().value(original))
    assert "hunter2" not in cleaned
    assert "<removed>" in cleaned


def test_what_is_no_credential_stays():
    original = {"tokenUrl": "https://id/token", "password": "${PASS}", "bypass": "x", "keys": ["id"]}
    original |= {"key": "id", "reason": "password: it cannot be evaluated"}
    assert Scrubber(["to"]).value(original) == original


@pytest.mark.parametrize(
    ("title", "name"),
    [("Größe & Café 2", "grosse-cafe-2"), ("注文", "imported"), ("word " * 30, "-".join(["word"] * 11))],
)
def test_names_are_readable(title, name):
    assert slug(title) == name
