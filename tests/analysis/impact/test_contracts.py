"""A reader relies on how a dataset is stored and on the shape of its columns, and not only on their names."""

import pytest

from tests.analysis.impact.builders import (
    columns,
    compute,
    convert,
    findings,
    job,
    manifest,
    mask,
    read,
    rename,
    stage,
    verdicts,
    where,
    write,
)

TYPES = columns(
    id="BIGINT", country="VARCHAR", ts="TIMESTAMP", tags="VARCHAR[]", who="STRUCT(email VARCHAR, age INT)"
)
REFORMAT = {"a:reformat:lake/orders": ["b"]}
CSV, BARE = {"format": "csv"}, {"format": "csv", "header": False}
AS_TEXT = {"columnTypes": columns(country="VARCHAR")}
IN_ORDER = {"header": False, "columns": columns(id="BIGINT", country="VARCHAR")}


def a(*stages, types=TYPES, **options):
    return job("a", read("raw", columns=types), *stages, write("orders", **options))


def b(*stages, path="orders", optional=(), **options):
    return job("b", read(path, **options), *stages, write("report", mode="Replace"), optionalFields=optional)


def keep(*names):
    return stage("select", keep=list(names))


def result(expression):
    return stage("aggregate", fields=[{"name": "result", "expr": expression}])


def query(text):
    return stage("sql", query=text)


def by(*fields):
    return {"partitionBy": list(fields)}


@pytest.mark.parametrize(
    ("old", "new", "reader", "breaks"),
    [
        ({}, by("country"), {"path": "orders/*.parquet"}, True),
        ({}, by("country"), {"path": "orders/**/*.parquet"}, False),
        ({}, by("country"), {}, False),
        (by("country"), {}, {"path": "orders/*/*"}, True),
        (by("country"), by("id"), {"path": "orders/*/*"}, False),
        (by("country"), by("country", "id"), {"path": "orders/country=DE"}, False),
        (by("country"), by("id", "country"), {"path": "orders/country=DE"}, True),
        (by("country"), by("id"), {"match": "country=DE"}, True),
        (by("country"), by("id", "country"), {"match": "country=DE"}, False),
        (CSV, BARE, {}, True),
        (BARE, CSV, {"header": False}, True),
        (CSV, CSV | {"delimiter": ";"}, {}, False),
        (CSV, CSV | {"delimiter": ";"}, {"delimiter": ","}, True),
        (CSV, CSV | {"delimiter": "~"}, {}, True),
        (CSV, CSV | {"byteOrderMark": True}, {}, False),
        (CSV, CSV | {"byteOrderMark": True}, {"encoding": "latin-1"}, True),
        (CSV, CSV | {"compression": "gzip"}, {}, False),
        (CSV, CSV | {"compression": "gzip"}, {"match": r"\.csv$"}, True),
        ({}, {"compression": "zstd"}, {"path": "orders/*.parquet"}, False),
        ({}, CSV, AS_TEXT, False),
        ({}, CSV, AS_TEXT | {"format": "parquet"}, True),
        ({}, CSV, AS_TEXT | {"quote": ""}, True),
        ({"format": "json"}, {"format": "jsonl"}, {"format": "json"}, False),
        ({"format": "jsonl"}, {"format": "json"}, {"format": "jsonl"}, True),
    ],
)
def test_a_layout_is_breaking_only_if_the_reader_cannot_follow(old, new, reader, breaks):
    assert verdicts([a(**old), b(**reader)], [a(**new), b(**reader)]) == (REFORMAT if breaks else {})


def test_plain_text_suits_neither_a_reader_of_columns_nor_a_writer_of_several():
    assert verdicts([a(), b()], [a(format="text"), b()]) == REFORMAT | {"ColumnRefused": ["a"]}


def test_a_second_writer_does_not_hide_the_loss_of_the_first():
    rest = [job("other", read("more"), write("orders")), b(path="orders/*.parquet")]
    assert verdicts([a(), *rest], [a(**CSV), *rest]) == REFORMAT


def test_a_reader_that_changes_alone_is_warned():
    assert verdicts([a(**CSV), b()], [a(**CSV), b(delimiter=";")]) == {"LayoutMismatch": ["b"]}


def test_the_format_of_messages_is_a_layout():
    broker = [manifest("Connection", "k", {"type": "kafka", "config": {"brokers": ["localhost:9092"]}})]
    reader = job("b", stage("kafka.read", connection="k", topic="t"), write("report"))
    old, new = (
        job("a", read("raw"), stage("kafka.write", connection="k", topic="t", format=each))
        for each in ("json", "text")
    )
    assert verdicts([broker, old, reader], [broker, new, reader]) == {"a:reformat:localhost:9092/t": ["b"]}


