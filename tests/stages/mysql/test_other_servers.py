"""A replica in place of the source, and PostgreSQL at the other end."""

import pymysql
import pytest

from tests.stages.mysql.samples import ONLY, VALUES, insert
from tests.support import postgres
from tests.support.mysql import Database, mysql_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("mysql")


@pytest.fixture(scope="module")
def standby():
    with mysql_server(**{"server-id": 2, "log-slave-updates": 1, "binlog-ignore-db": "unlogged"}) as server:
        yield server


def replicate(standby, primary):
    """From the primary's next transaction on."""
    ask = Database(primary, None).value
    login = {"HOST": "'127.0.0.1'", "PORT": primary.port, "USER": "'relay'", "PASSWORD": "''"}
    primary.run("CREATE USER relay; GRANT REPLICATION SLAVE ON *.* TO relay")
    if primary.is_mariadb:
        options = ", ".join(f"MASTER_{name} = {value}" for name, value in login.items())
        standby.run(f"RESET MASTER; SET GLOBAL gtid_slave_pos = '{ask('SELECT @@gtid_binlog_pos')}'")
        standby.run(f"CHANGE MASTER TO {options}, MASTER_USE_GTID = slave_pos; START SLAVE")
    else:
        options = ", ".join(f"SOURCE_{name} = {value}" for name, value in login.items())
        standby.run(
            f"RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{ask('SELECT @@gtid_executed')}'"
        )
        standby.run(f"CHANGE REPLICATION SOURCE TO {options}, SOURCE_AUTO_POSITION = 1; START REPLICA")


def test_after_a_failover_a_gtid_goes_on_and_a_position_is_a_clear_error(pair, mysql, standby, monkeypatch):
    def with_the_sources_name_leading_to_the_standby(driver, connect=pymysql.Connection.connect):
        driver.port = standby.port if driver.db == copy.name else driver.port
        connect(driver)

    copy, _ = standby.database(pair.source.name), standby.database(pair.target.name)
    replicate(standby, mysql)
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.source.run("FLUSH BINARY LOGS; FLUSH BINARY LOGS")
    placed = "{includeMetadata: [_hr_position]}"
    pair.logged(useGtid=True, write=placed).run()
    pair.source.run("INSERT INTO t VALUES (2)")
    pair.run()
    pair.source.run("INSERT INTO t VALUES (3)")
    eventually(lambda: "t" in copy.tables and copy.value("SELECT count(*) FROM t") == 3)
    copy.run("STOP REPLICA; DELETE FROM t WHERE id = 1")
    monkeypatch.setattr(pymysql.Connection, "connect", with_the_sources_name_leading_to_the_standby)
    assert pair.logged().failure().reason == "LogPositionLost"
    assert [pair.logged(useGtid=True, write=placed).run(), pair.run()] == [2, 0]
    assert pair.target.rows("SELECT id FROM t ORDER BY _hr_position") == [(2,), (3,)]


def test_a_schema_that_the_log_leaves_out_is_refused(pair, standby):
    unlogged = standby.database("unlogged")
    unlogged.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.rig.connections["source"] = unlogged.spec()
    assert "binlog-ignore-db keeps out of the log" in pair.logged().failure().message


def _an_odd_row_changes_no_column(pair, warehouse):
    warehouse.run("""
        CREATE TABLE odd (id int, day date, wide numeric(50,2));
        INSERT INTO odd VALUES (1, '2020-01-01', 1), (2, '0044-03-15 BC', 2), (3, '2021-01-01', 3)
    """)
    read = {"connection": "warehouse", "tables": [{"name": "odd"}]}
    pair.wire({"type": "postgres.read", "config": read}).run(reset=True)
    assert list(pair.target.columns("odd").values())[1:] == ["date", "decimal(50,2)"]
    assert pair.target.rows("SELECT id, year(day) FROM odd ORDER BY id") == [(1, 2020), (3, 2021)]
    assert [each["record"]["id"] for each in pair.errors if each["code"] == "OddValue"] == [2]


def test_every_type_goes_to_postgresql_and_back_and_a_nul_byte_is_an_error_record(pair, mysql):
    values = VALUES | ONLY[mysql.flavour]
    names = {type_: f"c{index}" for index, type_ in enumerate(values)}
    columns = ", ".join(f"{name} {type_}" for type_, name in names.items())
    pair.source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); {insert(values, 0)}")
    with postgres.postgres_server() as server:
        warehouse = server.database()
        postgres.write_password(pair.rig.mounts.secrets)
        pair.rig.connections["warehouse"] = warehouse.spec()
        pair.logged(
            write={"type": "postgres.write", "config": {"connection": "warehouse", "schema": "public"}}
        ).run()
        (refused,) = pair.errors
        assert (refused["record"]["id"], "NUL" in refused["message"]) == (0, True)
        pair.source.run(f"UPDATE t SET {names['varchar(300)']} = 'mended' WHERE id = 0")
        pair.run()
        pair.wire({"type": "postgres.read", "config": {"connection": "warehouse", "tables": [{"name": "t"}]}})
        pair.run(reset=True)
        assert "numeric(65,30)" in warehouse.columns("t").values()
        _an_odd_row_changes_no_column(pair, warehouse)
    # The others come back as the same value in another type, which is spelt otherwise.
    changed = ("bit", "year", "json", "time", "datetime")
    same = {name: type_ for type_, name in names.items() if not type_.startswith(changed)}
    assert pair.target.text("t", same) == pair.source.text("t", same)
    others = ", ".join(names[each] + " + 0" for each in ("datetime(3)", "timestamp(6) NULL", "bit(64)"))
    query = f"SELECT {others} FROM t ORDER BY id"
    assert pair.target.rows(query) == pair.source.rows(query)
