"""What is to be hidden in many tables must be found in one of them, before any is published."""

import pytest

pytestmark = pytest.mark.server("postgres")

_TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, email text); INSERT INTO a VALUES (1, 'clear');
    CREATE TABLE b (id int PRIMARY KEY, phone text); INSERT INTO b VALUES (1, 'clear')
"""
_ALL = "tables: [{name: 'public.*'}]"
_MASK = "{type: mask, config: {fields: [{name: NAME, method: Hidden, optional: true}]}}"
_DROP = "{type: select, config: {drop: [NAME]}}"
_LOG = "{type: log}"


@pytest.mark.parametrize("stage", [_MASK, _DROP])
def test_a_name_that_no_table_has_stops_the_first_table(pair, stage, capsys):
    pair.source.run(_TABLES)
    report = pair.wire(_ALL, stage.replace("NAME", "emial"), write=_LOG).failure()
    assert (report.reason, "did you mean 'email'" in report.message) == ("MaskMatchesNothing", True)
    assert '"clear"' not in capsys.readouterr().out


@pytest.mark.parametrize("stage", [_MASK, _DROP])
def test_a_name_that_only_the_last_table_has_is_enough(pair, stage):
    pair.source.run(_TABLES)
    pair.wire(_ALL, stage.replace("NAME", "phone")).run()
    pair.assert_equal("a")
    assert "clear" not in str(pair.target.rows("SELECT * FROM b"))


def test_a_dropped_column_that_is_renamed_is_refused_though_another_table_has_it(pair):
    pair.source.run(f"{_TABLES}; ALTER TABLE b ADD email text")
    pair.wire(_ALL, _DROP.replace("NAME", "email")).run()
    pair.source.run("ALTER TABLE a RENAME email TO mail")
    assert [pair.failure().reason for _ in range(2)] == ["MaskMatchesNothing"] * 2
    assert pair.target.rows("SELECT * FROM a") == [(1,)]


def test_a_pattern_excludes_only_what_one_of_its_tables_has(pair):
    pair.source.run(_TABLES)
    read = "tables: [{name: 'public.*', excludeColumns: [NAME]}]"
    assert "did you mean 'phone'" in pair.wire(read.replace("NAME", "fone")).failure().message
    pair.wire(read.replace("NAME", "phone")).run()
    assert pair.target.rows("SELECT * FROM b") == [(1,)]
