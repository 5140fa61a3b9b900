"""A wrong password and a lost session, on a real server."""

import pytest
import yaml

from tests.support.folder import Folder
from tests.support.git import secret
from tests.support.manifests import job, manifest, resource
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.server("postgres")


@pytest.mark.slow
def test_a_failed_run_resumes_under_up_when_its_password_is_mended(pair, tmp_path):
    pair.source.run("CREATE TABLE t AS SELECT 1 AS id")
    reading = {"connection": "db", "tables": [{"name": "public.t", "method": "FullTable"}]}
    stages = [
        {"name": "in", "type": "postgres.read", "config": reading},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    folder = Folder(tmp_path / "up")

    def write(password):
        manifests = [
            secret("postgres", {"password": password}),
            manifest("Connection", "db", pair.source.spec()),
            resource("Pipeline", "copy", stages=stages),
            job(retry={"for": "0s"}),
        ]
        (folder.path / "all.yaml").write_text(yaml.safe_dump_all(manifests))

    write("wrong")
    with folder.up():
        failed = folder.await_reason("ConnectFailed")
        assert (failed["phase"], failed["failures"][0]["outages"]) == ("Failed", 1)
        write(PASSWORD)
        (run,) = folder.await_reason("Succeeded")["runs"]
    assert (run["id"], run["records"]["out"]) == (failed["runs"][0]["id"], 1)


def test_a_session_that_the_server_ends_is_an_outage(pair):
    pair.source.run(
        "CREATE VIEW t AS SELECT pg_terminate_backend(pg_backend_pid()) AS gone, pg_sleep(5)::text"
    )
    pair.wire("{tables: [{name: public.t, method: FullTable}]}")
    assert pair.rig.engine().reason == "ConnectFailed"
