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


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
@pytest.mark.parametrize("edit", ["mask", "exclude", "name"])
def test_a_masked_table_under_a_new_name_does_not_come_out_in_clear(pair, method, edit):
    def wire(masked="public.a", tables="", options=""):
        masking = f"{{type: mask, config: {{fields: [{{table: '{masked}', name: email, method: Hidden}}]}}}}"
        return pair.wire(f"{{method: {method}, tables: [{{name: 'public.*'}}{tables}]{options}}}", masking)

    pair.source.run(f"{_TABLES}; CREATE TABLE staff (LIKE a INCLUDING ALL)")
    wire().run()
    pair.source.run("INSERT INTO staff VALUES (1, 'open'); CREATE TABLE c (LIKE b INCLUDING ALL)")
    pair.run()
    pair.source.run("ALTER TABLE a RENAME TO a_old; CREATE TABLE a (LIKE a_old INCLUDING ALL)")
    assert [pair.failure().reason for _ in range(2)] == ["MaskMatchesNothing"] * 2
    assert not pair.target.columns("a_old")
    if edit == "exclude":
        wire(options=", excludeTables: [public.a_old]").run()
        assert not pair.target.columns("a_old")
    else:
        (wire("public.a*") if edit == "mask" else wire(tables=", {name: public.a_old}")).run()
        assert pair.target.rows("SELECT email FROM a_old") == [("hidden" if edit == "mask" else "clear",)]


_REQUIRED = "{type: mask, config: {fields: [{name: email, method: Hidden}]}}"
_PEOPLE = "CREATE TABLE a (id int PRIMARY KEY, email text); INSERT INTO a VALUES (1, 'a@example.com')"


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_a_new_table_need_not_have_the_masked_field_unless_it_has_one_like_it(pair, method):
    pair.source.run(_PEOPLE)
    pair.wire(f"{{method: {method}, {_ALL}}}", _REQUIRED).run()
    pair.source.run("CREATE TABLE b (id int PRIMARY KEY, note text); INSERT INTO b VALUES (1, 'open')")
    pair.run()
    pair.source.run("INSERT INTO b VALUES (2, 'open')")
    pair.run()
    pair.assert_equal("b")
    pair.source.run("CREATE TABLE c (id int PRIMARY KEY, e_mail text); INSERT INTO c VALUES (1, 'clear')")
    assert [pair.failure().reason for _ in range(2)] == ["MaskMatchesNothing"] * 2
    assert not pair.target.columns("c")


def test_each_of_the_first_tables_must_have_a_masked_field(pair):
    pair.source.run(_TABLES)
    assert "public.b has no field 'email'" in pair.wire(_ALL, _REQUIRED).failure().message


@pytest.mark.parametrize("stage", [_REQUIRED, _MASK.replace("NAME", "email")])
def test_values_that_move_to_a_new_column_are_refused(pair, stage):
    pair.source.run(_PEOPLE)
    pair.wire(_ALL, stage).run()
    pair.source.run("ALTER TABLE a ADD reach text; UPDATE a SET reach = email, email = NULL")
    assert pair.failure().reason == "MaskMatchesNothing"
    assert "example.com" not in str(pair.target.rows("SELECT * FROM a"))


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_an_excluded_column_is_not_read_under_a_new_name_once_another_has_its_own(pair, method):
    read = f"{{method: {method}, tables: [{{name: a, excludeColumns: [NAMES]}}]}}"
    pair.source.run("CREATE TABLE a (id int PRIMARY KEY, x int, y int, email text)")
    pair.source.run("INSERT INTO a VALUES (1, 1, 1, 'clear')")
    pair.wire(read.replace("NAMES", "email")).run()
    pair.source.run("ALTER TABLE a DROP x; ALTER TABLE a RENAME y TO z; ALTER TABLE a ADD note text")
    pair.run()
    pair.source.run("ALTER TABLE a RENAME email TO old; ALTER TABLE a ADD email text")
    assert [pair.failure().reason for _ in range(2)] == ["MaskMatchesNothing"] * 2
    pair.wire(read.replace("NAMES", "email, old")).run()
    assert "clear" not in str(pair.target.rows("SELECT * FROM a"))


@pytest.mark.parametrize(
    ("name", "columns", "is_copy"),
    [("users_old", "email", True), ("people", "email, a, b", True), ("shops", "email, a", False)],
)
def test_a_copy_of_a_masked_table_is_noticed_though_it_lacks_columns(pair, name, columns, is_copy):
    pair.source.run("CREATE TABLE users AS SELECT 1 id, 'clear' email, 1 a, 2 b, 3 c, 4 d")
    masking = "{type: mask, config: {fields: [{table: public.users, name: email, method: Hidden}]}}"
    pair.wire("{method: FullTable, tables: [{name: 'public.*'}]}", masking).run()
    pair.source.run(f"CREATE TABLE {name} AS SELECT id, {columns} FROM users")
    if is_copy:
        assert pair.failure().reason == "MaskMatchesNothing"
    else:
        pair.run()
    assert bool(pair.target.columns(name)) != is_copy


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_a_passing_copy_of_a_masked_table_holds_up_no_other(pair, method):
    pair.source.run("""
        CREATE TABLE users (id int PRIMARY KEY, email text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (10); INSERT INTO users VALUES (1, 'clear')
    """)
    masking = "{type: mask, config: {fields: [{table: public.users, name: email, method: Hidden}]}}"
    pair.wire(f"{{method: {method}, tables: [{{name: 'public.*'}}]}}", masking).run()
    copy = "CREATE TABLE {0} (LIKE users INCLUDING ALL); INSERT INTO {0} VALUES (11, 'clear');"
    pair.source.run(copy.format("_users_gho") + "CREATE TABLE empty (LIKE users INCLUDING ALL)")
    pair.run()
    pair.source.run(copy.format("high") + "INSERT INTO users VALUES (2, 'clear')")
    assert "public.high" in pair.failure().message
    assert sorted(pair.target.rows("SELECT id FROM users")) == [(1,), (2,)]
    pair.source.run("ALTER TABLE users ATTACH PARTITION high FOR VALUES FROM (10) TO (20)")
    pair.run()
    assert sorted(pair.target.rows("SELECT * FROM users")) == [(n, "hidden") for n in (1, 2, 11)]
    assert not pair.target.columns("high") and not pair.target.columns("_users_gho")
