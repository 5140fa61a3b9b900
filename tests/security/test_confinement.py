"""Users' SQL reaches no file, server or environment, and no path leaves its volume."""

import duckdb
import pyarrow as pa
import pytest

from headrace import sql
from headrace.analysis.validate import validate_pipeline
from headrace.api.errors import StageError
from headrace.api.plan import Lane, TailRequest
from headrace.engines.standard.tail import Watchers, _answers
from tests.analysis.builders import compute, pipeline, plan, sink, source, stage, where
from tests.security.careless import CANARY, careless
from tests.stages.files.harness import Lake
from tests.support.engine import Rig

LAKE = {"lake": {"type": "volume", "config": {"claimName": "lake"}}}


@pytest.fixture
def private(tmp_path):
    (path := tmp_path / "private.csv").write_text(f"word\n{CANARY}\n")
    return path


@pytest.mark.parametrize("spills", [False, True])
def test_the_connection_itself_refuses_whatever_gets_past_the_parser(tmp_path, private, spills):
    with careless("http") as server, sql.connect({}, tmp_path / "spill" if spills else None) as connection:
        statements = [
            *(
                f"FROM {reader}('{private}')"
                for reader in ("read_csv", "read_text", "read_blob", "glob", "sniff_csv")
            ),
            f"FROM '{private}'",
            f"FROM read_text('{tmp_path}/spill/../private.csv')",
            f"FROM query('FROM read_text(''{private}'')')",
            f"FROM read_csv('http://127.0.0.1:{server.port}/a.csv')",
            f"COPY (SELECT 1) TO '{tmp_path}/made.csv'",
            f"ATTACH '{tmp_path}/made.db'",
            f"CALL enable_logging(storage='file', storage_path='{tmp_path}/made.csv'); SELECT write_log('a')",
            f"INSTALL httpfs FROM 'http://127.0.0.1:{server.port}'",
            "SET enable_external_access = true",
            "SELECT getenv('PATH')",
            # A Python variable of that name is in scope.
            "FROM statements",
        ]
        for statement in statements:
            with pytest.raises(duckdb.Error) as refusal:
                connection.execute(statement).fetchall()
            assert not isinstance(refusal.value, duckdb.ParserException), statement
    assert (server.visits, list(tmp_path.glob("made*"))) == (0, [])


def test_no_setting_holds_a_value_of_the_environment(monkeypatch):
    for name in ("HOME", "TZ", "HTTP_PROXY", "http_proxy", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, f"/{CANARY}")
    with sql.connect() as connection:
        assert (
            connection.execute(
                "SELECT name FROM duckdb_settings() WHERE contains(value, ?)", [CANARY]
            ).fetchall()
            == []
        )


READS = "(SELECT content FROM read_text('private.csv'))"


@pytest.mark.parametrize(
    "middle",
    [
        where("m", "in", f"{READS} <> ''"),
        where("m", "in", "getenv('HOME') <> ''"),
        where("m", "in", "true) FROM read_text('private.csv') WHERE (true"),
        where("m", "in", preconditions=[f"{READS} <> ''"]),
        where("m", "in", runIf=f"{READS} <> ''"),
        compute("m", "in", a=READS),
        stage("m", "aggregate", "in", config={"fields": [{"name": "a", "expr": f"max({READS})"}]}),
        stage(
            "m", "convert", "in", config={"fields": [{"name": "a", "type": f"INT), {READS}, CAST(1 AS INT"}]}
        ),
        *(
            stage("m", "sql", "in", config={"query": query})
            for query in (
                f'SELECT {READS} FROM "in"',
                "SELECT * FROM \"in\", 'private.csv'",
                "SELECT * FROM \"in\", query('SELECT 1')",
                'SELECT * FROM "in", duckdb_settings()',
                "SELECT * FROM \"in\"; COPY (SELECT 1) TO 'made.csv'",
            )
        ),
    ],
)
def test_validation_refuses_it_wherever_sql_is_taken(middle):
    errors = [
        each for each in validate_pipeline(pipeline(source(), middle, sink("m"))) if each.severity == "Error"
    ]
    assert errors
    assert all(each.path.startswith("spec.stages[1]") for each in errors)
    assert not {each.code for each in errors} & {"UnknownOption", "UnknownField", "Required"}


def test_the_engine_refuses_it_in_the_condition_of_a_tail(private):
    watchers, lane = Watchers(), Lane("in")
    request = TailRequest(lane=lane, where=f"(SELECT content FROM read_text('{private}')) <> ''")

    def ask():
        for _ in _answers(plan(pipeline(source(), sink("in"))), watchers, request):
            watchers.offer(lane, pa.table({"id": [1]}))
            assert next(turns)

    turns = iter([True, False])
    with pytest.raises(StageError, match="subquery is not allowed"):
        ask()


def through_lookup(path):
    config = {"file": {"connection": "lake", "path": path}, "keys": [{"field": "word"}]}
    records = stage("in", "inline", config={"records": [{"word": "a"}]})
    return [records, stage("m", "lookup", "in", config=config), stage("out", "discard", "m")]


ONE = stage("in", "inline", config={"records": [{"id": 1}]})
USES = {
    "read": lambda path: (
        [source(connection="lake", path=f"{path}/private.csv"), stage("out", "discard", "in")],
        {},
    ),
    "lookup": lambda path: (through_lookup(f"{path}/private.csv"), {}),
    "write": lambda path: ([ONE, sink("in", connection="lake", path=f"{path}/made")], {}),
    "replace": lambda path: ([ONE, sink("in", connection="lake", path=path, mode="Replace")], {}),
    "stateStore": lambda path: (
        [ONE, stage("out", "discard", "in")],
        {"stateStore": {"connection": "lake", "path": path}},
    ),
}


@pytest.mark.parametrize("path", ["door", "a/../../../outside", "${folder}"])
@pytest.mark.parametrize("use", USES)
def test_no_path_leaves_its_volume_by_a_link_dots_or_a_parameter(tmp_path, use, path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private.csv").write_text("word\na\n")
    (Lake(tmp_path).root / "door").symlink_to(outside)
    stages, of_job = USES[use]("../../outside" if use == "stateStore" and "$" in path else path)
    spec = {"stages": stages, "parameters": [{"name": "folder", "default": "."}]}
    rig = Rig(tmp_path, spec, {"parameters": {"folder": "../../outside"}, **of_job}, LAKE)
    try:
        refusal = rig.engine().message
    except ValueError as error:
        refusal = str(error)
    assert "leads out of its volume" in refusal or "cannot leave its Connection" in refusal
    assert [each.name for each in outside.iterdir()] == ["private.csv"]


def test_a_records_value_cannot_lead_a_partition_away(tmp_path):
    lake, values = Lake(tmp_path), ["..", "../../../x", "/etc", "a/../..", "..\\.."]
    lake.write({"part": values, "id": range(len(values))}, partitionBy=["part"])
    assert {file.parent.parent for file in lake.files()} == {lake.root / "out"}
    assert sorted(lake.read("out").column("part")) == sorted(values)
