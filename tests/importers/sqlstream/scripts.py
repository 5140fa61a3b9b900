"""Imports a script with the command, and runs the result in an engine."""

from tests.importers.pipelinewise.projects import ImportedTap
from tests.support.engine import Rig

SOURCE = "SOURCE_SQL_STREAM_001(at TIMESTAMP, k VARCHAR(8), n INTEGER)=in/*.csv"
TIMED = 'CREATE VIEW t AS SELECT STREAM at AS ROWTIME, * FROM "SOURCE_SQL_STREAM_001";'
BUSES = r"""
    !set force on
    DROP SCHEMA "fleet" CASCADE;
    CREATE OR REPLACE SCHEMA "fleet";
    SET SCHEMA '"fleet"';
    CREATE SERVER "Logs" TYPE 'FILE' FOREIGN DATA WRAPPER ECDA OPTIONS (directory 'in', parser 'CSV');
    CREATE FOREIGN STREAM "reports" ("bus" INTEGER NOT NULL, "at" TIMESTAMP, "speed" DOUBLE) -- a; comment
    SERVER "Logs" OPTIONS (filename_pattern 'bus(es)?\.[0-9]+', "SEPARATOR" ';', skip_header 'true');
    CREATE VIEW "fleet"."fast" DESCRIPTION 'Too fast' AS
    SELECT STREAM "at" AS ROWTIME, * FROM "reports" WHERE "speed" > 75;
    CREATE FOREIGN STREAM "copy" ("bus" INTEGER) SERVER FILE_SERVER
    OPTIONS (formatter 'CSV', directory 'copy', filename_prefix 'c', write_header 'true');
    CREATE PUMP "copying" STOPPED AS INSERT INTO "copy" SELECT STREAM "bus" FROM "fast";
"""
ARCHIVE = """
    CREATE SERVER "Depot" FOREIGN DATA WRAPPER SYS_JDBC OPTIONS (
        "URL" 'jdbc:postgresql://127.0.0.1:{port}/{name}', "USER_NAME" 'postgres', "PASSWORD" '{password}');
    CREATE FOREIGN TABLE "drivers" ("bus" INTEGER, "name" VARCHAR(9)) SERVER "Depot";
    CREATE FOREIGN TABLE "archive" ("name" VARCHAR(9), "top" DOUBLE) SERVER "Depot"
    OPTIONS ("SCHEMA_NAME" 'public', "TABLE_NAME" 'speeders', "TRANSACTION_ROW_LIMIT" '0');
    CREATE PUMP "archiving" AS INSERT INTO "archive" SELECT STREAM d."name", MAX("speed")
    FROM "fast" AS f JOIN "drivers" AS d ON f."bus" = d."bus" GROUP BY FLOOR(f.ROWTIME TO MINUTE), d."name";
"""
OFFLINE = BUSES + ARCHIVE.format(port=5432, name="depot", password="hunter2!")
COUNTING = """
    CREATE STREAM counts (k VARCHAR(8), began TIMESTAMP, total INTEGER);
    CREATE PUMP p AS INSERT INTO counts SELECT STREAM k, MIN(APPROXIMATE_ARRIVAL_TIME), COUNT(*)
    FROM "SOURCE_SQL_STREAM_001" GROUP BY k, FLOOR(ROWTIME TO MINUTE);
"""


class ImportedScript(ImportedTap):
    def run(self, name="shop"):
        return Rig(self.folder, self.spec(f"pipeline-{name}"), {}, self.connections()).run()

    def rows(self, folder="output/result"):
        return [tuple(each.values()) for each in self.run().lines(folder)]

    def graph(self, name="shop"):
        stages = self.spec(f"pipeline-{name}")["stages"]
        return [(each["name"], each["type"], *each.get("inputs", ())) for each in stages[:-1]]


def imported(folder, script, *arguments, code=0):
    (folder / "shop.sql").write_text(script)
    return ImportedScript.by("sqlstream", folder / "shop.sql", "--force", *arguments, code=code)


def land(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text(text)


def moment(clock):
    return f"2026-12-01T{clock}"


def fed(folder, script, rows, *arguments):
    """The script reads `t`, which has these rows of a time of day, `k` and `n`."""
    land(folder, "in/a.csv", "".join(f"{moment(at)},{k},{n}\n" for at, k, n in rows))
    return imported(folder, TIMED + script, "--source", SOURCE, "--once", *arguments)
