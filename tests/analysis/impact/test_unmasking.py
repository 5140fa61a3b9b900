"""A change that shows more of a hidden column is breaking, however it goes about it."""

import pytest

from tests.analysis.impact.builders import (
    ALLOW,
    chain,
    compute,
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

EMAIL = mask("email")
DATABASE = manifest(
    "Connection", "db", {"type": "postgres", "config": {"host": "db", "database": "shop", "user": "u"}}
)


def a(*stages, source=None, more=(), **spec):
    return job("a", source or read("raw"), *stages, write("orders"), *more, **spec)


def after_(name, each):
    return each | {"inputs": name.split()}


def drop(*names):
    return stage("select", drop=list(names))


def tables(*entries):
    given = [{"name": each} if isinstance(each, str) else each for each in entries]
    return stage("postgres.read", connection="db", tables=given, read="All")


def query(text):
    return stage("postgres.read", connection="db", query=text, read="All")


def split(condition):
    """Only one lane is masked."""
    lanes = stage("route", lanes=[{"name": "eu", "where": condition}])
    return a(lanes, after_("s1.eu", EMAIL), after_("s2 s1.default", where("true")))


def by_parameter(value):
    declared = [{"name": "hide", "type": "boolean", "default": True}]
    return a(mask("email", when="${hide}"), parameters=declared, given={"hide": value})


def blocked(before, after):
    return [each.name for each in findings([[DATABASE], *before], [[DATABASE], *after]) if each.blocks]


PEOPLE, BOTH = tables("public.people"), tables("public.people", "public.staff")
EXCLUDED = {"name": "public.people", "excludeColumns": ["email"]}
ERRORS = [after_("*.errors", write("errors"))]
PARSED = stage("parse", field="body", format="json", columns=[{"name": "email", "type": "VARCHAR"}])
DECLARED = read("raw", columnTypes=[{"name": "email", "type": "VARCHAR"}])
DOMAIN = compute(domain="split_part(email, '@', 2)")

LEAKS = {
    "removed": (a(EMAIL), a()),
    "when added": (a(EMAIL), a(mask("email", when="country = 'DE'"))),
    "when changed": (a(mask("email", when="age < 18")), a(mask("email", when="age < 16"))),
    "formula behind when changed": tuple(
        a(compute(young=f"age < {age}"), rename("young", "minor"), mask("email", when="minor"))
        for age in (18, 16)
    ),
    "paths added": (a(EMAIL), a(mask("email", paths=["a"]))),
    "fewer paths": (a(mask("email", paths=["a", "b"])), a(mask("email", paths=["a"]))),
    "weaker method": (a(mask("email", "Hidden")), a(EMAIL)),
    "more kept": (a(mask("email", "SkipEnds", keep=1)), a(mask("email", "SkipEnds", keep=9))),
    "custom": (a(mask("email", "Custom", expr="'x'")), a(mask("email", "Custom", expr="email"))),
    "custom copies it": (
        a(EMAIL),
        a(
            stage(
                "mask",
                fields=[
                    {"name": "n", "method": "Custom", "expr": "email"},
                    {"name": "email", "method": "Hash"},
                ],
            )
        ),
    ),
    "another table": (
        a(mask("email", table="public.people"), source=BOTH),
        a(mask("email", table="public.staff"), source=BOTH),
    ),
    "one table of two": (a(EMAIL, source=BOTH), a(mask("email", table="public.people"), source=BOTH)),
    "copied": (a(EMAIL), a(compute(contact="email"), EMAIL)),
    "computed from": (a(DOMAIN, EMAIL), a(compute(domain="lower(email)"), EMAIL)),
    "tested for a value": (a(EMAIL), a(compute(c="nullif(email, 'a@b') IS NULL"), EMAIL)),
    "tested and copied": (a(EMAIL), a(compute(c="CASE WHEN email IS NOT NULL THEN email END"), EMAIL)),
    "when another is there": (a(EMAIL), a(mask("email", when="phone IS NOT NULL"))),
    "one item of all": (a(mask("email", paths=["*/a"])), a(mask("email", paths=["0/a"]))),
    "a part was shown": (a(DOMAIN, EMAIL), a(DOMAIN)),
    "renamed past it": (
        a(mask("email", optional=True)),
        a(rename("email", "mail"), mask("email", optional=True)),
    ),
    "branch": (a(EMAIL), a(EMAIL, more=[after_("s0", write("copy"))])),
    "log": (a(EMAIL), a(EMAIL, more=[after_("s0", stage("log"))])),
    "union": (a(EMAIL), a(EMAIL, after_("s0 s1", where("true")))),
    "second origin": (a(EMAIL), a(EMAIL, after_("", read("raw2")), after_("s1 s2", where("true")))),
    "full errors": (a(EMAIL, more=ERRORS), a(EMAIL, more=ERRORS, errorRecords="Full")),
    "parameter": (by_parameter(True), by_parameter(False)),
    "lane narrowed": (split("eu OR uk"), split("eu")),
    "destinations swapped": (
        a(EMAIL, more=[after_("s0", write("vault"))]),
        job("a", read("raw"), EMAIL, write("vault"), after_("s0", write("orders"))),
    ),
    "origin renamed": (a(EMAIL), job("a", read("raw") | {"name": "in"}, after_("in", write("orders")))),
    **{
        f"dropped, and copied by {formula}": (a(drop("email")), a(compute(c=formula), drop("email")))
        for formula in (
            *("lower(trim(email))", "{'e': email}", "email.home", "coalesce(email, '') || x"),
            *("email::DATE", "regexp_replace(email, '[^0-9]', '', 'g')", "strftime(email::DATE, '%d.%m.%Y')"),
            *("CASE WHEN x > 1 THEN email END", "left(x, 2) || email"),
            *("split_part(email, '@', 1)", "left(email, 12)", "email[1:20]", "regexp_extract(email, '.*')"),
            *("string_split(email, '@')", "email / 12", "md5(email)", "greatest(email, x)"),
        )
    },
    "dropped, and flattened first": (a(drop("email")), a(stage("flatten", fields=["email"]), drop("email"))),
    "dropped, and copied with its row": (
        a(drop("email")),
        a(stage("sql", query="SELECT *, to_json(s0) AS raw FROM s0"), drop("email")),
    ),
    "a hash of its own removed": (a(compute(email="sha256(email)")), a()),
    "a hash of its own undone": (a(compute(email="md5(lower(email))")), a(compute(email="lower(email)"))),
    **{
        f"no longer redacted by {formula}": (a(compute(email=formula)), a())
        for formula in (
            *("'***' || right(email, 4)", "substr(email, 1, 3)", "split_part(email, '@', 2)", "'REDACTED'"),
            *("regexp_replace(email, '.*@', '')", "regexp_replace(email, '[a-z]', '*', 'g')"),
        )
    },
    **{
        f"hashed only beside itself, by {select}": (
            a(stage("sql", query="SELECT * REPLACE (sha256(email) AS email) FROM s0")),
            a(stage("sql", query=f"SELECT {select} FROM s0")),
        )
        for select in (
            *("*, sha256(email) AS email", "sha256(email) AS email, *", "*, NULL AS email"),
            *("email, sha256(email) AS email", "* FROM (SELECT *, 'x' AS email FROM s0) UNION SELECT *"),
        )
    },
    "redacted less": (a(compute(email="left(email, 1)")), a(compute(email="left(email, 5)"))),
    "a query no longer redacts it": (
        a(stage("sql", query="SELECT id, left(email, 2) AS email FROM s0")),
        a(stage("sql", query="SELECT id, email FROM s0")),
    ),
    "no longer overwritten": (a(compute(email="NULL"), source=DECLARED), a(source=DECLARED)),
    "a query no longer hashes it": (
        a(stage("sql", query="SELECT id, sha256(email) AS contact FROM s0")),
        a(stage("sql", query="SELECT id, email AS contact FROM s0")),
    ),
    "drop removed": (a(drop("email")), a()),
    "drop becomes a hash": (a(drop("email")), a(EMAIL)),
    "exclusion removed": (a(source=tables(EXCLUDED, "public.staff")), a(source=BOTH)),
    "exclusion lost to a pattern": (a(source=tables(EXCLUDED)), a(source=tables("public.*"))),
    "made field": (a(PARSED, EMAIL), a(PARSED)),
    "its document kept": (a(PARSED, EMAIL), a(stage("parse", **PARSED["config"], keep=True), EMAIL)),
    "code put before": (a(EMAIL), a(stage("Script"), EMAIL)),
    "code before changes": (a(stage("Script"), EMAIL), a(stage("Script", code="x"), EMAIL)),
    "removed behind code": (a(stage("Script"), EMAIL), a(stage("Script"))),
    "removed before code": (
        a(EMAIL, stage("Script"), stage("select", keep=["x"])),
        a(stage("Script"), stage("select", keep=["x"])),
    ),
    "query selects more": (
        a(EMAIL, source=query("SELECT email FROM t")),
        a(EMAIL, source=query("SELECT email, email AS e FROM t")),
    ),
}

HARMLESS = {
    "stronger": (a(EMAIL), a(mask("email", "Hidden"))),
    "optional": (a(EMAIL), a(mask("email", optional=True))),
    "tested for NULL": (a(EMAIL), a(compute(c="email IS NOT NULL AND x > 1"), EMAIL)),
    "tested in a query": (
        a(EMAIL),
        a(stage("sql", query="SELECT *, email IS NOT NULL AS c FROM s0"), EMAIL),
    ),
    **{
        f"counted by {each['type']}": (a(EMAIL), a(EMAIL, more=[after_("s0", each), write("counts")]))
        for each in (
            stage("aggregate", groupBy=["x"], fields=[{"name": "n", "expr": "count(DISTINCT email)"}]),
            stage("sql", query="SELECT x, count(DISTINCT s0.email) AS n FROM s0 GROUP BY x"),
        )
    },
    "when it is there": (a(EMAIL), a(mask("email", when="email IS NOT NULL"))),
    "all items": (a(mask("email", paths=["0/a"])), a(mask("email", paths=["*/a"]))),
    "dropped instead": (a(EMAIL), a(drop("email"))),
    "hidden instead of dropped": (a(drop("email")), a(mask("email", "SetNull"))),
    "renamed with it": (a(EMAIL), a(rename("email", "mail"), mask("mail"))),
    "formula beside when changed": tuple(
        a(compute(minor="age < 18", other=formula), mask("email", when="minor")) for formula in ("1", "2")
    ),
    "when removed": (a(mask("email", when="eu")), a(EMAIL)),
    "more paths": (a(mask("email", paths=["a/b"])), a(mask("email", paths=["a", "c"]))),
    "tidied first": (a(EMAIL), a(compute(email="lower(email)"), EMAIL)),
    "filter and new field": (
        a(where("x > 1"), EMAIL),
        a(where("x > 2 AND email <> ''"), compute(y="x"), EMAIL),
    ),
    "used after it": (a(EMAIL), a(EMAIL, compute(bucket="left(email, 1)"), stage("Script"))),
    "error lane": (a(EMAIL), a(EMAIL, more=ERRORS)),
    "used after it, behind code": (
        a(stage("Script"), EMAIL, more=ERRORS),
        a(stage("Script"), EMAIL, compute(x="n + 1"), more=ERRORS),
    ),
    "discard": (a(EMAIL), a(EMAIL, more=[after_("s0", stage("discard"))])),
    "second masked destination": (a(EMAIL), a(EMAIL, more=[after_("s1", write("copy"))])),
    "archive renamed": (
        a(EMAIL, more=[after_("s0", write("vault"))]),
        a(EMAIL, more=[after_("s0", write("vault") | {"name": "vault"})]),
    ),
    "unrelated origin": (a(EMAIL), a(EMAIL, more=[after_("", read("other")), write("elsewhere")])),
    "its only table named": (a(EMAIL, source=PEOPLE), a(mask("email", table="public.people"), source=PEOPLE)),
    "table added": (a(source=tables(EXCLUDED)), a(source=tables(EXCLUDED, "public.staff"))),
    "table removed": (a(source=tables(EXCLUDED, "public.staff")), a(source=tables("public.staff"))),
    "helper field kept": (a(compute(t="x + 1"), drop("t")), a(compute(t="x + 1"))),
    "a dropped one is tested": (a(drop("email")), a(compute(c="email IS NULL"), drop("email"))),
    "computed from a dropped one": (a(drop("email")), a(DOMAIN, drop("email"))),
    **{
        f"dropped, and made coarse by {formula}": (a(drop("email")), a(compute(c=formula), drop("email")))
        for formula in (
            "year(email::DATE)",
            "email * x",
            "email LIKE '%.se' OR email IN ('a', 'b')",
            "strftime(email::DATE, '%Y')",
            "CASE WHEN email > 'a' THEN x END",
        )
    },
    **{
        f"no longer tidied by {formula}": (a(compute(email=formula)), a())
        for formula in ("left(email, 255)", "regexp_replace(email, ' +', '')", "'unknown'")
    },
    "a mask in place of a redaction": (a(compute(email="left(email, 2)")), a(EMAIL)),
    "redacted as before": (a(compute(email="left(email, 2)")), a(compute(x="1", email="left( email,2 )"))),
    "a mask in place of a hash of its own": (a(compute(email="sha256(email)")), a(EMAIL)),
    "another hash of its own": (a(compute(email="md5(email)")), a(compute(email="sha256(trim(email))"))),
    "a hash beside it removed": (a(compute(key="md5(email)")), a()),
    "keep widened": (a(stage("select", keep=["a"])), a(stage("select", keep=["a", "b"]))),
    "code unchanged": (a(stage("Script"), EMAIL), a(stage("Script"), where("x > 1"), EMAIL)),
    "query chooses other rows": (
        a(EMAIL, source=query("SELECT email FROM t WHERE x > 1")),
        a(EMAIL, source=query("SELECT email FROM t WHERE x > 2")),
    ),
}


@pytest.mark.parametrize("case", LEAKS)
def test_it_is_breaking(case):
    before, after = LEAKS[case]
    assert blocked([before], [after]) == ["a:unmask:email"]


@pytest.mark.parametrize("case", HARMLESS)
def test_it_is_free(case):
    before, after = HARMLESS[case]
    assert blocked([before], [after]) == []


KEEP = stage("select", keep=["id"])
DECLARED = read("raw", columns=[{"name": name, "type": "VARCHAR"} for name in ("id", "email")])


@pytest.mark.parametrize("source", [read("raw"), DECLARED, PEOPLE])
@pytest.mark.parametrize(
    ("stages", "more", "breaks"),
    [
        ([], [], True),
        ([drop("id")], [], True),
        ([KEEP, after_("s0 s1", where("true"))], [], True),
        ([stage("select", keep=["id", "email"])], [], False),
        ([stage("sql", query="SELECT id FROM s0")], [], False),
        ([stage("Script"), KEEP], [], False),
        ([KEEP], [after_("s0", write("vault"))], False),
    ],
)
def test_to_take_a_keep_away_lets_unknown_columns_out(source, stages, more, breaks):
    assert (
        blocked([a(KEEP, source=source)], [a(*stages, source=source, more=more)]) == ["a:unmask:*"] * breaks
    )


def test_it_is_blamed_on_the_job_that_changes():
    reader = job("b", read("orders"), write("report"))
    assert blocked([a(EMAIL), reader], [a(), reader]) == ["a:unmask:email"]
    assert blocked([a(EMAIL), reader], [a(EMAIL), job("b", read("raw"), write("report"))]) == [
        "b:unmask:email"
    ]
    masking = job("b", read("orders"), EMAIL, write("report"))
    assert blocked([a(), masking], [a(compute(contact="email")), masking]) == ["a:unmask:email"]


def test_a_job_that_replaces_another_must_hide_what_that_did_and_one_beside_it_is_warned_of():
    assert blocked([a(EMAIL)], [job("c", read("raw"), write("orders"))]) == ["c:unmask:email"]
    assert blocked([a(EMAIL)], [job("c", read("raw"), EMAIL, write("orders"))]) == []
    (found,) = findings([a(EMAIL)], [a(EMAIL), job("c", read("raw"), write("vault"))])
    assert (found.code, found.severity) == ("Unmasked", "Warning")


def following(*stages, **spec):
    return chain(read("people", follow=True), *stages, write("contacts"), **spec)


@pytest.mark.parametrize("first", [following(), following(EMAIL)], ids=["rollback", "new"])
def test_the_operator_holds_it_back_until_the_annotation_names_it(shop, first):
    shop.deploy("p", first)
    shop.deploy("p", following(mask("email", "Hidden")))
    shop.deploy("p", following())
    assert (shop.versions()["p"], shop.ready("p")) == (2, ("Stalled", "BreakingChange"))
    assert '"p:unmask:email"' in shop.message("p")
    shop.edit("p", annotations={ALLOW: "p:unmask:email"})
    shop.come_to_rest()
    assert shop.versions()["p"] == 3


def test_the_operator_holds_back_a_parameter_that_unmasks(shop):
    declared = [{"name": "field", "default": "email"}, {"name": "least", "type": "integer", "default": 1}]
    shop.deploy("p", following(mask("${field}"), where("n > ${least}"), parameters=declared))
    shop.edit("p", parameters={"least": 2})
    shop.come_to_rest()
    (engine,) = shop.live("p")
    assert shop.ready("p")[0] != "Stalled"
    shop.edit("p", parameters={"least": 2, "field": "name"})
    shop.come_to_rest()
    assert (shop.live("p"), shop.ready("p")) == ([engine], ("Stalled", "BreakingChange"))
    shop.fail("p")
    shop.advance(seconds=5)
    assert not shop.live("p")
    shop.edit("p", annotations={ALLOW: "p:unmask:email"})
    shop.come_to_rest()
    assert shop.live("p")


def test_a_failed_probation_does_not_roll_a_mask_back(shop):
    shop.deploy("p", following())
    shop.edit("p", rollout={"probation": "10m", "autoRollback": True})
    shop.come_to_rest()
    shop.deploy("p", following(EMAIL))
    shop.fail("p")
    shop.advance(seconds=5)
    assert (shop.live("p"), shop.ready("p")) == ([], ("Stalled", "CannotRollBack"))
    assert "p:unmask:email" in shop.message("p")


@pytest.mark.parametrize(("after", "version"), [(following(EMAIL), 2), (following(), None)])
def test_a_misspelt_mask_may_be_corrected_but_not_removed(shop, after, version):
    shop.deploy("p", following(mask("emial")))
    shop.fail("p", reason="MaskMatchesNothing", message="no field 'emial' to mask", retryable=False)
    shop.deploy("p", after)
    assert shop.versions().get("p") == version


def looked_up(path, **config):
    return stage("lookup", file={"connection": "lake", "path": path}, keys=[{"field": "id"}], **config)


@pytest.mark.parametrize("fields", [[{"name": "email"}], [{"name": "contact", "column": "email"}], []])
@pytest.mark.parametrize("hiding", [EMAIL, drop("email")])
def test_a_lookup_must_not_fetch_the_column_again(hiding, fields):
    again = a(hiding, looked_up("raw", fields=fields))
    assert blocked([a(hiding)], [again]) == ["a:unmask:email"]
    assert blocked([a(hiding)], [a(hiding, looked_up("shops", fields=fields))]) == []
    assert blocked([again], [a(hiding, looked_up("raw", fields=fields), where("x > 1"))]) == []


def test_other_lists_of_columns_count_as_a_keep_does():
    only_id = read("raw", columns=[{"name": "id", "type": "VARCHAR"}])
    assert blocked([a(source=only_id)], [a()]) == ["a:unmask:*"]
    assert blocked([a(source=only_id)], [a(source=DECLARED)]) == []
    assert blocked([a(source=only_id)], [a(KEEP)]) == []
    listed, wider, whole = (stage("sql", query=f"SELECT {each} FROM s0") for each in ("id", "id, x", "*"))
    assert blocked([a(listed)], [a(whole)]) == ["a:unmask:*"]
    assert blocked([a(listed)], [a(wider)]) == []


@pytest.mark.parametrize(
    ("formula", "breaks"),
    [("user.city", False), ("user.home.zip", False), ("user.home", True), ("user.home.street", True)],
)
def test_a_member_beside_a_masked_path_may_be_copied(formula, breaks):
    masked = mask("user", paths=["home/street"])
    assert blocked([a(masked)], [a(compute(c=formula), masked)]) == ["a:unmask:user"] * breaks


@pytest.mark.parametrize(
    "text",
    [
        "SELECT sha256(email) AS e FROM s0 UNION ALL SELECT {}(email) FROM s0",
        "SELECT sha256(email) AS e FROM s0 UNION ALL BY NAME SELECT {}(email) AS e FROM s0",
        "SELECT {}(e) AS e FROM (SELECT email AS e FROM s0)",
        "WITH tidy AS (SELECT lower(email) AS e FROM s0) SELECT {}(e) AS e FROM tidy",
    ],
)
def test_a_hash_is_followed_through_the_parts_of_a_query(text):
    hashed, clear = (a(stage("sql", query=text.format(each))) for each in ("sha256", "trim"))
    assert blocked([hashed], [clear]) == ["a:unmask:email"]
    assert blocked([clear], [hashed]) == []


def summary(expression):
    return a(stage("aggregate", groupBy=["country"], fields=[{"name": "result", "expr": expression}]))


def test_an_aggregate_hides_what_it_only_counts_and_what_it_does_not_name():
    assert blocked([summary("count(email)")], [summary("list(email)")]) == ["a:unmask:email"]
    assert blocked([summary("count(email)")], [summary("count(DISTINCT email)")]) == []
    assert blocked([summary("count(total)")], [summary("sum(total)")]) == []
    assert blocked([summary("sum(total)")], [summary("max(total)")]) == []
    assert blocked([summary("count(*)")], [a()]) == ["a:unmask:*"]


def test_a_list_of_members_counts_as_a_keep_does():
    def declared(type_, *stages):
        return a(*stages, source=read("raw", columns=[{"name": "who", "type": type_}]))

    city, picked = declared("STRUCT(city TEXT)"), compute(who="{city: who.city}")
    assert blocked([a(picked)], [a()]) == ["a:unmask:who"]
    assert blocked([a(picked)], [a(compute(who="{city: who.city, zip: who.zip}"))]) == []
    assert blocked([city], [declared("JSON")]) == ["a:unmask:who"]
    assert blocked([city], [declared("STRUCT(city TEXT, zip TEXT)")]) == []
    assert blocked([declared("STRUCT(city TEXT)", drop("who"))], [city]) == ["a:unmask:who"]


@pytest.mark.parametrize(
    ("counted", "type_", "added", "expected"),
    [
        ("*", None, "max(id)", []),
        ("id", "bigint", "max(id)", []),
        ("id", "BIGINT", "max(id, 1000)", ["a:unmask:id"]),
        ("id", "BIGINT", "list(id)", ["a:unmask:id"]),
        ("id", "VARCHAR", "max(id)", ["a:unmask:id"]),
        ("id", None, "max(id)", ["a:unmask:id"]),
    ],
)
def test_the_greatest_of_a_counted_number_shows_no_more_than_its_sum(counted, type_, added, expected):
    def totals(*expressions):
        fields = [{"name": f"n{index}", "expr": each} for index, each in enumerate(expressions)]
        types = [{"name": "id", "type": type_}] if type_ else []
        return a(stage("aggregate", fields=fields), source=read("raw", columnTypes=types))

    assert blocked([totals(f"count({counted})")], [totals(f"count({counted})", added)]) == expected


@pytest.mark.parametrize(("more", "is_leak"), [("country", False), ("phone", True), ("seq", True)])
def test_to_pick_by_a_source_of_a_masked_column_does_not_show_it(more, is_leak):
    def latest(*names):
        fields = [{"name": f"last_{each}", "expr": f"arg_max({each}, seq)"} for each in names]
        grouped = stage("aggregate", groupBy=["id"], fields=fields)
        return job("a", read("raw"), compute(e164="trim(phone)"), grouped, mask("last_e164"), write("orders"))

    found = verdicts([latest("e164")], [latest("e164", more)])
    assert found == ({"a:unmask:last_e164": ["a"]} if is_leak else {})
