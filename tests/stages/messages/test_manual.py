import re

import pytest
import yaml

from headrace.stages.registry import stage_type
from tests.support import ROOT
from tests.support.command import headrace


@pytest.mark.parametrize("page", ["kafka", "amqp", "kinesis", "http", "socket", "singer", "snowflake"])
def test_the_example_of_a_connectors_page_is_valid(tmp_path, page):
    text = (ROOT / f"docs/connectors/{page}.md").read_text()
    first, *others = re.findall(r"```yaml\n(.*?)```", text, flags=re.DOTALL)
    stages = [each for each in others if each.startswith("- ")]
    (tmp_path / "example.yaml").write_text(
        "---\n".join(each for each in (first, *others) if each not in stages)
    )
    headrace("validate", tmp_path)
    for stage in yaml.safe_load("".join(stages)) or ():
        stage_type(stage["type"]).model_validate(stage["config"])
