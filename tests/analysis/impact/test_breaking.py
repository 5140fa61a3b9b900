"""What counts as breaking, what only warns, and what cannot be known."""

import pytest

from tests.analysis.impact.builders import (
    ALLOW,
    chain,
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

TOTAL = compute(total="CAST(quantity * price AS DECIMAL(10,2))")
AMOUNT = compute(amount="CAST(quantity * price AS DECIMAL(10,2))")
SUM = stage("aggregate", fields=[{"name": "sum", "expr": "sum(total)"}])
DROPPED = {"a:drop:total": ["b"]}


def a(*stages, to=None, **spec):
    return job("a", read("raw"), *stages, to or write("orders"), **spec)


def b(*stages, source=None):
    return job("b", source or read("orders/*.parquet"), *stages, write("report"))


@pytest.mark.parametrize(
    "after",
    [
        [],
        [AMOUNT],
        [TOTAL, rename("total", "amount")],
        [TOTAL, stage("select", drop=["TOTAL"])],
        [TOTAL, stage("select", keep=["price"])],
        [TOTAL, stage("aggregate", groupBy=["country"], fields=[{"name": "n", "expr": "count(*)"}])],
        [AMOUNT, stage("select", keep=["total", "amount"])],
        [AMOUNT, convert(total="DOUBLE")],
        [AMOUNT, where("total > 5")],
    ],
)
def test_each_way_to_lose_a_column(after):
    assert verdicts([a(TOTAL), b(SUM)], [a(*after), b(SUM)])["a:drop:total"] == ["b"]


@pytest.mark.parametrize(
    "consumer",
    [
        b(where("Total > 1")),
        b(compute(double="total * 2")),
        b(mask("total", "Number")),
        b(convert(total="DOUBLE")),
        b(stage("select", keep=["total"])),
        b(rename("total", "sum")),
        b(stage("aggregate", groupBy=["total"], fields=[{"name": "n", "expr": "count(*)"}])),
        b(where("true") | {"requiredFields": ["total"]}),
        b(where("true") | {"preconditions": ["total > 0"]}),
        b(source=read("orders", columns=columns(total="DOUBLE"))),
        b(source=read("orders", columnTypes=columns(total="DOUBLE"))),
        job("b", read("orders"), write("report", partitionBy=["total"])),
        job(
            "b",
            read("orders"),
            stage("select", keep=["${f}"]),
            write("r"),
            parameters=[{"name": "f"}],
            given={"f": "total"},
        ),
    ],
)
def test_each_way_to_use_a_column(consumer):
    assert verdicts([a(TOTAL), consumer], [a(AMOUNT), consumer]) == DROPPED


def test_a_mask_uses_the_column_of_its_condition_and_may_cover_less_without_it():
    consumer = b(mask("email", when="total > 1"))
    assert verdicts([a(TOTAL), consumer], [a(AMOUNT), consumer]) == DROPPED | {"a:unmask:email": ["b"]}


def test_a_reader_that_masks_a_renamed_column_under_its_new_name_is_held_as_a_run_would_hold_it():
    after = [a(rename("email", "contact")), b(mask("contact"))]
    assert verdicts([a(), b(mask("email"))], after) == {"b:unmask:email": ["b"]}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([a(TOTAL), b(SUM)], [a(TOTAL, compute(tax="total / 5")), b(SUM)]),
        ([a(TOTAL), b(SUM)], [a(AMOUNT, rename("amount", "total")), b(SUM)]),
        ([a(TOTAL), b(SUM)], [a(AMOUNT), b(rename("amount", "total"), SUM)]),
        ([a(TOTAL), b(SUM)], [a(AMOUNT)]),
        ([a(TOTAL), b()], [a(AMOUNT), b()]),
        ([a(TOTAL), b(TOTAL, SUM)], [a(AMOUNT), b(TOTAL, SUM)]),
        ([a(TOTAL), b(mask("total", optional=True))], [a(AMOUNT), b(mask("total", optional=True))]),
        ([a(TOTAL), b(SUM, source=read("other"))], [a(AMOUNT), b(SUM, source=read("other"))]),
        # The origin has it, or the stage could not have changed it.
        ([a(compute(total="abs(total)")), b(SUM)], [a(), b(SUM)]),
        (
            [a(TOTAL), b(SUM)],
            [job("a", read("raw", columnTypes=columns(total="DOUBLE")), write("orders")), b(SUM)],
        ),
        ([a(TOTAL), b(SUM)], [job("new", read("raw"), TOTAL, write("orders")), b(SUM)]),
        ([a(TOTAL), b(SUM)], [a(TOTAL, to=write("v2")), b(SUM, source=read("v2"))]),
        (
            [a(TOTAL), b(SUM, source=read("orders"))],
            [a(TOTAL, to=write("orders/v2")), b(SUM, source=read("orders"))],
        ),
    ],
)
def test_changes_that_break_nothing(before, after):
    assert verdicts(before, after) == {}