@pytest.mark.parametrize(
    ("after", "reader", "found"),
    [
        ([keep("country", "id")], IN_ORDER, REFORMAT),
        ([keep("id", "country"), compute(more="1")], IN_ORDER, REFORMAT),
        ([keep("id", "country"), compute(more="1")], {"header": False}, {}),
        ([keep("id", "country"), compute(country="upper(country)")], IN_ORDER, {}),
        ([stage("select", drop=["ts", "tags", "who"])], IN_ORDER, {}),
        ([keep("id", "country"), stage("Script")], {"header": False}, {"UnknownLayout": ["b"]}),
    ],
)
def test_a_reader_that_goes_by_position_needs_the_order(after, reader, found):
    assert (
        verdicts([a(keep("id", "country"), **BARE), b(**reader)], [a(*after, **BARE), b(**reader)]) == found
    )


JOINED = compute(tags="array_to_string(tags, ',')")
RESHAPED = compute(who="struct_pack(mail := who.email, age := who.age)")
EXPLODE, HIDE = stage("explode", field="tags"), mask("who", "Hidden", paths=["email"])
AS_JSON = {"columnTypes": columns(who="JSON")}
PARSE = stage("parse", field="country", format="csv", columns=columns(x="VARCHAR"))
LOOK_UP = stage("lookup", records=[{"k": 1, "v": 2}], keys=[{"field": "id", "column": "k"}])


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("change", "reader", "name"),
    [
        (stage("select", drop=["ts"]), b(eventTime={"field": "ts"}), "a:drop:ts"),
        (stage("select", drop=["id"]), b(eventTime={"expr": "epoch_ms(id)"}), "a:drop:id"),
        (stage("select", drop=["id"]), b(partitionedBy=["id"]), "a:drop:id"),
        (compute(ts="epoch(ts)"), b(eventTime={"field": "ts"}), "a:retype:ts"),
        (mask("ts"), b(eventTime={"field": "ts"}), "a:retype:ts"),
        (convert(ts="VARCHAR"), b(eventTime={"field": "ts"}), None),
        (compute(ts="strftime(ts, '%d/%m')"), b(eventTime={"field": "ts"}), "UnknownType"),
        (JOINED, b(EXPLODE), "a:retype:tags"),
        (compute(tags="list_sort(tags)"), b(EXPLODE), None),
        (RESHAPED, b(HIDE), "a:retype:who"),
        (RESHAPED, b(HIDE, **AS_JSON), "a:retype:who"),
        (RESHAPED, b(where("who ->> 'email' IS NOT NULL"), **AS_JSON), "a:retype:who"),
        (RESHAPED, b(columnTypes=columns(who="STRUCT(email VARCHAR)")), "a:retype:who"),
        (RESHAPED, b(mask("who", "Number", paths=["age"])), None),
        (RESHAPED, b(stage("flatten", fields=["who"])), "a:retype:who"),
        (compute(who="struct_insert(who, more := 1)"), b(stage("flatten", fields=["who"])), None),
        (compute(who="json_object('mail', who.email)"), b(HIDE), "UnknownType"),
        (compute(country="length(country)"), b(PARSE), "a:retype:country"),
        (compute(id="to_timestamp(id)::DATE"), b(LOOK_UP), "a:retype:id"),
        (mask("id"), b(LOOK_UP), "a:retype:id"),
        (mask("country", "Hidden"), b(stage("dedupe", keys=["country"])), "a:retype:country"),
        (convert(id="VARCHAR"), b(LOOK_UP, columnTypes=columns(id="VARCHAR")), None),
        (compute(tags="[1]"), b(EXPLODE), "UnknownType"),
        (RESHAPED, b(query("SELECT who.email FROM s0")), "a:retype:who"),
        (convert(id="VARCHAR"), b(query("SELECT rank() OVER (ORDER BY id) AS n FROM s0")), "a:retype:id"),
        (convert(id="VARCHAR"), b(result("arg_max(country, id)")), "a:retype:id"),
        (convert(id="DOUBLE"), b(result("arg_max(country, id)")), None),
    ],
)
def test_what_an_operation_needs_of_a_column_is_a_use(change, reader, name, format_):
    found = verdicts([a(format=format_), reader], [a(change, format=format_), reader])
    assert found == ({name: ["b"]} if name else {})


