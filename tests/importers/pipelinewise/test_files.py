"""Templates, the vault, and what becomes of options."""

import pytest
import yaml

from tests.importers.pipelinewise.projects import LOGIN, imported, table, tap, target, vaulted
from tests.support.command import headrace

ORDERS = table("orders")
SNOWFLAKE = {"account": "acme", "user": "etl", "dbname": "dwh", "password": "snowed-in", "stage": "a.b"}


def with_login(**texts):
    """A tap in which these options are spelt as given."""
    text = yaml.safe_dump(tap(ORDERS, db_conn=LOGIN | {key: f"THE_{key}" for key in texts}))
    for key, spelt in texts.items():
        text = text.replace(f"THE_{key}", spelt)
    return text


def sealed(text):
    return "!vault |\n    " + vaulted(text, "sesame").replace("\n", "\n    ")


@pytest.fixture
def unlock(tmp_path):
    (tmp_path / "password").write_text("sesame\n")
    return "--vault-password-file", tmp_path / "password"


@pytest.mark.parametrize("spelt", ["\"{{ env_var['PW'] }}\"", "{{ env_var.PW }}", "{{ env_var.get('PW') }}"])
def test_a_variable_is_a_secret_reference_and_never_read(tmp_path, monkeypatch, spelt):
    monkeypatch.setenv("PW", "from-the-environment")
    result = imported(tmp_path, with_login(password=spelt), None, "--write-secrets")
    assert result.spec("connection-shop")["secrets"] == {"password": {"name": "shop", "key": "password"}}
    assert result.report["secrets"][0]["origin"] == "the variable PW"
    assert list(result.secrets) == ["dwh/password"]
    assert "from-the-environment" not in result.everything


def test_a_variable_in_an_address_is_a_gap_until_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST", "inner.example.com")
    text = with_login(host="{{ env_var['HOST'] }}", user="etl_{{ env_var['STAGE'] }}")
    result = imported(tmp_path, text, code=3)
    assert "--var HOST" in result.said("gaps") and "--var STAGE" in result.said("gaps")
    assert "inner.example.com" not in result.everything and LOGIN["password"] not in result.everything
    config = imported(tmp_path, text, None, "--var", "HOST", "--var", "STAGE=dev").spec("connection-shop")
    assert config["config"] == {
        "host": "inner.example.com",
        "database": "shop",
        "user": "etl_dev",
        "sslMode": "prefer",
    }


