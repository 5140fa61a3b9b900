"""A plain numeric travels as text. Every stage takes it for a number, and passes it on exactly."""

from decimal import Decimal

import pytest

from headrace.engines.evaluation import text_numbers

pytestmark = pytest.mark.server("postgres")

_WIDE = "1" * 50
_READ = "tables: [{name: t}]"
_OUT = "{table: out, mode: Replace}"
_CODE = """
from headrace.plugin import Transform

class Large(Transform):
    def transform(self, record, emit):
        if record["amount"] > 10:
            emit(record)
"""


@pytest.fixture
def pair(pair):
    pair.source.run(f"""
        CREATE DOMAIN price AS numeric;
        CREATE TABLE t (id int PRIMARY KEY, amount price, beside numeric);
        INSERT INTO t VALUES (1, 9.5, 1), (2, 100, 'NaN'), (3, 20, {_WIDE}), (4, 20.00, 1.500)
    """)
    return pair


def stage(type_, **config):
    return {"type": type_, "config": config}


def query(text):
    return stage("sql", query=text)


def compute(**fields):
    return stage("compute", fields=[{"name": name, "expr": expr} for name, expr in fields.items()])


_LARGE = stage("filter", where="amount > 10")
_RANKED = 'SELECT * FROM "in" QUALIFY rank() OVER (ORDER BY amount) > 1'


@pytest.mark.parametrize(
    "stages",
    [
        [_LARGE],
        [stage("filter", where="amount > '10' AND length(amount) > 1")],
        [query('SELECT * FROM "in" WHERE amount * amount * 2 > 200')],
        [query(_RANKED)],
        [query('SELECT id, amount, beside FROM "in" ORDER BY amount DESC LIMIT 3')],
        [query('SELECT id, amount AS a, beside FROM "in" ORDER BY id'), stage("filter", where="a > 10")],
        [compute(copy="amount"), query("SELECT id, copy AS a, beside FROM s0 WHERE copy > 10")],
        [stage("dedupe", keys=["id"]), _LARGE],
        [stage("python", code=_CODE)],
        [stage("python", code=_CODE.replace("> 10", "> 0")), _LARGE],
    ],
)
def test_it_compares_as_a_number_and_a_column_beside_it_stays_exact(pair, stages):
    pair.wire(_READ, *stages, write=_OUT).run()
    rows = pair.target.rows("SELECT id, beside::text FROM out ORDER BY id")
    assert (rows, pair.errors) == ([(2, "NaN"), (3, _WIDE), (4, "1.500")], [])
    assert all(type_.startswith(("numeric", "integer")) for type_ in pair.target.columns("out").values())


@pytest.mark.parametrize(
    "grouping",
    [
        stage("aggregate", groupBy=["amount"], fields=[{"name": "total", "expr": "sum(amount)"}]),
        query('SELECT amount, sum(amount) AS total FROM "in" GROUP BY ALL'),
        query('SELECT a AS amount, sum(a) AS total FROM (SELECT amount AS a FROM "in") GROUP BY 1'),
    ],
)
def test_it_groups_and_sums_as_a_number_and_what_does_not_fit_is_an_error(pair, grouping):
    pair.source.run(f"INSERT INTO t VALUES (5, 'NaN'), (6, {_WIDE}), (7, 1e-30)")
    pair.wire(_READ, grouping, write=_OUT).run()
    assert pair.target.rows("SELECT * FROM out ORDER BY 1") == [(9.5, 9.5), (20, 40), (100, 100)]
    assert len(pair.errors) == 3 and "20 after it" in str(pair.errors[0])


def test_a_cast_or_a_test_for_a_word_sees_the_text(pair):
    checks = stage("filter", where="beside <> 'NaN' AND beside IS NOT NULL AND beside::DOUBLE > 1")
    pair.wire(_READ, checks, write=_OUT).run()
    assert (pair.target.rows("SELECT id FROM out ORDER BY id"), pair.errors) == ([(3,), (4,)], [])
    least = stage("aggregate", fields=[{"name": "n", "expr": "min(beside::DOUBLE) + count(beside)"}])
    pair.wire(_READ, least, write="{table: least, mode: Replace}").run()
    assert (pair.target.rows("SELECT n FROM least"), pair.errors) == ([(5,)], [])


def test_once_it_is_converted_it_is_text(pair):
    as_text = stage("convert", fields=[{"name": "amount", "type": "VARCHAR"}])
    pair.wire(_READ, as_text, stage("filter", where="amount > '3'"), write=_OUT).run()
    assert pair.target.rows("SELECT amount FROM out") == [("9.5",)]


def test_a_precondition_compares_it_on_a_changelog(pair):
    checked = compute(double="amount * 2") | {"preconditions": ["amount > 10"]}
    pair.wire("tables: [{name: t, method: LogBased}]", checked).run()
    pair.source.run("UPDATE t SET amount = 10.25 WHERE id = 2; DELETE FROM t WHERE id = 3")
    pair.run()
    assert pair.target.rows("SELECT amount::text, double FROM t ORDER BY id") == [
        ("10.25", 20.5),
        ("20.00", 40),
    ]


def test_a_filter_takes_a_quotient_that_postgres_computed(pair):
    pair.source.run("UPDATE t SET amount = 1 / 3.0 WHERE id = 1")
    pair.wire(_READ, stage("filter", where="amount < 0.5"), write=_OUT).run()
    assert pair.target.rows("SELECT amount::text FROM out") == [("0.33333333333333333333",)]