@pytest.mark.parametrize("types", [TYPES, None], ids=["declared", "inferred"])
@pytest.mark.parametrize(
    ("new", "use", "declared", "inferred"),
    [
        (by("id"), result("max(id)"), "a:retype:id", "UnknownType"),
        (by("id"), result("sum(id)"), "a:retype:id", "a:retype:id"),
        (by("id"), convert(id="BIGINT"), None, None),
        (by("country"), where("country = 'DE'"), None, None),
        (CSV, EXPLODE, "a:retype:tags", "a:retype:tags"),
        (CSV, result("sum(id)"), None, None),
        (CSV, where("country = 'DE'"), "UnknownType", None),
        ({"format": "jsonl"}, EXPLODE, None, None),
        ({"format": "jsonl"}, where("year(ts) > 2020"), "a:retype:ts", "a:retype:ts"),
    ],
)
def test_a_layout_decides_which_types_come_back(new, use, declared, inferred, types):
    name = declared if types else inferred
    reader = b(use, keep("tags")) if use is EXPLODE else b(use)
    assert verdicts([a(types=types), reader], [a(types=types, **new), reader]) == (
        {name: ["b"]} if name else {}
    )


@pytest.mark.parametrize(
    ("format_", "reader", "breaks"),
    [
        ("jsonl", {}, True),
        ("jsonl", {"read": "All"}, True),
        ("jsonl", {"columnTypes": columns(id="VARCHAR")}, False),
        ("csv", {}, True),
        ("parquet", {}, False),
    ],
)
def test_a_reader_of_text_keeps_the_type_that_it_inferred(format_, reader, breaks):
    found = verdicts([a(format=format_), b(**reader)], [a(mask("id"), format=format_), b(**reader)])
    assert found == ({"a:retype:id": ["b"]} if breaks else {})


def test_types_that_lineage_cannot_follow_into_csv_are_unknown():
    by_position, unknown = b(header=False, columns=columns(x="BIGINT")), {"UnknownLayout": ["b"]}
    old, new = a(keep("id"), **BARE), a(keep("id"), mask("id"), **BARE)
    assert verdicts([old, by_position], [new, by_position]) == unknown
    assert verdicts([a(), b(inferTypes=False)], [a(**CSV), b(inferTypes=False)]) == unknown


def test_a_table_that_loses_its_own_folder_is_lost_to_its_reader():
    def writer(**options):
        return job("a", stage("ReadTables", host="shop", tables=["t"]), write("orders", **options))

    reader = b(path="orders/t")
    assert verdicts([writer(perTable=True), reader], [writer(), reader]) == REFORMAT
    assert verdicts([writer(), b()], [writer(perTable=True), b()]) == {}


def test_join_keys_must_still_match_each_other():
    sides = [{"name": "s0", "keys": ["id"]}, {"name": "s1", "keys": ["id"]}]
    other = read("other", columns=columns(id="BIGINT")) | {"inputs": []}
    reader = b(other, stage("join", inputs=sides) | {"inputs": ["s0", "s1"]}, read="All")
    old = [a(mode="Replace"), reader]
    assert verdicts(old, [a(compute(id="id > 0"), mode="Replace"), reader]) == {"a:retype:id": ["b"]}
    assert verdicts(old, [a(convert(id="DOUBLE"), mode="Replace"), reader]) == {}


@pytest.mark.parametrize(("mode", "again"), [("Append", "All"), ("Append", "New"), ("Replace", "All")])
@pytest.mark.parametrize(
    ("stages", "options", "old", "new", "name"),
    [
        ([rename("id", "key")], CSV, {"use": "sum(id)"}, {"use": "sum(key)"}, "a:drop:id"),
        ([convert(id="VARCHAR")], {}, {"use": "sum(id)"}, {"use": "max(upper(id))"}, "a:retype:id"),
        ([], BARE, {}, {"header": False}, "a:reformat:lake/orders"),
        (
            [],
            {"format": "avro"},
            {"path": "orders/*.csv"},
            {"path": "orders/*.avro"},
            "a:reformat:lake/orders",
        ),
    ],
)
def test_to_change_both_is_breaking_where_earlier_files_are_read_again(
    stages, options, old, new, name, mode, again
):
    def reader(use="count(*)", **more):
        return b(result(use), read=again, **more)

    before, after = a(mode=mode, **CSV if options else {}), a(*stages, mode=mode, **options)
    found = findings([before, reader(**old)], [after, reader(**new)])
    expected = [("EarlierData", name, {"a", "b"})] if (mode, again) == ("Append", "All") else []
    assert [(each.code, each.name, each.held_back) for each in found] == expected


def test_a_reader_may_take_both_names_and_a_new_column_only_warns():
    before = [a(), b(result("sum(id)"), read="All")]
    both = b(result("sum(coalesce(key, id))"), read="All", optional=["key", "id"])
    assert verdicts(before, [a(rename("id", "key")), both]) == {}
    assert verdicts(before, [a(compute(tax="1")), b(result("sum(tax)"), read="All")]) == {"LateColumn": ["b"]}