def test_a_column_that_only_passed_through_can_be_dropped_too():
    assert verdicts([a(), b(SUM)], [a(stage("select", drop=["total"])), b(SUM)]) == DROPPED


def test_the_job_that_made_the_change_is_blamed_three_steps_downstream():
    rest = [
        b(),
        job("c", read("report"), compute(gross="total * 2"), write("gross")),
        job("d", read("gross"), where("gross > 1"), write("end")),
    ]
    (found,) = findings([a(TOTAL), *rest], [a(AMOUNT), *rest])
    assert str(found) == (
        "a no longer writes 'total' to volume://lake/orders (it is now 'amount'): "
        "c (stage s1) uses 'total', d (stage s1) uses 'gross', which comes from it"
    )


def test_a_job_that_takes_over_a_dataset_or_moves_it_is_held_to_its_columns():
    successor = job("new", read("raw"), AMOUNT, write("orders"))
    assert verdicts([a(TOTAL), b(SUM)], [successor, b(SUM)]) == {"new:drop:total": ["b"]}
    assert verdicts([a(TOTAL), b(SUM)], [a(AMOUNT, to=write("v2")), b(SUM, source=read("v2"))]) == DROPPED


def test_one_of_two_writers_drops_it():
    other = job("other", read("raw"), TOTAL, write("orders"))
    assert verdicts([a(TOTAL), other, b(SUM)], [a(AMOUNT), other, b(SUM)]) == DROPPED
    assert verdicts([a(TOTAL), other, b(SUM)], [other, b(SUM)]) == {}


def test_jobs_that_feed_each_other():
    back = job(
        "b", read("orders"), where("total > 1"), stage("select", keep=["quantity", "price"]), write("raw")
    )
    assert verdicts([a(TOTAL), back], [a(stage("select", drop=["total"])), back])["a:drop:total"] == ["b"]


def test_a_parameter_can_break():
    def writer(name):
        named = stage("compute", fields=[{"name": "${name}", "expr": "1"}])
        return a(named, parameters=[{"name": "name"}], given={"name": name})

    assert verdicts([writer("total"), b(SUM)], [writer("amount"), b(SUM)]) == DROPPED


@pytest.mark.parametrize(
    "after",
    [[], [a(TOTAL, to=write("elsewhere"))], [a(TOTAL, to=write("orders", "csv"))]],
    ids=["deleted", "moved", "other format"],
)
def test_a_dataset_loses_its_writer(after):
    rest = [b(), job("c", read("report"), SUM, write("end"))]
    assert verdicts([a(TOTAL), *rest], [*after, *rest]) == {"a:stop:lake/orders": ["b"]}


def test_error_records_are_not_the_data():
    def rejecting(*stages):
        return job("a", read("raw"), *stages, write("orders"), write("rejects") | {"inputs": ["*.errors"]})

    watcher = b(where("code = 'x'"), source=read("rejects"))
    assert verdicts([rejecting(compute(code="1")), watcher], [rejecting(TOTAL), watcher]) == {}
    swapped = job("a", read("raw"), TOTAL, write("other"), write("orders") | {"inputs": ["*.errors"]})
    assert verdicts([a(TOTAL), b(SUM)], [swapped, b(SUM)]) == DROPPED | {"a:stop:lake/orders": ["b"]}


