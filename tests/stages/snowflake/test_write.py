import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from snowflake.connector import ProgrammingError
from snowflake.connector.cursor import SnowflakeCursor

from headrace.api.errors import StageError
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog
from headrace.stages.connectors.snowflake.quoting import quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.connectors.snowflake.write import loading
from headrace.stages.connectors.snowflake.write.commit_table import CommitTable
from headrace.stages.connectors.snowflake.write.destination import SnowflakeDestination
from tests.stages.snowflake.warehouse import batch, changes, more
from tests.support.engine import captured

pytestmark = pytest.mark.server("fakesnow")
ORDERS = "SELECT * FROM shop.orders ORDER BY 1"


@pytest.fixture
def _merging(monkeypatch):
    """fakesnow cannot MERGE inside a transaction, so these tests begin none."""
    execute = Session.execute
    monkeypatch.setattr(Session, "execute", lambda self, text: text == "BEGIN" or execute(self, text))


def test_a_commit_that_finds_too_many_waiting_for_a_lock_waits_its_turn(snow, monkeypatch):
    refusals, execute = [ProgrammingError(errno=625, sqlstate="57014")], SnowflakeCursor.execute

    def crowded(cursor, text, *more, **options):
        if refusals and text.startswith("DELETE") and "PLACE BETWEEN" in text:
            raise refusals.pop()
        return execute(cursor, text, *more, **options)

    monkeypatch.setattr(SnowflakeCursor, "execute", crowded)
    snow.writer(batch({"id": 1}), schema="shop", table="orders").run()
    assert (snow.run(ORDERS), refusals) == ([(1,)], [])


def test_a_column_of_milliseconds_rounds_nothing(snow, monkeypatch):
    """fakesnow forgets a timestamp's precision, so the test puts it back."""
    snow.run("CREATE SCHEMA shop", "CREATE TABLE shop.orders (id INT, at_ TIMESTAMP_NTZ(3))")
    columns = SnowflakeCatalog.columns
    monkeypatch.setattr(
        SnowflakeCatalog,
        "columns",
        lambda *given: [each | {"type": each["type"].replace("(9)", "(3)")} for each in columns(*given)],
    )
    rows = ({"id": n, "at_": f"2026-01-02 03:04:05.{part}"} for n, part in enumerate(["123000", "1239"]))
    snow.writer(batch(*rows), schema="shop", table="orders").run()
    assert snow.run("SELECT id FROM shop.orders") == [(0,)]
    assert len(captured("errors")) == 1


def test_each_type_comes_back_exactly(snow):
    row = {
        "ID": 2**63 - 1,
        "PRICE": Decimal("123456789012345678.00000000000000000001"),
        "RATIO": 0.1,
        "OK": False,
        'A "B"; NOTE': "tab\tline\n\\N å",
        "EMPTY": "",
        "BYTES": b"\0\xff",
        "DAY": date(1, 1, 1),
        "AT": datetime(9999, 12, 31, 23, 59, 59, 614001, UTC),
        "LOCAL": datetime(2026, 1, 2, 3, 4, 5, 6),  # noqa: DTZ001
        "CLOCK": time(1, 2, 3, 4),
        "DOC": {"list": [1, None], "text": "å"},
    }
    flow = snow.writer(batch(row, dict.fromkeys(row)), table="all").run()
    snow.reader(tables=[{"name": "all", "where": "id > 0"}]).run()
    assert captured("out") == [row]
    nulls = " AND ".join(f"{quote(name)} IS NULL" for name in row)
    assert snow.run(f'SELECT count(*) FROM "ALL" WHERE {nulls}') == [(1,)]
    assert (flow.grant().plan.guarantee, snow.staging_tables()) == ("ExactlyOnce", [])


