"""Column lineage, as `plan`, the page and OpenLineage see it."""

import pytest

from headrace.analysis.impact import Namespace
from headrace.analysis.lineage import trace
from headrace.control.lineage.events import datasets_of
from headrace.plugin import ProcessorConfig, relational
from headrace.stages.registry import STAGE_TYPES
from tests.analysis.impact.builders import (
    columns,
    compute,
    job,
    manifest,
    mask,
    read,
    resources,
    stage,
    verdicts,
    write,
)

SHOP = [
    manifest(
        "Connection", "shop", {"type": "postgres", "config": {"host": "db", "database": "shop", "user": "u"}}
    )
]
COPY = stage("postgres.write", connection="shop", schema="copy")
TOTAL = stage("aggregate", fields=[{"name": "total", "expr": "sum(amount)"}])


def tables(*entries):
    return stage(
        "postgres.read",
        connection="shop",
        tables=[x if isinstance(x, dict) else {"name": x} for x in entries],
    )


def deployments(*stages):
    return Namespace(resources([SHOP, job("one", *stages)])).deployments


def outputs(*stages):
    """By the last word of each dataset's name."""
    found = trace(deployments(*stages)).outputs
    return {system.replace("/", ".").rpartition(".")[2]: each for (_, system), each in found.items()}


def told(column):
    return column.masking(), [each.name for each in column.marks("Source")]


@pytest.mark.parametrize("others", [[], ["public.customers"], ["other.*"]])
def test_to_exclude_a_column_that_a_mart_sums_is_breaking(others):
    def jobs(**orders):
        mart = job("mart", tables("copy.orders"), TOTAL, write("mart", mode="Replace"))
        return [SHOP, job("copy", tables({"name": "public.orders", **orders}, *others), COPY), mart]

    assert verdicts(jobs(), jobs(excludeColumns=["amount"])) == {"copy:drop:amount": ["mart"]}
    assert verdicts(jobs(), jobs(excludeColumns=["note"])) == {}


def test_a_mask_for_one_table_leaves_the_others_alone():
    found = outputs(tables("public.customers", "public.staff"), mask("email", table="public.customers"), COPY)
    assert [found[each].get("email").masking() for each in ("customers", "staff")] == ["hashed", None]
    assert found["staff"].known == {}


def test_an_optional_mask_adds_no_column_to_a_schema():
    stages = tables("public.customers", "public.staff"), mask("email", optional=True), COPY
    inputs, written = datasets_of(deployments(*stages)["one"])
    assert [list(each["facets"]) for each in (*inputs, *written)] == [[]] * 2 + [["columnLineage"]] * 2


def test_a_filter_by_table_passes_on_only_that_table():
    only = stage("filter", where="_hr_table = 'public.customers'")
    stages = tables("public.customers", "public.staff"), mask("email", table="*.customers"), only
    assert outputs(*stages, write("out", mode="Replace"))["out"].get("email").masking() == "hashed"


@pytest.mark.parametrize(
    ("stages", "name", "masking", "sources"),
    [
        ([mask("card", "SkipEnds", keep=2)], "card", "partly masked", ["card"]),
        ([mask("card", "HashSkipFirst", keep=2)], "card", "partly hashed", ["card"]),
        ([mask("card", when="card IS NOT NULL")], "card", "hashed", ["card"]),
        ([mask("card"), mask("card", "Hidden")], "card", "masked", ["card"]),
        ([mask("card", "Custom", expr="card")], "card", None, ["card"]),
        ([mask("card", "Custom", expr="right(card, 4)")], "card", "partly masked", ["card"]),
        ([mask("card", "Custom", expr="'none'")], "card", "masked", ["card"]),
        ([mask("card", "Custom", expr="name")], "card", None, ["card", "name"]),
        ([mask("card"), compute(big="upper(card)")], "big", "hashed", ["card"]),
        ([mask("card"), compute(size="length(card)")], "size", None, ["card"]),
        ([mask("card"), compute(card="card || _hr_source")], "card", None, ["card"]),
        ([mask("card"), compute(card="card || _hr_run")], "card", "hashed", ["card"]),
        ([compute(run="_hr_run")], "run", None, []),
        ([mask("card"), stage("select", renameAll="'src_' || name")], "src_card", "hashed", ["card"]),
        ([stage("select", renameAll="'src_' || name")], "src_card", None, ["card"]),
        ([mask("card"), stage("select", renameAll="repeat(name, 2)")], "cardcard", None, []),
        ([mask("card"), stage("flatten")], "card", "hashed", ["card"]),
        ([stage("flatten")], "user_card", None, ["user", "user_card"]),
        ([mask("card"), stage("sql", query="SELECT card AS number FROM s1")], "number", "hashed", ["card"]),
        ([stage("sql", query="SELECT sha256(card) AS card, card AS b FROM s0")], "b", None, ["card"]),
    ],
)
def test_what_a_column_is_said_to_be(stages, name, masking, sources):
    assert told(outputs(read("in"), *stages, write("out"))["out"].get(name)) == (masking, sources)


