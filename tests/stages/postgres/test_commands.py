"""examples/replicate, and the commands around a database, as their user runs them."""

import json
import subprocess
import threading

import pytest
import yaml

from tests.support import ROOT
from tests.support.command import HEADRACE, headrace
from tests.support.manifests import manifest
from tests.support.postgres import PASSWORD
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
_TABLES = {
    "countries": "SELECT * FROM {}.countries ORDER BY 1",
    "orders": "SELECT * FROM {}.orders ORDER BY 1",
    "customers": "SELECT id, updated_at FROM {}.customers ORDER BY 1",
}


class Example:
    """The example's file, with nothing changed but the port."""

    def __init__(self, server, folder):
        self.shop, self.warehouse = server.database("shop"), server.database("warehouse")
        self.folder, self.file = folder, folder / "shop-to-warehouse.yaml"
        text = (ROOT / "examples/replicate" / self.file.name).read_text()
        self.file.write_text(text.replace("port: 5432", f"port: {server.port}"))
        self.shop.run((ROOT / "examples/replicate/shop.sql").read_text())

    def command(self, name, *arguments, **options):
        return headrace(name, self.folder, *arguments, "--env-secrets", **options)

    def is_replicated(self):
        return bool(self.warehouse.columns("shop_clear.orders")) and all(
            self.shop.rows(query.format("public")) == self.warehouse.rows(query.format("shop_clear"))
            for query in _TABLES.values()
        )


@pytest.fixture
def example(postgres, tmp_path, monkeypatch):
    for name in ("DATABASES_SHOP", "DATABASES_WAREHOUSE"):
        monkeypatch.setenv(name, PASSWORD)
    monkeypatch.setattr("headrace.cli.run._stop_on_signal", threading.Event)
    yield (example := Example(postgres, tmp_path))
    example.shop.drop()
    example.warehouse.drop()


def test_the_example_replicates_by_all_three_methods_and_masks(example):
    state = example.folder / ".state"
    example.command("run", "--state", state)
    example.shop.run("""
        DELETE FROM countries WHERE code = 'JP'; DELETE FROM orders WHERE id = 1; UPDATE orders SET total = 0;
        UPDATE customers SET email = 'new@example.com', updated_at = now() WHERE id = 1
    """)
    example.command("run", "--state", state)
    assert example.is_replicated()
    hashes = example.shop.rows("SELECT encode(sha256(email::bytea), 'hex') FROM customers ORDER BY id")
    assert example.warehouse.rows("SELECT email FROM shop_clear.customers ORDER BY id") == hashes


def test_a_preview_and_a_run_without_state_leave_no_slot(example):
    previewed = example.command("preview", "--records", "1000", "--stage", "private").stdout
    assert "public.orders" in previewed
    assert example.warehouse.columns("shop_clear.orders") == {}
    example.command("run")
    assert example.is_replicated()
    assert example.shop.rows(_SLOTS) == example.shop.rows("SELECT FROM pg_publication") == []


