"""What a real API server and real kubectl do to the operator: odd text, lost rights, and expired tokens."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web

from headrace.api.kinds import parse
from headrace.api.resource import GIT_SOURCE_LABEL, Key
from headrace.backends.kube import api as kube_api
from headrace.backends.kube import checkpoints
from headrace.backends.kube.api import UnauthorizedError, connect
from headrace.backends.kube.operator import Control
from headrace.backends.kube.pod import EngineImage, engine_pod
from headrace.backends.kube.scope import Scope
from headrace.backends.kube.store import KubeStore
from headrace.control.loop.controller import Settings
from headrace.control.ports import StoreError
from headrace.engines.checkpoint.store import UnavailableError
from tests.support.backends import order
from tests.support.cluster import run
from tests.support.manifests import job, manifest, pipeline
from tests.support.namespace import Namespace
from tests.support.servers import free_port
from tests.support.waiting import until

IMAGE = EngineImage("localhost/headrace:none")


async def test_any_text_is_applied_as_it_is(kubernetes):
    text = '🚀 𠮷 é 中 \x7f \x85 \x9f \u2028 \ufeff \uffff \x1b \t\n \\ud83d " / #: '
    spec = {"type": "generic", "config": {"🔑": text, "small": 1e-07, "large": 1e22}}
    body = manifest("Connection", "a", spec, kubernetes.namespace, annotations={"note": text})
    stored = await kubernetes.store.apply(body)
    assert (stored["spec"]["config"], stored["metadata"]["annotations"]) == (spec["config"], {"note": text})


def test_a_null_in_a_pod_template_counts_under_plain_kubectl_apply(kube):
    def user_after(security_context):
        kube.apply(job("a", podTemplate={"spec": {"securityContext": security_context}}))
        return user_of(kube.get("hjob", "a"))

    def user_of(stored):
        return engine_pod(order(stored), IMAGE)["spec"]["securityContext"].get("runAsUser")

    assert user_after({"runAsUser": None}) is None
    assert kube.get("hjob", "a")["spec"]["podTemplate"] == {"spec": {"securityContext": {}}}
    assert (default := user_after({}))
    assert user_after({"runAsUser": None, "fsGroup": 7}) is None
    adopted = kube.get("hjob", "a")
    adopted["metadata"]["labels"] = {GIT_SOURCE_LABEL: "source"}
    assert user_of(adopted) == default
    kube.patch("hjob", "a", {"spec": {"podTemplate": {"spec": {"securityContext": {"runAsUser": 8}}}}})
    assert user_of(kube.get("hjob", "a")) == 8


def grant(namespace, account):
    namespace.kubectl(
        "create", "rolebinding", "it", "--clusterrole=cluster-admin", f"--serviceaccount={account}"
    )


def new_account(kube):
    kube.kubectl("create", "serviceaccount", "it")
    grant(kube, f"{kube.name}:it")
    return kube.kubectl("create", "token", "it").strip()


def write_kubeconfig(path, cluster, user):
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "users": [{"name": "it", "user": user}],
        "clusters": [{"name": "it", "cluster": cluster}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def cluster_of(kube):
    return yaml.safe_load(kube.cluster.kubeconfig.read_text())["clusters"][0]["cluster"]


@pytest.mark.parametrize("source", ["token", "tokenFile", "exec"])
async def test_credentials_that_are_refused_are_got_anew(kube, tmp_path, background, source):
    def hand_out(token):
        api_version = "client.authentication.k8s.io/v1"
        credential = {"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token}}
        (tmp_path / "token").write_text(json.dumps(credential) if source == "exec" else token)
        plugin = {"apiVersion": api_version, "command": "cat", "args": [str(tmp_path / "token")]}
        user = {"token": token, "tokenFile": str(tmp_path / "token"), "exec": plugin}
        return write_kubeconfig(tmp_path / "config", cluster_of(kube), {source: user[source]})

    kube.apply(pipeline())
    async with connect(hand_out("expired")) as asking, connect(tmp_path / "config") as watching:
        store, heard = KubeStore(asking), []
        with pytest.raises(UnauthorizedError):
            await store.list("Pipeline", kube.name)
        hand_out(new_account(kube))
        assert len(await store.list("Pipeline", kube.name)) == 1
        background(KubeStore(watching, [kube.name]).watch(lambda body, _: heard.append(body)))
        await until(lambda: heard)


@pytest.mark.slow
async def test_a_namespace_that_is_gone_holds_up_no_other(kube, tmp_path):
    async def is_served(namespace, name):
        await asyncio.to_thread(namespace.apply, pipeline(name))
        key = Key("Revision", namespace.name, f"pipeline-{name}-v1")
        return await until(lambda: control.controller and control.controller.cache.get(key))

    late = Namespace(kube.cluster, f"{kube.name}-late")
    config = write_kubeconfig(tmp_path / "config", cluster_of(kube), {"token": new_account(kube)})
    async with connect(config) as api:
        control = Control(api, IMAGE, None, Settings())
        serving = asyncio.create_task(Scope(api, [late.name, kube.name], 0.2).run(control.serve))
        try:
            assert await is_served(kube, "first")
            grant(Namespace.create(kube.cluster, late.name, unique=False), f"{kube.name}:it")
            assert await is_served(late, "second")
            with_both = control.controller
            late.remove()
            await until(lambda: control.controller not in (None, with_both))
            assert await is_served(kube, "third")
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)


@pytest.fixture
def strict_python(monkeypatch):
    """As from 3.13 on."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@asynccontextmanager