def test_openlineage_calls_a_partial_mask_no_masking():
    origin = read("in", columns=columns(card="VARCHAR"))
    _, (written,) = datasets_of(deployments(origin, mask("card", "SkipEnds", keep=2), write("out"))["one"])
    (source,) = written["facets"]["columnLineage"]["fields"]["card"]["inputFields"]
    assert source["transformations"] == [{"type": "DIRECT", "masking": False, "description": "partly masked"}]


@pytest.mark.parametrize(
    "text",
    [
        "SELECT o.*, c.email AS customer_email FROM s2 o LEFT JOIN s1 c ON c.id = o.customer",
        "SELECT email AS customer_email FROM s1 JOIN s2 USING (id)",
        "SELECT *, email AS customer_email FROM s1 JOIN s2 USING (id)",
        "WITH c AS (SELECT id, email AS customer_email FROM s1) SELECT * FROM s2 JOIN c USING (id)",
        "SELECT email AS customer_email, sum(n) AS n FROM s1 JOIN s2 USING (id) GROUP BY customer_email",
    ],
)
def test_an_alias_keeps_the_trail_and_the_mask(text):
    both = stage("sql", query=text) | {"inputs": ["s1", "s2"]}
    stages = read("customers"), mask("email"), read("orders") | {"inputs": []}, both, write("out")
    assert told(outputs(*stages)["out"].get("customer_email")) == ("hashed", ["email"])


class Contact(ProcessorConfig):
    """Gives nothing but a plan of several operations."""

    copies_first: bool = False

    def relational_plan(self):
        copy, hide = relational.Compute("copy", "lower(contact)"), relational.Mask("contact", "Hash")
        return [
            relational.Rename([("contact", "email")]),
            *([copy, hide] if self.copies_first else [hide, copy]),
        ]


def test_a_type_that_gives_only_a_plan_is_followed_operation_by_operation(monkeypatch):
    monkeypatch.setitem(STAGE_TYPES, "contact", f"{__name__}:Contact")
    safe, leaky = ([read("in"), stage("contact", copiesFirst=each), write("out")] for each in (False, True))
    assert [told(outputs(*safe)["out"].get(each)) for each in ("contact", "copy")] == [
        ("hashed", ["email"])
    ] * 2
    assert told(outputs(*leaky)["out"].get("copy")) == (None, ["email"])
    assert verdicts([job("one", *safe)], [job("one", *leaky)]) == {"one:unmask:contact": ["one"]}
    assert verdicts([job("one", *leaky)], [job("one", *safe)]) == {}


def test_a_custom_mask_that_hides_nothing_may_be_replaced_or_removed():
    def jobs(*stages):
        return [job("one", read("in"), *stages, write("out"))]

    idle = jobs(mask("card", "Custom", expr="card"))
    assert (verdicts(idle, jobs(mask("card", "SkipEnds", keep=2))), verdicts(idle, jobs())) == ({}, {})
    assert verdicts(jobs(mask("card", "SkipEnds", keep=2)), idle) == {"one:unmask:card": ["one"]}


def beside(combining, *first):
    lanes = [f"s{len(first)}", f"s{len(first) + 1}"]
    other = read("other") | {"inputs": []}
    return outputs(read("raw"), *first, other, combining(*lanes) | {"inputs": lanes}, write("out"))["out"]


def joined(*lanes):
    return stage("join", inputs=[{"name": each, "keys": ["id"]} for each in lanes])


@pytest.mark.parametrize(
    "combining",
    [
        joined,
        lambda one, other: joined(other, one),
        lambda one, other: stage("sql", query=f"SELECT * FROM {one} JOIN {other} USING (id)"),
    ],
)
def test_a_computed_field_is_no_column_of_the_other_input_of_a_join(combining):
    found = beside(combining, compute(total="qty * price", draft="1"), stage("select", drop=["draft"]))
    assert told(found.get("total")) == (None, ["price", "qty"])
    assert [name for name, each in found.known.items() if each.present] == ["total"]


def test_a_computed_field_is_no_column_of_what_a_lookup_looks_in():
    lookup = stage("lookup", file=read("other")["config"], keys=[{"field": "id", "column": "ref"}])
    found = outputs(read("raw"), compute(total="qty * price"), lookup, write("out"))["out"]
    assert told(found.get("total")) == (None, ["price", "qty"])


def test_a_union_may_get_a_computed_field_from_its_other_input_too():
    def stacked(one, other):
        return stage("sql", query=f"SELECT * FROM {one} UNION ALL BY NAME SELECT * FROM {other}")

    assert "total" in told(beside(stacked, compute(total="qty * price")).get("total"))[1]
