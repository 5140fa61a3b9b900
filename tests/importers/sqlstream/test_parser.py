"""Whatever the text, there is a result or a clear error."""

import os
import re

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from headrace.importers.draft import Migration
from headrace.importers.sqlstream.flows import Surroundings
from headrace.importers.sqlstream.pipelines import Assembly
from headrace.importers.sqlstream.script import read_script
from tests.importers.sqlstream.scripts import COUNTING, OFFLINE

JOINING = """
    CREATE VIEW v (a, b) AS WITH w AS (SELECT STREAM DISTINCT ROWTIME AS t, x FROM s)
    SELECT STREAM CASE WHEN l.x IN (1, -2) THEN CAST((t - t) SECOND AS INT) END, SUM(r.x) OVER m
    FROM w OVER m AS l LEFT JOIN s AS r USING (x) WINDOW m AS (RANGE INTERVAL '1:30' HOUR TO MINUTE PRECEDING)
    UNION ALL SELECT STREAM t AS ROWTIME, TRIM(k), STEP(x BY 2) FROM s ORDER BY t WITHIN INTERVAL '1' DAY;
"""
SCRIPTS = [
    re.findall(r"""'[^']*'|"[^"]*"|--.*\n|!.*\n|\w+|\S""", each) for each in (OFFLINE, COUNTING, JOINING)
]
WORDS = sorted(
    {word for each in SCRIPTS for word in each} | {"'", '"', "/*", "{}", "'{'", "9" * 30, "0", "''"}
)
EXAMPLES = int(os.environ.get("PARSER_EXAMPLES", "200"))


@st.composite
def damaged(draw):
    words = list(draw(st.sampled_from(SCRIPTS)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(words)))
        words[at : at + draw(st.integers(0, 2))] = draw(st.lists(st.sampled_from(WORDS), max_size=2))
    return " ".join(words)


@seed(1)
@settings(max_examples=EXAMPLES, deadline=None, database=None)
@given(damaged() | damaged() | st.text() | st.lists(st.sampled_from(WORDS)).map(" ".join))
def test_a_script_gives_stages_or_errors_with_a_line(text):
    catalog, migration = read_script(text), Migration()
    defined = [*catalog.objects.values(), *catalog.servers.values()]
    for reason in [
        *(reason for _, reason in catalog.gaps),
        *filter(None, (each.problem for each in defined)),
    ]:
        found = re.fullmatch(r"line (\d+): \S.+", reason, re.DOTALL)
        assert found and 1 <= int(found[1]) <= text.count("\n") + 1
    source = migration.add_source("script")
    Assembly(migration, source, catalog, Surroundings()).run("script")
    # No pump or view is lost on the way.
    counted = sum(number for part, number in source.parts.items() if part.measure == "pumps and views")
    assert counted == len(catalog.of_kind("PUMP", "VIEW"))


def test_deep_nesting_is_an_error():
    (view,) = read_script(f"CREATE VIEW v AS SELECT {'(' * 5000}1{')' * 5000} FROM s").objects.values()
    assert view.problem == "line 1: it is nested too deeply"