async def front(api, folder):
    """Passes reads on to the API server, after the answers in `busy`. Its authority has no key usage."""

    async def answer(request):
        if seen.busy:
            return web.Response(status=429, headers={"Retry-After": seen.busy.pop(0)})
        if request.query.get("watch"):
            await asyncio.Event().wait()
        try:
            return web.json_response(await api.request("GET", request.path, **request.query))
        except StoreError:
            return web.Response(status=404)

    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout"]
    ca = ["-subj", "/CN=old", "-out", folder / "ca.crt"]
    run("openssl", "req", "-x509", *key, folder / "ca.key", *ca)
    signed = ["-CA", folder / "ca.crt", "-CAkey", folder / "ca.key", "-out", folder / "tls.crt"]
    names = ["-subj", "/CN=api", "-addext", "subjectAltName=DNS:localhost"]
    run("openssl", "req", "-x509", *key, folder / "tls.key", *signed, *names)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    seen = SimpleNamespace(port=free_port(), busy=[])
    cluster = {
        "server": f"https://127.0.0.1:{seen.port}",
        "certificate-authority": str(folder / "ca.crt"),
        "tls-server-name": "localhost",
    }
    seen.kubeconfig = write_kubeconfig(folder / "config", cluster, {"token": "any"})
    (folder / "token").write_text("any")
    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", seen.port, ssl_context=tls).start()
    try:
        yield seen
    finally:
        await runner.cleanup()


async def test_an_older_authority_is_trusted_as_by_kubectl(kube, api, tmp_path, strict_python):
    kube.apply(pipeline())
    async with front(api, tmp_path) as server, connect(server.kubeconfig) as through:
        strict = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection("127.0.0.1", server.port, ssl=strict, server_hostname="localhost")
        store, heard = KubeStore(through, [kube.name]), []
        assert [parse(each).name for each in await store.list("Pipeline", kube.name)] == ["copy"]
        watching = asyncio.create_task(store.watch(lambda body, _: heard.append(body)))
        await until(lambda: heard)
        watching.cancel()
        engine = checkpoints.KubeCheckpoints(
            checkpoints.PodIdentity("localhost", server.port, tmp_path), "a", "a"
        )
        with pytest.raises(UnavailableError, match="answered 404"):
            await asyncio.to_thread(engine.load, 0)


async def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(kube, api, tmp_path, monkeypatch):
    async def sleep(seconds):
        waits.append(seconds)

    waits = []
    monkeypatch.setattr(kube_api, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(sleep=waits.append))
    async with front(api, tmp_path) as server, connect(server.kubeconfig) as through:
        server.busy = ["3", "7"]
        assert (await KubeStore(through).list("Job", kube.name), waits) == ([], [3, 7])
        server.busy = ["120"]
        with pytest.raises(StoreError) as caught:
            await KubeStore(through).list("Job", kube.name)
        assert (caught.value.retry_after, waits) == (120, [3, 7])
        server.busy = ["5"]
        engine = checkpoints.KubeCheckpoints(
            checkpoints.PodIdentity("localhost", server.port, tmp_path), "a", "a"
        )
        with pytest.raises(UnavailableError, match="answered 429"):
            await asyncio.to_thread(engine.load, 0)
        assert waits == [3, 7, 5]