def test_earlier_files_still_hold_what_the_writer_now_drops():
    drop = stage("select", drop=["country"])
    assert verdicts([a(), b(mask("country"), read="All")], [a(drop), b(read="All")]) == {
        "b:unmask:country": ["b"]
    }


def test_a_destination_that_says_nothing_may_use_any_column():
    reader = job("b", read("orders"), stage("Sink"))
    assert verdicts([a(), reader], [a(stage("select", drop=["id"])), reader]) == {"UnknownUse": ["b"]}


@pytest.mark.parametrize("use", ["array_to_string(tags, '+')", "len(tags)", "tags[1]"])
def test_text_does_not_take_the_place_of_a_list(use):
    reader, joined = b(compute(x=use)), compute(tags="array_to_string(tags, ',')")
    assert verdicts([a(), reader], [a(joined), reader]) == {"a:retype:tags": ["b"]}


def test_files_that_are_no_longer_replaced_would_be_read_twice():
    def moved_to(path, mode):
        return job("a", read("raw", read="All" if mode == "Replace" else "New"), write(path, mode=mode))

    def verdict(mode, path="orders"):
        return verdicts(
            [moved_to("orders", mode), b(read="All")], [moved_to("orders/v2", mode), b(path=path, read="All")]
        )

    assert list(verdict("Replace").values()) == [["b"]]
    assert not verdict("Replace", "orders/v2")
    assert not verdict("Append")


def test_a_lookup_in_listed_rows_adds_only_their_columns():
    lookup = stage("lookup", records=[{"country": "DE", "region": "EU"}], keys=[{"field": "country"}])
    reader = b(keep("id", "region"))
    assert not verdicts([a(lookup), reader], [a(lookup, compute(x="1")), reader])
    assert verdicts([a(lookup), reader], [a(keep("country"), lookup), reader]) == {"a:drop:id": ["b"]}


@pytest.mark.parametrize(
    ("use", "breaks"),
    [
        ("country ->> 'code'", True),
        ("country IN ('DE', 'FR')", True),
        ("lower(country) = 'de'", True),
        ("country LIKE 'D%'", True),
        ("CAST(country AS INTEGER)", True),
        ("country IS NULL OR country <> ''", False),
        ("length(country) + 1 > 2", False),
        ("upper(country) || '!'", False),
    ],
)
@pytest.mark.parametrize("types", [TYPES, None])
def test_a_new_mask_breaks_an_expression_that_looks_into_the_text(use, breaks, types):
    reader = b(compute(x=use))
    found = verdicts([a(types=types), reader], [a(mask("country"), types=types), reader])
    assert found == ({"a:retype:country": ["b"]} if breaks else {})


@pytest.mark.parametrize("method", ["Hidden", "SetNull"])
def test_a_constant_mask_can_be_carried_on_but_not_grouped_by(method):
    def verdict(*stages):
        return verdicts([a(), b(*stages)], [a(mask("country", method)), b(*stages)])

    counted = stage("aggregate", groupBy=["country"], fields=[{"name": "n", "expr": "count(*)"}])
    assert verdict(counted) == verdict(where("country IS NOT NULL")) == {"a:retype:country": ["b"]}
    assert not verdict(keep("id", "country"), mask("country"))


def test_a_line_of_text_is_the_only_field_of_its_writer():
    reader = b(compute(x="text ->> 'code'"), format="text")
    before, after = (a(*more, keep("country"), format="text") for more in ([], [mask("country")]))
    assert verdicts([before, reader], [after, reader]) == {"a:retype:text": ["b"]}


@pytest.mark.parametrize("types", [TYPES, None])
def test_items_do_not_take_the_place_of_their_list(types):
    reader, exploded = b(columns=columns(tags="VARCHAR[]")), stage("explode", field="tags")
    found = verdicts([a(types=types), reader], [a(exploded, types=types), reader])
    assert found == {"a:retype:tags": ["b"]}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("[id]", {"a:retype:id": ["b"]}), ("{n: id}", {"UnknownType": ["b"]}), ("id + 1", {})],
)
def test_a_formula_may_change_the_kind_of_a_column_of_unknown_type(formula, expected):
    reader = b(where("id BETWEEN 1 AND 9"))
    assert verdicts([a(types=None), reader], [a(compute(id=formula), types=None), reader]) == expected


