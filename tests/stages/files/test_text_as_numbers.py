"""Numbers and dates that a file spells in its own way: each refusal names an edit, and that edit works."""

import pytest

from tests.support.engine import CAPTURED, Rig, captured
from tests.support.stages import stand_in_stages  # noqa: F401

LEAST = "SELECT min(v) AS v FROM src"


def rig(folder, *stages, errors=False, **options):
    CAPTURED.clear()
    wired = [{"name": "src", "type": "files.read", "config": {"path": str(folder / "in"), **options}}]
    for number, (type_, config) in enumerate([*stages, ("test.capture", {})]):
        name = "out" if type_ == "test.capture" else f"s{number}"
        wired.append({"name": name, "type": type_, "inputs": [wired[-1]["name"]], "config": config})
    wired += [{"name": "errors", "type": "test.capture", "inputs": ["*.errors"]}] * errors
    return Rig(folder, {"stages": wired})


def put(folder, name, text):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(text)


def table(*cells):
    return "k,v\n" + "".join(f"x,{cell}\n" for cell in cells)


def typed(type_):
    return {"columnTypes": [{"name": "v", "type": type_}]}


def least(folder, query=LEAST, **options):
    return rig(folder, ("sql", {"query": query}), read="All", **options)


@pytest.mark.parametrize(
    ("cells", "named", "edit", "value"),
    [
        (["n/a", 100, 9], "nullValues", {"nullValues": ["n/a"]}, "9"),
        ([*range(9, 2000), '"-"'], "nullValues", {"nullValues": ["-"]}, "9"),
        (['"1,219.5"', 9], 'decimalSeparator: "."', {"decimalSeparator": "."}, "9.0"),
        (
            ["$1219.5", 9],
            "replace(v, '$', '')",
            {"query": LEAST.replace("(v)", "(replace(v, '$', '')::DOUBLE)")},
            "9.0",
        ),
        (["(7)", 100, 9], "VARCHAR", typed("VARCHAR"), "(7)"),
        (
            ["03/14/2026", "12/01/2025"],
            '"%m/%d/%Y"',
            typed("DATE") | {"dateFormat": "%m/%d/%Y"},
            "2025-12-01",
        ),
        (["10:05", "9:05"], "type TIME ", typed("TIME"), "09:05:00"),
        (
            ["100:05:00", "20:05:00"],
            "type INTERVAL ",
            typed("INTERVAL") | {"query": "SELECT min(v)::VARCHAR AS v FROM src"},
            "20:05:00",
        ),
        (["2026-1-10", "2026-1-9"], "type DATE ", typed("DATE"), "2026-01-09"),
        (
            ["2026-01-01 10:00:00", "2026-01-01 9:00:00"],
            "type TIMESTAMP ",
            typed("TIMESTAMP"),
            "2026-01-01 09:00:00",
        ),
        (
            ["2026-01-01T10:00:00+05:00", "2026-01-01T08:00:00Z"],
            "type TIMESTAMPTZ ",
            typed("TIMESTAMPTZ"),
            "2026-01-01 05:00:00+00:00",
        ),
    ],
    ids=[
        "word",
        "late-word",
        "thousands",
        "currency",
        "as-text",
        "dates",
        "clock",
        "hours",
        "day",
        "hour",
        "offsets",
    ],
)
def test_they_are_never_ordered_as_text_unasked(tmp_path, cells, named, edit, value):
    put(tmp_path, "a.csv", table(*cells))
    failure = least(tmp_path).engine()
    assert (failure.reason, named in failure.message) == ("NotComparable", True)
    least(tmp_path, **edit).run()
    assert [str(row["v"]) for row in captured("out")] == [value]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("a.csv", table("10115", "00123"), "00123"),
        ("a.csv", table(*range(10000, 12000), "00123"), "00123"),
        ("a.csv", table("Bo", "Al", "7"), "7"),
        ("a.csv", table("2026-03-14", "2025-12-01"), "2025-12-01"),
        ("a.csv", table("1.10.12", "1.9.0", "2.0.0"), "1.10.12"),
        ("a.jsonl", '{"v": "9"}\n{"v": "10"}\n', "10"),
    ],
    ids=["codes", "late-code", "words", "iso-dates", "versions", "quoted"],
)
def test_text_that_is_meant_as_text_is_ordered(tmp_path, name, text, value):
    put(tmp_path, name, text)
    least(tmp_path).run()
    assert captured("out") == [{"v": value}]


def test_a_copy_passes_and_a_later_run_still_knows(tmp_path):
    put(tmp_path, "a.jsonl", '{"v": 9}\n{"v": "n/a"}\n')
    rig(tmp_path).run()
    assert [row["v"] for row in captured("out")] == ["9", "n/a"]
    put(tmp_path, "b.jsonl", '{"v": 9}\n{"v": 10}\n')
    later = rig(tmp_path, ("filter", {"where": "v > '9'"}))
    later.arrange(new_run=True)
    assert later.engine().reason == "NotComparable"


@pytest.mark.parametrize(
    ("type_", "cell", "named", "edit"),
    [
        ("DATE", "03/14/2026", 'set dateFormat: "%m/%d/%Y"', {"dateFormat": "%m/%d/%Y"}),
        ("DATE", "03/04/2026", '"%d/%m/%Y" or "%m/%d/%Y"', {"dateFormat": "%d/%m/%Y"}),
        ("DATE", "2026-03-14 10:30", "TIMESTAMP", typed("TIMESTAMP")),
        ("TIMESTAMP", "14.03.2026 10:30", '"%d.%m.%Y %H:%M"', {"timestampFormat": "%d.%m.%Y %H:%M"}),
        ("DECIMAL(10,2)", '"n/a"', "nullValues: ['n/a']", {"nullValues": ["n/a"]}),
        ("DECIMAL(10,2)", '"1,219.99"', 'decimalSeparator: "."', {"decimalSeparator": "."}),
        ("DECIMAL(10,2)", '"19,99"', 'decimalSeparator: ","', {"decimalSeparator": ","}),
        ("DECIMAL(10,2)", "1.999", "more digits", typed("DECIMAL(10,3)")),
    ],
)
def test_a_value_that_does_not_convert_has_its_line_and_its_cause(tmp_path, type_, cell, named, edit):
    put(tmp_path, "a.csv", f'k,v\n"two\nlines",\n\nx,{cell}\n')
    message = rig(tmp_path, **typed(type_)).engine().message
    assert ("a.csv:5: 'v'" in message, named in message) == (True, True)
    rig(tmp_path, **typed(type_) | edit).run()
    assert len(captured("out")) == 2


def test_each_error_record_has_its_own_line_and_cause(tmp_path, small_blocks):
    put(tmp_path, "a.csv", table(*["1", "n/a", "2", '"1,000"', "3,3"] * 8))
    put(tmp_path, "b.jsonl", '{"v": "1"}\n\n{\n{"v": "x"}\n')
    rig(tmp_path, errors=True, **typed("INTEGER")).run()
    errors = [each for each in captured("errors") if each["code"] == "ConversionFailed"]
    found = sorted(
        (each["metadata"]["source"][-5:], each["metadata"]["line"], "'n/a'" in each["message"])
        for each in errors
    )
    lines = [("a.csv", line + step, not step) for line in range(3, 42, 5) for step in (0, 2)]
    assert found == [*lines, ("jsonl", 4, False)]
