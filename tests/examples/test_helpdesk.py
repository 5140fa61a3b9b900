"""examples/helpdesk, as it is written but for the port."""

import json
import os

import pytest

from tests.support import ROOT
from tests.support.command import as_process
from tests.support.oauth import CLIENT_SECRET, protected

pytestmark = pytest.mark.slow


def helpdesk(seen):
    if seen.path == "/api/tickets":
        return {"data": [{"id": 3}]} if seen.query else {"data": [{"id": 1}, {"id": 2}], "next": "b"}
    ticket = int(seen.path.split("/")[3])
    return {"data": [{"id": 10 * ticket + number} for number in range(ticket)]}


def test_the_comments_are_loaded_and_then_counted(tmp_path):
    with protected(helpdesk) as service:
        text = (ROOT / "examples/helpdesk/helpdesk.yaml").read_text()
        (tmp_path / "helpdesk.yaml").write_text(text.replace("http://127.0.0.1:8099", service.url))
        env = os.environ | {"HELPDESK_SECRET": CLIENT_SECRET}
        as_process("up", tmp_path, "--once", "--env-secrets", code=0, env=env, timeout=300)
    lake = tmp_path / "volumes/lake"
    rows = [json.loads(x) for file in lake.glob("comments/*.jsonl") for x in file.read_text().splitlines()]
    assert [(row["ticket_id"], row["id"]) for row in rows] == [
        (ticket, 10 * ticket + number) for ticket in (1, 2, 3) for number in range(ticket)
    ]
    assert [file.read_text().strip() for file in lake.glob("report/*.txt")] == ["6"]
