"""What `verify` finds in a source at rest, in each pairing of databases."""

import pytest

from headrace.operations.verify import checksums
from tests.operations.verify.harness import findings, numbers
from tests.stages.mysql import samples as mysql_types
from tests.stages.postgres import samples as postgres_types

pytestmark = pytest.mark.server("verify")

PAIRINGS = [("postgres", "postgres"), ("mysql", "mysql"), ("postgres", "mysql"), ("mysql", "postgres")]
# It drops no row, but keeps the databases from being asked for checksums.
READING = "{type: filter, requiredFields: [id], config: {where: id IS NOT NULL}}"
# Nor does this, but only the engine can tell.
NARROW = "{type: filter, config: {where: hash(id) >= 0}}"
COLUMNS = (
    "a varchar(9), b varchar(9), x double precision, m decimal(9,2), big bigint, moment timestamp(6) NULL"
)
EDITS = {
    -5000: "a = 'one', b = 'uno'",
    -1: "a = NULL",
    0: "b = ''",
    1: "x = 0.30000000000000010",
    2: "m = -m",
    3: "big = 4294967296",
    4: "a = 'a,', b = 'b'",
    5: "a = 'UNO'",
    6: "a = 'uno '",
    7: "moment = '2026-01-01 00:00:00.000001'",
    8: "a = 'eight'",
    9: "a = 'nine'",
}


@pytest.mark.parametrize("pairing", PAIRINGS, ids="-".join)
def test_checksums_and_rows_both_see_each_small_difference(between, pairing):
    pair = between(*pairing)
    values = "'uno', 'one', 0.30000000000000004, 1.50, 1, '2026-01-01'"
    pair.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {COLUMNS});"
        f"INSERT INTO t SELECT (n - 1000) * 10, {values} FROM {numbers(pair.source, 2000)};"
        "UPDATE t SET a = '' WHERE id = -10; UPDATE t SET b = NULL WHERE id = 0;"
        "UPDATE t SET a = 'a', b = ',b' WHERE id = 40;"
        "UPDATE t SET a = 'nine' WHERE id = 80; UPDATE t SET a = 'eight' WHERE id = 90"
    )
    table = pair.wire().run().table()
    assert (table["verdict"], table["comparedBy"], table["rows"], table["rowsRead"]) == (
        "Equal",
        "Checksums",
        2000,
        0,
    )

    edits = {max(key * 10, -5000): edit for key, edit in EDITS.items()}
    pair.target.run(
        "".join(f"UPDATE t SET {edit} WHERE id = {key};" for key, edit in edits.items())
        + "UPDATE t SET id = 7001 WHERE id = 7000"
    )
    expected = {"missing": [7000], "extra": [7001], "different": list(edits)}
    table = pair.table()
    assert findings(table) == expected
    assert table["rowsRead"] < 40
    table = pair.wire("{tables: [{name: t}]}", READING).table()
    assert (findings(table), table["comparedBy"]) == (expected, "Rows")
    table = pair.wire("{tables: [{name: t}]}", NARROW).table()
    assert (findings(table), table["comparedBy"], table["rows"]) == (expected, "Checksums", 2000)


# In the source and in the target. Each pair is alone in its block.
LOOKALIKES = [
    ("a = NULL", "a = ''"),
    ("a = 'x', b = NULL", "a = NULL, b = 'x'"),
    ("a = 'x', b = ''", "a = '', b = 'x'"),
    ("a = 'x1,', b = 'y'", "a = 'x', b = '1,y'"),
    ("a = 'é'", "a = 'É'"),
    ("a = 'x'", "a = 'x '"),
    ("m = 1, n = NULL", "m = NULL, n = 1"),
    ("m = 1, n = 23", "m = 12, n = 3"),
    ("m = 0", "m = NULL"),
    ("raw = ''", "raw = NULL"),
    ("b = CONCAT(REPEAT('é', 2000), 'x')", "b = CONCAT(REPEAT('é', 2000), 'y')"),
]


