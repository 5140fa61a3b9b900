"""Every type arrives exactly, by a query and by the log, by LOAD DATA and by INSERT."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.stages.connectors.mysql.write.types import types_for, widest
from tests.stages.mysql.samples import ONLY, VALUES, insert

pytestmark = pytest.mark.server("mysql")


@pytest.mark.parametrize("local_infile", [1, 0])
def test_every_type_arrives_exactly_from_a_snapshot_and_from_the_log(pair, mysql, local_infile):
    values = VALUES | ONLY[mysql.flavour]
    columns = ", ".join(f"c{index} {type_}" for index, type_ in enumerate(values))
    pair.source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); {insert(values, 0)}")
    with mysql.setting("local_infile", local_infile):
        pair.logged().run()
        pair.assert_equal("t")
        types = pair.target.columns("t")
        pair.source.run(f"{insert(values, 10)}; UPDATE t SET id = id + 100 WHERE id < 10")
        assert pair.run() == 15
    pair.assert_equal("t")
    assert pair.target.columns("t") == types
    assert [types[f"c{list(values).index(each)}"] for each in ("decimal(65,30)", "bit(10)", "time(2)")] == [
        "decimal(65,30)",
        "bit(10)",
        "time(2)",
    ]


def test_json_from_the_log_is_the_text_that_a_query_gives(pair, mysql):
    documents = [*VALUES["json"], *ONLY[mysql.flavour].get("json NULL", ())]
    pair.source.run("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, doc json)")
    pair.target.run("CREATE TABLE t (id int PRIMARY KEY, doc longtext)")
    pair.logged().run()
    pair.source.run("INSERT INTO t (doc) VALUES " + ", ".join(f"({each})" for each in documents))
    pair.run()
    pair.assert_equal("t")


def test_a_table_that_is_too_wide_for_utf8_still_arrives(pair):
    columns = ", ".join(f"c{number} varchar(300)" for number in range(100))
    pair.source.run(
        f"CREATE TABLE t ({columns}, PRIMARY KEY (c0)) CHARSET latin1;"
        "INSERT INTO t (c0, c9) VALUES ('k', 'é')"
    )
    pair.wire("tables: [{name: t}]").run()
    pair.assert_equal("t")


def test_arrow_types_get_columns_that_hold_them(pair, send):
    moment = dt.datetime.fromisoformat("2500-01-02 03:04:05.000006")
    fields = {
        "flag": (pa.array([True]), 1),
        "big": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "exact": (pa.array([Decimal("1e-20")], pa.decimal128(38, 20)), Decimal("1e-20")),
        "zoned": (pa.array([moment], pa.timestamp("us")).cast(pa.timestamp("us", "Asia/Tokyo")), moment),
        "clock": (
            pa.array([dt.time(1, 2, 3, 4)]),
            dt.timedelta(hours=1, minutes=2, seconds=3, microseconds=4),
        ),
        "bytes": (pa.array([b"\0\xff"]), b"\0\xff"),
        "list": (pa.array([[7]]), "[7]"),
    }
    send("table: t", pa.table({name: array for name, (array, _) in fields.items()})).run()
    assert pair.target.rows("SELECT * FROM t") == [tuple(value for _, value in fields.values())]


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        ("int", "bigint", "bigint"),
        ("int unsigned", "tinyint", "bigint"),
        ("bigint unsigned", "int", "decimal(20,0)"),
        ("decimal(10,2)", "decimal(6,5)", "decimal(13,5)"),
        ("decimal(65,0)", "decimal(3,2)", None),
        ("float", "int", "double"),
        ("double", "bigint", None),
        ("char(3)", "char(5)", "char(5)"),
        ("char(9)", "varchar(5)", "varchar(9)"),
        ("binary(3)", "binary(5)", "varbinary(5)"),
        ("varchar(5)", "longtext", "longtext"),
        ("blob", "varbinary(9)", "longblob"),
        ("datetime", "datetime(3)", "datetime(3)"),
        ("varchar(9) COLLATE utf8mb4_general_ci", "varchar(5)", "varchar(9) COLLATE utf8mb4_general_ci"),
        ("date", "datetime", None),
        ("int", "varchar(30)", None),
    ],
)
def test_the_widest_type_holds_both(one, other, both):
    assert widest(one, other) == both
    # Otherwise a commit that is repeated would change the table again.
    assert both is None or [widest(both, one), widest(both, other)] == [both, both]


def test_keys_of_any_length_share_the_room_of_an_index():
    fields = pa.schema({"id": pa.int64(), "a": pa.string(), "b": pa.binary(), "note": pa.string()})
    assert types_for(fields, None, ["id", "a", "b"], is_mariadb=True) == {
        "id": "bigint",
        "a": "varchar(380)",
        "b": "varbinary(1520)",
        "note": "longtext",
    }
