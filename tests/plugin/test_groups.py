"""Aggregators, reducers and joiners give what one SQL query would."""

from random import Random

import duckdb
import pyarrow as pa
import pytest

from tests.plugin.results import failures, numbers
from tests.support.engine import CAPTURED, TABLES, Rig, captured, transform
from tests.support.stages import python

GROUP_BY = """
def group_by(record):
    yield record["team"]
    yield "all"
"""
AGGREGATOR = """
def aggregate(team, records, emit):
    pays = [record["pay"] for record in records]
    emit({"team": team, "total": sum(pays), "count": len(pays)})
"""
REDUCER = """
def add(total, record):
    pay, count = total or (0, 0)
    return pay + record["pay"], count + 1

def result(team, total, emit):
    emit({"team": team, "total": total[0], "count": total[1]})
"""
JOINER = """
class Merge(Joiner):
    def join_keys(self, input_, record):
        yield record["k"]

    def merge(self, key, records, emit):
        emit({name: records[name].pop("v") if name in records else None for name in "abc"})
"""


def sql_rows(query, **tables):
    with duckdb.connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return sorted(connection.sql(query).to_arrow_table().to_pylist(), key=repr)


@pytest.mark.parametrize("code", [AGGREGATOR, REDUCER], ids=["aggregator", "reducer"])
@pytest.mark.parametrize("size", [3, 1000])
def test_aggregates(tmp_path, code, size):
    random = Random(1)
    staff = [{"team": random.choice([None, *"abcdef"]), "pay": random.randrange(100)} for _ in range(40)]
    result = transform(tmp_path, staff, python(GROUP_BY + code), batch={"size": size})
    totals = "sum(pay)::BIGINT total, count(*) count FROM staff"
    query = f"SELECT team, {totals} GROUP BY team UNION ALL SELECT 'all', {totals}"
    assert sorted(result.out, key=repr) == sql_rows(query, staff=pa.Table.from_pylist(staff))


def test_the_records_of_a_group_that_fails_become_error_records(tmp_path):
    code = """
        def group_by(record):
            return [6 // record["n"] % 2]
        def aggregate(key, records, emit):
            emit({"key": key})
            if key == 0:
                emit.error("even")
    """
    result = transform(tmp_path, numbers(5), python(code), batch={"size": 2})
    assert result.out == [{"key": 1}]
    assert [(record["n"], code) for record, code, _ in failures(result)] == [
        (0, "CodeFailed"),
        (1, "Refused"),
        (3, "Refused"),
    ]


def test_a_key_that_is_returned_is_not_taken_for_its_characters(tmp_path):
    code = "def group_by(record): return 'abc'\n" + AGGREGATOR
    assert "must yield its keys" in transform(tmp_path, numbers(1), python(code)).report.message


@pytest.mark.parametrize(
    ("required", "joins"),
    [
        ("abc", "JOIN b USING (k) JOIN c USING (k)"),
        ("ab", "JOIN b USING (k) LEFT JOIN c USING (k)"),
        ("", "FULL JOIN b USING (k) FULL JOIN c USING (k)"),
    ],
)
def test_joins(tmp_path, required, joins):
    random = Random(2)
    tables = {
        name: pa.table({"k": [random.choice([None, *range(8)]) for _ in range(12)], "v": range(12)})
        for name in "abc"
    }
    TABLES.update({name: [table] for name, table in tables.items()})
    CAPTURED.clear()
    join = python(JOINER, required=list(required), optional=list("abc".removeprefix(required)))
    stages = [
        *({"name": name, "type": "test.emit"} for name in tables),
        {"name": "join", "inputs": list(tables), **join},
        {"name": "out", "type": "test.capture", "inputs": ["join"]},
    ]
    Rig(tmp_path, {"stages": stages, "batch": {"size": 5}}).run()
    expected = sql_rows(f"SELECT a.v a, b.v b, c.v c FROM a {joins}", **tables)
    assert expected
    assert sorted(captured("out"), key=repr) == expected