@pytest.mark.parametrize(
    "maker",
    [
        rename("id", "who_age"),
        stage("flatten", fields=["who"]),
        stage("lookup", records=[{"id": 1, "who_age": 2}], keys=[{"field": "id"}]),
    ],
)
@pytest.mark.parametrize("types", [TYPES, None])
def test_a_new_column_must_not_have_a_name_that_a_reader_gives(maker, types):
    before = [a(types=types), b(maker)]
    assert verdicts(before, [a(compute(who_age="1"), types=types), b(maker)]) == {"a:add:who_age": ["b"]}
    assert not verdicts(before, [a(compute(age="1"), types=types), b(maker)])


def test_only_an_edit_up_to_a_flatten_puts_its_columns_in_doubt():
    def verdict(*stages):
        reader = b(keep("who_age"))
        return verdicts([a(stage("flatten"), types=None), reader], [a(*stages, types=None), reader])

    assert not verdict(stage("flatten"), compute(x="1"))
    assert verdict(stage("flatten"), keep("id")) == {"a:drop:who_age": ["b"]}
    assert verdict(stage("flatten", depth=1)) == {"UnknownColumns": ["b"]}


def test_a_boolean_that_is_written_out_is_no_number():
    reader = b(columnTypes=columns(id="DOUBLE"))
    found = verdicts([a(format="jsonl"), reader], [a(compute(id="id > 9"), format="jsonl"), reader])
    assert found == {"a:retype:id": ["b"]}


ADDED, UNKNOWN = {"a:add:net": ["b"]}, {"UnknownType": ["b"]}
MEMBER, HIDE_AGE = where("who.email = 'x'"), mask("who", "Number", paths=["age"])
FLATTEN, JSON = stage("flatten"), {"format": "jsonl"}
PRICE = compute(price="CAST(id AS DECIMAL(10,2))")
SPELT = compute(ts="strftime(ts, '%d/%m/%Y')")


def undeclared(*stages, **options):
    return job("a", read("raw"), *stages, write("orders", **options))


@pytest.mark.parametrize(
    ("old", "new", "reader", "expected"),
    [
        (a(), a(compute(net="0")), b(query("SELECT *, id * 2 AS net FROM s0")), ADDED),
        (a(), a(compute(net="0")), b(query("SELECT id * 2 AS net FROM s0 WHERE net > 1")), ADDED),
        (a(), a(compute(net="0")), b(query("SELECT id * 2 AS net FROM s0 ORDER BY net")), {}),
        (a(), a(compute(net="0")), b(rename("id", "net")), ADDED),
        (undeclared(), undeclared(FLATTEN), b(MEMBER), {"a:retype:who": ["b"]}),
        (undeclared(), undeclared(FLATTEN), b(result("sum(id)")), {}),
        (undeclared(), undeclared(HIDE_AGE), b(MEMBER), {"a:retype:who": ["b"]}),
        (undeclared(**JSON), undeclared(HIDE_AGE, **JSON), b(MEMBER), {}),
        (a(), a(HIDE_AGE), b(stage("flatten", fields=["who"])), {"a:retype:who": ["b"]}),
        (a(), a(HIDE_AGE), b(FLATTEN), {"UnknownUse": ["b"]}),
        (a(), a(HIDE_AGE), b(keep("who")), {}),
        (a(), a(compute(country="NULL::TEXT")), b(where("country > ''")), {"a:retype:country": ["b"]}),
        (a(), a(mask("id", "SetNull")), b(keep("id") | {"requiredFields": ["id"]}), {"a:retype:id": ["b"]}),
        (a(), a(compute(ts="ts::DATE")), b(where("hour(ts) > 8")), {"a:retype:ts": ["b"]}),
        (a(), a(compute(ts="ts::DATE")), b(where("year(ts) > 8")), {}),
        (a(), a(SPELT), b(compute(day="ts::DATE")), UNKNOWN),
        (a(**JSON), a(SPELT, **JSON), b(columnTypes=columns(ts="TIMESTAMP")), UNKNOWN),
        (a(PRICE), a(PRICE, compute(price="price * 1.19")), b(convert(price="DECIMAL(10,2)")), UNKNOWN),
        (a(PRICE), a(PRICE, compute(price="price * 2")), b(convert(price="DECIMAL(18,2)")), {}),
        (a(), a(keep("country")), b(stage("dedupe")), {"UnknownUse": ["b"]}),
    ],
)
def test_a_column_that_keeps_its_name_may_still_fail_its_reader(old, new, reader, expected):
    assert verdicts([old, reader], [new, reader]) == expected


