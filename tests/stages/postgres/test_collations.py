"""Text that PostgreSQL does not compare by its spelling is compared rightly in a stage, or not at all."""

import pytest

from tests.analysis.impact.builders import compute, mask, rename, stage, where

pytestmark = pytest.mark.server("postgres")

_READ = "tables: [{name: t}]"
_OUT = "{table: out, mode: Replace}"


@pytest.fixture
def pair(pair):
    pair.source.run("""
        CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('small', 'large');
        CREATE TABLE t (id int PRIMARY KEY, code char(4), mail citext, size size, host inet);
        INSERT INTO t VALUES (1, 'AB', 'A@x', 'small', '9.0.0.1'), (2, 'ABC', 'b@x', 'large', '10.0.0.1')
    """)
    return pair


def query(text):
    return stage("sql", query=text.replace("IN_", '"in"'))


def ids(pair):
    assert pair.errors == []
    return [each for (each,) in pair.target.rows("SELECT id FROM out ORDER BY id")]


@pytest.mark.parametrize(
    "stages",
    [
        [where("code = 'AB'")],
        [where("code = 'AB  '")],
        [where("coalesce(code, '') IN ('AB', 'X') AND code <= 'AB'")],
        [compute(copy="code"), rename("copy", "c"), where("CASE c WHEN 'AB' THEN true END")],
        [where("size = 'small' AND host <> '10.0.0.1' AND lower(mail) = 'a@x'")],
        [where("size::VARCHAR > 'm' AND mail::VARCHAR = 'A@x'")],
        [stage("convert", fields=[{"name": "size", "type": "VARCHAR"}]), where("size > 'm'")],
        [query("SELECT * FROM IN_ WHERE size = 'small' ORDER BY id")],
        [
            stage(
                "lookup", records=[{"k": "AB"}], keys=[{"field": "code", "column": "k"}], onMissing="Discard"
            )
        ],
        [
            stage(
                "lookup", records=[{"k": "a@X"}], keys=[{"field": "mail", "column": "k"}], onMissing="Discard"
            )
        ],
    ],
)
def test_what_can_be_compared_is_and_the_values_stay_exact(pair, stages):
    pair.wire(_READ, *stages, write=_OUT).run()
    assert pair.target.rows("SELECT id, octet_length(code), mail FROM out") == [(1, 4, "A@x")]
    assert pair.errors == []


def test_a_query_of_the_whole_run_ignores_padding(pair):
    pair.wire(_READ, query("SELECT min(id) AS id FROM IN_ WHERE code = 'AB' GROUP BY size"), write=_OUT).run()
    assert ids(pair) == [1]


def test_a_join_ignores_padding(pair):
    meet = stage("join", inputs=[{"name": name, "keys": ["code"]} for name in ("in", "u")]) | {
        "inputs": ["in", "u"]
    }
    pair.wire(_READ, meet, write=_OUT)
    pair.rig.pipeline["stages"].insert(0, stage("inline", records=[{"code": "AB"}]) | {"name": "u"})
    pair.run()
    assert ids(pair) == [1]


@pytest.mark.parametrize(
    ("stages", "field"),
    [
        ([where("size > 'small'")], "size"),
        ([rename("host", "h"), where("h BETWEEN '9' AND '11'")], "h"),
        ([compute(copy="size"), compute(most="greatest(copy, 'large')")], "copy"),
        ([where("mail = 'a@x'")], "mail"),
        ([where("mail LIKE 'a%'")], "mail"),
        ([stage("dedupe", keys=["mail"])], "mail"),
        ([stage("aggregate", groupBy=["mail"], fields=[{"name": "n", "expr": "count(*)"}])], "mail"),
        ([stage("aggregate", fields=[{"name": "n", "expr": "max(size)"}])], "size"),
        ([query("SELECT id, size AS s FROM IN_ ORDER BY s LIMIT 1")], "size"),
        ([query("SELECT id, host FROM IN_ ORDER BY 2 LIMIT 1")], "host"),
        ([query("SELECT DISTINCT mail FROM IN_")], "mail"),
    ],
)
def test_what_would_go_by_spelling_stops_the_run_and_names_the_cast(pair, stages, field):
    report = pair.wire(_READ, *stages, write=_OUT).failure()
    assert (report.reason, f"{field}::VARCHAR" in report.message) == ("NotComparable", True)
    assert report.stage == f"s{len(stages) - 1}"
    assert not pair.target.columns("out")


def test_a_mask_takes_the_value_as_it_is(pair):
    pair.wire(_READ, mask("mail", "Hash"), mask("code", "Hash"), write=_OUT).run()
    hashes = "encode(sha256('A@x'), 'hex'), encode(sha256('AB  '), 'hex')"
    assert pair.target.rows(f"SELECT id FROM out WHERE (mail, code) = ({hashes})") == [(1,)]


def test_changes_are_judged_as_their_snapshot_is(pair):
    pair.wire("tables: [{name: t, method: LogBased}]", where("code = 'AB'"), write="table: out").run()
    pair.source.run("UPDATE t SET code = 'AB'")
    pair.run()
    assert ids(pair) == [1, 2]