@pytest.mark.slow
def test_a_job_is_reset_in_part_and_whole_and_its_deletion_warns_of_its_slot(example):
    def act(*words):
        return headrace(*words, "--state", example.folder)

    log = example.folder / ".log"
    command = [*HEADRACE, "up", example.folder, "--env-secrets"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as up:
        try:
            eventually(lambda: "the first tick" in log.read_text())
            act("rerun", "shop-to-warehouse")
            eventually(example.is_replicated)
            first = example.shop.rows(_SLOTS)
            example.warehouse.run("DELETE FROM shop_clear.orders")
            act("reset", "shop-to-warehouse", "--table", "public.orders")
            eventually(example.is_replicated)
            assert example.shop.rows(_SLOTS) == first
            example.warehouse.run("DELETE FROM shop_clear.customers")
            act("reset", "shop-to-warehouse")
            eventually(example.is_replicated)
            ((slot,),) = example.shop.rows(_SLOTS)
            assert [(slot,)] != first
            eventually(lambda: slot in act("offsets", "export", "shop-to-warehouse").stdout)
            act("hold", "shop-to-warehouse")
            assert f"--drop {slot}" in act("reset", "shop-to-warehouse").stdout
            example.file.write_text(example.file.read_text().rpartition("---")[0])
            eventually(lambda: f"--connection shop-db --drop {slot}" in log.read_text())
        finally:
            up.terminate()
    assert slot in example.command("slots", "--connection", "shop-db").stdout
    example.command("slots", "--connection", "shop-db", "--drop", slot)
    assert example.shop.rows(_SLOTS) == example.shop.rows("SELECT FROM pg_publication") == []


def test_slots_drops_no_slot_that_is_not_a_jobs(example):
    example.shop.run("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
    refusal = example.command("slots", "--connection", "shop-db", "--drop", "theirs", code=1).stderr
    assert "no Job keeps a slot 'theirs'" in refusal
    assert example.shop.rows(_SLOTS) == [("theirs",)]


def test_discover_lists_tables_and_the_columns_of_one(example):
    example.shop.run("CREATE VIEW big AS SELECT * FROM orders")
    found = json.loads(example.command("discover", "--connection", "shop-db", "-o", "json").stdout)["found"]
    assert {each["name"]: (each["kind"], each["keys"], "LogBased" in each["methods"]) for each in found} == {
        "public.big": ("view", [], False),
        "public.countries": ("table", ["code"], True),
        "public.customers": ("table", ["id"], True),
        "public.orders": ("table", ["id"], True),
    }
    lines = example.command("discover", "orders", "--connection", "shop-db").stdout.splitlines()
    assert ["total", "numeric(10,2)", "no"] in [line.split() for line in lines]
    assert "nothing matches" in example.command("discover", "x*", "--connection", "shop-db", code=1).stdout
    assert "--connection" in example.command("discover", code=2).stderr


def test_check_says_what_a_run_would_and_changes_nothing(example):
    example.command("check")
    example.shop.add_role("narrow", "REPLICATION")
    example.file.write_text(example.file.read_text().replace("user: postgres", "user: narrow", 1))
    example.shop.run("""
        GRANT SELECT ON countries, customers TO narrow; ALTER TABLE countries ENABLE ROW LEVEL SECURITY;
        ALTER TABLE orders OWNER TO narrow; ALTER TABLE orders DROP CONSTRAINT orders_pkey
    """)
    checks = json.loads(example.command("check", "-o", "json", code=1).stdout)["checks"]
    hidden, keyless = (each["detail"] for each in checks if each["result"] == "Failed")
    assert hidden.startswith("RowsHidden") and "countries" in hidden
    assert keyless.removeprefix("NoKey: ") in example.command("run", code=1).output
    assert example.shop.rows(_SLOTS) == example.shop.rows("SELECT FROM pg_publication") == []


def test_check_tries_every_connection_and_never_shows_a_password(example, monkeypatch):
    example.shop.add_role("plain")
    others = [
        manifest("Connection", "limited", example.shop.spec(user="plain")),
        manifest("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}}),
    ]
    (example.folder / "others.yaml").write_text(yaml.safe_dump_all(others))
    monkeypatch.setenv("POSTGRES_PASSWORD", PASSWORD)
    monkeypatch.setenv("DATABASES_WAREHOUSE", "mistaken")
    printed = example.command("check", "-o", "json", code=1).output
    checks = {(x["connection"], x["name"]): (x["result"], x["detail"]) for x in json.loads(printed)["checks"]}
    assert checks["shop-db", "LogBased"] == ("Passed", "")
    assert checks["limited", "LogBased"] == ("Limited", "the user lacks REPLICATION")
    assert checks["limited", "read"] == ("Passed", "0 of 3 tables and views")
    assert "password authentication failed" in checks["warehouse", "ConnectFailed"][1]
    assert "mistaken" not in printed
    example.command("check", "--connection", "shop-db")
    assert "needs the key 'shop'" in headrace("check", example.folder, code=1).stdout
    assert "cannot list" in example.command("discover", "--connection", "lake", code=1).stderr
