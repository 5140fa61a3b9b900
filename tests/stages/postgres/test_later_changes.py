"""What only a later run, or an edit by hand, would make wrong."""

import re

import pytest

from headrace.stages.connectors.postgres.read import followed
from tests.support.writers import reset_table

pytestmark = pytest.mark.server("postgres")

_READS = {
    "FullTable": "tables: [{name: t}]",
    "Incremental": "tables: [{name: t, replicationKey: changed}]",
    "LogBased": "tables: [{name: t, method: LogBased}]",
}
_HOURLY = """{type: aggregate, config: {
    window: {type: Tumbling, size: 1h}, fields: [{name: n, expr: count(*)}]}}"""
_LOWER = "{type: compute, config: {fields: [{name: id, expr: lower(id)}]}}"


@pytest.fixture
def pair(pair):
    pair.source.run("""
        CREATE TABLE t (id text PRIMARY KEY, v int, made timestamptz DEFAULT '2020-01-01',
            changed timestamptz DEFAULT now());
        INSERT INTO t VALUES ('a', 1), ('b', 2)
    """)
    return pair


def update(pair, key, value):
    pair.source.run(f"UPDATE t SET v = {value}, changed = now() WHERE id = '{key}'")


def rows(pair, columns="id, v"):
    return pair.target.rows(f"SELECT {columns} FROM t ORDER BY {columns}")


def dedupe(keys):
    return f"{{type: dedupe, config: {{keys: {keys}}}}}"


@pytest.mark.parametrize(
    ("read", "keys", "expected"),
    [
        (_READS["Incremental"], "[id, changed]", 5),
        (_READS["FullTable"], "[id]", 5),
        (f"{{read: New, {_READS['Incremental']}}}", "[id]", 1),
    ],
)
def test_dedupe_drops_no_update_unasked(pair, read, keys, expected):
    assert "add 'changed' to its keys" in pair.wire(_READS["Incremental"], dedupe("[id]")).failure().message
    pair.wire(read, dedupe(keys)).run()
    update(pair, "a", 5)
    pair.run()
    assert rows(pair) == [("a", expected), ("b", 2)]


@pytest.mark.parametrize(
    ("read", "written"),
    [
        (f"eventTime: {{field: made}}, {_READS['FullTable']}", ", mode: Replace"),
        (f"eventTime: {{field: made}}, read: New, {_READS['Incremental']}", ""),
        (f"eventTime: {{field: changed}}, {_READS['Incremental']}", ""),
    ],
)
def test_a_window_counts_no_update_unasked(pair, read, written):
    pair.wire(f"{{eventTime: {{field: made}}, {_READS['Incremental']}}}", _HOURLY, write="table: n")
    assert "count beside its earlier form" in pair.failure().message
    pair.wire(f"{{{read}}}", _HOURLY, write=f"{{table: n{written}}}").run()
    assert pair.target.rows("SELECT n FROM n") == [(2,)]


@pytest.mark.parametrize("keeps", [False, True])
def test_a_new_scope_value_does_not_leave_the_old_rows_unasked(pair, keeps):
    def scoped(value):
        return pair.wire(_READS["FullTable"], write={"scope": [{"name": "region", "value": value}]})

    scoped("eu").run()
    report = scoped("europe").failure()
    assert (report.reason, rows(pair, "region")) == ("ScopeChanged", [("eu",)] * 2)
    if keeps:
        pair.rig.job["discardOffsets"] = re.findall("add '(.*?)'", report.message)
    else:
        pair.target.run("DELETE FROM t WHERE region = 'eu'")
    pair.run()
    pair.rig.job.clear()
    pair.run()
    assert rows(pair, "region") == [("eu",)] * 2 * keeps + [("europe",)] * 2


@pytest.mark.parametrize("method", ["Incremental", "LogBased"])
def test_a_dropped_column_does_not_come_back_half_empty(pair, method):
    pair.wire(_READS[method]).run()
    pair.target.run("ALTER TABLE t DROP v")
    update(pair, "a", 5)
    assert "reset job --table public.t" in pair.failure().message
    assert (pair.failure().reason, "v" in pair.target.columns("t")) == ("TargetMissing", False)
    reset_table(pair, "public.t")
    pair.run()
    assert rows(pair) == [("a", 5), ("b", 2)]


@pytest.mark.parametrize("write", ["{}", "deletes: Soft"])
def test_a_computed_key_may_pass_from_row_to_row(pair, write):
    pair.wire(_READS["LogBased"], _LOWER, write=write).run()
    pair.source.run("UPDATE t SET id = 'A' WHERE id = 'a'; DELETE FROM t WHERE id = 'b'")
    pair.run()
    pair.source.run("INSERT INTO t VALUES ('B', 3); UPDATE t SET v = v + 1")
    pair.run()
    assert rows(pair) == [("a", 2), ("b", 4)]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("INSERT INTO t VALUES ('A', 3)", [("a", 3), ("b", 2)]),
        ("UPDATE t SET id = 'A' WHERE id = 'b'", [("a", 2)]),
        ("UPDATE t SET v = 0; INSERT INTO t VALUES ('c', 0), ('C', 3)", [("a", 0), ("b", 0), ("c", 3)]),
    ],
)
def test_a_computed_key_does_not_merge_two_rows_unasked(pair, changes, expected):
    pair.wire(_READS["LogBased"], _LOWER).run()
    pair.source.run(changes)
    assert (pair.failure().reason, rows(pair)) == ("KeyNotUnique", [("a", 1), ("b", 2)])
    pair.wire(_READS["LogBased"], _LOWER, write="{keys: [id], mode: Upsert}").run()
    assert rows(pair) == expected


@pytest.mark.parametrize(("field", "expected"), [("id", True), ("v", False)])
def test_a_copy_that_could_repeat_inserts_is_not_resumed_before_a_computed_key(
    pair, monkeypatch, field, expected
):
    answers, real = [], followed.copies_at_once

    def noted(*arguments, **options):
        answers.append(real(*arguments, **options))
        return answers[-1]

    monkeypatch.setattr(followed, "copies_at_once", noted)
    mask = {"type": "mask", "config": {"fields": [{"name": field, "method": "Hash"}]}}
    pair.wire(_READS["LogBased"], mask)
    pair.rig.pipeline["stages"].pop()
    pair.run()
    assert answers == [expected]