@pytest.mark.parametrize(
    ("old", "new", "use", "breaks"),
    [
        ("DECIMAL(10,2)", "VARCHAR", SUM, True),
        ("INTEGER", "DATE", SUM, True),
        ("INTEGER", "BIGINT", SUM, False),
        ("DOUBLE", "DECIMAL(10,2)", SUM, False),
        ("INTEGER", "VARCHAR", where("total >= 5"), True),
        ("INTEGER", "VARCHAR", where("total IN (1, 2)"), True),
        ("VARCHAR", "INTEGER", where("total = 'high'"), True),
        ("INTEGER", "VARCHAR", where("total = 'high'"), False),
        ("INTEGER", "VARCHAR", where("total IS NULL"), False),
        ("INTEGER", "VARCHAR", where("CAST(total AS INTEGER) > 5"), False),
        ("INTEGER", "VARCHAR", compute(most="greatest(total, total)"), True),
        ("INTEGER", "VARCHAR", compute(x="total * unknown"), True),
        ("INTEGER", "VARCHAR", compute(x="upper(total)"), False),
        ("INTEGER", "VARCHAR", stage("select", keep=["total"]), False),
        ("INTEGER", "VARCHAR", convert(total="INTEGER"), False),
        ("INTEGER", "DOUBLE", convert(total="INTEGER"), True),
        ("DATE", "TIMESTAMPTZ", convert(total="DATE"), True),
        ("DATE", "TIMESTAMPTZ", compute(x="year(total)"), False),
        ("STRUCT(net INT, tax INT)", "STRUCT(net INT)", where("total.tax > 0"), True),
        ("STRUCT(net INT, tax INT)", "STRUCT(net INT)", where("total.net > 0"), False),
    ],
)
def test_only_an_incompatible_type_breaks(old, new, use, breaks):
    found = verdicts([a(convert(total=old)), b(use)], [a(convert(total=new)), b(use)])
    assert found == ({"a:retype:total": ["b"]} if breaks else {})


def test_types_follow_expressions_masks_parameters_and_renames_but_not_csv():
    retyped = {"a:retype:total": ["b"]}
    assert verdicts([a(TOTAL), b(SUM)], [a(compute(total="upper(anything)")), b(SUM)]) == retyped
    assert verdicts([a(), b(SUM)], [a(mask("total")), b(SUM)]) == retyped
    limited = job(
        "b",
        read("orders"),
        rename("total", "t"),
        where("t > ${most}"),
        write("r"),
        parameters=[{"name": "most", "default": 5}],
    )
    assert verdicts([a(TOTAL), limited], [a(compute(total="upper(x)")), limited]) == retyped
    as_text, reader = write("orders", "csv"), b(SUM, source=read("orders"))
    assert (
        verdicts([a(TOTAL, to=as_text), reader], [a(TOTAL, convert(total="VARCHAR"), to=as_text), reader])
        == {}
    )
    assert verdicts([a(convert(total="INTEGER")), b(SUM)], [a(), b(SUM)]) == {"UnknownType": ["b"]}


def test_what_cannot_be_known_is_said():
    script, edited = stage("Script"), stage("Script", code="new")
    assert verdicts([a(TOTAL), b(SUM)], [a(TOTAL, script), b(SUM)]) == {"UnknownColumns": ["b"]}
    assert verdicts([a(script), b(SUM)], [a(edited), b(SUM)]) == {"UnknownColumns": ["b"]}
    assert verdicts([a(script), b(SUM)], [a(), b(SUM)]) == {"UnknownColumns": ["b"]}
    assert verdicts([a(script), b(script)], [a(edited), b(script)]) == {"UnknownUse": ["b"]}
    assert verdicts([a(TOTAL), b(script)], [a(AMOUNT), b(script)]) == {"UnknownUse": ["b"]}
    assert verdicts([a(), b(script)], [a(stage("select", drop=["x"])), b(script)]) == {"UnknownUse": ["b"]}
    assert verdicts([a(), b(script)], [a(stage("select", keep=["x"])), b(script)]) == {"UnknownUse": ["b"]}
    pinned = [manifest("Job", "old", {"pipeline": {"name": "a", "version": 3}})]
    assert verdicts([a(TOTAL), pinned], [a(AMOUNT), pinned]) == {"UnknownJob": []}


def test_what_is_certain_stays_certain_beside_a_script():
    script = stage("Script")
    assert verdicts([a(script, TOTAL), b(SUM)], [a(script, stage("select", keep=["x"])), b(SUM)]) == DROPPED
    assert verdicts([a(TOTAL), b(script)], [a(TOTAL, compute(more="1")), b(script)]) == {}


