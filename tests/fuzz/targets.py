"""What must hold of each of our parsers, whatever its input: a well-formed result, or its own clear error."""

import struct
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from headrace.analysis.placeholders import Expansion
from headrace.api.errors import StageError
from headrace.importers.cdap.chain import Chain, Feed, Setting
from headrace.importers.cdap.export import Node
from headrace.importers.cdap.macros import Macros
from headrace.importers.cdap.schemas import Shape
from headrace.importers.cdap.wrangler import DIRECTIVES, wrangler
from headrace.importers.draft import Migration, Pipeline, Source
from headrace.importers.sqlstream.flows import Surroundings
from headrace.importers.sqlstream.pipelines import Assembly
from headrace.importers.sqlstream.script import read_script
from headrace.sql import expressions
from headrace.stages.connectors.postgres.read import pgoutput
from headrace.translate import GapError
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.translation import translate_text


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    # Whole inputs to start from, and pieces to put into them.
    samples: list[bytes]
    pieces: list[bytes]


def of_text(check, samples, pieces):
    def check_bytes(data):
        check(data.decode(errors="replace"))

    return Target(check_bytes, [each.encode() for each in samples], [each.encode() for each in pieces])


class _AnyParameter(defaultdict):
    def __contains__(self, name):
        return True


def assert_is_one_expression(sql):
    expansion = Expansion(_AnyParameter(str))
    expressions.parse(expansion.sql(sql))
    assert not expansion.problems, (sql, expansion.problems)


def streamsets(text):
    try:
        value = translate_text(text, Scope())
    except GapError as error:
        assert str(error)
    else:
        assert_is_one_expression(value.sql)


_OUTPUT = '{"fields": [{"name": "a_1", "type": "int"}, {"name": "b", "type": "string"}]}'


def recipe(text):
    node = Node("w", "Wrangler", "transform", {"directives": text, "schema": _OUTPUT}, "")
    setting = Setting(None, Migration(), Source("s"), Pipeline("p"), Macros({"given": "a"}), None)
    shape = Shape({"a": "VARCHAR", "n": "INTEGER", "t": "TIMESTAMPTZ", "l": "VARCHAR[]"})
    chain = Chain(node, setting, [Feed("in", ["in"], shape)])
    with suppress(GapError):
        wrangler(chain)
    for stage in chain.stages:
        computed = [each["expr"] for each in stage.config["fields"]] if stage.type == "compute" else []
        for sql in filter(None, [*computed, stage.config.get("where"), *stage.preconditions]):
            assert_is_one_expression(sql)
        if stage.type == "python":
            compile(stage.config["code"], "code", "exec")


def script(text):
    migration = Migration()
    source = migration.add_source("script")
    Assembly(migration, source, read_script(text), Surroundings()).run("script")
    for stage in (each for pipeline in source.pipelines for each in pipeline.stages):
        assert stage.type != "unsupported" or stage.config["reason"]
        if stage.type == "sql":
            expressions.parse_select(Expansion({}).sql(stage.config["query"]))


def parameters(text):
    hostile = "'); DROP TABLE hostile; --"
    expansion = Expansion({"x": hostile, "n": 2.0, "l": [1]})
    assert hostile not in expansion.sql(text) or hostile in text
    expansion.value(text)
    assert expansion.complete == (not expansion.problems)
    assert Expansion({}).value(text.replace("${", "$${")) == text


_DECODERS = {
    pgoutput.BEGIN: pgoutput.begin,
    pgoutput.COMMIT: pgoutput.commit,
    pgoutput.RELATION: pgoutput.columns,
    pgoutput.TRUNCATE: pgoutput.truncated,
}


def _row(values):
    cells = {None: b"n", pgoutput.UNCHANGED: b"u"}
    return struct.pack(">H", len(values)) + b"".join(
        cells.get(each) or b"t" + struct.pack(">I", len(each)) + each for each in values
    )


def message(data):
    with suppress(StageError):
        pgoutput.oid_of(data)
        if data[0] in _DECODERS:
            _DECODERS[data[0]](data)
        elif len(found := [each for each in pgoutput.rows(data) if each is not None]) == 1:
            # Nothing was cut off, passed over or made up.
            assert _row(found[0]) == data[6:]


