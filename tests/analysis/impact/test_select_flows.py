"""The lineage of a SELECT, held against what DuckDB itself makes of the query."""

import duckdb
import pytest

from headrace.plugin.select_flows import select_flows

TABLES = {"o": ["id", "cid", "total", "place"], "c": ["cid", "name", "tier"]}


def flows(query):
    return select_flows(query, {name: name for name in TABLES})


def output_of(query, without=None):
    connection = duckdb.connect()
    for table, names in TABLES.items():
        values = [
            f"{'{city: 1}' if name == 'place' else 1} AS {name}" for name in names if (table, name) != without
        ]
        connection.execute(f"CREATE TABLE {table} AS SELECT {', '.join(values)}")
    try:
        return {name.lower() for name in connection.sql(query).columns}
    except duckdb.BinderException:
        return None


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, Total * 2 AS double, double + 1 AS more FROM o WHERE cid > 0",
        "SELECT * EXCLUDE (cid) REPLACE (total + 1 AS total) FROM o",
        "SELECT * RENAME (total AS amount) FROM o",
        "SELECT x.*, c.name FROM o AS x JOIN c ON x.cid = c.cid",
        "SELECT name, sum(total) AS spent FROM o JOIN c USING (cid) GROUP BY ALL HAVING max(tier) > 0",
        "WITH big AS (FROM o WHERE total > 5), n AS (SELECT id AS k FROM big) SELECT k FROM n ORDER BY k",
        "SELECT k FROM (SELECT id, total FROM o) AS t(k, v)",
        "SELECT id, (SELECT max(tier) FROM c WHERE c.cid = o.cid) AS tier FROM o",
        "SELECT id FROM o WHERE cid IN (SELECT cid FROM c WHERE tier = 1)",
        "SELECT id AS k FROM o UNION ALL SELECT tier FROM c",
        "SELECT id FROM o UNION ALL BY NAME SELECT tier FROM c",
        "SELECT place.city AS a, o.place.city AS b, count(*) AS n FROM o GROUP BY 1, 2",
        "SELECT id FROM o QUALIFY row_number() OVER (PARTITION BY cid ORDER BY total) = 1",
        "SELECT list_transform([id], lambda x: x + total) AS l FROM o",
        "SELECT 1 AS total, id FROM o WHERE total > 0",
        "FROM o",
    ],
)
def test_it_has_duckdbs_columns_and_uses_all_that_the_query_cannot_do_without(query):
    found = flows(query)
    names = {name for flow in found.values() for name in flow.assigned}
    names |= {
        name
        for lane, flow in found.items()
        if flow.keeps_others
        for name in TABLES[lane]
        if name not in flow.dropped
    }
    assert names == output_of(query)
    for table, columns in TABLES.items():
        needed = {name for name in columns if output_of(query, (table, name)) is None}
        assert needed <= found[table].used | found[table].dropped


def test_a_repeated_name_is_numbered():
    found = flows("SELECT id, total AS id FROM o")["o"]
    assert found.assigned == {"id": {"id"}, "id_1": {"total"}}
    assert found.assigned.keys() == output_of("FROM (SELECT id, total AS id FROM o)")


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("SELECT *, total * 2 AS net FROM o", {"net"}),
        ("SELECT total * 2 AS net FROM o WHERE net > 1", {"net"}),
        ("SELECT total * 2 AS net FROM o ORDER BY net", set()),
        ("SELECT * EXCLUDE (total), total * 2 AS total FROM o", set()),
        ("SELECT * REPLACE (total * 2 AS total) FROM o", set()),
    ],
)
def test_it_tells_the_names_that_an_input_must_not_have(query, names):
    assert flows(query)["o"].introduces == names


def test_each_field_is_traced_to_its_own_input():
    found = flows(
        "SELECT c.name AS who, sum(o.total) AS spent FROM o JOIN c USING (cid) WHERE o.id > 0 GROUP BY 1"
    )
    assert (found["c"].assigned, found["c"].copied, found["c"].used) == (
        {"who": {"name"}},
        {"who"},
        {"name", "cid"},
    )
    assert (found["o"].formulas, found["o"].used) == ([("spent", "SUM(total)")], {"total", "cid", "id"})
    assert "id > 0" in found["o"].conditions


@pytest.mark.parametrize(
    "query",
    [
        "SELECT COLUMNS('t.*') FROM o",
        "SELECT * FROM o NATURAL JOIN c",
        "PIVOT o ON cid USING sum(total)",
        "SELECT to_json(o) FROM o",
        "SELECT max(*COLUMNS(*)) FROM o",
        "SELECT place.* FROM o",
        "SELECT * FROM elsewhere",
        "SELECT * FROM o UNION ALL SELECT 1, 2, 3, 4",
        "SELECT *, total + 1 AS total FROM o",
        "SELEKT",
    ],
)
def test_what_only_the_data_can_tell_is_unknown(query):
    assert flows(query) is None
