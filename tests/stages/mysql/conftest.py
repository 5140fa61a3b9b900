import pyarrow as pa
import pytest
import trustme

from tests.stages.mysql.harness import Pair
from tests.support.engine import TABLES, with_test_stages
from tests.support.mysql import mysql_server


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def mysql(authority, tmp_path_factory):
    folder, issued = tmp_path_factory.mktemp("tls"), authority.issue_cert("127.0.0.1")
    files = {
        "ssl-ca": authority.cert_pem,
        "ssl-cert": issued.cert_chain_pems[0],
        "ssl-key": issued.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(folder / name)
    with mysql_server(**{name: folder / name for name in files}) as server:
        yield server


@pytest.fixture
def pair(mysql, tmp_path):
    with Pair.on(mysql, tmp_path) as both:
        yield both


@pytest.fixture
def send(pair, monkeypatch):
    """Wires batches, each a list of records or a table, to a last stage, for a run that starts over."""
    with_test_stages(monkeypatch)

    def wire(write, *batches, **spec):
        TABLES["in"] = [pa.Table.from_pylist(each) if isinstance(each, list) else each for each in batches]
        pair.rig.arrange(new_run=True, reset=True)
        return pair.wire({"type": "test.emit"}, write=write, **spec)

    return wire