@pytest.mark.usefixtures("_merging")
def test_a_changelog_is_merged_and_what_the_log_left_out_stays(snow):
    flow = snow.writer(
        changes(("insert", 9, "gone"), ("truncate", None, None), *(("insert", n, "a") for n in range(4))),
        changes(("update", 0, None), absent=("note",)),
        changes=True,
    ).run()
    more(
        changes(("update", 1, "b"), ("update", 1, "c"), ("delete", 2, None), ("insert", 5, "e")),
        changes(("update", 3, None), ("update", 1, None), absent=("note",)),
    )
    flow.run()
    assert snow.run(ORDERS) == [(0, "a"), (1, "c"), (3, "a"), (5, "e")]


@pytest.mark.usefixtures("_merging")
def test_a_soft_delete_keeps_the_last_values(snow):
    rows = [("insert", 1, "a"), ("insert", 2, "b"), ("update", 2, "c"), ("delete", 2, None)]
    snow.writer(changes(*rows), changes=True, deletes="Soft").run()
    found = snow.run("SELECT id, note, _sdc_deleted_at IS NOT NULL FROM shop.orders ORDER BY 1")
    assert found == [(1, "a", False), (2, "c", True)]


@pytest.mark.usefixtures("_merging")
def test_a_row_is_deleted_between_two_full_loads_and_then_the_source_is_empty(snow):
    flow = snow.writer(batch({"id": 1}, {"id": 2}, keys=("id",), load="a")).run()
    more(batch({"id": 2}, keys=("id",), load="b"))
    flow.run()
    assert snow.run(ORDERS) == [(2,)]
    more(batch({"id": 2}, keys=("id",), load="c").slice(0, 0))
    flow.run()
    assert snow.run(ORDERS) == []


@pytest.mark.usefixtures("_merging")
def test_a_new_field_adds_a_column_and_a_new_type_sets_the_old_one_aside(snow):
    rows = [{"id": 1, "size": 5}, {"id": 2, "size": "large", "new": True}]
    flow = snow.writer(*(batch(row, keys=("id",)) for row in rows)).run()
    cursor = snow.session.execute(ORDERS)
    assert [each.name[:7] for each in cursor.description] == ["ID", "SIZE_20", "SIZE", "NEW"]
    assert cursor.fetchall() == [(1, 5, None, None), (2, None, "large", True)]
    more(batch({"id": 3, "newer": 1}, keys=("id",)))
    assert flow.configure(drift="Fail").failure().reason == "SchemaDrift"


def test_a_row_that_does_not_fit_is_an_error_and_the_rest_load(snow):
    snow.run("CREATE TABLE t (n NUMBER(3,1) NOT NULL, code VARCHAR(2), day DATE)")
    good = {"n": "1.5", "code": "åä", "day": "2026-01-01"}
    faults = [{"n": "1.55"}, {"n": "100"}, {"n": None}, {"code": "abc"}, {"day": "infinity"}]
    snow.writer(batch(*(good | each for each in faults), good), table="t").run()
    assert snow.run("SELECT * FROM t") == [(Decimal("1.5"), "åä", date(2026, 1, 1))]
    assert sorted(each["message"].split("'")[1] for each in captured("errors")) == [
        "CODE",
        "DAY",
        "N",
        "N",
        "N",
    ]


@pytest.mark.parametrize("moment", ["prepared", "checkpointed", "midway", "published"])
def test_an_engine_that_dies_around_a_commit_writes_each_record_once(snow, monkeypatch, moment):
    owner, method = {
        "prepared": (SnowflakeDestination, "seal"),
        "checkpointed": (CommitTable, "publish"),
        "midway": (Session, "execute"),
        "published": (CommitTable, "publish"),
    }[moment]
    real = getattr(owner, method)

    def dying(self, argument):
        result = None if moment == "checkpointed" else real(self, argument)
        if moment != "midway" or (argument.startswith("INSERT") and "SELECT" in argument):
            raise StageError("killed")
        return result

    flow = snow.writer(batch({"n": 1}, {"n": 2}), table="t")
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, dying)
        assert flow.failure().message == "killed"
    assert len(snow.run("SELECT * FROM t")) == (2 if moment == "published" else 0)
    assert flow.engine().outcome == "Succeeded"
    assert (snow.run("SELECT * FROM t ORDER BY 1"), snow.staging_tables()) == ([(1,), (2,)], [])