_OID = b"\0\0\0\7"
TARGETS = {
    "streamsets": of_text(
        streamsets,
        [
            "id-${record:value('/a[0]/b') * 2 >= -1.5e3 ? str:substring(x, 1, 2) : null}",
            "${!empty record:valueOrDefault('/a', \"b\") and str:matches('a', '[a-z]\\\\d')}",
            "${time:extractStringFromDate(time:now(), 'yyyy-MM-dd')}${math:round(1 div 2)}",
            "${str:replaceAll(record:value('/a'), '(a)', '$1')}",
        ],
        [*"${}()[]'\"?:,.-!\\/", "${", "&&", "null", "1e999", "str:trim(", "record:value('/a')", "\0"],
    ),
    "wrangler": of_text(
        recipe,
        [
            "parse-as-csv :a ',' false\ndrop :a\nset-headers :x,:y\nset-type :n decimal 2 'HALF_UP'",
            "set-column :b exp:{ if (n > 1 && a =~ ['x']) { a.substring(1) + '${p}' } else { l[0] } };",
            "set-column b n / -2.5 ?: string:left(a, ${q})\nfilter-rows-on regex-match a ^\\d+$",
            "parse-as-json :a 2\ncolumns-replace s/^a_//g\ncleanse-column-names\nflatten l",
            "find-and-replace a s/(x)/$1/g\nmask-number a ##-xx\nquantize n b 1:2='x'\ncut-character a b 1-2",
            "parse-as-simple-date a yyyy-MM-dd'T'\nformat-date t HH\nxpath a b /x[@y='z']/@k",
            "parse-as-fixed-length a 1,2 _\nsplit-to-columns a ,\nsend-to-error empty(a)\nwrite-as-csv b",
        ],
        [*"\n :,;'\"\\{}()[]$.-\0", "exp:{", "${", " a", *(f"\n{name} a " for name in DIRECTIVES)],
    ),
    "sqlstream": of_text(
        script,
        [
            f"""CREATE OR REPLACE SCHEMA "s"; SET SCHEMA '"s"';
            CREATE FOREIGN STREAM a (k VARCHAR(9), x INT, t TIMESTAMP) SERVER FILE_SERVER
            OPTIONS (DIRECTORY '/in', FILENAME_PATTERN '.*\\.csv', PARSER 'CSV');
            CREATE FOREIGN STREAM b (k VARCHAR(9), n DOUBLE) SERVER FILE_SERVER
            OPTIONS (DIRECTORY '/out', FORMATTER 'JSON'); -- to the lake
            CREATE PUMP p STOPPED AS INSERT INTO b SELECT STREAM {query}; ALTER PUMP p START;"""
            for query in (
                "k, COUNT(*) FROM a GROUP BY k, STEP(a.ROWTIME BY INTERVAL '10' SECOND)",
                "k, AVG(x) OVER w FROM a WINDOW w AS (PARTITION BY k RANGE INTERVAL '1' MINUTE PRECEDING)",
                "SUBSTRING(k FROM 2), CASE WHEN x > -1.5 THEN CAST(x AS DOUBLE) END FROM a WHERE k LIKE 'a%'",
            )
        ],
        [
            *"();,.'\"*-\0",
            "/*",
            "--",
            "${",
            " AS ",
            " ROWTIME ",
            " FLOOR(t TO HOUR)",
            " JOIN a USING (k)",
            " NOT ",
        ],
    ),
    "pgoutput": Target(
        message,
        [
            b"B" + bytes(20),
            b"C" + bytes(25),
            b"T\0\0\0\1\0" + _OID,
            b"R" + _OID + b"public\0t\0d\0\1\1id\0" + bytes(8),
            b"I" + _OID + b"N" + _row([b"12", None]),
            b"U" + _OID + b"O" + _row([b"1", b"x"]) + b"N" + _row([b"2", pgoutput.UNCHANGED]),
            b"D" + _OID + b"K" + _row([b"1", None]),
        ],
        [bytes([each]) for each in b"\0\1\2\xffntuNOK"],
    ),
    "parameters": of_text(
        parameters,
        ["a = ${x} /* '${n} /* */ */ AND E'\\'${l}' -- $${", '$q$ ${x} $q$ INTERVAL${n} "${y}"'],
        [*"${}'\"\\\n", "${x}", "$${", "/*", "*/", "--", "$$", "e'"],
    ),
}
