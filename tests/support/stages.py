"""Stages and batches that tests in several folders build, and the fixture of the stand-in stages."""

from textwrap import dedent

import pyarrow as pa
import pytest

from headrace.plugin.tables import TableInfo, with_table
from tests.support.engine import with_test_stages

PASS_ON = "def transform(record, emit): emit(record)"
SCHEMA = pa.schema({"id": pa.int64(), "v": pa.int64(), "note": pa.string(), "_hr_op": pa.string()})


def python(code, **options):
    return {"type": "python", "config": {"code": dedent(code).lstrip(), **options}}


def changes(*rows, **table):
    records = [{"_hr_op": op, "id": key, "v": v, "note": f"note {v}" if v else None} for op, key, v in rows]
    info = TableInfo(**{"name": "public.t", "keys": ("id",), "changelog": True, **table})
    return with_table(pa.Table.from_pylist(records, SCHEMA), info)


def of_table(name, *rows, **table):
    batch = changes(*rows, name=name, **table)
    batch = batch.append_column("_hr_table", pa.repeat(name, len(batch)))
    return batch if table.get("changelog", True) else batch.drop_columns(["_hr_op"])


@pytest.fixture(autouse=True, scope="module")
def stand_in_stages():
    """`test.emit` and `test.capture`, for every test of a folder or a module that imports this."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        with_test_stages(monkeypatch)
        yield
