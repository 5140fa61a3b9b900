"""Every type arrives exactly, by every method."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.stages.postgres.samples import VALUES
from tests.support.engine import TABLES, with_test_stages

pytestmark = pytest.mark.server("postgres")


@pytest.mark.parametrize("method", ["FullTable", "Incremental, replicationKey: id", "LogBased"])
def test_every_type_and_odd_value_arrives_exactly(pair, method):
    columns = ", ".join(f'"{type_}" {type_}' for type_ in VALUES)
    pair.source.run(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})")
    pair.wire(f"tables: [{{name: t, method: {method}}}]")
    for first in (0, 100):
        with pair.source.connect() as connection:
            for row in range(9):
                values = [each[row] if row < len(each) else None for each in VALUES.values()]
                connection.execute(f"INSERT INTO t VALUES (%s{', %s' * len(values)})", [first + row, *values])
        pair.run()
        pair.assert_equal("t")
    assert pair.target.columns("t") == pair.source.columns("t")


def test_types_that_only_the_source_has_arrive_as_text(pair):
    pair.source.run("""
        CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(6,2);
        CREATE TYPE spot AS (x int, y text);
        CREATE TABLE t (a mood, b mood[], c price, d spot);
        INSERT INTO t VALUES ('glad', '{glad}', 1.5, (1, 'a b'))
    """)
    pair.wire("tables: [{name: t}]").run()
    pair.assert_equal("t")
    assert pair.target.columns("t") == {"a": "text", "b": "text[]", "c": "numeric(6,2)", "d": "text"}


def test_names_with_quotes_percent_signs_and_capitals_stay_names(pair):
    table = '"Odd Schema"."a""; DROP %s -- $$"'
    pair.source.run(f"""
        CREATE SCHEMA "Odd Schema"; CREATE TABLE {table}
            ("Key %" text PRIMARY KEY, "select" int, "a""b" text);
        INSERT INTO {table} VALUES ('it''s \\', 1, 'x')
    """)
    pair.wire("{tables: [{name: Odd Schema.*}], method: LogBased}").run()
    pair.source.run(f"""UPDATE {table} SET "Key %" = '', "select" = 2""")
    pair.run()
    pair.assert_equal(table)


def test_one_column_of_empty_texts_and_nulls_keeps_every_row(pair):
    pair.source.run("CREATE TABLE t (v text); INSERT INTO t VALUES (''), (NULL), (''), ('x'), ('')")
    pair.wire("tables: [{name: t}]").run()
    pair.assert_equal("t")


def test_other_stages_see_proper_types(pair):
    pair.source.run("""
        CREATE TABLE t AS SELECT 1::smallint AS n, 2.50::numeric(5,2) AS d, true AS b, ARRAY[1, 2] AS l,
            timestamptz '2024-01-01 12:00+02' AS at, time '01:02' AS clock, '\\x01'::bytea AS raw
    """)
    pair.wire("tables: [{name: t}]", write="{type: files.write, config: {path: out, format: parquet}}").run()
    at = datetime(2024, 1, 1, 10, tzinfo=UTC)
    assert pq.read_table(pair.rig.folder / "out").to_pylist() == [
        {"n": 1, "d": Decimal("2.50"), "b": True, "l": [1, 2], "at": at, "clock": time(1, 2), "raw": b"\x01"}
    ]


def test_fields_of_no_database_get_fitting_columns(pair, monkeypatch):
    with_test_stages(monkeypatch)
    fields = {
        "big": (pa.array([2**64 - 1], pa.uint64()), "numeric(20,0)", Decimal(2**64 - 1)),
        "tiny": (pa.array([Decimal("1E-9")], pa.decimal128(12, 10)), "numeric(12,10)", Decimal("1E-9")),
        "day": (pa.array([date(2024, 1, 2)]), "date", date(2024, 1, 2)),
        "nested": (pa.array([{"a": [1, None]}]), "jsonb", {"a": [1, None]}),
        "grid": (pa.array([[[1], [2, 3]]]), "jsonb", [[1], [2, 3]]),
        "words": (pa.array([["a", None, '"']]), "text[]", ["a", None, '"']),
        "coded": (pa.array(["x"]).dictionary_encode(), "text", "x"),
        "at": (
            pa.array([datetime(2024, 1, 1, tzinfo=UTC)], pa.timestamp("ms", "Asia/Tokyo")),
            "timestamp with time zone",
            datetime(2024, 1, 1, tzinfo=UTC),
        ),
    }
    TABLES["in"] = [pa.table({name: each[0] for name, each in fields.items()} | {"untyped": pa.nulls(1)})]
    pair.wire("type: test.emit", write="table: t").run()
    assert pair.target.columns("t") == {name: each[1] for name, each in fields.items()}
    assert pair.target.rows("SELECT * FROM t") == [tuple(each[2] for each in fields.values())]


_ONE_ODD_ROW = "CREATE TABLE t (id int, d numeric(5,2)); INSERT INTO t VALUES (1, 1.5), (2, 'NaN'), (3, 2.5)"


def test_a_field_made_of_an_odd_value_sets_no_column_aside(pair):
    pair.source.run(_ONE_ODD_ROW)
    pair.wire("tables: [{name: t}]", "{type: compute, config: {fields: [{name: copy, expr: d}]}}").run()
    assert list(pair.target.columns("t")) == ["id", "d", "copy"]
    assert pair.target.text("t", ["id", "copy"]) == ["(1,1.50)", "(2,NaN)", "(3,2.50)"]


def test_an_odd_value_is_an_error_record_in_parquet_whose_files_keep_one_type(pair):
    pair.source.run(_ONE_ODD_ROW)
    write = "{type: files.write, config: {path: out, format: parquet}}"
    pair.wire("tables: [{name: t}]", write=write).run()
    assert [(each["code"], each["record"]) for each in pair.errors] == [("OddValue", {"id": 2, "d": "NaN"})]
    assert pq.read_table(pair.rig.folder / "out")["d"].to_pylist() == [Decimal("1.5"), Decimal("2.5")]
    convert = "{type: convert, config: {fields: [{name: d, type: VARCHAR}]}}"
    pair.wire("tables: [{name: t}]", convert, write=write.replace("out", "texts")).run()
    assert pq.read_table(pair.rig.folder / "texts")["d"].to_pylist() == ["1.50", "NaN", "2.50"]


def test_the_mask_number_takes_a_numeric_without_bounds(pair):
    pair.source.run("CREATE TABLE t (d numeric); INSERT INTO t VALUES (9.5)")
    pair.wire("tables: [{name: t}]", "{type: mask, config: {fields: [{name: d, method: Number}]}}").run()
    assert pair.target.text("t", ["d"]) == ["(0)"]


@pytest.mark.parametrize(
    "stage",
    [
        "{type: compute, config: {fields: [{name: d, expr: d * 2}]}}",
        "{type: mask, config: {fields: [{name: d, method: Number}]}}",
    ],
)
def test_an_odd_value_that_a_stage_cannot_take_fails_its_row_and_not_the_run(pair, stage):
    pair.source.run(_ONE_ODD_ROW)
    pair.wire("tables: [{name: t}]", stage).run()
    assert [(each["code"], each["record"]["id"]) for each in pair.errors] == [("OddValue", 2)]
    assert ("d" in pair.errors[0]["record"]) == ("mask" not in stage)
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(1,), (3,)]
