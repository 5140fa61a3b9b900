import base64
import json
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import trustme
import yaml

from headrace.analysis.connections import resolve_connection
from headrace.api.connection import ConnectionSpec
from headrace.engines.standard.run import run_engine
from headrace.stages.connectors.http.oauth import rotation
from tests.stages.messages.flows import Authority, reading, serving_context
from tests.support.command import HEADRACE, headrace
from tests.support.manifests import manifest
from tests.support.oauth import CLIENT_SECRET, FIRST_TOKEN, protected
from tests.support.waiting import eventually
from tests.support.web import service

QUICK = {"backoff": "1ms", "limit": 2}
ONE = [{"n": 1}]
ROTATING = {"clientSecret": CLIENT_SECRET, "refreshToken": FIRST_TOKEN}


def poller(folder, config, secrets=None):
    flow = reading(folder, "http.poll", retry=QUICK, read="New")
    return flow.connect("http", config, **(secrets or {"clientSecret": CLIENT_SECRET}))


def rotating(folder, provider, **oauth2):
    return poller(folder, provider.config("RefreshToken", **oauth2), ROTATING)


def with_children(flow):
    """The poll, a fetch and a write all use the Connection."""
    shared = {"connection": "c", "retry": QUICK}
    flow.pipeline["stages"] += [
        {"name": "more", "type": "http.fetch", "inputs": ["it"], "config": {"path": "{n}", **shared}},
        {"name": "send", "type": "http.write", "inputs": ["more"], "config": {"path": "in", **shared}},
    ]
    return flow


def parents(seen):
    return [{"n": n} for n in range(40)] if seen.path == "/api" else ONE


def on_disk(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and "secrets" not in each.parts)
    return b"".join(each.read_bytes() for each in files)


@pytest.mark.parametrize("grant", ["ClientCredentials", "RefreshToken"])
def test_stages_share_one_token_and_one_renewal_after_a_401(tmp_path, grant):
    def answer(seen):
        if seen.path == "/api/3" and len(provider.asked) == 1:
            provider.access_tokens.clear()
        return parents(seen)

    with protected(answer) as provider:
        config = provider.config(grant, scopes=["read"], parameters={"audience": "https://a/b c"})
        flow = with_children(poller(tmp_path, config, ROTATING if grant == "RefreshToken" else None)).run()
    assert (len(provider.asked), provider.reuses, flow.errors) == (2, 0, [])
    assert provider.refusals
    assert {b"audience=https%3A%2F%2Fa%2Fb+c", b"scope=read"} <= set(provider.asked[0].body.split(b"&"))


def test_an_action_before_the_run_leaves_the_token_usable(tmp_path):
    with protected(lambda _: ONE) as provider:
        flow = rotating(tmp_path, provider)
        flow.pipeline["stages"] += [
            {"name": "start", "type": "lifecycle"},
            {"name": "tell", "type": "http.write", "inputs": ["start.start"], "config": {"connection": "c"}},
        ]
        provider.rewrite = lambda status, _, body: (status, {}, body | {"expires_in": 0.001})
        assert flow.run().out == ONE
    assert provider.reuses == 0


def test_a_second_401_fails_the_run(tmp_path):
    with protected(lambda _: (401, {}, b"")) as provider:
        assert poller(tmp_path, provider.config()).failure().reason == "AuthenticationFailed"
    assert len(provider.asked) == 2


def test_it_renews_before_expiry_also_if_expires_in_is_text(tmp_path):
    def rewrite(status, headers, body):
        return status, headers, body | {"expires_in": "0.4"}

    with protected(lambda _: ONE, rewrite=rewrite) as provider:
        flow = poller(tmp_path, provider.config()).configure(follow=True, pollInterval="20ms")
        with flow.running():
            eventually(lambda: len(provider.asked) == 3)
    assert provider.refusals == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda body: {name: body[name] for name in ("access_token", "refresh_token")},
        lambda body: body | {"expires_in": "soon", "error": None, "scope": {"a": 1}, "token_type": "bot"},
        lambda body: urlencode(body).encode(),
    ],
)
def test_an_odd_answer_does_not_lose_the_next_refresh_token(tmp_path, change):
    with protected(lambda _: ONE, rewrite=lambda status, _, body: (status, {}, change(body))) as provider:
        assert rotating(tmp_path, provider).run().run().out == ONE * 2
    assert (len(provider.asked), provider.reuses) == (2, 0)


