"""Imports a script with the command, and runs the result in an engine."""

import json

from tests.importers.pipelinewise import projects
from tests.support.command import headrace
from tests.support.engine import Rig

SOURCE = "SOURCE_SQL_STREAM_001(at TIMESTAMP, k VARCHAR(8), n INTEGER)=in/*.csv"
TIMED = 'CREATE VIEW t AS SELECT STREAM at AS ROWTIME, * FROM "SOURCE_SQL_STREAM_001";'


class Imported(projects.Imported):
    def run(self, name="shop"):
        names = self.report["sources"][0]["connections"]
        connections = {each: self.spec(f"connection-{each}") for each in names}
        return Rig(self.folder, self.spec(f"pipeline-{name}"), {}, connections).run()

    def rows(self, folder="output/result"):
        return [tuple(each.values()) for each in self.run().lines(folder)]

    def graph(self, name="shop"):
        stages = self.spec(f"pipeline-{name}")["stages"]
        return [(each["name"], each["type"], *each.get("inputs", ())) for each in stages[:-1]]


def imported(folder, script, *arguments, code=0):
    (folder / "shop.sql").write_text(script)
    command = ("import", "sqlstream", folder / "shop.sql", "--out", folder / "manifests", "--force")
    return Imported(folder, json.loads(headrace(*command, "-o", "json", *arguments, code=code).stdout))


def land(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text(text)


def moment(clock):
    return f"2026-12-01T{clock}"


def fed(folder, script, rows, *arguments):
    """The script reads `t`, which has these rows of a time of day, `k` and `n`."""
    land(folder, "in/a.csv", "".join(f"{moment(at)},{k},{n}\n" for at, k, n in rows))
    return imported(folder, TIMED + script, "--source", SOURCE, "--once", *arguments)
