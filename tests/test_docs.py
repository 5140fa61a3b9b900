"""The manual holds together."""

import re

import pytest

from tests.support import ROOT
from tests.support.command import headrace

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [
        (path.name, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))
    ] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


def test_the_readmes_pipeline_is_valid(tmp_path):
    (manifests,) = re.findall(r"```yaml\n(.*?)```", PAGES[0].read_text(), flags=re.DOTALL)
    (tmp_path / "orders.yaml").write_text(manifests)
    headrace("validate", tmp_path, ROOT / "examples/shop/connections.yaml", "--strict", "--complete")
