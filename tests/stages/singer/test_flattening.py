from tests.stages.singer.harness import record, schema, tap
from tests.support.engine import captured

SOURCE = {"type": "object", "properties": {"to": {"type": "string"}}}
VIA = {"type": ["null", "object"], "properties": {"hops": {"type": "integer"}, "source": SOURCE}}


def test_objects_become_fields_down_to_the_depth(tmp_path):
    records = [
        record(1, via={"hops": 2, "source": {"to": "a"}}, free={"x": 1}),
        record(2),
        record(3, via="web"),
    ]
    tap(tmp_path, schema(via=VIA, free="object"), *records, errors=True, flattenDepth=1).run()
    assert captured("out") == [
        {"id": 1, "via__hops": 2, "via__source": {"to": "a"}, "free": {"x": 1}},
        {"id": 2, "via__hops": None, "via__source": None, "free": None},
    ]
    assert ["'via' is no object" in each["message"] for each in captured("errors")] == [True]


def test_a_member_that_the_schema_lacks_becomes_a_field_too(tmp_path):
    streams = [{"name": "s", "columns": ["id", "via"]}]
    tap(tmp_path, schema(via=VIA), record(1, via={"new": 5}, other=1), flattenDepth=1, streams=streams).run()
    assert captured("out") == [{"id": 1, "via__hops": None, "via__source": None, "via__new": 5}]


def test_a_member_does_not_overwrite_a_field(tmp_path):
    rig = tap(tmp_path, schema(via=VIA, via__source__to="string"), record(1), flattenDepth=2)
    assert rig.engine().reason == "FieldExists"