@pytest.mark.parametrize("pairing", [*PAIRINGS[2:], ("mysql9", "postgres")], ids="-".join)
def test_blocks_of_rows_hide_no_difference(between, pairing, monkeypatch):
    pair, hashed_by_rows, add_up = between(*pairing), [], checksums.sums_in_database
    monkeypatch.setattr(checksums, "_BLOCK_KEYS", 128)
    monkeypatch.setattr(
        checksums,
        "sums_in_database",
        lambda *given: hashed_by_rows.append(add_up(*given)) or hashed_by_rows[-1],
    )
    raw, charset = ("bytea", "") if pairing[0] == "postgres" else ("blob", "CHARSET latin1")
    ids = [place * 200 - 2000 for place in range(len(LOOKALIKES))]
    pair.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, a varchar(9) {charset}, b text, m int, n int, raw {raw});"
        f"INSERT INTO t SELECT n - 2501, 'é', 'b', n, n, NULL FROM {numbers(pair.source, 5000)};"
        + ";".join(
            f"UPDATE t SET {own} WHERE id = {key}" for key, (own, _) in zip(ids, LOOKALIKES, strict=True)
        )
    )
    # An update moves a row in PostgreSQL.
    pair.wire().run().target.run("UPDATE t SET m = m WHERE id % 100 = 1")
    table = pair.table()
    assert (table["verdict"], table["rows"], table["rowsRead"], hashed_by_rows) == ("Equal", 5000, 0, [])

    pair.target.run(
        "".join(
            f"UPDATE t SET {other} WHERE id = {key};" for key, (_, other) in zip(ids, LOOKALIKES, strict=True)
        )
        + "UPDATE t SET m = 7003 - m WHERE id IN (1000, 1001); UPDATE t SET m = 0 WHERE id IN (1279, 1280);"
        "DELETE FROM t WHERE id IN (-2500, 2499); INSERT INTO t (id) VALUES (-2561), (2560)"
    )
    table = pair.table()
    different = [*ids, 1000, 1001, 1279, 1280]
    assert findings(table) == {"missing": [-2500, 2499], "extra": [-2561, 2560], "different": different}
    assert (table["rows"], table["rowsRead"] < 80) == (5000, True)
    assert sum(count for count, _ in hashed_by_rows[0].values()) < 2500


def test_blocks_count_a_repeated_row_and_leave_a_doubtful_one_to_the_engine(between, monkeypatch):
    pair = between("mysql", "postgres")
    monkeypatch.setattr(checksums, "_BLOCK_KEYS", 128)
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int unsigned);"
        f"INSERT INTO t SELECT n, n - 1 FROM {numbers(pair.source, 5000)}"
    )
    pair.target.run(
        "CREATE TABLE t (id int PRIMARY KEY, v bigint);"
        "INSERT INTO t SELECT n, n - 2 FROM generate_series(1, 4000) n"
    )
    pair.wire(
        "{tables: [{name: t}]}",
        "{type: filter, config: {where: id <= 4000}}",
        "{type: compute, config: {fields: [{name: v, expr: v - 1}]}}",
        more=["{name: errors, type: discard, inputs: ['*.errors']}"],
    )
    assert pair.found() == {"extra": [1]}
    pair.target.run("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (9, 7), (9, 7)")
    assert pair.found() == {"extra": [1, 9]}


@pytest.mark.parametrize("pairing", PAIRINGS[2:], ids="-".join)
def test_keys_of_any_collation_and_tables_without_one(between, pairing):
    pair = between(*pairing)
    uuid = "uuid" if pairing[0] == "postgres" or pair.source.server.is_mariadb else "char(36)"
    one, other = "ffffffff-0000-4000-8000-000000000001", "00000000-ffff-4000-8000-000000000002"
    pair.source.run(
        "CREATE TABLE words (word varchar(9), n int, v int, PRIMARY KEY (word, n));"
        "INSERT INTO words VALUES ('a', 1, 0), ('B', 1, 0), ('é', 1, 0), "
        "('Z''', 2, 0), ('_', 1, 0), ('😀', 1, 0);"
        f"CREATE TABLE ids (id {uuid} PRIMARY KEY, v int);"
        f"INSERT INTO ids VALUES ('{one}', 0), ('{other}', 0);"
        "CREATE TABLE bag (v int, w varchar(3));"
        "INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (2, NULL), (3, '')"
    )
    pair.wire("{tables: [{name: words}, {name: ids}, {name: bag}]}").run()
    assert [(each["verdict"], each["rowsRead"]) for each in pair.verify()["tables"]] == [("Equal", 0)] * 3

    pair.target.run(
        "UPDATE words SET word = 'b' WHERE word = 'B'; UPDATE words SET v = 1 WHERE word = 'é' OR n = 2;"
        f"UPDATE ids SET v = 1 WHERE id = '{one}';"
        "DELETE FROM bag WHERE v = 1; INSERT INTO bag VALUES (2, NULL), (2, NULL)"
    )
    assert list(map(findings, pair.verify()["tables"])) == [
        {"missing": [("B", 1)], "extra": [("b", 1)], "different": [("Z'", 2), ("é", 1)]},
        {"different": [one]},
        {"missing": 2, "extra": 2},
    ]


