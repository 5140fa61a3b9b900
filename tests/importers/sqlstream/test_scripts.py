"""Servers, foreign objects, pumps and gaps."""

import pytest

from tests.importers.sqlstream.scripts import (
    ARCHIVE,
    BUSES,
    COUNTING,
    OFFLINE,
    SOURCE,
    imported,
    land,
    moment,
)
from tests.support.command import headrace
from tests.support.postgres import PASSWORD, postgres_server


def test_from_files_to_files_and_postgres(tmp_path):
    lines = [
        f"7;{moment(at)};{speed}" for at, speed in [("11:00:01", 80), ("11:00:02", 90), ("11:01:00", 60)]
    ]
    land(tmp_path, "in/buses.1", "\n".join(["A;B;C", *lines]))
    land(tmp_path, "in/buses.1.old", "not;this;one")
    with postgres_server() as server:
        depot = server.database()
        depot.run("CREATE TABLE drivers AS SELECT 7 AS bus, 'Kim' AS name")
        archive = ARCHIVE.format(port=server.port, name=depot.name, password=PASSWORD.replace("'", "''"))
        found = imported(
            tmp_path, BUSES + archive + 'ALTER PUMP "fleet".* START;', "--once", "--write-secrets"
        )
        assert found.rig().run().totals.errors == 0
        assert depot.rows("SELECT * FROM speeders") == [("Kim", 90)]
    (copy,) = (tmp_path / "copy").glob("*.csv")
    assert copy.read_text().split() == ["ROWTIME,bus", f"{moment('11:00:01')},7", f"{moment('11:00:02')},7"]
    assert "state" not in found.spec("job-shop") and "sesame" not in found.everything


def test_pumps_are_created_stopped(tmp_path):
    found = imported(tmp_path, OFFLINE)
    assert found.spec("job-shop")["state"] == "Stopped" and found.config("reports")["follow"]
    headrace("validate", tmp_path / "manifests")


def test_pumps_that_stay_stopped_get_a_job_of_their_own(tmp_path):
    found = imported(tmp_path, OFFLINE + 'ALTER PUMP "fleet".* START; ALTER PUMP "archiving" STOP;')
    assert [found.graph(name)[-1][0] for name in ("shop", "shop-stopped")] == ["copy", "archive"]
    assert [found.spec(name).get("state") for name in ("job-shop", "job-shop-stopped")] == [None, "Stopped"]


def test_nested_json_and_the_time_of_arrival(tmp_path):
    land(tmp_path, "in/a.json", '{"to": {"ids": [4]}, "k": "a"}\n{"to": {"ids": [5]}, "k": "a"}\n')
    script = """
        CREATE FOREIGN STREAM s (id INTEGER, "k" VARCHAR(4)) SERVER FILE_SERVER
        OPTIONS (DIRECTORY 'in', PARSER 'JSON', ROW_PATH '$', "ID_PATH" '$.to.ids[0]', STATIC_FILES 'true');
        CREATE VIEW result AS SELECT STREAM "k", SUM(id) OVER (ROWS 1 PRECEDING) AS total FROM s;
    """
    assert imported(tmp_path, script).rows() == [("a", 4), ("a", 9)]


def test_the_columns_of_a_source_are_spelt_as_in_its_data(tmp_path):
    land(tmp_path, "in/a.json", '{"ticker": "a"}\n')
    script = "CREATE VIEW result AS SELECT STREAM ticker FROM source_sql_stream_001"
    source = "SOURCE_SQL_STREAM_001(ticker VARCHAR(4))=in"
    assert imported(tmp_path, script, "--source", source, "--once").rows() == [("a",)]


def test_without_source_only_the_source_is_a_gap(tmp_path):
    assert imported(tmp_path, COUNTING, code=3).graph() == [
        ("source-sql-stream-001", "unsupported"),
        ("counts", "sql", "source-sql-stream-001"),
        ("counts-out", "files.write", "counts"),
    ]


def test_from_kinesis_to_kafka(tmp_path):
    source = "SOURCE_SQL_STREAM_001(k VARCHAR(8))=kinesis://eu-north-1/ticks"
    found = imported(tmp_path, COUNTING, "--source", source, "--sink", "counts=kafka://bus:9092/counts")
    assert found.config("source-sql-stream-001") == {
        "connection": "kinesis",
        "stream": "ticks",
        "startFrom": "Latest",
        "follow": True,
        "envelope": {"timestamp": "APPROXIMATE_ARRIVAL_TIME"},
        "columns": [{"name": "k", "type": "VARCHAR"}],
        "eventTime": {"idleAfter": "1s"},
    }
    assert found.config("counts-out") == {"connection": "kafka", "topic": "counts"}


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("k FROM {} WINDOWED BY STAGGER (PARTITION BY k RANGE INTERVAL '1' MINUTE)", "stagger window"),
        ("k FROM TABLE(RANDOM_CUT_FOREST(CURSOR(SELECT STREAM * FROM {})))", "function RANDOM_CUT_FOREST"),
        ("SOUNDEX(k) FROM {}", "function SOUNDEX"),
        ("MAX(k) FROM {} GROUP BY n", "GROUP BY is translated with"),
        ("MAX(k) OVER (ROWS UNBOUNDED PRECEDING) FROM {}", "cannot run on a stream"),
        ("k, n FROM {}", "2 values for 1 columns"),
        ("kk FROM {}", "no column KK"),
        ("k k k FROM {}", "line 1: expected FROM, and found K"),
    ],
)
def test_a_pump_that_is_not_translated_is_a_gap_in_its_place(tmp_path, query, reason):
    pump = f"CREATE PUMP p AS INSERT INTO s SELECT STREAM {query.format('SOURCE_SQL_STREAM_001')}"
    script = f"CREATE STREAM s (k VARCHAR(8)); {pump}; CREATE VIEW v AS SELECT STREAM k FROM s"
    found = imported(tmp_path, script, "--source", SOURCE, code=3)
    assert [each[1] for each in found.graph()] == ["files.read", "unsupported", "sql", "files.write"]
    assert reason in found.said("gaps") and found.config("s")["original"] == {"statement": pump}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("jdbc:postgresql", "jdbc:oracle", "no stage for oracle"),
        ("skip_header 'true'", "sort_field '1'", "no counterpart for SORT_FIELD"),
        ("\"PASSWORD\" 'hunter2!'", "\"PASSWORD\" = 'hunter2!'", "expected a value in single quotes"),
        ('FROM "reports"', 'FROM "fast"', "feeds itself"),
        ("!set force on", "!run other.sql", "--together"),
    ],
)
def test_other_gaps_show_no_password(tmp_path, old, new, reason):
    found = imported(tmp_path, OFFLINE.replace(old, new), code=3)
    assert reason in found.said("gaps") and "hunter2" not in found.everything


def test_a_folder_of_scripts_as_one(tmp_path):
    first, second = BUSES.split("CREATE VIEW")
    land(tmp_path, "app/1.sql", first)
    land(tmp_path, "app/2.sql", "CREATE VIEW" + second)
    headrace("import", "sqlstream", tmp_path / "app", "--coverage", code=3)
    headrace("import", "sqlstream", tmp_path / "app", "--coverage", "--together")
