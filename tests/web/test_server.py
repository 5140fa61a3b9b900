"""What the server on loopback answers, and what it refuses."""

import socket

import aiohttp
import pytest

from headrace.backends.kube.api import UnauthorizedError
from headrace.control.ports import RefusedError, StoreError
from headrace.web import serving
from headrace.web.serving import serve_locally
from tests.web.estates import Shop
from tests.web.pages import MemoryStore

OVERVIEW = "api/namespaces/default/overview"


@pytest.fixture
def store():
    return MemoryStore(Shop())


@pytest.fixture
async def client(store):
    async with serve_locally(store, 0) as url, aiohttp.ClientSession(url) as session:
        yield session


@pytest.mark.parametrize("path", ["", "static/js/main.js", OVERVIEW])
async def test_only_a_loopback_name_is_answered(client, path):
    hosts = [
        "localhost:9",
        "127.0.0.1",
        "[::1]:80",
        "other.test",
        "localhost.other.test",
        "127.0.0.1.test:80",
    ]
    statuses = [(await client.get(path, headers={"Host": host})).status for host in hosts]
    assert statuses == [200, 200, 200, 421, 421, 421]


async def test_nothing_can_be_written_and_every_answer_has_the_policy(client):
    answers = [await client.request(method, OVERVIEW) for method in ("GET", "POST", "PUT", "DELETE")]
    answers += [await client.get(path) for path in ("", "static/%2e%2e/app.py")]
    assert [each.status for each in answers] == [200, 405, 405, 405, 200, 404]
    for policy in (each.headers["Content-Security-Policy"] for each in answers):
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


async def test_what_is_not_there_is_named(client):
    answer = await client.get("api/namespaces/default/job?name=nope")
    assert answer.status == 404
    assert await answer.json() == {"error": "there is no Job 'nope' in the namespace 'default'"}


@pytest.mark.parametrize("kind", ["Checkpoint", "Connection", "Revision", "Pipeline", "Job"])
async def test_a_kind_that_may_not_be_listed_is_left_out_and_named(client, store, kind):
    store.world.break_b()
    store.errors[kind] = RefusedError("forbidden")
    found = await (await client.get(OVERVIEW)).json()
    assert found["hidden"] == [kind]
    assert sum(each["type"] == "Job" for each in found["nodes"]) == (0 if kind == "Job" else 4)
    assert (await client.get("api/namespaces/default/job?name=b")).status == (404 if kind == "Job" else 200)


async def test_an_expired_kubeconfig_is_an_outage_and_no_call_for_a_token(client, store):
    store.errors["Job"] = UnauthorizedError("Unauthorized")
    assert (await client.get(OVERVIEW)).status == 502


async def test_a_second_server_takes_another_port_unless_one_was_asked_for(store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(serving, "USUAL_PORT", port)
        async with serve_locally(store, None) as url:
            assert f":{port}/" not in url
        with pytest.raises(StoreError, match=f"cannot listen on port {port}"):
            await serve_locally(store, port).__aenter__()
