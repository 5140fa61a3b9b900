import re

import pytest

from tests.support import ROOT
from tests.support.command import headrace


@pytest.mark.parametrize("page", ["kafka", "amqp", "kinesis", "http", "socket", "singer", "snowflake"])
def test_the_example_of_a_connectors_page_is_valid(tmp_path, page):
    text = (ROOT / f"docs/connectors/{page}.md").read_text()
    (manifests,) = re.findall(r"```yaml\n(.*?)```", text, flags=re.DOTALL)
    (tmp_path / "example.yaml").write_text(manifests)
    headrace("validate", tmp_path)
