"""What `headrace check` says of a slot that nothing reads."""

import pytest

from headrace.api.connection import SecretKeyRef
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.postgres.config import Postgres
from tests.stages.postgres.harness import LOGGED, configured

pytestmark = pytest.mark.server("postgres")


def slot_check(pair):
    spec = pair.source.spec()
    config, password = Postgres.model_validate(spec["config"]), SecretKeyRef(**spec["secrets"]["password"])
    checks = config.check(OpenConnection("source", config, {"password": password}, pair.rig.mounts))
    (found,) = (each for each in checks if each.name == "slot")
    return found


def test_a_slot_without_a_bound_is_a_risk_and_fails_once_it_outgrows_the_usual_wal(pair, postgres):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.wire(LOGGED).run()
    assert slot_check(pair).result == "Limited"
    for number in range(3):
        pair.source.run(f"INSERT INTO t VALUES ({number}); SELECT pg_switch_wal()")
    with configured(postgres, max_wal_size="32MB"):
        found = slot_check(pair)
        assert found.result == "Failed" and f"--connection source --drop {pair.slots[0]}" in found.detail
    with configured(postgres, max_slot_wal_keep_size="1GB"):
        assert slot_check(pair).result == "Passed"
