from pathlib import Path

import yaml

from tests.support.engine import Rig

EXAMPLE = Path(__file__).parents[3] / "examples/buses/speeders.yaml"
REPORTS = """report_id,bus,reported_at,speed
1,north,2026-01-01 10:00:01,80
1,north,2026-01-01 10:00:01,80
2,north,2026-01-01 10:01:10,75
3,north,2026-01-01 10:00:45,91.5
4,south,2026-01-01 10:02:00,76
5,south,2026-01-01 10:01:29,99
6,south,2026-01-01 10:02:01,fast
"""


def test_the_example_counts_each_speeder_once_in_its_minute(tmp_path):
    (tmp_path / "reports.csv").write_text(REPORTS)
    parameters = {"source": "reports.csv", "target": "out"}
    rig = Rig(tmp_path, yaml.safe_load(EXAMPLE.read_text())["spec"], {"parameters": parameters}).run()
    assert [tuple(row.values()) for row in rig.lines("out/speeders")] == [
        ("2026-01-01T10:00:00", "2026-01-01T10:01:00", "north", 2, 91.5),
        ("2026-01-01T10:02:00", "2026-01-01T10:03:00", "south", 1, 76),
    ]
    errors = {int(each["record"]["report_id"]): each["code"] for each in rig.lines("out/errors")}
    assert (sorted(errors), errors[5]) == ([5, 6], "Late")
