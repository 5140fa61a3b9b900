import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from snowflake.connector.cursor import SnowflakeCursor

from headrace.stages.connectors.snowflake.session import Session
from tests.support.engine import CAPTURED, captured
from tests.support.servers import free_port

pytestmark = pytest.mark.server("fakesnow")


def read(flow, field="ID"):
    CAPTURED.clear()
    flow.run()
    return [each[field] for each in captured("out")]


def test_a_row_at_the_bookmark_and_a_late_one_are_delivered_once(snow):
    snow.run(
        "CREATE TABLE t (id INT, at_ TIMESTAMP_NTZ, secret VARCHAR)",
        "INSERT INTO t VALUES (1, '2026-01-01 10:30:33.614', 'x')",
    )
    table = {"name": "t", "replicationKey": "at_", "lookback": "1m", "excludeColumns": ["secret"]}
    flow = snow.reader(tables=[table])
    assert read(flow) == [1] and list(captured("out")[0]) == ["ID", "AT_"]
    snow.run("INSERT INTO t (id, at_) VALUES (2, '2026-01-01 10:30:00'), (3, '2026-01-01 10:30:33.614')")
    assert (read(flow), read(flow)) == ([2, 3], [])


def test_a_query_takes_a_parameter_as_a_value_and_a_bookmark_of_zero(snow):
    snow.run("CREATE TABLE t (id INT, name VARCHAR)", r"INSERT INTO t VALUES (0, 'o''\\'), (1, 'other')")
    flow = snow.reader(query="SELECT id FROM t WHERE name = ${name};", replicationKey="id")
    flow.pipeline["parameters"] = [{"name": "name", "default": "o'\\"}]
    assert read(flow) == [0]
    snow.run("UPDATE t SET name = (SELECT name FROM t WHERE id = 0)")
    assert read(flow) == [1]


def test_tables_are_found_by_pattern_or_name_and_mistakes_are_named(snow):
    snow.run(
        "CREATE TABLE a (id INT PRIMARY KEY)",
        'CREATE TABLE "b" (id INT)',
        "INSERT INTO a VALUES (1)",
        'INSERT INTO "b" VALUES (2)',
    )
    flow = snow.reader(tables=[{"name": "public.*"}])
    assert read(flow) == [1, 2]
    assert read(flow.configure(tables=[{"name": "a"}, {"name": '"b"'}])) == [1, 2]
    assert "no table 'PUBLIC.C'" in flow.configure(tables=[{"name": "c"}]).failure().message
    assert "NOPE" in flow.configure(tables=[], query="SELECT nope FROM a").failure().message
    message = flow.configure(query="SELECT ('hunter' || id)::INT AS n FROM a").failure().message
    assert "reports error 100035" in message and "hunter" not in message
    opened = flow.opened()
    assert [each.detail for each in opened.config.check(opened)][1] == "2 tables and views in PUBLIC"
    (found,) = opened.config.discover(opened, "a")
    assert (found.name, found.keys, found.columns[0].type) == ("PUBLIC.A", ["ID"], "NUMBER(38,0)")


def test_only_the_chosen_tables_are_listed(snow, monkeypatch):
    snow.run("CREATE TABLE a (id INT)", "CREATE SCHEMA sales", "CREATE TABLE sales.b AS SELECT 2 AS id")
    statements, execute = [], Session.execute
    monkeypatch.setattr(Session, "execute", lambda self, text: statements.append(text) or execute(self, text))
    flow = snow.reader(tables=[{"name": "public.a"}, {"name": "s*.*"}])
    assert read(flow) == [2]
    conditions = [each.partition(" AND ")[2] for each in statements if "INFORMATION_SCHEMA.TABLES" in each]
    assert conditions == [
        "TABLE_SCHEMA = 'PUBLIC' AND TABLE_NAME IN ('A') ORDER BY 1, 2",
        "TABLE_SCHEMA = 'SALES' ORDER BY 1, 2",
    ]


def test_what_snowflake_writes_bare_into_an_array_becomes_json(snow, monkeypatch):
    """fakesnow writes null there, so the test gives the answer."""
    answer = pa.table({"A": ['[\n  1,\n  undefined,\n  NaN,\n  "\\" undefined"\n]', None, "[]"]})
    monkeypatch.setattr(SnowflakeCursor, "fetch_arrow_batches", lambda *_, **__: [answer])
    values = read(snow.reader(query="SELECT PARSE_JSON('[]') AS a"), "A")
    assert values == [[1, None, "NaN", '" undefined'], None, []]


@pytest.mark.parametrize("is_checked", [True, False])
def test_check_revocation_reaches_the_connector(snow, is_checked):
    flow = snow.reader(query="SELECT 1")
    session = Session(
        flow.connect("snowflake", snow.config | {"checkRevocation": is_checked}, password="x").opened()
    )
    assert session.execute("SELECT 1").connection.disable_ocsp_checks is not is_checked
    session.close()


def test_logins(snow, capfd):
    """fakesnow admits anyone, so this shows only that the connector takes each kind."""
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"hunter2"),
    )
    flow, key = snow.reader(query="SELECT 1 AS id"), {"privateKey": pem.decode()}
    for secrets in ({"token": "hunter2"}, key | {"privateKeyPassphrase": "hunter2\n"}):
        assert read(flow.connect("snowflake", snow.config, **secrets)) == [1]
    flow.connect("snowflake", snow.config, **key, privateKeyPassphrase="hunter3")
    assert flow.failure().reason == "SecretInvalid"
    nowhere = snow.config | {"endpoint": f"http://127.0.0.1:{free_port()}", "connectTimeout": "1s"}
    message = flow.connect("snowflake", nowhere, password="hunter2").failure().message
    assert "check account and endpoint" in message and "hunter" not in message + "".join(capfd.readouterr())