@pytest.mark.parametrize(
    ("stages", "options", "table", "expected"),
    [
        ([keep("id")], {}, {"excludeColumns": ["country"]}, {"a:drop:country": ["b"]}),
        ([convert(id="VARCHAR")], {}, {"where": "id > 0"}, UNKNOWN),
        ([convert(id="HUGEINT")], {}, {"where": "id > 0"}, {}),
        ([], {"sdcColumns": False}, {"replicationKey": "_sdc_batched_at"}, {"a:drop:_sdc_batched_at": ["b"]}),
    ],
)
def test_the_options_of_a_table_depend_on_its_columns(stages, options, table, expected):
    database = {"type": "postgres", "config": {"host": "db", "database": "shop", "user": "u"}}
    source = stage("postgres.read", connection="db", tables=[{"name": "public.t", **table}])
    rest = [[manifest("Connection", "db", database)], job("b", source, write("report"))]

    def writer(*stages, **options):
        given = {"connection": "db", "schema": "public", "table": "t", "sdcColumns": True} | options
        return job("a", read("raw", columns=TYPES), *stages, stage("postgres.write", **given))

    assert verdicts([writer(), *rest], [writer(*stages, **options), *rest]) == expected


@pytest.mark.parametrize(
    ("edit", "is_known"),
    [(compute(id="id > 9"), False), (mask("id"), False), (compute(id="upper(id)"), True)],
)
def test_a_reader_may_have_inferred_another_type_for_an_undeclared_column(edit, is_known):
    before, after = (a(*stages, types=None, format="jsonl") for stages in ([], [edit]))
    assert verdicts([before, b()], [after, b()]) == ({} if is_known else {"UnknownType": ["b"]})


def test_json_in_xml_is_not_the_list_that_it_was():
    reader = b(columns=columns(tags="VARCHAR[]"))
    found = verdicts([a(format="xml"), reader], [a(convert(tags="JSON"), format="xml"), reader])
    assert found == {"UnknownType": ["b"]}


NET, DOUBT = compute(net="0"), {"UnknownUse": ["b"]}
PAIR, HALF = "{'x': id, 'y': ts}", "{'x': id}"


@pytest.mark.parametrize(
    ("edit", "text", "expected"),
    [
        (NET, "SELECT id FROM s0 NATURAL JOIN (SELECT 1 AS id, 1 AS net)", DOUBT),
        (NET, "SELECT * FROM s0 UNION ALL SELECT 1, 2, 3, 4, 5", DOUBT),
        (NET, "SELECT net FROM s0 JOIN (VALUES (1, 2)) v(k, net) ON k = id", DOUBT),
        (NET, "SELECT * FROM s0 WHERE id > 0 UNION ALL SELECT * FROM s0 WHERE id < 0", {}),
        (NET, "SELECT vat FROM s0 JOIN (VALUES (1, 2)) v(k, vat) ON k = id", {}),
        (keep("id"), "SELECT DISTINCT * FROM s0", DOUBT),
        (keep("id"), "SELECT DISTINCT id FROM s0", {}),
        (keep("country", "id", "ts", "tags", "who"), "SELECT sum(#1) AS total FROM s0", DOUBT),
        (where("id > 0"), "SELECT sum(#1) AS total FROM s0", {}),
    ],
)
def test_a_query_may_depend_on_columns_that_it_does_not_name(edit, text, expected):
    assert verdicts([a(), b(query(text))], [a(edit), b(query(text))]) == expected


@pytest.mark.parametrize(
    ("joining", "expected"),
    [
        (query("SELECT net FROM s0 JOIN s1 USING (id)"), ADDED),
        (query("SELECT s1.net FROM s0 JOIN s1 USING (id)"), {}),
        (query("SELECT * FROM s0 UNION ALL SELECT * FROM s1"), DOUBT),
        (query("SELECT * FROM s0 UNION ALL BY NAME SELECT * FROM s1"), {}),
        (stage("join", inputs=[{"name": x, "keys": ["id"]} for x in ("s0", "s1")]), ADDED),
        (stage("join", inputs=[{"name": x, "keys": ["id"]} for x in ("s1", "s0")]), {}),
    ],
)
@pytest.mark.parametrize("types", [columns(id="BIGINT", net="BIGINT"), None])
def test_a_new_column_must_not_be_taken_for_that_of_another_input(joining, expected, types):
    other = read("prices", columns=types) | {"inputs": []}
    reader = b(other, joining | {"inputs": ["s0", "s1"]}, where("net > 0"))
    assert verdicts([a(), reader], [a(NET), reader]) == expected
    assert "a:add:vat" not in verdicts([a(), reader], [a(compute(vat="0")), reader])


@pytest.mark.parametrize(
    ("form", "use"),
    [
        ("to_json({})", "p ->> '{}' IS NULL"),
        ("{}", "p['{}'] IS NULL"),
        ("[{}]", "len(list_filter(p, lambda each: each.{} IS NULL)) > 0"),
    ],
)
def test_a_member_that_a_formula_names_is_followed_without_its_type(form, use):
    old, new = (undeclared(compute(p=form.format(each))) for each in (PAIR, HALF))
    lost, kept = (b(where(use.format(each))) for each in "yx")
    assert verdicts([old, lost], [new, lost]) == {"a:retype:p": ["b"]}
    assert "a:retype:p" not in verdicts([old, kept], [new, kept])


