import pytest
from snowflake.connector import ProgrammingError
from snowflake.connector.cursor import SnowflakeCursor

from headrace.api.errors import StageError
from headrace.stages.connectors.snowflake.write.destination import SnowflakeDestination
from tests.stages.snowflake.warehouse import batch, more

pytestmark = pytest.mark.server("fakesnow")
LAST = "SELECT job, run_id, stage FROM _headrace.commits"


def test_the_last_commit_names_its_run_also_after_one_that_release_0_1_0_left_pending(snow, monkeypatch):
    seal = SnowflakeDestination.seal

    def as_then(destination, segments):
        return {
            name: value for name, value in seal(destination, segments).items() if name not in ("job", "run")
        }

    def die(*_):
        raise StageError("killed", reason="Killed")

    rig = snow.writer(batch({"id": 1}), schema="shop", table="orders")
    with monkeypatch.context() as patch:
        patch.setattr(SnowflakeDestination, "seal", as_then)
        patch.setattr(SnowflakeDestination, "commit", die)
        assert rig.engine().outcome == "Failed"
    rig.run()
    assert snow.run(LAST) == [(None, None, "it")]

    more(batch({"id": 2}))
    rig.run()
    assert snow.run(LAST) == [("default/job", rig.checkpoints.terms.run.id, "it")]
    assert snow.run("SELECT id FROM shop.orders ORDER BY 1") == [(1,), (2,)]


def test_a_role_that_may_not_write_the_last_commits_commits_all_the_same(snow, monkeypatch):
    execute = SnowflakeCursor.execute

    def refusing(cursor, text, *more, **options):
        if '."COMMITS"' in text:
            raise ProgrammingError("Insufficient privileges", errno=3001, sqlstate="42501")
        return execute(cursor, text, *more, **options)

    monkeypatch.setattr(SnowflakeCursor, "execute", refusing)
    snow.writer(batch({"id": 1}), schema="shop", table="orders").run()
    assert snow.run("SELECT id FROM shop.orders") == [(1,)]
