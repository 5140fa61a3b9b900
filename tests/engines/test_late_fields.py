"""What no record has had so far is NULL, at any depth."""

import pyarrow as pa
import pytest

from tests.support.engine import transform

FULL = {"a": {"x": 2, "zip": "N1", "geo": {"lat": 1.5}}, "items": [{"sku": "s", "qty": 2}], "d": "2026-01-02"}
EARLY = [
    {"id": 1},
    {"a": None, "items": []},
    {"a": {"x": 1}, "items": [{"sku": "t"}]},
    {"a": {"zip": None, "geo": {"lon": 1}}, "items": [{"qty": None}]},
]


def computed(folder, records, expression):
    stage = {"type": "compute", "config": {"fields": [{"name": "v", "expr": expression}]}}
    return transform(folder, [pa.Table.from_pylist([each]) for each in records], stage)


@pytest.mark.parametrize(
    ("expression", "before", "after"),
    [
        ("a.zip", None, "N1"),
        ("coalesce(lower(A['ZIP']), 'none') -- a comment", "none", "n1"),
        ("{'lat': a.geo.lat * 2}.lat", None, 3),
        ("items[1].qty + 1", None, 3),
        ("coalesce(list_sum([i.qty * 2 for i in items]), 0)", 0, 4),
        ("list_transform([{'zip': 7}], lambda a: a.zip)[1]", 7, 7),
    ],
)
def test_a_member_that_comes_late_is_null_until_then(tmp_path, expression, before, after):
    result = computed(tmp_path, [*EARLY, FULL], expression)
    assert [record["v"] for record in result.out] == [*[before] * len(EARLY), after]
    assert result.rig.checkpoints.specs[0].state.warnings == []


def test_a_member_that_never_comes_fails_the_run(tmp_path):
    report = computed(tmp_path, [FULL], "a.zpi").report
    assert (report.reason, "no record has the field 'a.zpi'" in report.message) == ("UnknownField", True)


def test_absent_fields_may_need_different_types(tmp_path):
    record = {"day": None, "note": None, "extra": None}
    result = computed(tmp_path, [record], "strftime(day, '%Y') || upper(note) || (year(day) + extra)")
    assert result.out == [{**record, "v": None}]