def test_hyphens_bytes_character_sets_and_words_for_null(between):
    pair = between("mysql", "postgres")
    pair.source.run(
        "CREATE TABLE t (code varchar(9) CHARSET latin1, raw binary(2), note varchar(9) CHARSET utf16, "
        "v int, PRIMARY KEY (code, raw));"
        "INSERT INTO t VALUES ('a-b', X'00ff', 'NULL', 1), ('ab', X'00ff', '-', 1), "
        "('a-é', X'0000', 'é', 1), ('a_b', X'0001', NULL, 1), ('-', X'0001', NULL, 1)"
    )
    assert (pair.wire().run().found(), pair.table()["rowsRead"]) == ({}, 0)
    pair.target.run(
        "UPDATE t SET note = NULL WHERE note IN ('NULL', '-');UPDATE t SET v = 2 WHERE code IN ('a_b', 'a-é')"
    )
    keys = [("a-b", "00ff"), ("a-é", "0000"), ("a_b", "0001"), ("ab", "00ff")]
    assert pair.found() == {"different": keys}


def _one_value_in_each_row(values):
    return [(place, type_, value) for place, type_ in enumerate(values) for value in values[type_]]


def _require_each_value_to_count(pair, cells):
    """Those that the target refuses are missing there. Any other is found once it is NULL."""
    more = ["{name: errors, type: discard, inputs: ['*.errors']}"]
    pair.wire(more=more).run()
    present = {key for (key,) in pair.target.rows("SELECT id FROM t")}
    refused = {"missing": sorted({*range(len(cells))} - present)} if len(present) < len(cells) else {}
    assert len(present) > len(cells) * 0.7
    assert pair.found() == refused
    assert pair.wire("{tables: [{name: t}]}", READING, more=more).found() == refused
    pair.target.run("UPDATE t SET " + ", ".join(f"c{place} = NULL" for place in {each[0] for each in cells}))
    assert pair.wire(more=more).table()["different"]["count"] == len(present)


@pytest.mark.parametrize("target", ["postgres", "mysql"])
def test_every_type_of_postgres(between, target):
    pair, values = between("postgres", target), postgres_types.VALUES
    cells = _one_value_in_each_row(values)
    columns = ", ".join(f"c{place} {type_}" for place, type_ in enumerate(values))
    with pair.source.connect() as connection:
        connection.execute(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
        for key, (place, type_, value) in enumerate(cells):
            connection.execute(f"INSERT INTO t (id, c{place}) VALUES ({key}, %s::text::{type_})", [value])
    _require_each_value_to_count(pair, cells)


@pytest.mark.parametrize("target", ["postgres", "mysql"])
def test_every_type_of_mysql(between, target):
    pair, values = between("mysql", target), mysql_types.VALUES
    cells = _one_value_in_each_row(values)
    columns = ", ".join(f"c{place} {type_}" for place, type_ in enumerate(values))
    pair.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {columns});"
        + ";".join(
            f"INSERT INTO t (id, c{each[0]}) VALUES ({key}, {each[2]})" for key, each in enumerate(cells)
        )
    )
    _require_each_value_to_count(pair, cells)


def test_no_hash_of_a_postgres_type_is_blind(pg):
    """Two values change places: between two columns of a row, and between two rows."""
    pairs = [
        *(("smallint", 0, None), ("integer", 1, 2), ("bigint", 1, 2**32), ("bigint", -1, 0)),
        *(
            ("boolean", "f", None),
            ("real", 0, None),
            ("float8", "NaN", "Infinity"),
            ("float8", 1, 1 + 2**-52),
        ),
        *(("numeric(9,4)", 1, -1), ("numeric(9,4)", 1, 10000), ("numeric(9,4)", 0, "NaN")),
        *(("numeric", "Infinity", "-Infinity"), ("text", "", None), ("int[]", "{}", "{NULL}")),
        ("timestamptz", "2000-01-01 00:00:00.000001", "2000-01-01 01:11:34.967296"),
        ("text COLLATE caseless", "a", "A"),
    ]
    columns = ", ".join(f"a{place} {each[0]}, b{place} {each[0]}" for place, each in enumerate(pairs))
    values = ", ".join("NULL" if value is None else f"'{value}'" for each in pairs for value in each[1:])
    for database in (pg.source, pg.target):
        database.run(
            "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
            f"CREATE TABLE t (id int PRIMARY KEY, {columns});"
            f"INSERT INTO t SELECT n, {values} FROM generate_series(0, 400000, 100) n"
        )
    changed = []
    for place in range(len(pairs)):
        other, one = place * 1000, place * 1000 + 500
        swap = f"UPDATE t SET a{place} = b{place}, b{place} = a{place} WHERE id ="
        pg.source.run(f"INSERT INTO t SELECT {one + 1}, {values}; {swap} {one}")
        pg.target.run(f"INSERT INTO t SELECT {one + 1}, {values}; {swap} {one + 1}; {swap} {other}")
        changed += [other, one, one + 1]
    table = pg.wire().table()
    assert (findings(table), table["comparedBy"]) == ({"different": changed}, "Checksums")


