"""A batch names the columns that only stand in for fields which its input lacks."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.plugin.batch import absent_in
from tests.support.engine import CAPTURED, Rig

PIPELINE = """
stages:
  - {name: in, type: files.read, config: {path: in}}
  - {name: named, type: select, inputs: [in], config: {rename: [{from: city, to: town}]}}
  - {name: out, type: test.capture, inputs: [named]}
"""


def write(folder, name, content):
    folder.mkdir(exist_ok=True)
    if isinstance(content, str):
        (folder / name).write_text(content)
    else:
        pq.write_table(pa.table(content), folder / name)


@pytest.mark.parametrize(
    ("extension", "first", "second"),
    [
        ("csv", "id,city,note\n1,Oslo,x\n", "id,note\n2,\n"),
        ("jsonl", '{"id":1,"city":"Oslo","note":"x"}\n', '{"id":2,"note":null}\n'),
        ("parquet", {"id": [1], "city": ["Oslo"], "note": ["x"]}, {"id": [2], "note": [None]}),
    ],
)
def test_a_remembered_field_is_absent_and_a_null_one_is_not(tmp_path, extension, first, second):
    CAPTURED.clear()
    write(tmp_path / "in", f"a.{extension}", first)
    write(tmp_path / "in", f"b.{extension}", second)
    Rig(tmp_path, PIPELINE).run()
    assert [absent_in(batch) for batch in CAPTURED["out"]] == [set(), {"town"}]
