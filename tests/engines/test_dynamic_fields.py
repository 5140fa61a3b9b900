"""Options and functions for records whose names and types only the data tells."""

from headrace import sql
from headrace.stages.processors.execution.matching import comparable
from tests.support.engine import transform


def test_rename_all_names_each_field_and_drops_those_without_a_name(tmp_path):
    names = {"renameAll": "nullif(lower(replace(name, ' ', '_')), 'tmp')"}
    result = transform(tmp_path, [{"Unit Price": 2, "TMP": 1}], {"type": "select", "config": names})
    assert result.out == [{"unit_price": 2}]


def test_rename_all_fails_rather_than_merge_two_fields(tmp_path):
    stage = {"type": "select", "config": {"renameAll": "name[1]"}}
    assert "'a' is named twice" in transform(tmp_path, [{"a1": 1, "a2": 2}], stage).report.message


def test_a_custom_mask_covers_error_records_too(tmp_path):
    mask = {"name": "card", "method": "Custom", "expr": "'***' || right(card, 2)"}
    result = transform(
        tmp_path,
        [{"n": 1, "card": "411187"}, {"n": 2, "card": "550044"}],
        {"type": "mask", "preconditions": ["n = 1"], "config": {"fields": [mask]}},
    )
    assert result.out == [{"n": 1, "card": "***87"}]
    assert [each["record"] for each in result.errors] == [{"n": 2}]


def test_coercions_go_by_the_type():
    cases = {
        "to_number(2147483647) + 1": "2147483648",
        "to_number('\"3\"'::JSON)": "3.0",
        "to_text('\"a\"'::JSON)": "a",
        "to_text('0.12345678901234567890123'::JSON)": "0.12345678901234567890123",
        "to_text('[12345678901234567.5]'::JSON)": "[12345678901234567.5]",
        "to_time(1000::BIGINT, '%Y')": "1970-01-01 00:00:01+00",
        "to_time(DATE '2026-02-03', '%Y')": "2026-02-03 00:00:00+00",
        "to_time('2026', '%Y')": "2026-01-01 00:00:00+00",
        "[is_number('1'), is_number('1'::JSON), is_number([1])]": "[false, true, false]",
        "leading_number('-1,234.50 kr')": "-1234.50",
        "leading_integer('9007199254740993.7')": "9007199254740993",
        "leading_integer(1e-7::DOUBLE)": "0",
        "leading_integer(TIMESTAMP '1970-01-01 00:00:02')": "2000",
    }
    with sql.connect() as connection:
        (row,) = connection.execute(f"SELECT {', '.join(f'({each})::VARCHAR' for each in cases)}").fetchall()
    assert dict(zip(cases, row, strict=True)) == cases


def test_json_keys_match_by_all_their_digits():
    cases = {
        ("0.12345678901234567891", "'0.12345678901234567892'::JSON", "JSON"): False,
        ("0.12345678901234567891", "'0.12345678901234567891'", "VARCHAR"): True,
        ("0.12345678901234567891", "0.12345678901234567891", "DECIMAL(21,20)"): True,
        ("1.50000000000000000000", "'1.5'::JSON", "JSON"): True,
        ('"1.50"', "'1.5'", "VARCHAR"): False,
        ("0.10000000000000001", "0.1::DOUBLE", "DOUBLE"): True,
    }
    with sql.connect() as connection:
        for (document, other, type_), is_same in cases.items():
            test = " = ".join(comparable([(f"'{document}'::JSON", "JSON"), (other, type_)]))
            assert connection.execute(f"SELECT {test}").fetchall() == [(is_same,)], (document, other)
