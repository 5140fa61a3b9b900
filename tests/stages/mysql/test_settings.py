"""A server's own settings change no value, cut no table short, and end no long read."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.support.mysql import mysql_server

pytestmark = pytest.mark.server("mysql")


@pytest.fixture(scope="module")
def servers():
    with mysql_server("mariadb") as mariadb, mysql_server("mysql") as mysql:
        yield {"mariadb": mariadb, "mysql": mysql}


@pytest.fixture(params=["mariadb", "mysql"])
def mysql(request, servers):
    """Their settings differ, so these tests run on both."""
    return servers[request.param]


@contextmanager
def set_up(server, **settings):
    with ExitStack() as stack:
        for name, value in settings.items():
            stack.enter_context(server.setting(name, value))
        yield


@pytest.mark.parametrize("method", ["FullTable", "Incremental", "LogBased"])
def test_modes_limits_and_character_sets_change_no_row(pair, mysql, method):
    modes = "PAD_CHAR_TO_FULL_LENGTH,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,NO_ZERO_DATE,"
    modes += "ORACLE,EMPTY_STRING_IS_NULL" if mysql.is_mariadb else "ANSI"
    settings = {"sql_mode": modes, "sql_select_limit": 1, "max_join_size": 1, "sql_safe_updates": 1}
    settings |= {"sql_quote_show_create": 0, "completion_type": "RELEASE", "autocommit": 0}
    settings |= {"character_set_server": "latin1", "time_zone": "-08:00"}
    pair.source.run("""
        CREATE TABLE t (id int PRIMARY KEY, a char(5), b varchar(9) CHARSET cp1251, c json, d timestamp NULL,
                        e date)
    """)
    table = {"name": "t", "method": method} | ({"replicationKey": "id"} if method == "Incremental" else {})
    pair.wire({"tables": [table]})
    for number in (1, 3):
        pair.source.run(rf"""
            INSERT INTO t VALUES ({number}, 'x', 'Юля\\', '[1]', '2026-03-04 05:06', '2026-03-04'),
                                 ({number + 1}, '', '', NULL, NULL, NULL)
        """)
        with set_up(mysql, **settings):
            pair.run()
    pair.assert_equal("t")
    assert pair.target.rows("SELECT json_valid(c) FROM t WHERE id = 1") == [(1,)]


def test_time_limits_end_no_read(pair, mysql):
    limits = {"max_statement_time": 0.2} if mysql.is_mariadb else {"max_execution_time": 200}
    limits |= {"idle_transaction_timeout": 1} if mysql.is_mariadb else {}
    pair.source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)")
    with set_up(mysql, wait_timeout=1, net_write_timeout=1, **limits):
        pair.wire("query: SELECT id, sleep(0.6) AS was_ended FROM t", write="table: t").run()
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [(1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("mysql", "variable"),
    [
        ("mariadb", "innodb_force_primary_key"),
        ("mysql", "sql_require_primary_key"),
        ("mysql", "sql_generate_invisible_primary_key"),
    ],
    indirect=["mysql"],
)
def test_a_server_that_wants_a_key_takes_a_table_that_has_none_gains_one_and_loses_it(pair, mysql, variable):
    pair.source.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1)")
    pair.wire("tables: [{name: t}]")
    for change in [
        "DO 0",
        "ALTER TABLE t ADD m int",
        "DELETE FROM t LIMIT 1; ALTER TABLE t ADD PRIMARY KEY (n)",
        "ALTER TABLE t DROP PRIMARY KEY, DROP n; INSERT INTO t VALUES (5), (5)",
    ]:
        pair.source.run(change)
        with mysql.setting(variable, 1):
            pair.run()
        assert sorted(pair.target.rows("SELECT * FROM t"), key=repr) == sorted(
            pair.source.rows("SELECT * FROM t"), key=repr
        )


def test_a_null_stays_null_beside_a_default_and_a_lax_sessions_zero_time_stops_nothing(pair):
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, way varchar(9) DEFAULT 'manual', at timestamp NOT NULL)"
    )
    pair.logged()
    for number in (1, 2):
        pair.source.run(f"SET sql_mode = ''; INSERT INTO t VALUES ({number}, NULL, '0000-00-00 00:00:00')")
        pair.run()
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [(1, None, None), (2, None, None)]
