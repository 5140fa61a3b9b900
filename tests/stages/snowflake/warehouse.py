"""A database of its own on fakesnow, and pipelines that use it."""

import pyarrow as pa

from headrace.plugin.tables import TableInfo, with_table
from headrace.stages.connectors.snowflake.session import Session
from tests.stages.messages.flows import Flow
from tests.support.engine import TABLES


class Warehouse:
    def __init__(self, folder, endpoint, database):
        self.folder = folder
        self.config = {
            "account": "acme",
            "user": "ada",
            "database": database,
            "endpoint": endpoint,
            "checkRevocation": False,
            "timeout": "60s",
        }
        self.session = Session(self.reader(query="SELECT 1").opened())

    def run(self, *statements):
        return [self.session.execute(each).fetchall() for each in statements][-1]

    def reader(self, **options):
        return self._flow(
            {"name": "it", "type": "snowflake.read", "config": options},
            {"name": "out", "type": "test.capture", "inputs": ["it"]},
        )

    def writer(self, *batches, changes=False, **options):
        """Its runs write the batches that are new, to which `more` adds."""
        TABLES["in"] = list(batches)
        return self._flow(
            {"name": "in", "type": "test.emit", "config": {"changes": changes}},
            {"name": "it", "type": "snowflake.write", "inputs": ["in"], "config": options},
        )

    def staging_tables(self):
        names = self.run("SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = '_HEADRACE'")
        return [name for (name,) in names if not name.lower().startswith(("commits", "writers"))]

    def _flow(self, *stages):
        errors = {"name": "errors", "type": "test.capture", "inputs": ["*.errors"]}
        flow = Flow(self.folder, {"stages": [*stages, errors]}, {"checkpointInterval": "1h"})
        flow.use_state(stages[0]["name"])
        return flow.connect("snowflake", self.config, password="hunter2")


def more(*batches):
    TABLES["in"] += batches


def batch(*rows, **info):
    """Records of the table shop.orders, if `info` says anything of it."""
    table = pa.Table.from_pylist(rows)
    return with_table(table, TableInfo(name="shop.orders", **info)) if info else table


def changes(*rows, absent=()):
    records = [dict(zip(("_hr_op", "id", "note"), row, strict=True)) for row in rows]
    schema = pa.schema({"_hr_op": pa.string(), "id": pa.int64(), "note": pa.string()})
    info = TableInfo(name="shop.orders", keys=("id",), changelog=True, absent=absent)
    return with_table(pa.Table.from_pylist(records, schema), info)