@pytest.mark.parametrize(("way", "requests"), [("Basic", 1), ("Body", 2), ("EscapedBasic", 3)])
def test_it_finds_how_the_provider_wants_the_client_secret(tmp_path, way, requests):
    with protected(lambda _: ONE, accepts=(way,), secret="a+b/c=") as provider:
        assert poller(tmp_path, provider.config(), {"clientSecret": "a+b/c=\n"}).run().out == ONE
    assert len(provider.asked) == requests


def test_a_refusal_inside_a_200_names_only_its_code(tmp_path):
    def rewrite(*_):
        return {"ok": False, "error": "bad_client_secret", "error_description": f"not {CLIENT_SECRET[:9]}"}

    with protected(lambda _: ONE, rewrite=rewrite) as provider:
        report = poller(tmp_path, provider.config(clientAuthentication="Body")).failure()
    assert report.reason == "AuthenticationFailed"
    assert report.message.endswith("200 OK with bad_client_secret; check oauth2 and its secrets")
    assert len(provider.asked) == 1


def test_a_token_endpoint_that_is_away_is_tried_again_and_then_fails_the_run(tmp_path):
    refusals = [(429, {"Retry-After": "0.3"}, b""), {"error": "temporarily_unavailable"}]
    with protected(parents, rewrite=lambda *given: refusals.pop(0) if refusals else given) as provider:
        began, flow = time.monotonic(), with_children(poller(tmp_path, provider.config())).run()
        assert time.monotonic() - began >= 0.3
        provider.rewrite = lambda *_: (503, {}, b"")
        report = flow.failure()
    assert (report.reason, report.retryable, len(provider.asked)) == ("ServiceUnavailable", True, 6)


def test_no_credential_goes_to_another_origin(tmp_path):
    with service(lambda _: ONE) as (other, seen), protected(lambda _: (307, {"Location": other}, b"")) as one:
        assert "another scheme, host or port" in poller(tmp_path, one.config()).failure().message
        one.rewrite = lambda *_: (307, {"Location": other}, b"")
        assert "oauth2.tokenUrl" in poller(tmp_path, one.config()).failure().message
        assert seen == []
        one.rewrite, secrets = None, {"clientSecret": CLIENT_SECRET, "apiKey": "key-of-the-api"}
        poller(tmp_path, one.config() | {"url": other}, secrets).run()
    assert (one.asked[-1].headers["X-API-Key"], seen[0].headers["X-API-Key"]) == (None, "key-of-the-api")


def test_the_token_endpoint_is_verified_like_the_service(tmp_path):
    authority = Authority(trustme.CA())
    with protected(lambda _: ONE, serving_context(authority)) as provider:
        assert "certificate is not trusted" in poller(tmp_path, provider.config()).failure().message
        assert poller(tmp_path, provider.config() | {"caCertificate": authority.pem}).run().out == ONE


def test_the_refresh_token_outlives_a_failure_a_reset_and_a_rename_and_shows_nowhere(tmp_path, capfd):
    answers = [ONE, None, ONE, ONE]
    with protected(lambda seen: answers.pop(0) or (400, {}, [*provider.issued[-2:]])) as provider:
        flow = rotating(tmp_path, provider).run()
        report = flow.failure()
        shutil.rmtree(tmp_path / "out")
        flow.run(reset=True)
        flow.pipeline["stages"][0] |= {"name": "new", "renamedFrom": "it"}
        flow.pipeline["stages"][1]["inputs"] = ["new"]
        flow.run()
    assert (len(provider.spent), provider.reuses) == (4, 0)
    (stored,) = flow.store.load(0).spec.credentials
    told = on_disk(tmp_path) + base64.b64decode(stored.encrypted) + str([report, capfd.readouterr()]).encode()
    assert '["***", "***"]' in report.message
    assert [each for each in (FIRST_TOKEN, *provider.issued) if each.encode() in told] == []


