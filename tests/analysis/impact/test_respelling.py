"""A reader may rely on the very text of a value, which a mask, a type or a format decides."""

import pytest

from tests.analysis.impact.builders import (
    columns,
    compute,
    convert,
    job,
    manifest,
    mask,
    read,
    stage,
    verdicts,
    where,
    write,
)

BREAKS, UNKNOWN = {"a:retype:x": ["b"]}, {"UnknownType": ["b"]}


def a(*stages, whole=False, **options):
    origin = read("raw", read="All" if whole else "New")
    return job("a", origin, *stages, write("orders", mode="Replace" if whole else "Append", **options))


def b(*stages, path="orders", **options):
    return job("b", read(path, read="All", **options), *stages, write("report", mode="Replace"))


def key(name, secret):
    return [
        manifest("Connection", name, {"type": "generic", "secrets": {"key": {"name": secret, "key": "k"}}})
    ]


def hmac(connection):
    return stage("mask", connection=connection, fields=[{"name": "x", "method": "Hmac"}])


def query(text):
    return stage("sql", query=text)


KEYS = [key("one", "first"), key("same", "first"), key("two", "second")]
GROUP = stage("aggregate", groupBy=["x"], fields=[{"name": "n", "expr": "count(*)"}])
LOOK_UP = stage("lookup", file=read("orders")["config"], keys=[{"field": "x"}], fields=[{"name": "n"}])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([mask("x")], [hmac("one")], BREAKS),
        ([hmac("one")], [hmac("two")], BREAKS),
        ([hmac("one")], [hmac("same")], {}),
        ([mask("x", "SkipEnds", keep=3)], [mask("x", "SkipEnds", keep=2)], BREAKS),
        ([compute(x="sha256(x || 'a')")], [compute(x="sha256(x || 'b')")], BREAKS),
        ([mask("x")], [mask("x", "Custom", expr="sha256('salt' || x)")], BREAKS),
        ([mask("x")], [compute(x="x || 'salt'"), mask("x")], UNKNOWN),
        ([mask("x")], [mask("x"), compute(y="1")], {}),
    ],
)
def test_another_mask_no_longer_matches_the_readers_own(old, new, expected):
    reader = b(*old, LOOK_UP, path="other")
    assert verdicts([*KEYS, a(*old, whole=True), reader], [*KEYS, a(*new, whole=True), reader]) == expected


@pytest.mark.parametrize("whole", [True, False])
def test_both_may_change_their_mask_unless_the_earlier_files_stay(whole):
    old, new = ([*KEYS, a(x, whole=whole), b(x, LOOK_UP, path="other")] for x in (mask("x"), hmac("one")))
    assert verdicts(old, new) == ({} if whole else BREAKS)


def test_a_connection_that_gets_another_key_changes_the_mask():
    jobs = [a(hmac("one")), b(GROUP)]
    assert verdicts([key("one", "first"), *jobs], [key("one", "second"), *jobs]) == BREAKS


@pytest.mark.parametrize(
    ("use", "appended", "replaced"),
    [
        (GROUP, BREAKS, {}),
        (stage("dedupe", keys=["x"]), BREAKS, {}),
        (query("SELECT count(DISTINCT x) AS n FROM s0"), BREAKS, {}),
        (query("SELECT x, count(*) AS n FROM s0 GROUP BY 1"), BREAKS, {}),
        (where("x = 'ab12'"), BREAKS, BREAKS),
        (where("x IS NOT NULL AND x <> ''"), {}, {}),
        (compute(y="left(x, 4)"), {}, {}),
    ],
)
def test_another_mask_splits_a_key_where_old_and_new_values_meet(use, appended, replaced):
    for whole, expected in ((False, appended), (True, replaced)):
        old, new = ([*KEYS, a(each, whole=whole), b(use)] for each in (mask("x"), hmac("one")))
        assert verdicts(old, new) == expected


@pytest.mark.parametrize(
    ("joined", "expected"),
    [
        (query("SELECT s0.n FROM s0 JOIN s2 USING (x)"), BREAKS),
        (query("SELECT s0.n FROM s0 JOIN s2 ON s0.x = s2.x"), BREAKS),
        (query("SELECT s0.x FROM s0 JOIN s2 ON s0.n = s2.n"), {}),
        (stage("join", inputs=[{"name": each, "keys": ["x"]} for each in ("s0", "s2")]), BREAKS),
    ],
)
def test_another_mask_no_longer_joins(joined, expected):
    reader = b(read("other", read="All") | {"inputs": []}, mask("x"), joined | {"inputs": ["s0", "s2"]})
    old, new = ([*KEYS, a(each, whole=True), reader] for each in (mask("x"), hmac("one")))
    assert verdicts(old, new) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x = '2026-01-01'", BREAKS),
        ("x IN ('2026-01-01', '2026-01-02')", BREAKS),
        ("x <= '2026-01-01'", UNKNOWN),
        ("strptime(x, '%Y-%m-%d') IS NOT NULL", UNKNOWN),
        ("x >= '2026-01-01' AND x < '2026-02-01'", {}),
        ("x LIKE '2026-01%'", {}),
        ("left(x, 10) = '2026-01-01'", {}),
        ("CAST(x AS DATE) = '2026-01-01'", {}),
    ],
)
def test_a_date_that_becomes_a_time_is_other_text(condition, expected):
    def judged(format_):
        return verdicts(
            *([a(convert(x=x), format=format_), b(where(condition))] for x in ("DATE", "TIMESTAMP"))
        )

    assert judged("jsonl") == judged("csv") == expected
    assert not judged("parquet")


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([mask("x"), GROUP], BREAKS),
        ([compute(x="'c' || x"), GROUP], BREAKS),
        ([convert(x="VARCHAR"), GROUP], BREAKS),
        ([where("CAST(x AS VARCHAR) = '7'")], BREAKS),
        ([query("SELECT md5(x::VARCHAR) AS k, count(*) AS n FROM s0 GROUP BY k")], BREAKS),
        ([GROUP], {}),
        ([where("x = 7")], {}),
        ([mask("x")], {}),
        ([compute(x="'c' || CAST(x AS BIGINT)"), GROUP], {}),
    ],
)
def test_a_number_that_gains_decimals_is_other_text(stages, expected):
    def judged(new):
        return verdicts(*([a(convert(x=each)), b(*stages)] for each in ("BIGINT", new)))

    assert judged("DECIMAL(18,2)") == expected
    assert not judged("HUGEINT")


@pytest.mark.parametrize(
    ("reader", "expected"),
    [(b(), UNKNOWN), (b(columnTypes=columns(x="VARCHAR")), {}), (b(stage("select", keep=["id"])), {})],
)
def test_text_in_csv_may_be_taken_for_a_number(reader, expected):
    old, new = (a(convert(x="VARCHAR"), whole=True, format=each) for each in ("parquet", "csv"))
    assert verdicts([old, reader], [new, reader]) == expected
