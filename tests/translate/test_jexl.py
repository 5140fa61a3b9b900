"""JEXL's expressions, evaluated by DuckDB."""

import pytest

from headrace import sql
from headrace.importers.cdap.macros import Macros
from headrace.translate import GapError
from headrace.translate.jexl.translation import translate
from headrace.translate.jexl.values import NULL, Scope, Value

ROW = {
    "s": ("'Hello'", "VARCHAR"),
    "seven": ("'7'", "VARCHAR"),
    "i": ("2000000000", "INTEGER"),
    "none": ("NULL", "VARCHAR"),
    "j": ("""'{"a": [1, 2]}'""", "JSON"),
    "t": ("'2026-03-01 10:00:00+00'", "TIMESTAMPTZ"),
}


class Row(Scope):
    macros = Macros()

    def get(self, name):
        return Value("CAST({} AS {})".format(*ROW[name]), ROW[name][1]) if name in ROW else NULL


@pytest.fixture(scope="module")
def connection():
    with sql.connect() as opened:
        yield opened


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - -1", 8),
        ("-7 / 2", -3),
        ("7 div 2.0", 3.5),
        ("seven / 2", 3),
        ("i * 4", 8_000_000_000),
        ("seven + 1", "71"),
        ("seven * 2 == 14 and not (seven > 10)", True),
        ("seven > '10'", True),
        ("none == null && none != 'a' && !(none < 1)", True),
        ("s =~ 'H.l'", False),
        (r"seven =~ '\d' && s =^ 'He' && s !$ 'x'", True),
        ("i =~ [1, 2000000000]", True),
        ("none !~ 'a'", True),
        ("empty(none) && !empty s && size(s) == 5", True),
        ("i > 1 ? 'a' : i > 0 ? 'b' : 'c'", "a"),
        ("i < 1 ? seven:s", "Hello"),
        ("if (i < 0) { 1 } else if (i > 0) { 2; } else { 3 }", 2),
        ("none ?: 'x'", "x"),
        ("'it\\'s; --' + \"\\u00e9\"", "it's; --é"),
        ("s.substring(1, 3).toUpperCase() + s.indexOf('l')", "EL2"),
        ("s.replaceAll('(l+)', '[$1]').split('\\[')[1]", "ll]o"),
        ("string:substring(s, -3, -1) + string:leftPad(seven, 4, 'ab')", "llaba7"),
        ("string:substringAfter(s, 'l') + string:substringAfter(s, 'x') + string:length(none)", "lo0"),
        ("math:round(-2.5) + math:max(1, 2)", 0),
        ("concat(none, s) + coalesce(none, seven)", "Hello7"),
        ("dq:isNumber(seven) && !dq:isNumber(none)", True),
        ("j.a[1] * 2", 4),
        ("date:YEAR(t) + date:DAY_OF_WEEK(t)", 2033),
    ],
)
def test_an_expression_has_jexls_value(connection, expression, value):
    assert connection.execute(f"SELECT {translate(expression, Row()).result}").fetchall() == [(value,)]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("geo:inFence(1, 2, s)", r"geo:inFence\(\) with 3 arguments is not translated"),
        ("j.a + j.b", "whether . adds numbers or joins texts"),
        ("s =~ '(?=a)'", "RE2 refuses"),
        ("var a = 1; a", "cannot be read from character"),
        ("(" * 500, "nested more than"),
        ("1" + "+1" * 500, "operators in a row"),
        ("s" + ".toString()" * 20 + "".join(f" ? {n} : s" for n in range(99)), "nested more than"),
        ("string:capitalize(" * 40 + "s" + ")" * 40, "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_translated_is_refused_with_the_reason(expression, reason):
    with pytest.raises(GapError, match=reason):
        translate(expression, Row())


def test_the_start_times_offset_is_subtracted(connection):
    text = Macros().sql("logicalStartTime(yyyy-MM-dd HH:mm,1d-4h+30m)")
    query = "SELECT " + text.replace("${run.scheduledTime}", "'2026-03-02T00:00:00Z'")
    assert connection.execute(query).fetchall() == [("2026-03-01 03:30",)]