def test_a_new_token_in_the_secret_wins_and_a_new_client_secret_changes_nothing(tmp_path):
    with protected(lambda _: ONE) as provider:
        flow = rotating(tmp_path, provider).run()
        provider.secret = "another"
        (tmp_path / "secrets/keys/clientSecret").write_text("another")
        flow.run()
        provider.refresh_tokens = {"authorized-anew"}
        report = flow.failure()
        assert (report.reason, report.retryable) == ("RefreshTokenRefused", False)
        assert "put it in the key 'refreshToken' of the Secret 'keys'" in report.message
        (tmp_path / "secrets/keys/refreshToken").write_text("authorized-anew\n")
        assert len(flow.run().run().out) == 4
    assert provider.reuses == 0


def test_instances_take_turns_and_share_the_access_token(tmp_path):
    with protected(lambda _: ONE, rewrite=lambda *given: time.sleep(0.3) or given) as provider:
        flow = rotating(tmp_path, provider)
        for number in range(8):
            (tmp_path / f"{number}.jsonl").write_text(json.dumps({"id": number**5}) + "\n")
        origin = {"name": "in", "type": "files.read", "config": {"path": "*.jsonl"}}
        fetch = {"type": "http.fetch", "inputs": ["in"], "config": {"connection": "c", "path": "{id}"}}
        flow.pipeline["stages"][:1] = [origin, {"name": "it", **fetch}]
        flow.arrange(instances=2)
        launches = [flow.grant(0), flow.grant(1)]
        with ThreadPoolExecutor(2) as pool:
            running = [
                pool.submit(run_engine, each, flow.open_store(), flow.mounts, threading.Event())
                for each in launches
            ]
    assert [each.result().outcome for each in running] == ["Succeeded"] * 2
    assert all(each.state.totals.out for each in flow.checkpoints.specs)
    assert (len(flow.out), len(provider.asked)) == (8, 1)


def test_an_engine_that_is_fenced_and_stopped_during_a_renewal_still_stores_the_answer(tmp_path):
    may_answer = threading.Event()
    with protected(lambda _: ONE, rewrite=lambda *given: may_answer.wait() and given) as provider:
        flow = rotating(tmp_path, provider)
        with flow.running("Fenced"):
            eventually(lambda: provider.spent)
            flow.grant()
            threading.Timer(0.5, may_answer.set).start()
        assert flow.run().out == ONE
    assert (len(provider.spent), provider.reuses) == (2, 0)


def test_a_checkpoint_that_has_no_place_for_it_is_found_out_before_the_token_is_spent(tmp_path):
    with protected(lambda _: ONE) as provider:
        flow = rotating(tmp_path, provider)
        swap = flow.store.swap
        flow.store.swap = lambda each: swap(each.but(spec=each.spec.but(credentials=None)))
        assert "CRD is older" in flow.failure().message
    assert provider.asked == []