@pytest.mark.parametrize(
    ("spelt", "reason"),
    [
        ("{% if env_var.A == 'x' %}a{% endif %}", "give --var A=VALUE"),
        ("{% if env_var.A is defined %}a{% endif %}", "give --var A=VALUE"),
        ("{{ env_var.A | int }}", "give --var A=VALUE"),
        ("{{ env_var.A | upper }}", "give --var A=VALUE"),
        ("{{ ''.__class__.__mro__ }}", "the sandbox forbids"),
        ("{{ 'a' * 99999999999 }}", "the sandbox forbids"),
        ("{% include 'target_dwh.yml' %}", "its template fails"),
        ("{{ hunter2", "not a valid Jinja template"),
        ("*hunter2", "line 4 is not valid YAML"),
        ("!!python/name:os.getcwd ''", "not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_rendered_is_refused_with_the_reason(tmp_path, spelt, reason):
    result = imported(tmp_path, with_login(password=spelt), code=1)
    assert reason in result.report["sources"][0]["failure"]
    assert "hunter2" not in result.everything


def test_vault_values_reach_only_the_file_of_secrets(tmp_path, unlock):
    text = with_login(password=sealed("pässword one"))
    assert imported(tmp_path, text).report["secrets"][0]["known"] is False
    imported(tmp_path, text, None, *unlock)
    assert not (tmp_path / "manifests/secrets.yaml").exists()
    result = imported(tmp_path, text, None, *unlock, "--write-secrets")
    assert result.secrets["shop/password"] == "pässword one"
    assert "ssword one" not in result.everything


def test_an_encrypted_user_is_written_only_on_request(tmp_path, unlock):
    text = with_login(user=sealed("quiet_reader"))
    result = imported(tmp_path, text, None, *unlock, code=3)
    assert "--reveal user" in result.said("gaps") and "quiet_reader" not in result.everything
    result = imported(tmp_path, text, None, *unlock, "--reveal", "user")
    assert result.spec("connection-shop")["config"]["user"] == "quiet_reader"


def test_a_whole_file_in_the_vault(tmp_path, unlock):
    text = yaml.safe_dump(tap(ORDERS))
    assert LOGIN["password"] not in imported(tmp_path, vaulted(text, "sesame"), None, *unlock).everything
    for arguments, reason in [(unlock, "password is wrong"), ((), "give --vault-password-file")]:
        result = imported(tmp_path, vaulted(text, "other"), None, *arguments, code=1)
        assert reason in result.report["sources"][0]["failure"]


def test_mysql_to_snowflake(tmp_path):
    tables = [ORDERS, table("order-lines", "INCREMENTAL", replication_key="at")]
    options = {"hard_delete": False, "batch_size_rows": 5000, "batch_wait_limit_seconds": 60}
    grants = {"target_schema_select_permissions": ["analyst"]}
    document = tap(*tables, kind="mysql", schema=grants, sync_period="*/5 * * * *", **options)
    result = imported(tmp_path, document, target("snowflake", SNOWFLAKE))
    assert result.config("source")["tables"] == [
        {"name": "public.orders", "method": "LogBased"},
        {"name": "public.order-lines", "method": "Incremental", "replicationKey": "at"},
    ]
    assert result.config("load") == {
        "connection": "dwh",
        "schema": "Clear",
        "grantSelect": ["analyst"],
        "tables": [{"source": "public.order-lines", "table": "order_lines"}],
        "deletes": "Soft",
    }
    assert result.spec()["batch"] == {"size": 5000}
    job = result.spec("job-shop")
    assert (job["schedule"], job["checkpointInterval"]) == ({"cron": "*/5 * * * *"}, "60s")
    headrace("validate", tmp_path / "manifests")


def test_other_taps_and_targets_are_singer_programs(tmp_path):
    login = {
        "sid": "orcl",
        "oauth": {"client_id": "me", "client_secret": "hush-hush"},
        "user": "{{ env_var.U }}",
    }
    bookmarks = {"public-orders": {"scn": 7}}
    result = imported(
        tmp_path, tap(ORDERS, kind="oracle", db_conn=login), target("redshift"), bookmarks=bookmarks
    )
    assert result.config("source") == {
        "command": "tap-oracle",
        "connection": "shop",
        "streams": [{"name": "public-orders", "method": "LogBased"}],
        "initialState": {"bookmarks": bookmarks},
    }
    connection = result.spec("connection-shop")
    assert connection["config"] == {"sid": "orcl", "oauth": {"client_id": "me"}}
    assert set(connection["secrets"]) == {"oauth.client_secret", "user"}
    assert result.config("load")["settings"]["schema_mapping"]["public"]["target_schema"] == "Clear"


def test_each_table_has_its_own_way_into_csv_files(tmp_path):
    result = imported(
        tmp_path, tap(ORDERS, table("lands", "FULL_TABLE")), target("s3-csv", {"s3_bucket": "lake"})
    )
    assert [(each["name"], each.get("inputs")) for each in result.spec()["stages"]] == [
        ("orders", None),
        ("orders-load", ["orders"]),
        ("lands", None),
        ("lands-load", ["lands"]),
    ]
    assert result.config("orders-load")["includeMetadata"] == ["_hr_op"]


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (tap(ORDERS, archive_load_files=True), "not archived"),
        (tap(ORDERS, target_table_format="iceberg"), "target_table_format of the tap is not translated"),
        (tap(table("orders", colour="red")), "colour of the table orders"),
        (tap(table("orders", "INCREMENTAL")), "has no replication_key"),
        (tap(table("orders", sync_start_from={"column": "id", "static_value": 5})), "copied whole"),
        (tap(table("orders", transformations=[{"column": "a", "type": "ROT13"}])), "no transformation ROT13"),
        (tap(ORDERS, db_conn=LOGIN | {"host": "<HOST>"}), "host is still a placeholder"),
        (tap(ORDERS, kind="zuora", db_conn={"app_key": LOGIN["password"], "id": "<ID>"}), "placeholder"),
        (tap(ORDERS, target="dhw"), "no readable files have the target 'dhw'"),
        (tap(ORDERS, hard_delete="perhaps"), "hard_delete must be true or false"),
        (tap(ORDERS, schemas="all"), "schemas must be a list"),
    ],
)
def test_what_is_not_translated_is_a_gap(tmp_path, document, reason):
    result = imported(tmp_path, document, code=3)
    assert reason in result.said("gaps") and len(result.report["sources"][0]["gaps"]) == 1
    assert LOGIN["password"] not in result.everything
    headrace("validate", tmp_path / "manifests", code=1)


def test_one_tap_is_imported_with_the_target_beside_it(tmp_path):
    imported(tmp_path, tap(ORDERS))
    (tmp_path / "project/tap_other.yml").write_text("[")
    headrace("import", "pipelinewise", tmp_path / "project/tap_shop.yml", "--coverage")
    headrace("import", "pipelinewise", tmp_path / "project", "--coverage", code=3)
