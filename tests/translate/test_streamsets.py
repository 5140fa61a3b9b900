"""The expression language: the parser against a printer, and the SQL against the language's rules."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import sql
from headrace.translate import GapError, java
from headrace.translate.parsing import Call, Constant, Name, Operation
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.syntax import parse
from headrace.translate.streamsets.translation import translate_predicate, translate_text

RECORD = """SELECT 7 AS n, 2.5::DOUBLE AS x, '10' AS s, '' AS blank, 'Ann Lee' AS name, NULL::VARCHAR AS none,
    {'city': 'Oslo', 'zip': 150} AS address, [3, NULL, 5] AS items, '{"a": "b", "l": [4]}'::JSON AS doc,
    9007199254740993 AS long, 'x' AS "it's", TIMESTAMPTZ '2026-07-01 22:30:00Z' AS moment, 19.99 AS price"""


@pytest.fixture(scope="module")
def evaluate():
    with sql.connect() as connection:

        def value_of(text):
            result = translate_text(text, Scope()).as_result().replace("$${", "${")
            return sql.fetch(connection.sql(f"SELECT {result} FROM ({RECORD})"))[0][0].as_py()

        yield value_of


def spelt(text):
    """`@/a` stands for record:value('/a')."""
    return re.sub(r"@(/[\w/\[\]]+)", r"record:value('\1')", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${1 + 2 * 3 - -1}", 8),
        ("${@/n * 2}", 14),
        ("${@/n div 2}", 3.5),
        ("${-@/n mod 4}", -3),
        ("${@/s + @/x}", 12.5),
        ("${@/none + 1}", 1.0),
        ("${@/long + 1}", 9007199254740994),
        ("${@/price * 3}", Decimal("59.97")),
        ("${1000 * 86400 * 30}", 2592000000),
        ("${@/s > 9}", True),
        ("${@/s > '9'}", False),
        ("${@/n < '10'}", True),
        ("${@/n lt @/s}", True),
        ("${@/blank == 0}", True),
        ("${@/blank == ''}", True),
        ("${@/long == 9007199254740992}", False),
        ("${@/none == null && @/none != 'a' && not (@/none > 1)}", True),
        ("${@/none == 'a'}", False),
        ("${@/name == 'x' and @/name > 1}", False),
        ("${empty @/none && empty @/blank && !empty @/items}", True),
        ("${@/n > 9 ? 'big' : @/n > 5 ? 'middle' : 'small'}", "middle"),
        ("${@/n > 5 ? @/name : 'n/a'}", "Ann Lee"),
        ("#${@/n + 1} ${@/none}${@/address/city}: ${true} ${'${'}}", "#8 Oslo: true ${}"),
        ("'na'", "'na'"),
        ("${record:value('/\"it\\'s\"')}", "x"),
        ("${@/items[2] + @/doc/l[0]}", 9.0),
        ("${@/items[1] == null}", True),
        ("${str:toUpper(@/doc/a)}", "B"),
        ("${record:valueOrDefault('/none', 'n/a')}", "n/a"),
        ("${record:valueOrDefault('/n', 0)}", 7),
        ("${record:exists('/address/zip')}", True),
        ("${str:substring(@/name, 4, 99)}", "Lee"),
        ("${str:truncate(str:trim('  abc '), 2)}", "ab"),
        ("${str:length(@/none)}", 0),
        (
            "${str:indexOf(@/name, 'e')}/${str:lastIndexOf(@/name, 'e')}/${str:lastIndexOf('a', 'b')}",
            "5/6/-1",
        ),
        ("${str:matches(@/name, 'Ann')}", False),
        (r"${str:replaceAll(@/name, '(\\w+) (?<last>\\w+)', '$2, \\$$1')}", "Lee, $Ann"),
        (r"${str:regExCapture(@/name, ' (\\w)', 1)}", "L"),
        ("${str:regExCapture(@/name, '(z)', 1)}", None),
        ("${str:split('a,,b,,', ',')}", ["a", "", "b"]),
        (r"${str:unescapeJava('\\t\\u00e9')}", "\té"),
        ("${str:urlEncode('a b*~é', 'UTF-8')}", "a+b*%7E%C3%A9"),
        ("${str:urlDecode('a+b%2B', 'UTF-8')}", "a b+"),
        ("${base64:decodeString(base64:encodeString('é?>', false, 'UTF-8'), 'UTF-8')}", "é?>"),
        ("${list:join(@/items, '|')} ${list:joinSkipNulls(@/items, '|')}", "3|null|5 3|5"),
        ("${length(@/items) + size(@/address)}", 5),
        ("${isEmptyList(emptyList()) && isEmptyMap(emptyMap())}", True),
        ("${file:fileName('/a/b.tar.gz')} ${file:fileExtension('/a/b.tar.gz')}", "b.tar.gz gz"),
        ("${file:removeExtension('/a.d/b.gz')} ${file:parentPath('/a/b')}", "/a.d/b /a"),
        ("${file:pathElement('/a/b/c', 0)}${file:pathElement('/a/b/c', -2)}", "ab"),
        ("${math:round(-2.5)} ${math:ceil(@/x)} ${math:max(@/n, 9)} ${math:abs(-@/n)}", "-2 3.0 9 7"),
        ("${math:floor(-@/x)}", -3.0),
        ("${time:extractStringFromDate(@/moment, \"d MMM yy'T'hh:mm a Z\")}", "1 Jul 26T10:30 PM +0000"),
        ("${time:extractStringFromDateTZ(@/moment, 'Europe/Oslo', 'yyyy-MM-dd HH')}", "2026-07-02 00"),
        ("${time:extractLongFromDate(@/moment, 'yyyy-MM')}", 202607),
        ("${time:dateTimeToMilliseconds(time:trimDate(@/moment))}", 81_000_000),
        ("${time:millisecondsToDateTime(86400000)}", datetime(1970, 1, 2, tzinfo=UTC)),
        ("${time:extractDateFromString('03 Feb', 'dd MMM')}", datetime(1970, 2, 3, tzinfo=UTC)),
        ("${time:createDateFromStringTZ('2026 07', 'CST', 'yyyy MM')}", datetime(2026, 7, 1, 5, tzinfo=UTC)),
        ("${time:createDateFromStringTZ('never', 'UTC', 'yyyy')}", None),
        ("${time:extractDateFromString('2026 Z', 'yyyy XXX') < time:trimTime(@/moment)}", True),
        ("${str:length(uuid:uuid())}", 36),
    ],
)
def test_an_expression_gives_what_the_language_says(evaluate, text, expected):
    result = evaluate(spelt(text))
    assert (result, type(result)) == (expected, type(expected))


def test_text_that_is_no_number_throws(evaluate):
    with pytest.raises(duckdb.ConversionException):
        evaluate(spelt("${@/name > 1}"))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("${str:toUper('a') == 'A'}", "str:toUper is not translated; did you mean 'str:toUpper'"),
        ("${str:trim() == ''}", "takes 1 arguments, not 0"),
        ("${1 +}", "expected a value at column 6"),
        ("${true} or so", "it goes on after"),
        ("${record:value('/a/*') == 1}", "name one field"),
        ("${str:matches('a', '(?=a)')}", "RE2 refuses"),
        ("${time:extractStringFromDate(time:now(), 'YYYY') == ''}", "'YYYY' in the date pattern"),
        ("${time:extractStringFromDateTZ(time:now(), 'Mars', 'HH') == ''}", "no time zone 'Mars'"),
        ("${" + "(" * 2000 + "}", "nested too deeply"),
    ],
    ids=lambda each: each[:30],
)
def test_what_has_no_translation_is_refused_by_name(text, reason):
    with pytest.raises(GapError, match=reason):
        translate_predicate(text)


def test_quotes_in_a_date_pattern_are_text():
    assert java.date_format("h 'o''clock' '' %") == "%-I o'clock ' %%"


LEVELS = [["?"], ["||"], ["&&"], ["==", "!="], ["<", ">", "<=", ">="], ["+", "-"], ["*", "/", "%"]]
WORDS = {"||": "or", "&&": "and", "==": "eq", "!=": "ne", "<": "lt", ">=": "ge", "/": "div", "!": "not"}
UNARY = len(LEVELS)


def printed(node, in_words, at_least=0):
    """With brackets only where precedence needs them."""
    match node:
        case Name(name):
            return name
        case Constant(str(text)):
            return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
        case Constant(value):
            return {None: "null"}.get(value, str(value).lower())
        case Call(function, arguments):
            return f"{function}({', '.join(printed(each, in_words) for each in arguments)})"
    sign = WORDS.get(node.operator, node.operator) if in_words else node.operator
    level = (
        UNARY
        if len(node.operands) == 1
        else next(i for i, each in enumerate(LEVELS) if node.operator in each)
    )
    floors = {1: [UNARY], 2: [level, level + 1], 3: [1, 0, 0]}[len(node.operands)]
    parts = [printed(each, in_words, floor) for each, floor in zip(node.operands, floors, strict=True)]
    text = {1: f"{sign} {{}}", 2: f"{{}} {sign} {{}}", 3: "{} ? {} : {}"}[len(parts)].format(*parts)
    return f"({text})" if level < at_least else text


def operations(operands, unary, binary):
    return st.one_of(
        st.builds(Operation, st.sampled_from(unary), st.tuples(operands)),
        st.builds(Operation, st.sampled_from(binary), st.tuples(operands, operands)),
    )


TREES = st.recursive(
    st.builds(Constant, st.one_of(st.none(), st.booleans(), st.integers(0, 10**18), st.text("a'\"\\${} :é")))
    | st.builds(Name, st.sampled_from(["LIMIT", "order", "nothing", "e1"])),
    lambda inner: (
        operations(inner, ["!", "-", "empty"], [sign for level in LEVELS[1:] for sign in level])
        | st.builds(Operation, st.just("?"), st.tuples(inner, inner, inner))
        | st.builds(Call, st.sampled_from(["str:concat", "length"]), st.lists(inner, max_size=2).map(tuple))
    ),
    max_leaves=12,
)


@settings(max_examples=150)
@given(TREES, st.booleans())
def test_the_parser_reads_back_any_tree(tree, in_words):
    assert parse(f"a }}${{{printed(tree, in_words)}}}'") == [Constant("a }"), tree, Constant("'")]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"${}()'\"?:,.-!\\ 1", "${", "1e999", "str:trim(", "&&", "null"])))
def test_any_text_is_translated_or_refused(pieces):
    with suppress(GapError):
        assert translate_text("${" + "".join(pieces), Scope()).sql


def by_the_rules(node):
    match node:
        case Constant(value):
            return value or 0
        case Call():
            return 7
        case Operation("-", (operand,)):
            return -by_the_rules(operand)
    left, right = map(by_the_rules, node.operands)
    return {"+": left + right, "-": left - right, "*": left * right}[node.operator]


@settings(max_examples=40)
@given(
    st.recursive(
        st.builds(Constant, st.integers(0, 99)) | st.just(Call("record:value", (Constant("/n"),))),
        lambda inner: operations(inner, ["-"], ["+", "-", "*"]),
        max_leaves=8,
    )
)
def test_the_sql_keeps_the_trees_order(evaluate, tree):
    assert evaluate(f"${{{printed(tree, False)}}}") == by_the_rules(tree)
