"""A project counts as dated unless its manifest and its files show that it is not."""

import json

import pytest

from tests.importers.dbt.test_columns import OF_ORDERS, model, written
from tests.importers.imported import Imported

PLAIN = {"dbt_project.yml": "name: p", "profiles.yml": "host: \"{{ env_var('WAREHOUSE_HOST') }}\""}
DATE = "{{\nenv_var('HEADRACE_RUN_DATE') }}"


def macro(package):
    return {f"macro.{package}.m": {"package_name": package, "macro_sql": DATE}}


@pytest.mark.parametrize(
    ("code", "macros", "files", "uses_date"),
    [
        ("select 1", macro("dbt"), PLAIN, False),
        (DATE, {}, PLAIN, True),
        ("{{ var('day') }}", {}, PLAIN, True),
        ("select 1", macro("p"), PLAIN, True),
        ("select 1", {}, PLAIN | {"sources.yaml": f"identifier: {DATE}"}, True),
        ("select 1", {}, PLAIN | {"profiles.yml": "schema: {{ env_var('HEAD' ~ rest) }}"}, True),
        ("select 1", {}, {"dbt_project.yml": "name: p"}, True),
    ],
)
def test_only_a_project_that_cannot_read_the_date_is_undated(tmp_path, code, macros, files, uses_date):
    (tmp_path / "target").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    path = written(tmp_path / "target", m=model("select id from raw.o", raw_code=code, depends_on=OF_ORDERS))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"macros": macros}))
    result = Imported.by("dbt", path)
    assert result.spec("job-p")["task"].get("usesDate", True) is uses_date
    assert ("a backfill runs it for each date" in json.dumps(result.report)) is uses_date
