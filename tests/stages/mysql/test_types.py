"""Every type arrives exactly, by a query and by the log, by LOAD DATA and by INSERT."""

import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.stages.connectors.mysql.write.types import types_for, widest

pytestmark = pytest.mark.server("mysql")

_DOCUMENT = {"a": [1, -70000, 2**40, 2**63, 1.5, 1e100, None, True, {}], "é\n": 'x"y', "long": "z" * 70000}
VALUES = {
    "tinyint": ["-128", "127"],
    "tinyint unsigned": ["255"],
    "smallint": ["-32768"],
    "mediumint": ["-8388608", "8388607"],
    "mediumint unsigned": ["16777215"],
    "year": ["1901", "2155", "0"],
    "int unsigned": ["4294967295"],
    "int(6) zerofill": ["42"],
    "bigint": ["-9223372036854775808"],
    "bigint unsigned": ["18446744073709551615", "0"],
    "decimal(38,20)": ["123.456", "0.001", "-0.00000000000000000001", "0"],
    "decimal(65,30)": [f"-{'9' * 35}.{'9' * 30}", "1"],
    "decimal(5,5)": ["-0.00001", "0.99999"],
    "decimal(18,0)": ["-1000000000", "999999999999999999"],
    "float": ["0.1", "16777216", "3.4e38", "1.17549435e-38"],
    "double": ["0.1", "1.7976931348623157e308", "-2.2250738585072014e-308"],
    "bit(1)": ["0", "1"],
    "bit(10)": ["53", "1023"],
    "bit(64)": ["18446744073709551615"],
    "date": ["'0001-01-01'", "'9999-12-31'"],
    "datetime": ["'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'"],
    "datetime(3)": ["'2022-11-05 10:30:33.614'"],
    "timestamp(6) NULL": ["'1970-01-01 00:00:01.000001'", "'2038-01-19 03:14:07.999999'"],
    "time": ["'-838:59:59'", "'838:59:59'", "'00:00:00'"],
    "time(2)": ["'-00:00:00.01'", "'-01:02:03.45'"],
    "time(6)": ["'-25:00:00.000001'"],
    "char(3)": ["''", "'é'"],
    "char(200)": ["REPEAT('😀', 200)"],
    "varchar(300)": [r"'tab\tline\nreturn\rnul\0 back\\slash '' quote \Z '", r"'\\N'", "'NULL'", "''"],
    "varchar(20) CHARACTER SET latin1": ["'€ÿ'"],
    "varchar(20) CHARACTER SET utf16": ["'😀a'"],
    "varchar(20) CHARACTER SET sjis": ["'日本語'", "'a b'"],
    "tinytext CHARACTER SET latin1": ["REPEAT('é', 255)"],
    "longtext": ["REPEAT('x', 100000)"],
    "binary(4)": ["X'01000000'", "X'00000000'"],
    "varbinary(300)": ["X''", "X'00ff5c0a09'"],
    "blob": ["X'deadbeef'"],
    "enum('a','b c','é')": ["'b c'", "'é'"],
    "set('a','b','c')": ["''", "'a,c'"],
    "json": ["'null'", "'[]'", "'\"x\"'", "'" + json.dumps(_DOCUMENT).replace("\\", "\\\\") + "'"],
    "point": ["POINT(1.5, -2)"],
    "varchar(5)": ["'last'"],
}
ONLY = {
    "mariadb": {
        "uuid": ["'123e4567-e89b-12d3-a456-426655440000'", "'123e4567-e89b-42d3-a456-426655440000'"],
        "inet6": ["'2001:db8::ff00:42:8329'", "'::ffff:192.0.2.1'"],
        "inet4": ["'192.0.2.0'"],
    },
    "mysql": {
        "json NULL": [
            "JSON_ARRAY(DATE '2020-01-02', TIME '-30:04:05.5', TIMESTAMP '2020-01-02 03:04:05', X'00ff')",
            "JSON_OBJECT('price', 1.25, 'small', -1e-7, 'whole', 2e0)",
            "JSON_ARRAY(1e14, 1e15, 1e16, 1e-15, 1e-16, 0e0, 1234567890123456.7e0, 12345678901234567e0)",
        ]
    },
}


def insert(values, first_id):
    rows = (
        ", ".join([str(first_id + row), *([*each, *["NULL"] * 5][row] for each in values.values())])
        for row in range(5)
    )
    return "INSERT INTO t VALUES " + ", ".join(f"({row})" for row in rows)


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