def test_a_named_stage_and_file_format_take_several_files(snow, monkeypatch):
    monkeypatch.setattr(loading, "_FILE_BYTES", 1)
    snow.run("CREATE STAGE landing", "CREATE FILE FORMAT columnar TYPE = PARQUET")
    batches = [batch({"n": 1}), batch({"n": 2}).replace_schema_metadata({"other": "x"})]
    flow = snow.writer(*batches, table="t", stage="public.landing", fileFormat="public.missing")
    flow.pipeline["batch"] = {"size": 1}
    assert "MISSING" in flow.failure().message
    before = snow.run("LIST @landing")
    flow.configure(fileFormat="public.columnar").run()
    assert (snow.run("SELECT * FROM t ORDER BY 1"), snow.run("LIST @landing")) == ([(1,), (2,)], before)


def test_an_external_stage_that_is_elsewhere_loads_nothing_and_says_so(snow):
    (bucket := snow.folder / "volumes/bucket").mkdir(parents=True)
    snow.run(f"CREATE STAGE outside URL = 'file://{bucket}/imports/'")
    flow = snow.writer(batch({"n": 1}), table="t", stage="outside", external={"connection": "bucket"})
    flow.connections["bucket"] = {"type": "volume", "config": {"claimName": "bucket"}}
    assert "COPY loaded 0 of 1 rows" in flow.failure().message
    flow.configure(external={"connection": "bucket", "path": "imports"}).run()
    assert (snow.run("SELECT * FROM t"), list(bucket.rglob("*.parquet"))) == ([(1,)], [])


def test_grants_are_asked_for(snow, monkeypatch):
    """fakesnow knows no GRANT."""
    grants, execute = [], Session.execute
    monkeypatch.setattr(
        Session,
        "execute",
        lambda self, text: grants.append(text) if text[:5] == "GRANT" else execute(self, text),
    )
    snow.writer(batch({"n": 1}), table="t", grantSelect=["analyst"]).run()
    schema = f'{json.dumps(snow.session.database)}."PUBLIC"'
    assert grants == [
        f'GRANT USAGE ON SCHEMA {schema} TO ROLE "ANALYST"',
        f'GRANT SELECT ON TABLE {schema}."T" TO ROLE "ANALYST"',
    ]


@pytest.mark.usefixtures("_merging")
def test_a_scope_is_added_to_earlier_rows_and_bounds_deletes_and_truncates(snow):
    flow = snow.writer(changes(("insert", 1, "a"), ("insert", 2, "a")), changes=True).run()
    flow.pipeline["stages"][1]["config"]["scope"] = [{"name": "region", "value": "eu"}]
    flow.run()
    snow.run("INSERT INTO shop.orders VALUES (7, 'b', 'us')")
    more(changes(("delete", 1, None), ("delete", 7, None)))
    flow.run()
    assert snow.run(ORDERS) == [(2, "a", "eu"), (7, "b", "us")]
    more(changes(("truncate", None, None), ("insert", 3, "c")))
    flow.run()
    assert snow.run(ORDERS) == [(3, "c", "eu"), (7, "b", "us")]


def test_a_load_spares_rows_of_unknown_origin(snow):
    snow.run(
        "CREATE SCHEMA shop", "CREATE TABLE shop.orders (id NUMBER)", "INSERT INTO shop.orders VALUES (9)"
    )
    flow = snow.writer(batch({"id": 1}, load="first"))
    for _ in range(2):
        flow.arrange(new_run=True)
        assert flow.engine().reason == "TablesCollide"
    assert snow.run(ORDERS) == [(9,)]


def test_a_load_leaves_only_its_own_shape(snow):
    flow = snow.writer(batch({"id": 1, "turns": 2, "goes": 3}, load="first")).run()
    more(batch({"id": 1, "turns": "two"}, load="second"))
    flow.run()
    assert snow.run(ORDERS) == [(1, "two")]
