import pytest

from headrace.stages.registry import STAGE_TYPES


@pytest.fixture(autouse=True)
def _stand_in_types(monkeypatch):
    for name in ("Script", "Unpack", "Query", "ReadTables", "WriteTables", "Sink"):
        monkeypatch.setitem(STAGE_TYPES, name, f"tests.analysis.impact.builders:{name}")
