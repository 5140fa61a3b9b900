"""Stages that run in the source, or on a few columns, give the verdict that reading all rows gives."""

import pytest

from tests.operations.verify.harness import findings

pytestmark = pytest.mark.server("verify")

TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, word varchar(9), code char(3), n smallint, m decimal(9,2), note text);
    INSERT INTO t VALUES (1, 'ada', 'a', 1, 1.50, 'x'), (10001, 'ADA', 'A', -7, -0.01, 'x'),
        (20001, 'ada ', 'ab', 0, 0, 'x'), (30001, NULL, NULL, NULL, NULL, NULL), (40001, '', '', 99, 9.99, '')
"""
FORMULAS = [
    *("word = 'ada'", "word NOT IN ('ADA', '')", "code = 'a'", "word IS DISTINCT FROM 'ada'", "upper(word)"),
    *("n BETWEEN -7 AND 0 OR NOT m > 1.499", "n * m - 1", "n % 4", "id + n", "coalesce(m, n, 3)", "'it''s'"),
    "CASE WHEN n < 0 THEN 'low' WHEN n > 0 THEN lower(word) END",
]
ERRORS = ["{name: errors, type: discard, inputs: ['*.errors']}"]


def _compute(*formulas):
    fields = [{"name": f"f{place}", "expr": each} for place, each in enumerate(formulas)]
    return {"type": "compute", "config": {"fields": fields}}


@pytest.mark.parametrize("pairing", [("postgres",), ("mysql", "postgres"), ("mysql",)], ids="-".join)
def test_what_the_source_computes_is_what_the_engine_does(between, pairing):
    pair = between(*pairing)
    pair.source.run(TABLE)
    pair.wire(
        "{tables: [{name: t}]}",
        "{type: route, config: {lanes: [{name: odd, where: n = 99}]}}",
        _compute(*FORMULAS) | {"inputs": ["s0.default"]},
        "{type: mask, config: {fields: [{name: word, method: Hash}, {name: m, method: SetNull}, "
        "{name: note, method: Hidden, when: n > 0}, {name: id, method: Hash}]}}",
        more=["{name: rest, type: discard, inputs: [s0.odd]}"],
    ).run()
    table = pair.table()
    assert (table["verdict"], table["rows"]) == ("Equal", 4)
    # Only the row for which the source spells a number with fewer decimals may be read.
    assert table["rowsRead"] <= 2
    pair.target.run("UPDATE t SET f0 = NOT f0 WHERE n = 1; UPDATE t SET m = 0 WHERE n = 0")
    assert pair.table()["different"]["count"] == 2


@pytest.mark.parametrize(
    ("system", "value", "formula", "wrong", "finding"),
    [
        ("postgres", "smallint) ; INSERT INTO t VALUES (1, 32767", "v + v", "65534", "extra"),
        ("mysql", "int unsigned); INSERT INTO t VALUES (1, 0", "v - 1", "-1", "extra"),
        ("postgres", "numeric(4,1)); INSERT INTO t VALUES (1, 'NaN'", "v > 1", "true", "extra"),
        ("postgres", "text); INSERT INTO t VALUES (1, 'é'", "upper(v)", "'é'::text", "different"),
    ],
)
def test_a_row_that_the_source_would_compute_otherwise_is_read(
    between, system, value, formula, wrong, finding
):
    pair = between(system, "postgres")
    pair.source.run(f"CREATE TABLE t (id int PRIMARY KEY, v {value})")
    pair.target.run(f"CREATE TABLE t AS SELECT 1 AS id, {wrong} AS f0")
    drop = "{type: select, config: {keep: [id, f0]}}"
    assert pair.wire("{tables: [{name: t}]}", _compute(formula), drop, more=ERRORS).found() == {finding: [1]}


def test_dates_and_patterns_are_filtered_in_postgres(pg):
    pg.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, word text); INSERT INTO t VALUES "
        r"(1, '2026-01-01', 'a\b'), (2, '2025-12-31 23:59:59.9', 'a\b'), (3, '2026-01-02', 'a_')"
    )
    where = r"""  "at" >= '2026-01-01' AND word || 'é' LIKE 'a\__'"""
    table = pg.wire("{tables: [{name: t}]}", {"type": "filter", "config": {"where": where}}).run().table()
    assert (table["verdict"], table["rows"], table["rowsRead"]) == ("Equal", 1, 0)


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_only_what_other_stages_read_or_make_is_fetched(between, system):
    pair = between(system)
    pair.source.run(TABLE)
    pair.wire(
        "{tables: [{name: t, method: LogBased}]}",
        "{type: filter, config: {where: length(word) > 0}}",
        _compute("reverse(word)"),
    ).run()
    table = pair.table()
    assert (table["verdict"], table["rows"], table["rowsRead"]) == ("Equal", 3, 5 + 3)
    pair.target.run(
        "UPDATE t SET f0 = CASE id WHEN 1 THEN 'ADA' ELSE 'ada' END WHERE id < 20000;"
        "UPDATE t SET note = 'y' WHERE id = 20001; INSERT INTO t (id) VALUES (30001)"
    )
    assert findings(pair.table()) == {"extra": [30001], "different": [1, 10001, 20001]}


@pytest.mark.parametrize("odd", ["chr(30)", "chr(31)", "repeat('x', 300)", "E'\\t\\\\N\\n'"])
def test_no_value_is_taken_for_a_separator_or_for_null(pg, odd, monkeypatch):
    """The odd one comes after some pages that have none."""
    monkeypatch.setattr("headrace.stages.connectors.postgres.read.packed._PAGES", 2)
    pg.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, word text, paid boolean, code char(3));"
        "INSERT INTO t SELECT n, (ARRAY['', 'é', 'É '])[n % 4], n % 3 = 0, 'a' "
        "FROM generate_series(1, 1500) n;"
        f"INSERT INTO t VALUES (1501, {odd}, NULL, NULL)"
    )
    pg.wire("{tables: [{name: t}]}", _compute("reverse(word)", "hash(paid, code)::VARCHAR")).run()
    table = pg.table()
    assert (table["verdict"], table["rows"], table["rowsRead"]) == ("Equal", 1501, 2 * 1501)
    pg.target.run(
        "UPDATE t SET f0 = NULL WHERE id IN (1, 1501); UPDATE t SET f0 = chr(30) WHERE id = 4;"
        "UPDATE t SET f0 = CASE id WHEN 6 THEN ' É' ELSE 'é' END WHERE id IN (6, 7)"
    )
    assert pg.found() == {"different": [1, 4, 6, 7, 1501]}