def test_a_job_that_asks_in_vain_is_warned():
    kept = stage("select", keep=["id"])
    assert verdicts([a(kept), b()], [a(kept), b(SUM)]) == {"MissingColumn": ["b"]}
    assert verdicts([a(TOTAL, where("total > 1"))], [a(AMOUNT, where("total > 1"))]) == {
        "MissingColumn": ["a"]
    }


@pytest.mark.parametrize(
    ("after", "told"),
    [
        (a(), "writes it"),
        (a(mask("email", when="country = 'DE'")), "writes it under a weaker mask"),
        (a(compute(contact="lower(email)"), mask("email")), "writes it in 'contact'"),
        (a(rename("email", "mail"), mask("email", optional=True)), "writes it in 'mail'"),
        (
            job("a", read("raw"), mask("email"), write("orders"), stage("log") | {"inputs": ["s0"]}),
            "writes it",
        ),
        (
            job(
                "a",
                read("raw"),
                mask("email"),
                write("orders"),
                write("x") | {"inputs": ["*.errors"]},
                errorRecords="Full",
            ),
            "writes it in 'record'",
        ),
        (a(mask("email", "Hidden")), None),
        (a(stage("select", drop=["email"])), None),
        (a(rename("email", "mail"), mask("mail")), None),
        (job("a", read("raw"), mask("email"), write("orders"), write("x") | {"inputs": ["*.errors"]}), None),
        (job("a", read("raw"), mask("email"), write("orders"), stage("discard") | {"inputs": ["s0"]}), None),
    ],
)
def test_a_masked_column_reaches_a_destination_unmasked(after, told):
    found = findings([a(mask("email"))], [after])
    assert [(each.code, each.blocks, x.how) for each in found for x in each.affected] == (
        [("Unmasked", True, told)] if told else []
    )


def test_the_annotation_allows_only_the_change_that_it_names():
    def blocking(text):
        both = b(where('total > 0 AND "net, total" > 0'))
        pipeline = manifest("Pipeline", "a", chain(read("raw"), write("orders")), annotations={ALLOW: text})
        found = findings([a(TOTAL, compute(**{"net, total": "1"})), both], [[pipeline, a()[1]], both])
        return [each.name for each in found if each.blocks]

    assert blocking("true") == ["a:drop:net%2C%20total", "a:drop:total"]
    assert blocking("a:drop:total") == ["a:drop:net%2C%20total"]
    assert blocking("a:drop:total, a:drop:net%2C%20total") == []


def test_stages_with_several_inputs_unpacked_fields_and_many_tables():
    def joined(query):
        customers = read("customers") | {"inputs": []}
        return job(
            "b",
            read("orders"),
            customers,
            stage("Query", query=query) | {"inputs": ["s0", "s1"]},
            write("report"),
        )

    ours, theirs = (
        joined(f"SELECT sum({side}.total) AS x FROM s0 JOIN s1 USING (id)") for side in ("s0", "s1")
    )
    assert verdicts([a(TOTAL), ours], [a(AMOUNT), ours]) == DROPPED
    assert verdicts([a(TOTAL), ours], [a(TOTAL, convert(total="DATE")), ours]) == {"a:retype:total": ["b"]}
    assert verdicts([a(TOTAL), theirs], [a(AMOUNT), theirs]) == {}
    star, last = joined("SELECT * FROM s0 JOIN s1 USING (id)"), job("c", read("report"), SUM, write("end"))
    assert verdicts([a(TOTAL), star, last], [a(AMOUNT), star, last]) == {"a:drop:total": ["c"]}

    unpacking = b(stage("Unpack", field="total"))
    assert verdicts([a(TOTAL), unpacking], [a(AMOUNT), unpacking]) == DROPPED

    def replica(*tables, then=()):
        options = {"tables": list(tables)}
        return job(
            "a",
            stage("ReadTables", host="shop", **options),
            *then,
            stage("WriteTables", host="dw", **options),
        )

    reader = b(SUM, source=stage("ReadTables", host="dw", tables=["orders"]))
    assert verdicts([replica("orders", "users"), reader], [replica("orders"), reader]) == {}
    assert verdicts([replica("orders", "users"), reader], [replica("users"), reader]) == {
        "a:stop:dw:5432/orders": ["b"]
    }
    dropping = replica("orders", "users", then=[stage("select", drop=["total"])])
    assert verdicts([replica("orders", "users"), reader], [dropping, reader]) == DROPPED