def test_a_key_that_was_remembered_with_its_zeros_is_still_a_duplicate(pair, monkeypatch):
    pair.source.run("DELETE FROM t WHERE id = 3")
    pair.wire("tables: [{name: t, replicationKey: id}]", stage("dedupe", keys=["amount"]), write="table: out")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(text_numbers, "marked", lambda batch, _: batch)
        pair.run()
    pair.source.run("INSERT INTO t VALUES (5, 20.00), (6, 100.0)")
    pair.run()
    assert pair.target.rows("SELECT id FROM out ORDER BY id") == [(1,), (2,), (4,)]


def test_a_window_that_was_stored_with_text_goes_on_with_numbers(pair, monkeypatch):
    pair.source.run("ALTER TABLE t ADD at timestamp DEFAULT '2026-01-01'")
    read = {"tables": [{"name": "t", "replicationKey": "id"}], "eventTime": {"field": "at"}}
    count = [{"name": "n", "expr": "count(*)"}]
    hourly = stage("aggregate", groupBy=["amount"], fields=count, window={"type": "Tumbling", "size": "1h"})
    pair.wire(read, hourly, write="{table: out, mode: Append}").rig.job["schedule"] = {"cron": "0 * * * *"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(text_numbers, "typed_text", lambda _: None)
        pair.run()
    pair.source.run("INSERT INTO t VALUES (5, 100, 0, '2026-01-01'), (6, 1, 0, '2026-01-02')")
    pair.run()
    assert pair.target.rows("SELECT n FROM out WHERE amount = 100") == [(2,)]


def test_trailing_zeros_make_no_other_key(pair):
    pair.wire(_READ, stage("dedupe", keys=["amount"]), write=_OUT).run()
    assert pair.target.rows("SELECT amount::text FROM out ORDER BY id") == [("9.5",), ("100",), ("20",)]


@pytest.mark.parametrize("type_", ["numeric", "numeric(9,3)"])
@pytest.mark.parametrize("by", ["lookup", "join"])
def test_keys_meet_as_numbers_and_what_they_bring_is_one_too(pair, by, type_):
    pair.source.run(
        f"CREATE TABLE u (amount {type_}, rate numeric); INSERT INTO u VALUES (20.0, 10.0), (9.50, 9)"
    )
    keys = [{"field": "amount"}]
    meet = stage("lookup", table={"connection": "source", "name": "u"}, keys=keys)
    if by == "join":
        meet = stage("join", inputs=[{"name": name, "keys": ["amount"]} for name in ("in", "u")])
        meet["inputs"] = ["in", "u"]
    pair.wire(_READ, meet, stage("filter", where="rate > 9.5"), write=_OUT)
    if by == "join":
        other = stage("postgres.read", connection="source", tables=[{"name": "u"}])
        pair.rig.pipeline["stages"].insert(0, other | {"name": "u"})
    pair.run()
    assert pair.target.rows("SELECT rate, beside::text FROM out ORDER BY id") == [(10, _WIDE), (10, "1.500")]


def test_money_intervals_arrays_and_wide_decimals_compare_as_what_they_are(pair):
    pair.source.run("""
        CREATE TABLE u (id int, cash money, span interval, many numeric[], wide numeric(60,2));
        INSERT INTO u VALUES (1, -9.5, '9 days', '{9.5,1}', 9.5),
                             (2, 1000, '1 mon -2 days 01:00', '{9,20}', 100)
    """)
    largest = {"cash": "cash", "span": "span", "many": "list_max(many)", "wide": "wide"}
    fields = [{"name": name, "expr": f"arg_max(id, {value})"} for name, value in largest.items()]
    fields.append({"name": "total", "expr": "sum(cash)"})
    pair.wire("tables: [{name: u}]", stage("aggregate", fields=fields), write=_OUT).run()
    assert pair.target.rows("SELECT * FROM out") == [(2, 2, 2, 2, Decimal("990.5"))]


def test_an_odd_value_does_not_make_the_others_compare_as_text(pair):
    pair.source.run("CREATE TABLE u (n numeric(9,1)); INSERT INTO u VALUES (9.5), ('NaN'), (100)")
    pair.wire("tables: [{name: u}]", query('SELECT max(n) AS n FROM "in"'), write=_OUT).run()
    assert (pair.target.rows("SELECT n FROM out"), len(pair.errors)) == ([(100,)], 1)


def test_it_can_be_an_event_time(pair):
    read = {"tables": [{"name": "t"}], "eventTime": {"expr": "to_timestamp(amount)", "lateness": "1h"}}
    pair.wire(read, _LARGE, write="{table: out, includeMetadata: [_hr_time]}").run()
    assert pair.target.value("SELECT extract(epoch FROM max(_hr_time)) FROM out") == 100


_UPSERT = "{table: out, keys: [id], mode: Upsert}"


@pytest.mark.parametrize(
    ("first", "then", "kept"),
    [
        ("amount::VARCHAR", "amount", True),
        ("amount::VARCHAR", "coalesce(amount, 0)", True),
        ("amount", "amount::VARCHAR", True),
        ("'0' || amount", "amount", False),
        ("amount::VARCHAR", "amount::DECIMAL(10, 0)", False),
    ],
)
def test_earlier_rows_keep_their_numbers_when_a_column_turns_from_or_to_text(pair, first, then, kept):
    def load(expr):
        pair.wire(_READ, compute(n=expr), write=_UPSERT).run()

    load(first)
    pair.source.run("DELETE FROM t WHERE id = 1")
    load(then)
    rows = pair.target.rows("SELECT id, n::numeric FROM out WHERE id < 3 ORDER BY id")
    assert rows == [(1, Decimal("9.5") if kept else None), (2, 100)]
    assert len(pair.target.columns("out")) == (4 if kept else 5)
