import pytest

from headrace.stages.registry import STAGE_TYPES
from tests.analysis.impact.builders import LAKE
from tests.analysis.impact.shop import Shop, reader, writer


@pytest.fixture(autouse=True)
def _stand_in_types(monkeypatch):
    for name in ("Script", "Unpack", "Query", "ReadTables", "WriteTables", "Sink"):
        monkeypatch.setitem(STAGE_TYPES, name, f"tests.analysis.impact.builders:{name}")


@pytest.fixture
def shop():
    world = Shop()
    world.claims.add("lake")
    world.apply("Connection", "lake", LAKE["spec"])
    world.deploy("a", writer("total"))
    world.deploy("b", reader("total"))
    return world
