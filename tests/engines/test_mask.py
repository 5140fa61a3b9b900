import hashlib
import hmac
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from headrace.plugin.tables import TableInfo, with_table
from tests.support.engine import CAPTURED, Rig, transform

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({"method": "Hash"}, {"chloé": sha256("chloé"), None: None}),
        ({"method": "Hash"}, {42: sha256("42")}),
        ({"method": "HashSkipFirst", "keep": 2}, {"éohn": "éo" + sha256("hn"), None: None}),
        ({"method": "SkipEnds", "keep": 2}, {"abcdefg": "ab***fg", "abcd": "****", None: None}),
        ({"method": "Hidden"}, {"abc": "hidden", None: "hidden"}),
        ({"method": "SetNull"}, {"abc": None}),
        ({"method": "Number"}, {42.5: 0.0, None: 0.0}),
        ({"method": "Date"}, {NOON: NOON.replace(month=1), None: None}),
        ({"method": "Date"}, {"2021-07-19T10:30:00+02:00": "2021-01-01T10:30:00+02:00", None: None}),
        ({"method": "Date"}, {"2021-07-19": "2021-01-01T00:00:00"}),
        ({"method": "Date"}, {NOON.date(): date(2026, 1, 1)}),
    ],
)
def test_mask_methods(tmp_path, options, cases):
    stage = {"type": "mask", "config": {"fields": [{"name": "v", **options}]}}
    assert [record["v"] for record in transform(tmp_path, pa.table({"v": list(cases)}), stage).out] == list(
        cases.values()
    )


def test_a_mask_condition_that_throws_or_is_null_never_shows_the_value(tmp_path):
    records = [{"age": age, "email": f"{age}@example.com"} for age in ("10", "40", None, "old")]
    stage = "{type: mask, config: {fields: [{name: email, method: Hidden, when: CAST(age AS INT) < 18}]}}"
    result = transform(tmp_path, records, stage)
    assert [record["email"] for record in result.out] == ["hidden", "40@example.com", "hidden"]
    assert [error["record"] for error in result.errors] == [{"age": "old"}]


def test_a_mask_condition_sees_unmasked_values(tmp_path):
    fields = [
        {"name": "land", "method": "Hash"},
        {"name": "email", "method": "Hidden", "when": "land = 'DE'"},
    ]
    (record,) = transform(
        tmp_path, [{"land": "DE", "email": "a@b"}], {"type": "mask", "config": {"fields": fields}}
    ).out
    assert record == {"land": sha256("DE"), "email": "hidden"}


def test_a_mask_covers_every_spelling(tmp_path):
    stage = "{type: mask, config: {fields: [{name: email, method: Hidden}]}}"
    result = transform(tmp_path, [{"Email": "a@b", "EMAIL": "c@d"}], stage)
    assert result.out == [{"Email": "hidden", "EMAIL": "hidden"}]


def test_a_mask_covers_a_spelling_that_the_origin_had_to_number(tmp_path):
    lines = ['{"id": 1, "email": "a@b", "email_3": "kept"}', '{"id": 2, "Email": "c@d"}', '{"Email": "e@f"}']
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    stages = """
    stages:
      - {name: in, type: files.read, config: {path: in.jsonl}}
      - name: mask
        type: mask
        inputs: [in]
        requiredFields: [id]
        config: {fields: [{name: email, method: SetNull}]}
      - {name: out, type: files.write, inputs: [mask, mask.errors], config: {path: out}}
    """
    rig = Rig(tmp_path, stages)
    rig.run()
    written = str(rig.lines("out"))
    assert "RequiredFieldMissing" in written
    assert "kept" in written
    assert "@" not in written


def test_a_mask_that_matches_no_field_lets_nothing_out(tmp_path):
    result = transform(
        tmp_path, [{"email": "a@b"}], "{type: mask, config: {fields: [{name: emial, method: Hash}]}}"
    )
    assert (result.report.reason, result.out, result.errors) == ("MaskMatchesNothing", [], [])
    assert "did you mean 'email'" in result.report.message


def masking(**field):
    return {"type": "mask", "config": {"fields": [{"name": "v", **field}]}}


@pytest.mark.parametrize("field", [{"method": "Date"}, {"method": "Hash", "paths": ["a"]}])
def test_text_that_a_method_cannot_read_does_not_pass(tmp_path, field):
    result = transform(tmp_path, [{"v": "2021-07-19 is when ana@example.com was born"}], masking(**field))
    assert (result.out, [error["record"] for error in result.errors]) == ([], [{}])


