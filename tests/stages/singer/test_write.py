import pyarrow as pa
import pytest

from headrace.plugin.tables import TableInfo
from headrace.stages.database.read.source import labelled
from tests.stages.singer.harness import lines_of, target
from tests.support.engine import captured

ORDERS = TableInfo(name="shop.orders", keys=("id",))
CONSUME = ["consume", True]


def received(folder):
    return lines_of(folder / "received.jsonl")


def rows(ids, info=ORDERS, ops=None):
    return labelled(pa.table({"id": pa.array(ids, pa.int64())}), info, ops and pa.array(ops))


def test_a_load_is_a_version_that_is_activated_after_its_last_record(tmp_path):
    load = ORDERS.but(load="one")
    target(tmp_path, [rows([1], load), rows([2], load), rows([], ORDERS.but(load="two"))], CONSUME).run()
    schema, one, two, first, second, _ = received(tmp_path)
    assert (schema["stream"], schema["key_properties"]) == ("shop-orders", ["id"])
    assert (one["record"], two["record"]) == ({"id": 1}, {"id": 2})
    assert first["type"] == second["type"] == "ACTIVATE_VERSION"
    assert one["version"] == two["version"] == first["version"] < second["version"]


def test_a_delete_is_marked_and_a_truncate_is_a_new_version(tmp_path):
    changes = rows([1, 1, None, 2], ORDERS.but(changelog=True), ["insert", "delete", "truncate", "insert"])
    target(tmp_path, [changes], CONSUME, changes=True).run()
    _, insert, delete, truncate, later, _ = received(tmp_path)
    assert insert["record"] == {"id": 1, "_sdc_deleted_at": None}
    assert delete["record"]["_sdc_deleted_at"].endswith("Z")
    assert (truncate["type"], truncate["version"]) == ("ACTIVATE_VERSION", later["version"])


def test_an_update_that_lacks_a_value_is_not_sent_as_null(tmp_path):
    changes = rows([1], ORDERS.but(changelog=True, absent=("body",)), ["update"])
    assert target(tmp_path, [changes], CONSUME, changes=True).engine().reason == "ValueNotInLog"


def test_a_number_that_json_lacks_is_an_error_record(tmp_path):
    target(tmp_path, [pa.table({"x": [1.5, float("nan"), None]})], CONSUME, stream="s").run()
    assert [each["record"]["x"] for each in received(tmp_path)[1:-1]] == [1.5, None]
    assert [each["code"] for each in captured("errors")] == ["RowRefused"]


@pytest.mark.parametrize(
    ("steps", "count", "reason", "words"),
    [
        ([CONSUME, ["exit", 2]], 1, "ProgramFailed", "exit code 2"),
        ([["consume", False]], 1, "FlushUnproved", "echoesState"),
        ([], 50_000, "ProgramFailed", "ended before its input did"),
        ([["hang"]], 50_000, "ProgramHung", "read nothing"),
        ([CONSUME, ["hang"]], 1, "ProgramHung", "did not end"),
    ],
)
def test_no_checkpoint_completes_without_proof_of_a_flush(tmp_path, steps, count, reason, words):
    patience = "500ms" if reason == "ProgramHung" else "1m"
    rig = target(tmp_path, [rows(range(count))], *steps, idleTimeout=patience)
    report = rig.engine()
    assert (report.reason, rig.totals.out) == (reason, 0)
    assert words in report.message
    (tmp_path / "received.jsonl").unlink(missing_ok=True)
    target(tmp_path, [rows(range(count))], ["consume", False], echoesState=False).run()
    assert len(received(tmp_path)) == count + 2


def test_a_target_that_prints_much_before_it_reads_does_not_block(tmp_path):
    rig = target(tmp_path, [rows(range(20_000))], ["write", "x" * 500_000], ["say", "y" * 500_000], CONSUME)
    assert rig.run().totals.out == 20_000
