import duckdb
import pyarrow as pa
import pytest

from headrace import sql as confined
from headrace.plugin.tables import table_of
from headrace.sql.queries.plans import plan_of
from tests.stages.processors.harness import STOP, Trial, at, sql, timed
from tests.stages.processors.queries import errors_of
from tests.support.engine import CAPTURED, transform
from tests.support.stages import changes

ORDERS = pa.table({"id": [1, 2, 3, 4], "Qty": ["2", "5", "7", "5"], "tags": [["a", "b"], [], ["c"], ["a"]]})
MINUTE = "INTERVAL 1 MINUTE"
BETWEEN = f"b._hr_time BETWEEN a._hr_time AND a._hr_time + {MINUTE}"


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        ("Plain", 'SELECT * EXCLUDE (tags) REPLACE (id * 2 AS id), qty::INT + 1 FROM "in" WHERE id > 1'),
        ("Plain", 'SELECT o.id AS qty, qty, id + 1 AS next, next * 2 AS twice FROM "in" o WHERE next < 5'),
        (
            "Plain",
            """SELECT to_json(o) ->> 'id' AS text, list_transform(tags, lambda o: o || id) l FROM "in" o""",
        ),
        ("PerBatch", 'SELECT id, unnest(tags) AS tag FROM "in"'),
        (
            "PerBatch",
            'SELECT o.*, u.* FROM "in" o, unnest(o.tags) u(tag) WHERE id IN (SELECT 1 UNION SELECT 3)',
        ),
        (
            "PerBatch",
            'WITH "in" AS (FROM "in" WHERE id > 1) FROM "in" UNION ALL SELECT 0, qty, tags FROM "in"',
        ),
        (
            "PerBatch",
            """SELECT id, name FROM (FROM "in") LEFT JOIN (VALUES (1, 'one')) v(id, name) USING (id)""",
        ),
        ("Whole", 'SELECT DISTINCT * EXCLUDE (id, tags) FROM "in"'),
        ("Whole", 'SELECT id FROM "in" WHERE id > (SELECT avg(id) FROM "in")'),
        ("Whole", 'SELECT id FROM "in" QUALIFY row_number() OVER (PARTITION BY qty ORDER BY id DESC) = 1'),
        ("Whole", 'SELECT id FROM (SELECT id FROM "in" ORDER BY id DESC LIMIT 2)'),
        ("Whole", """SELECT v.id FROM "in" RIGHT JOIN (VALUES (1), (9)) v(id) USING (id)"""),
        ("Whole", 'SELECT n, id FROM (VALUES (9)) v(n) ASOF JOIN "in" ON n >= id'),
        ("Whole", 'SELECT id FROM "in" UNION ALL SELECT 9'),
        ("Whole", """PIVOT (SELECT id, qty FROM "in") ON qty IN ('2', '5') USING max(id)"""),
        ("Whole", 'SELECT geomean(id) FROM "in"'),
    ],
)
def test_one_record_at_a_time_gives_the_answer_of_one_query(kind, query, tmp_path):
    assert type(plan_of(query)).__name__ == kind
    result = transform(tmp_path, ORDERS, sql(query), batch={"size": 1})
    with duckdb.connect() as oracle:
        expected = oracle.register("in", ORDERS).sql(f"FROM ({query})").to_arrow_table().to_pylist()
    assert result.report.outcome == "Succeeded", result.report
    assert sorted(map(repr, result.out)) == sorted(map(repr, expected))


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT k, count(*) FROM tumble(a, {MINUTE}) GROUP BY k, window_end",
        "SELECT date_trunc('hour', a._hr_time) AS hour, count(*) FROM a GROUP BY hour",
        f"SELECT * FROM hop(a, {MINUTE}, INTERVAL 10 SECOND)",
        "SELECT lag(v) OVER (ORDER BY _hr_time) FROM a",
        f"SELECT * FROM a LEFT JOIN a b ON {BETWEEN}",
    ],
)
def test_a_stream_takes(query):
    assert errors_of(query, follow=True) == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT count(*) FROM a", "unless it groups by a window"),
        (f"SELECT k, count(*) FROM tumble(a, {MINUTE}) GROUP BY k", "unless it groups by a window"),
        (f"SELECT count(*) FROM tumble(a, {MINUTE}) GROUP BY ROLLUP (window_start)", "groups by a window"),
        ("SELECT count(*) FROM a GROUP BY date_trunc('minute', t)", "date_trunc('minute', _hr_time)"),
        (f"SELECT count(*) FROM session(a, {MINUTE}, k) GROUP BY window_start", "by their keys too"),
        ("SELECT DISTINCT k FROM a", "a dedupe stage"),
        ("SELECT * FROM a LIMIT 3", "LIMIT needs all records"),
        ("SELECT sum(v) OVER (ORDER BY _hr_time) FROM a", "a frame that only looks back"),
        (
            "SELECT sum(v) OVER (ORDER BY _hr_time ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM a",
            "looks back",
        ),
        ("SELECT lag(v) OVER (ORDER BY _hr_time DESC) FROM a", "ORDER BY _hr_time"),
        ("SELECT * FROM a JOIN a b ON b._hr_time > a._hr_time", "needs both bounds"),
        (f"SELECT * FROM a LEFT JOIN a b ON a.k = b.k WHERE {BETWEEN}", "needs both bounds"),
        (f"FROM (SELECT count(*) FROM tumble(a, {MINUTE}) GROUP BY window_start)", "a stage of its own"),
    ],
)
def test_a_stream_refuses_what_a_finite_run_takes(query, reason):
    (message,) = errors_of(query, follow=True)
    assert reason in message
    assert errors_of(query) == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT * FROM a; SELECT 2", "exactly one SELECT"),
        ("DELETE FROM a", "exactly one SELECT"),
        ("SELECT * FORM a", "syntax error"),
        ("SELECT 1", "reads no input"),
        ("SELECT * FROM aa", "'aa' is not one of its inputs"),
        ("SELECT * FROM a, read_csv('x.csv')", "cannot use read_csv()"),
        ("SELECT lowr(k) FROM a", "did you mean 'lower'"),
        ("SELECT t AS _hr_time FROM a", "eventTime on the origin"),
        ("SELECT * FROM tumble(a, 5)", "is not an interval"),
        ("SELECT * FROM tumble(a, INTERVAL 1 MONTH)", "no fixed length"),
        (f"SELECT * FROM hop(a, {MINUTE})", "write hop(input, size, slide)"),
        (f"SELECT * FROM hop(a, {MINUTE}, INTERVAL 1 HOUR)", "in no window"),
    ],
)
def test_a_mistake_is_found_before_any_run(query, reason):
    (message,) = errors_of(query)
    assert reason in message


