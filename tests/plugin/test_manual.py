"""The pages for those who work on Headrace say what is so."""

import re
import sys
from types import ModuleType

import pytest

from headrace.stages import registry
from tests.support import ROOT
from tests.support.engine import transform


def test_the_stage_type_of_the_manual_passes_the_test_of_the_manual(tmp_path, monkeypatch):
    stage, test = re.findall(r"```python\n(.*?)```", (ROOT / "docs/stage-types.md").read_text(), re.DOTALL)[
        :2
    ]
    monkeypatch.setitem(sys.modules, "contact", module := ModuleType("contact"))
    monkeypatch.setitem(registry.STAGE_TYPES, "contact", "contact:Contact")
    exec(stage, vars(module))
    exec(test, vars(module))
    module.test_contact(tmp_path)
    flow = module.Contact(field="email").column_flow()
    assert (flow.assigned["domain"], flow.masked - flow.partly_masked) == ({"email"}, {"email"})


def test_the_grouping_stage_of_the_manual_passes_its_test(tmp_path, monkeypatch):
    section = (ROOT / "docs/stage-types.md").read_text().partition("### A stage that groups")[2]
    monkeypatch.setitem(sys.modules, "latest", module := ModuleType("latest"))
    monkeypatch.setitem(registry.STAGE_TYPES, "latest", "latest:Latest")
    module.transform = transform
    for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:2]:
        exec(block, vars(module))
    module.test_latest(tmp_path)


@pytest.mark.parametrize("page", ["architecture.md", "development.md", "stage-types.md"])
def test_each_file_that_a_page_names_exists(page):
    paths = re.findall(r"`(\w+/(?:[\w/]+(?:/|\.py))?)`", (ROOT / "docs" / page).read_text())
    missing = [
        each for each in paths if not any((top / each).exists() for top in (ROOT, ROOT / "operator/headrace"))
    ]
    assert paths
    # These are made by a test or by the reader.
    assert set(missing) <= {
        "up/",
        "payload/",
        "packed/",
        "blob/",
        "log/",
        "operator/headrace/stages/processors/contact.py",
    }