def write_folder(folder, provider, names=("one",), **oauth2):
    secrets = {option: {"name": "api", "key": option} for option in ROTATING}
    stages = [
        {"name": "in", "type": "http.poll", "config": {"connection": "api"}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    connection = {"type": "http", "config": provider.config("RefreshToken", **oauth2), "secrets": secrets}
    documents = [
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "api"}, "stringData": ROTATING},
        manifest("Connection", "api", connection),
        manifest("Pipeline", "p", {"stages": stages}),
        *(manifest("Job", name, {"pipeline": {"name": "p"}}) for name in names),
    ]
    (folder / "all.yaml").write_text(yaml.safe_dump_all(documents))
    return folder / "all.yaml"


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["first use", "answer"])
def test_a_kill(tmp_path, monkeypatch, moment):
    def kill(at):
        if at == moment and engine.poll() is None:
            engine.kill()
            engine.wait()

    monkeypatch.setattr(rotation, "_WAIT_FOR_PREDECESSOR", 0.1)
    with protected(lambda _: kill("first use") or ONE, rewrite=lambda *x: kill("answer") or x) as provider:
        command = ["run", str(write_folder(tmp_path, provider)), "--state", str(tmp_path / "state")]
        engine = subprocess.Popen([*HEADRACE, *command], env=os.environ | {"TMPDIR": str(tmp_path)})
        assert engine.wait() == -9
        if moment == "answer":
            told = " ".join(headrace(*command, code=1).output.split())
            assert "An earlier renewal was cut off" in told
            assert "put it in the key 'refreshToken' of the Secret 'api'" in told
        else:
            provider.access_tokens.clear()
            headrace(*command)
            assert (len(provider.spent), provider.reuses) == (2, 0)


def test_what_could_not_keep_the_next_token_does_not_spend_this_one(tmp_path):
    with protected(lambda _: ONE) as provider:
        path, state = write_folder(tmp_path, provider), ["--state", tmp_path / "state"]
        for command in ("run", "preview"):
            assert "could not keep the next one" in " ".join(headrace(command, path, code=1).output.split())
        assert "not tried" in headrace("check", path).output
        assert provider.asked == []
        headrace("run", path, *state)
        write_folder(tmp_path, provider, ["two"])
        state += ["--job", "two"]
        assert "the Job 'p'" in " ".join(headrace("run", path, *state, code=1).output.split())
        write_folder(tmp_path, provider, ["one", "two"])
        assert "RefreshTokenShared" in headrace("validate", path, "-o", "json", code=1).output
    assert len(provider.asked) == 1


def test_a_token_that_does_not_rotate_serves_any_command(tmp_path):
    with protected(lambda _: ONE, rotates=False) as provider:
        path = write_folder(tmp_path, provider, ["one", "two"], rotates=False)
        headrace("validate", path)
        headrace("run", path, "--job", "two")
        assert "gave an access token" in json.dumps(json.loads(headrace("check", path, "-o", "json").stdout))
        provider.secret = "another"
        assert "invalid_client" in headrace("check", path, "-o", "json", code=1).stdout


@pytest.mark.parametrize(
    ("config", "oauth2", "secrets", "problem"),
    [
        ({}, {"tokenUrl": "http://login.example.com/t"}, ["clientSecret"], "tokenUrl starts with http://"),
        ({"url": "http://api.example.com"}, {}, ["clientSecret"], "url starts with http://"),
        ({}, {}, [], "needs the secret clientSecret"),
        ({}, {}, ["clientSecret", "token"], "no other secret can go there"),
        ({}, {"grant": "RefreshToken"}, ["clientSecret"], "go together"),
        ({}, {"parameters": {"client_secret": "x"}}, ["clientSecret"], "cannot hold 'client_secret'"),
        ({}, {"tokenUrl": "https://a/t?client_secret=x"}, ["clientSecret"], "holds a credential"),
        ({"oauth2": None}, {}, ["clientSecret"], "need the option oauth2"),
    ],
)
def test_bad_connections(config, oauth2, secrets, problem):
    oauth2 = {"tokenUrl": "https://login.example.com/t", "clientId": "a", **oauth2}
    spec = {
        "type": "http",
        "config": {"url": "https://api.example.com", "oauth2": oauth2, **config},
        "secrets": {each: {"name": "s", "key": "k"} for each in secrets},
    }
    assert problem in resolve_connection(ConnectionSpec.model_validate(spec)).issues[0].message