@pytest.mark.parametrize("source", ['"in"', '(FROM "in")'])
def test_a_record_that_the_query_fails_on_is_an_error_record(source, tmp_path):
    records = [{"id": 1, "qty": "2"}, {"id": 2, "qty": "many"}, {"id": 3, "qty": "4"}]
    result = transform(tmp_path, records, sql(f"SELECT id, qty::INT AS qty FROM {source}"))
    assert result.out == [{"id": 1, "qty": 2}, {"id": 3, "qty": 4}]
    assert [(each["code"], each["record"]) for each in result.errors] == [("ExpressionFailed", records[1])]


def test_a_plain_select_passes_a_changelog_on(tmp_path):
    batch = changes(("insert", 1, 5), ("update", 1, -1), ("delete", 3, None))
    assert transform(
        tmp_path, batch, sql('SELECT id AS key, v::UINTEGER * 2 AS v FROM "in" WHERE v > 0')
    ).out == [
        {"key": 1, "v": 10, "_hr_op": "insert"},
        {"key": 1, "v": None, "_hr_op": "delete"},
        {"key": 3, "v": None, "_hr_op": "delete"},
    ]
    assert table_of(CAPTURED["out"][0]).keys == ("key",)


def test_a_query_that_outgrows_its_memory_goes_on_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.sql.sandbox.SHARE_OF_MEMORY", "24MB")
    with confined.connect(spill=tmp_path / "spill") as connection:
        ordered = connection.sql(
            "SELECT repeat(n::VARCHAR, 20) AS text FROM range(400_000) t(n) ORDER BY text DESC"
        )
        batches = confined.stream(ordered, 1000)
        assert next(batches)["text"][0].as_py() == "9" * 100
        assert any((tmp_path / "spill").iterdir())


def test_inputs_go_by_their_lanes_and_an_empty_one_has_only_nulls(tmp_path):
    lanes = [{"name": "few", "where": "id < 3"}, {"name": "none", "where": "false"}]
    route = {"name": "by-size", "type": "route", "config": {"lanes": lanes}}
    query = (
        'SELECT few.id, rest.id AS other, none.qty FROM by_size.few JOIN "by-size".default rest USING (qty) '
        "LEFT JOIN by_size.none ON none.id = few.id"
    )
    inputs = ["by-size.few", "by-size.default", "by-size.none"]
    result = transform(tmp_path, ORDERS, route, {**sql(query), "inputs": inputs})
    assert result.out == [{"id": 2, "other": 4, "Qty": None}], result.report


def test_a_parameter_sets_a_window_and_cannot_change_under_open_ones(tmp_path):
    query = "SELECT window_end, count(*) AS n FROM tumble(a, INTERVAL ${size} SECOND) GROUP BY ALL"
    parameters = {"parameters": [{"name": "size", "type": "integer", "default": 30}]}
    trial = Trial(tmp_path, sql(query), {"a": [timed((1,), (2,)), STOP, timed((3,), (31,))]}, spec=parameters)
    assert trial.engine().outcome == "Drained"
    trial.rig.job = {"parameters": {"size": 20}}
    assert "the length of its windows has changed" in trial.engine().message
    trial.rig.job = {}
    assert trial.run().values("window_end", "n") == [(at(30), 3), (at(60), 1)]


def test_the_members_of_an_unnested_struct_reach_later_stages(tmp_path):
    hide = {"type": "mask", "config": {"fields": [{"name": "email", "method": "Hidden"}]}}
    result = transform(tmp_path, [{"user": {"email": "a"}}], sql('SELECT unnest("user") FROM "in"'), hide)
    assert result.out == [{"email": "hidden"}]
