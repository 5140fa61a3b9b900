"""A database's own settings change no value, and end no long read."""

import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

from tests.stages.postgres.harness import LOGGED
from tests.support.postgres import Database, postgres_server
from tests.support.servers import Package, program

pytestmark = pytest.mark.server("postgres")

# With no decimals and a point between thousands, with three decimals, and with two after a comma.
KRONUR, DINARS, EUROS = "is_IS", "ar_KW", "de_DE"


@pytest.fixture(scope="module")
def postgres():
    program(Package(binary="locale-gen", debian="locales", debian_folder="/usr/sbin"))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)
        for name in (KRONUR, DINARS, EUROS):
            subprocess.run(["localedef", "-i", name, "-f", "UTF-8", f"{folder}/{name}"], check=True)
        patch.setenv("LOCPATH", folder)
        with postgres_server() as server:
            patch.undo()
            yield server


def set_up(database, **settings):
    for name, value in settings.items():
        database.run(f"ALTER DATABASE {database.name} SET {name} = '{value}'")


@pytest.mark.parametrize(
    ("source", "target", "amount", "type_"),
    [
        (KRONUR, KRONUR, "1234567", "money"),
        (KRONUR, "C", "1234567", "numeric(19,0)"),
        (DINARS, DINARS, "1234.567", "money"),
        (DINARS, EUROS, "1234.567", "numeric(19,3)"),
        (EUROS, KRONUR, "1234.56", "numeric(19,2)"),
        (EUROS, "C", "92233720368547758.07", "money"),
        (DINARS, KRONUR, "9223372036854775.807", "numeric(19,3)"),
    ],
)
def test_money_keeps_its_amount_in_a_copy_and_in_the_log(pair, source, target, amount, type_):
    set_up(pair.source, lc_monetary=source)
    set_up(pair.target, lc_monetary=target)
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, one money, many money[])")
    pair.wire(LOGGED)
    for number in (1, 2):
        pair.source.run(f"INSERT INTO t VALUES ({number}, {amount}, ARRAY[-{amount}, NULL]::money[])")
        pair.run()
    expected = (Decimal(amount), [-Decimal(amount), None])
    assert pair.target.rows("SELECT one::numeric, many::numeric[] FROM t") == [expected] * 2
    assert pair.target.columns("t")["one"] == type_


def test_stages_and_the_servers_own_sql_see_the_right_amount(pair):
    set_up(pair.source, lc_monetary=KRONUR)
    pair.source.run("""
        CREATE TABLE t (id int, cash money); INSERT INTO t VALUES (1, 999), (2, 1500), (3, 20000);
        CREATE VIEW v AS SELECT id, cash, cash::numeric::int AS whole FROM t
    """)
    files = "{type: files.write, config: {path: out, mode: Append}}"
    large = "{type: filter, config: {where: cash > 1000}}"
    pair.wire("tables: [{name: v, replicationKey: cash}]", large, write=files)
    pair.run()
    pair.source.run("INSERT INTO t VALUES (4, 20001)")
    pair.run()
    rows = sorted((int(row["cash"]), row["whole"]) for row in pair.rig.lines("out"))
    assert rows == [(1500, 1500), (20000, 20000), (20001, 20001)]


@pytest.mark.parametrize(
    ("locale", "fitting", "unfit"),
    [
        (KRONUR, ["1234", "-12.00", "$1,000.00"], ["12.34", "$12.34", "12,50"]),
        (DINARS, ["1.234", "-12", "$1,000.50"], ["1.2345", "12,50"]),
        (EUROS, ["12.5", "$1,000.50"], ["1.234", "$1.234", "12,50", "1.234,00"]),
    ],
)
def test_a_column_of_money_takes_the_amount_or_refuses_it(pair, locale, fitting, unfit):
    set_up(pair.target, lc_monetary=locale)
    pair.target.run("CREATE TABLE t (cash money)")
    pair.wire(
        {"query": f"SELECT unnest(ARRAY{fitting + unfit}) AS cash"}, write="{table: t, mode: Append}"
    ).run()
    held = {amount for (amount,) in pair.target.rows("SELECT cash::numeric FROM t")}
    assert held == {Decimal(each.replace("$", "").replace(",", "")) for each in fitting}
    assert len(pair.errors) == len(unfit)


def test_other_ways_to_spell_names_arrays_and_xml_change_nothing(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, a text[], b xml, c date, d bytea, e jsonb)")
    pair.wire(LOGGED)
    for database in (pair.source, pair.target):
        set_up(database, array_nulls="off", xmloption="document", quote_all_identifiers="on")
        set_up(database, search_path="", standard_conforming_strings="off", exit_on_error="on")
    for number in (1, 2):
        values = "ARRAY['a', NULL], XMLPARSE(CONTENT 'a<b/>'), '2026-03-04', 'xy', '[1]'"
        pair.source.run(f"INSERT INTO public.t VALUES ({number}, {values})")
        pair.run()
    assert pair.target.text("public.t", "abcde") == pair.source.text("public.t", "abcde")
    assert pair.target.value("SELECT count(*) FROM public.t WHERE a[2] IS NULL") == 2


def test_a_database_in_another_encoding_is_read_right_and_refuses_what_it_cannot_hold(pair, postgres):
    for database, encoding in ((pair.source, "WIN1251"), (pair.target, "KOI8R")):
        database.drop()
        admin = Database(postgres, "postgres")
        admin.run(f"CREATE DATABASE {database.name} TEMPLATE template0 ENCODING '{encoding}'")
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, имя text); INSERT INTO t VALUES (1, 'Юля')")
    pair.wire(LOGGED).run()
    pair.source.run("INSERT INTO t VALUES (2, 'Пётр'), (3, '€')")
    pair.run()
    assert pair.target.rows("SELECT имя FROM t ORDER BY id") == [("Юля",), ("Пётр",)]
    assert len(pair.errors) == 1


def test_time_limits_end_no_read_and_no_commit_but_hold_for_a_users_statement(pair):
    pair.target.run("""
        CREATE TABLE t (id int);
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()
    """)
    for database in (pair.source, pair.target):
        limits = "SELECT name FROM pg_settings WHERE name ~ '^(statement|transaction|idle_.*session)_timeout'"
        set_up(database, **{name: "300ms" for (name,) in database.rows(limits)})
    pair.wire("query: SELECT 1 AS id FROM pg_sleep(0.4)", write="{table: t, mode: Append}").run()
    assert pair.target.rows("SELECT id FROM t") == [(1,)]
    execute = {"type": "postgres.execute", "config": {"connection": "target", "sql": "SELECT pg_sleep(5)"}}
    assert "timeout" in pair.wire("query: SELECT 1 AS id FROM pg_sleep(0.4)", write=execute).failure().message