@pytest.mark.parametrize("key", ["short", "long" * 20])
def test_hmac_is_the_standard_one(tmp_path, key):
    (tmp_path / "secrets/masking").mkdir(parents=True)
    (tmp_path / "secrets/masking/key").write_text(key)
    stage = masking(method="Hmac")
    stage["config"]["connection"] = "keys"
    connections = {"keys": {"type": "generic", "secrets": {"key": {"name": "masking", "key": "key"}}}}
    result = transform(tmp_path, [{"v": "chloé"}, {"v": None}], stage, connections=connections)
    assert result.out == [{"v": hmac.new(key.encode(), "chloé".encode(), "sha256").hexdigest()}, {"v": None}]


DOCUMENT = '{"a":{"b":[%s,2]},"id":%s,"exact":12345678901234567890.10,"note":"7 \\" 8"}'


@pytest.mark.parametrize(
    ("method", "first", "second"),
    [
        ("Hash", f'"{sha256("x")}"', f'"{sha256("1.50")}"'),
        ("SetNull", "null", "null"),
        ("Number", "0", "0"),
        ("Hidden", '"hidden"', '"hidden"'),
    ],
)
def test_paths_mask_their_parts_and_change_nothing_else(tmp_path, method, first, second):
    records = [{"v": DOCUMENT % ('"x"', "1.50")}, {"v": '{"note":1}'}, {"v": None}]
    result = transform(tmp_path, records, masking(method=method, paths=["a/b/0", "id"]))
    assert result.out == [{"v": DOCUMENT % (first, second)}, *records[1:]]


@pytest.mark.parametrize("optional", [False, True])
def test_a_document_of_another_shape_does_not_pass(tmp_path, optional):
    fitting = ['{"u":{"e":"ana"}}', '{"u":null}', '{"u":[]}', '{"u":""}', None]
    others = ['{"u":[{"e":"ana"}]}', '{"u":"ana"}', '{"u":4670123}', '[{"u":{"e":"ana"}}]', '"ana"']
    stage = masking(method="Hidden", paths=["u/e"], optional=optional)
    result = transform(tmp_path, [{"v": each} for each in fitting + others], stage)
    assert [each["v"] for each in result.out] == ['{"u":{"e":"hidden"}}', *fitting[1:]]
    assert [error["record"] for error in result.errors] == [{}] * len(others)


def test_a_star_stands_for_every_item_of_a_list(tmp_path):
    given = '{"to":[{"e":"ana","n":1.10},{"n":2},null,{"E":"bo"}],"cc":[["ana"],[]]}'
    records = [{"v": each} for each in (given, '{"to":[]}', '{"to":{"e":"ana"}}', '{"to":["ana"]}')]
    result = transform(tmp_path, records, masking(method="Hidden", paths=["to/*/e", "cc/*/*"], optional=True))
    assert result.out == [{"v": given.replace("ana", "hidden").replace("bo", "hidden")}, {"v": '{"to":[]}'}]
    assert [error["record"] for error in result.errors] == [{}, {}]


def test_paths_can_name_both_shapes(tmp_path):
    records = [{"v": '{"e":"ana"}'}, {"v": '[{"e":"ana"}]'}]
    result = transform(tmp_path, records, masking(method="Hidden", paths=["e", "0/e"], optional=True))
    assert result.out == [{"v": '{"e":"hidden"}'}, {"v": '[{"e":"hidden"}]'}]


def test_paths_lead_into_structs_too(tmp_path):
    records = [{"v": {"name": "Ana", "age": age}} for age in (10, 40)]
    result = transform(tmp_path, records, masking(method="Hidden", paths=["name"], when="v.age < 18"))
    assert result.out == [{"v": {"name": "hidden", "age": 10}}, {"v": {"name": "Ana", "age": 40}}]


def tables(*names, keys=()):
    return [with_table(pa.table({"v": ["clear"]}), TableInfo(name=name, keys=keys)) for name in names]


def test_a_mask_for_one_table_leaves_the_others(tmp_path):
    result = transform(tmp_path, tables("public.a", "public.b"), masking(method="Hidden", table="public.b"))
    assert result.out == [{"v": "clear"}, {"v": "hidden"}]


@pytest.mark.parametrize("records", [tables("public.customers"), [{"v": "clear"}]])
def test_a_mask_for_a_table_that_nothing_reads_lets_nothing_out(tmp_path, records):
    result = transform(tmp_path, records, masking(method="Hidden", table="public.customer"))
    assert (result.report.reason, CAPTURED["out"]) == ("MaskMatchesNothing", [])


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        ({"method": "Hash"}, None),
        ({"method": "Hidden"}, "MaskDoesNotFit"),
        ({"method": "Hash", "when": "true"}, "MaskDoesNotFit"),
    ],
)
def test_a_key_takes_only_a_mask_that_keeps_rows_apart(tmp_path, field, reason):
    assert transform(tmp_path, tables("public.a", keys=("v",)), masking(**field)).report.reason == reason