@pytest.mark.parametrize("types", [TYPES, None])
@pytest.mark.parametrize("name", ["hr_source", "hr_run"])
def test_written_metadata_is_a_column_to_a_reader(types, name):
    old, new, reader = a(types=types, includeMetadata=[f"_{name}"]), a(types=types), b(keep(name))
    assert verdicts([old, reader], [new, reader]) == {f"a:drop:{name}": ["b"]}
    assert not verdicts([old, b(keep("id"))], [new, b(keep("id"))])


def test_escaped_formulas_are_other_values():
    assert verdicts([a(**CSV), b()], [a(**CSV, escapeFormulas=True), b()]) == {"UnknownLayout": ["b"]}


def severities(before, after):
    return {(each.severity, each.code) for each in findings(before, after)}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({}, {("Unknown", "UnknownUse")}),
        ({"columns": columns(id="BIGINT", net="BIGINT")}, {("Breaking", "ColumnClash")}),
        ({"columns": columns(id="BIGINT", other="BIGINT")}, set()),
    ],
)
def test_a_new_column_may_clash_with_any_that_a_join_or_a_lookup_adds(declared, expected):
    sides = [{"name": each, "keys": ["id"]} for each in ("s0", "s1")]
    joining = [
        read("other", **declared) | {"inputs": []},
        stage("join", inputs=sides) | {"inputs": ["s0", "s1"]},
    ]
    looking_up = [stage("lookup", file=read("other", **declared)["config"], keys=[{"field": "id"}])]
    for stages in (joining, looking_up):
        assert severities([a(), b(*stages)], [a(compute(net="1")), b(*stages)]) == expected


def test_a_reader_of_everything_may_infer_two_types_from_two_formats():
    again, once = b(read="All"), b(read="New")
    assert ("Unknown", "UnknownLayout") in severities([a(**CSV), again], [a(), again])
    assert ("Unknown", "UnknownLayout") not in severities([a(**CSV), once], [a(), once])


RETYPED = {"a:retype:result": ["b"]}


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("use", "expected"),
    [(result("max(result)"), RETYPED), (where("result > 5"), RETYPED), (convert(result="DOUBLE"), RETYPED)],
)
def test_a_sum_of_unknown_type_that_becomes_a_list_is_retyped(format_, use, expected):
    old, new = (
        job("a", read("raw", read="All"), result(each), write("orders", format_, mode="Replace"))
        for each in ("sum(x)", "list(x)")
    )
    reader = b(use, read="All")
    assert verdicts([old, reader], [new, reader]) == expected


def joining(*stages, first=(), other=None, order=1, **options):
    """Writes the join of `raw`, after the stages `first`, with `other`."""
    left, right = f"s{len(first)}", f"s{len(first) + 1}"
    sides = [{"name": each, "keys": ["id"]} for each in (left, right)][::order]
    join = stage("join", inputs=sides, **options) | {"inputs": [left, right]}
    return read("raw"), *first, read("other", columns=other) | {"inputs": []}, join, *stages


def test_a_column_that_takes_the_name_of_another_may_have_any_type():
    def writer(one, other):
        fields = [{"name": "x", "input": "s0", "field": one}, {"name": "y", "input": "s1", "field": other}]
        return job("a", *joining(fields=fields), write("orders"))

    def swapping(*pairs):
        return undeclared(stage("select", rename=[{"from": old, "to": new} for old, new in pairs]))

    edits = [(writer("p", "q"), writer("q", "p")), (swapping("px", "qy"), swapping("qx", "py"))]
    for old, new in edits:
        assert verdicts([old, b(result("sum(x)"))], [new, b(result("sum(x)"))]) == {"UnknownType": ["b"]}
        assert verdicts([old, b(keep("x"))], [new, b(keep("x"))]) == {}


def test_the_first_input_of_a_join_decides_the_type_of_a_name_that_both_have():
    options = {"first": [convert(x="BIGINT")], "other": columns(id="BIGINT", x="VARCHAR")}
    old, new = (job("a", *joining(order=each, **options), write("orders")) for each in (1, -1))
    assert verdicts([old, b(result("sum(x)"))], [new, b(result("sum(x)"))]) == {"a:retype:x": ["b"]}


