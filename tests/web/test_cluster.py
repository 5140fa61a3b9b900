"""The page on a real API server: from the operator with the visitor's token, and from `headrace ui`."""

import json
import urllib.request
from contextlib import contextmanager
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from tests.support.command import HEADRACE
from tests.support.manifests import job, pipeline
from tests.support.servers import free_port, serving
from tests.support.waiting import eventually
from tests.web.pages import node, tab

ALL = "checkpoints,connections,dataslas,gitsources,jobs,pipelines,pools,revisions,topologies"


@contextmanager
def headrace(kube, tmp_path, *arguments, option):
    port = free_port()
    command = [*HEADRACE, *arguments, f"--namespace={kube.name}", f"{option}={port}"]
    with serving(command, port, tmp_path / "log", env=kube.cluster.env):
        yield f"http://127.0.0.1:{port}/"


def token_for(kube, name, plurals):
    kube.kubectl("create", "serviceaccount", name)
    if plurals:
        resources = ",".join(f"{each}.headrace.dev" for each in plurals.split(","))
        kube.kubectl("create", "role", name, "--verb=list", f"--resource={resources}")
        kube.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={kube.name}:{name}")
    return kube.kubectl("create", "token", name).strip()


def ask(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.urlopen(request, timeout=60) as answer:
            return answer.status, json.load(answer)
    except HTTPError as error:
        return error.code, json.load(error)


@pytest.fixture
def operator(kube, tmp_path):
    """It runs as the cluster's administrator, so any use of its own rights would show."""
    kube.apply(pipeline(), job("secret-plan", state="Stopped"))
    options = [f"--lease-namespace={kube.name}", "--host=127.0.0.1", f"--port={free_port()}"]
    with headrace(kube, tmp_path, "operator", "--engine-image=none", *options, option="--web-port") as url:
        yield url


def test_the_operator_shows_each_token_only_what_it_may_read(kube, operator, browser, tmp_path):
    overview = f"{operator}api/namespaces/{kube.name}/overview"
    rights = {"all": ALL, "some": "pipelines", "none": ""}
    tokens = {name: token_for(kube, name, plurals) for name, plurals in rights.items()}
    eventually(lambda: ask(overview, tokens["all"])[1]["nodes"][0]["id"] == "job/secret-plan")
    some = eventually(lambda: (found := ask(overview, tokens["some"])[1])["pipelines"] and found)
    assert "Job" in some["hidden"] and "secret-plan" not in json.dumps(some)
    assert [ask(overview, each)[0] for each in (None, "made-up", tokens["none"])] == [401, 401, 403]
    assert ask(f"{operator}api/namespaces", tokens["none"]) == (200, {"namespaces": [], "first": None})
    assert ask(f"{operator}api/namespaces/default/overview", tokens["all"])[0] == 404

    with tab(browser, f"{operator}#/{kube.name}/job/secret-plan") as page:
        for token, then in (
            ("made-up", page.get_by_role("alert")),
            (tokens["all"], node(page, "job/secret-plan")),
        ):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(then).to_be_visible()
        expect(page.locator(".status-line")).to_contain_text("Stopped")
        kube.kubectl("delete", "serviceaccount", "all")
        expect(page.get_by_role("alert")).to_contain_text("refused that token")
        expect(page.locator(".node")).to_have_count(0)
    assert not any(token in (tmp_path / "log").read_text() for token in tokens.values())


def test_ui_reads_with_the_kubeconfig(kube, tmp_path):
    kube.apply(job("orders"))
    with headrace(kube, tmp_path, "ui", option="--port") as url:
        assert ask(f"{url}api/namespaces")[1]["first"] == kube.name
        assert ask(f"{url}api/namespaces/{kube.name}/job?name=orders")[1]["health"] == "Pending"