def test_a_row_too_long_for_mysql_to_hash_is_read(between):
    pair = between("mysql")
    table = "CREATE TABLE t (id int PRIMARY KEY, a longtext, b longtext)"
    for database, letter in ((pair.source, "b"), (pair.target, "c")):
        database.run(f"{table}; INSERT INTO t VALUES (1, REPEAT('a', 600000), REPEAT('{letter}', 600000))")
    assert pair.wire().found() == {"different": [1]}
    for database, letter in ((pair.source, "b"), (pair.target, "c")):
        database.run(f"ALTER TABLE t DROP a, MODIFY b longblob; UPDATE t SET b = REPEAT('{letter}', 600000)")
    assert pair.found() == {"different": [1]}


def test_a_null_that_moves_in_a_wide_table_is_seen(between):
    pair = between("mysql", "postgres")
    columns = ", ".join(f"c{place} int" for place in range(110))
    pair.source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t (id, c100) VALUES (1, 0)")
    table = pair.wire().run().table()
    assert (table["verdict"], table["rowsRead"]) == ("Equal", 0)
    pair.target.run("UPDATE t SET c101 = 0, c100 = NULL")
    assert pair.found() == {"different": [1]}


def test_a_table_that_someone_else_made_is_compared_by_value(pg):
    pg.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(5,1), r real, day date, u text, doc json, c text);"
        "INSERT INTO t SELECT n, 1.5, 0.1, '2026-01-01', 'A0EEBC999C0B4EF8BB6D6BB9BD380A11', "
        """'{"b":1.0,"a":[]}', 'x' FROM generate_series(1, 2) n"""
    )
    pg.target.run(
        'CREATE TABLE t ("ID" numeric PRIMARY KEY, n numeric(9,3), r float8, day timestamptz, '
        "u uuid, doc jsonb, c char(3), mine int DEFAULT 7)"
    )
    assert pg.wire().run().found() == {}
    pg.target.run("""UPDATE t SET doc = '{"b":"1","a":[]}' WHERE "ID" = 2""")
    assert pg.found() == {"different": [2]}


def test_a_column_that_cannot_be_compared_hides_no_other_difference(pg):
    pg.source.run("CREATE TABLE t (id int PRIMARY KEY, b text); INSERT INTO t VALUES (1, 'yes'), (2, 'no')")
    pg.target.run("CREATE TABLE t (id int PRIMARY KEY, b boolean)")
    table = pg.wire().run().table()
    assert table["verdict"] == "CannotJudge"
    assert "the values of 'b' cannot be compared" in table["reason"]
    pg.target.run("DELETE FROM t WHERE id = 2")
    assert pg.found() == {"missing": [2]}


def test_a_long_number_in_json_arrives_in_mysql_exactly_or_is_refused(between):
    pair = between("postgres", "mysql")
    documents = ['{"n": 12345678901234567890.123456789}', "[18446744073709551615, 0.30000000000000004]"]
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, doc jsonb)")
    pair.source.run(f"INSERT INTO t VALUES (1, '{documents[0]}'), (2, '{documents[1]}')")
    pair.wire(more=["{name: errors, type: discard, inputs: ['*.errors']}"]).run()
    assert pair.found() == ({} if pair.target.server.is_mariadb else {"missing": [1]})
    pair.wire(
        "{tables: [{name: t}]}", "{type: convert, config: {fields: [{name: doc, type: VARCHAR}]}}"
    ).run()
    assert [doc for (doc,) in pair.target.rows("SELECT doc FROM t ORDER BY id")] == documents


def test_a_missing_table_or_column_and_a_repeated_key(pg):
    pg.source.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, NULL), (2, 2)")
    table = pg.wire().table()
    assert (findings(table), table["reason"]) == ({"missing": [1, 2]}, "the target table does not exist")
    assert pg.target.rows("SELECT FROM pg_namespace WHERE nspname = '_headrace'") == []
    pg.target.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)")
    assert pg.found() == {"different": [2]}
    pg.target.run("ALTER TABLE t ADD v int; UPDATE t SET v = 2 WHERE id = 2; INSERT INTO t VALUES (1), (1)")
    assert pg.found() == {"extra": [1]}