@pytest.mark.parametrize("losing", [stage("select", drop=["qty"]), keep("id"), rename("qty", "n")])
def test_a_column_that_one_input_of_a_join_loses_need_not_come_from_the_other(losing):
    old, new = (job("a", *joining(first=[each]), write("orders")) for each in (where("true"), losing))
    reader = b(where("qty > 1"))
    assert verdicts([old, reader], [new, reader]) == {"UnknownColumns": ["b"]}


def test_a_new_column_cannot_clash_with_one_that_a_joining_job_leaves_out():
    def reader(*kept):
        _, *rest = joining(keep(*kept))
        return b(*rest)

    new = a(compute(net="1"))
    assert verdicts([a(), reader("id")], [new, reader("id")]) == {}
    assert verdicts([a(), reader("net")], [new, reader("net")]) == {"a:add:net": ["b"]}


def test_no_type_is_inferred_yet_for_a_new_column():
    old, new = (job("a", read("raw"), *x, write("orders", "jsonl")) for x in ([], [compute(up="upper(x)")]))
    assert verdicts([old, b()], [new, b()]) == verdicts([new, b()], [old, b()]) == {}


@pytest.mark.parametrize(
    ("use", "breaks"),
    [
        (stage("dedupe", keys=["country"]), True),
        (stage("aggregate", groupBy=["country"], fields=[{"name": "n", "expr": "count(*)"}]), True),
        (where("country = 'DE'"), False),
    ],
)
@pytest.mark.parametrize("types", [TYPES, None])
def test_a_constant_is_no_key(use, breaks, types):
    old, one, other = (a(*x, types=types) for x in ([], [compute(country="'DE'")], [compute(country="'FR'")]))
    assert ("a:retype:country" in verdicts([old, b(use)], [one, b(use)])) == breaks
    assert verdicts([one, b(use)], [other, b(use)]) == {}


@pytest.mark.parametrize(
    ("format_", "change", "refused"),
    [
        ("text", compute(net="1"), "net"),
        ("text", rename("id", "key"), None),
        ("text", compute(id="id + 1"), None),
        ("avro", compute(**{"unit price": "1"}), "unit%20price"),
        ("avro", compute(unit_price="1"), None),
    ],
)
@pytest.mark.parametrize("types", [columns(id="BIGINT"), None])
def test_a_destination_may_refuse_a_new_column(format_, change, refused, types):
    reader = job("b", read("orders"), write("report", format_))
    found = verdicts([a(types=types), reader], [a(change, types=types), reader])
    assert found == ({f"a:add:{refused}": ["b"]} if refused else {})
    own = severities([a(types=types, format=format_)], [a(change, types=types, format=format_)])
    assert own == ({("Warning", "ColumnRefused")} if refused else set())


@pytest.mark.parametrize("every_column", [stage("dedupe"), stage("flatten")])
def test_a_stage_on_all_columns_does_not_mind_another_plain_type(every_column):
    assert verdicts([a(), b(every_column)], [a(convert(id="VARCHAR")), b(every_column)]) == {}
    assert verdicts([a(), b(every_column)], [a(mask("who")), b(every_column)]) == {"UnknownUse": ["b"]}


def test_a_flatten_gives_the_same_columns_wherever_its_origin_reads():
    old, new = (job("a", read(each), stage("flatten"), write("orders")) for each in ("raw", "raw/*.jsonl"))
    assert verdicts([old, b(keep("who_city"))], [new, b(keep("who_city"))]) == {}


def test_three_decimals_between_semicolons_need_a_decimal_separator():
    def judged(delimiter, **options):
        old, new = (a(*x, **CSV, delimiter=delimiter) for x in ([], [convert(id="DECIMAL(18,3)")]))
        return verdicts([old, b(**options)], [new, b(**options)])

    assert judged(";") == {"UnknownLayout": ["b"]}
    assert judged(";", decimalSeparator=".") == judged(",") == {}


@pytest.mark.parametrize("option", ["columns", "columnTypes"])
def test_a_lookup_uses_the_columns_that_its_file_declares(option):
    rows = read("orders", **{option: columns(id="BIGINT", qty="BIGINT")})["config"]
    reader = job("b", read("other"), stage("lookup", file=rows, keys=[{"field": "id"}]), write("report"))
    old, new = a(types=None), a(compute(qty="[qty]"), types=None)
    assert verdicts([old, reader], [new, reader]) == {"a:retype:qty": ["b"]}


def test_a_reader_of_new_files_that_states_a_new_format_may_open_an_old_file():
    before, new = [a(format="avro"), b(path="orders/*.avro")], a(format="xml")
    assert verdicts(before, [new, b(format="xml")]) == {"UnknownLayout": ["b"]}
    assert verdicts(before, [new, b(path="orders/*.xml", format="xml")]) == verdicts(before, [new, b()]) == {}
