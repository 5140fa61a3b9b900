"""A column that the source generates from a hidden one must be hidden too."""

import re

import pytest

pytestmark = pytest.mark.server("postgres")

_PEOPLE = """
    CREATE TABLE t (id int PRIMARY KEY, email text, plain text GENERATED ALWAYS AS (lower(email)) STORED,
                    twice int GENERATED ALWAYS AS (id * 2) STORED);
    INSERT INTO t VALUES (1, 'Clear')
"""
_METHODS = ["method: FullTable", "replicationKey: id", "method: LogBased"]


def _read(method="method: FullTable", excluded=()):
    return f"tables: [{{name: t, {method}, excludeColumns: [{', '.join(excluded)}]}}]"


def _mask(*names):
    return {"type": "mask", "config": {"fields": [{"name": each, "method": "Hidden"} for each in names]}}


def _select(**options):
    return {"type": "select", "config": options}


def _assert_stops(pair):
    report = pair.failure()
    assert (report.reason, "'plain' from 'email'" in report.message) == ("MaskMatchesNothing", True)
    return report.message


@pytest.mark.parametrize("method", _METHODS)
@pytest.mark.parametrize("how", ["mask", "drop", "exclude"])
def test_it_stops_the_run_until_it_is_hidden_too(pair, method, how):
    def wire(*names):
        stages = {"mask": [_mask(*names)], "drop": [_select(drop=list(names))], "exclude": []}[how]
        return pair.wire(_read(method, () if stages else names), *stages)

    pair.source.run(_PEOPLE)
    _assert_stops(wire("email"))
    assert not pair.target.columns("t")
    wire("email", "plain").run()
    assert pair.target.rows("SELECT twice, t::text ~* 'clear' FROM t") == [(2, False)]


def test_consent_publishes_it_until_it_is_withdrawn(pair):
    pair.source.run(_PEOPLE)
    message = _assert_stops(pair.wire(_read("method: LogBased"), _mask("email")))
    pair.rig.job["discardOffsets"] = re.findall(r"'(\S+:harmless-\w+)'", message)
    pair.run()
    pair.rig.job["discardOffsets"] = []
    pair.source.run("INSERT INTO t VALUES (2, 'Later')")
    _assert_stops(pair)
    assert pair.target.rows("SELECT email, plain FROM t") == [("hidden", "clear")]


def test_one_that_reaches_no_destination_needs_no_consent(pair):
    pair.source.run(_PEOPLE)
    pair.wire(_read(), _mask("email"), _select(keep=["id", "email"])).run()
    assert pair.target.rows("SELECT * FROM t") == [(1, "hidden")]


def test_its_input_may_be_masked_under_another_name(pair):
    pair.source.run(_PEOPLE)
    _assert_stops(pair.wire(_read(), _select(rename=[{"from": "email", "to": "mail"}]), _mask("mail")))


def test_an_excluded_column_cannot_swap_names_with_another(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, email text, note text)")
    pair.source.run("INSERT INTO t VALUES (1, 'clear', 'open')")
    pair.wire(_read(excluded=["email"])).run()
    for names in ("email TO old", "note TO email", "old TO note"):
        pair.source.run(f"ALTER TABLE t RENAME {names}")
    assert pair.failure().reason == "MaskMatchesNothing"
    assert pair.target.rows("SELECT * FROM t") == [(1, "open")]


@pytest.mark.parametrize("shown", ["lower(email)", "email", "to_jsonb(t)", "(SELECT low FROM inner_view)"])
def test_what_a_view_makes_of_a_masked_column_must_be_hidden_too(pair, shown):
    pair.source.run(f"""
        CREATE TABLE t AS SELECT 1 id, 'Clear' email; CREATE TABLE shops AS SELECT 1 id, 'open' email;
        CREATE VIEW inner_view AS SELECT lower(email) low FROM t;
        CREATE VIEW v AS SELECT t.id, s.open, {shown} plain
            FROM t JOIN (SELECT id, email open FROM shops) s USING (id)
    """)
    read, mask = "{method: FullTable, tables: [{name: t}, {name: v}]}", _mask("email")
    mask["config"]["fields"][0]["table"] = "public.t"
    assert "'plain' from" in pair.wire(read, mask).failure().message
    assert not pair.target.columns("v")
    pair.wire(read.replace("name: v", "name: v, excludeColumns: [plain]"), mask).run()
    assert pair.target.rows("SELECT * FROM v") == [(1, "open")]
