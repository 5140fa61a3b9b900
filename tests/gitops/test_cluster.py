"""GitSources on a real API server, with a real git server and two replicas of the operator."""

import json
import re

import pytest

from tests.gitops.builders import connection, pipeline
from tests.gitops.operated import Following, WebhookReplica
from tests.support import ROOT
from tests.support.cluster import CommandError
from tests.support.command import invoke
from tests.support.git import AUTHOR, github_signature, secret
from tests.support.manifests import job, resource, with_metadata
from tests.support.namespace import Namespace
from tests.support.waiting import eventually

SHOP = {"shop/copy.yaml": [pipeline(), job()], "shop/connections.yaml": [connection("a"), connection("b")]}
ALL = {"Pipeline/copy", "Job/copy", "Connection/a", "Connection/b"}


@pytest.fixture(scope="module")
def replicas(api_server, git_server, tmp_path_factory):
    home, logs = Namespace.create(api_server), tmp_path_factory.mktemp("operator")
    started = [WebhookReplica(home, logs / f"{number}.log") for number in range(2)]
    try:
        eventually(
            lambda: all(each.ask("/metrics") for each in started) and any(each.leads() for each in started)
        )
        yield started
    finally:
        for each in started:
            each.process.kill()
            each.process.wait()
        home.remove()
    said = "".join(each.log.read_text() for each in started)
    assert "Traceback" not in said
    assert git_server.credentials["token"] not in said


@pytest.fixture(params=["https"])
def git(request, replicas, kube, git_server, repository):
    credentials = git_server.credentials
    if request.param == "ssh":
        sshd = request.getfixturevalue("sshd")
        credentials = sshd.credentials()
        repository = type(repository)(repository.tree, repository.bare, sshd.url(repository))
    kube.apply(secret("git", credentials))
    yield Following(kube, repository)
    kube.kubectl("delete", "hgit", "--all", "--wait=false")


over_https_and_ssh = pytest.mark.parametrize("git", ["https", "ssh"], indirect=True)


@over_https_and_ssh
def test_an_empty_folder_a_wrong_path_or_one_leftover_object_deletes_nothing_until_confirmed(git):
    applied = git.deploy(SHOP, paths=["shop"])
    before = git.identities()
    git.start(paths=["shpo"])
    assert "has no path 'shpo', so it would delete 4 of 4" in git.wait_for("MassDeletion")
    git.start(paths=["shop"])
    commit = git.repository.push({"shop/connections.yaml": None, "shop/copy.yaml": [job()]})
    leftover = git.wait_for("MassDeletion", commit)
    assert "would delete 3 of 4" in leftover
    commit = git.repository.push({"shop": None})
    message = git.wait_for("MassDeletion", commit)
    assert message.split("=")[-1] != leftover.split("=")[-1]
    assert (git.identities(), git.status()["appliedCommit"]) == (before, applied)

    git.do_as_told(message)
    git.wait_for("Applied", commit)
    assert (git.objects(), git.status()["inventory"]) == ({}, [])
    git.deploy(SHOP)
    git.wait_for("MassDeletion", git.repository.push({"shop": None}))


def test_the_git_server_dies_mid_fetch(git):
    applied = git.deploy(SHOP)
    before = git.identities()
    git.repository.make_trouble("cut")
    commit = git.repository.push({"shop/connections.yaml": [connection("a"), connection("c")]})
    git.wait_for("FetchFailed")
    assert (git.identities(), git.status()["appliedCommit"]) == (before, applied)
    git.repository.make_trouble("")
    git.wait_for("Applied", commit)
    assert git.objects().keys() == ALL - {"Connection/b"} | {"Connection/c"}


@over_https_and_ssh
def test_one_file_of_a_commit_does_not_parse(git):
    applied = git.deploy(SHOP)
    before = git.identities()
    commit = git.repository.push({"shop/connections.yaml": "a: [", "shop/new.yaml": [connection("c")]})
    assert "shop/connections.yaml:" in git.wait_for("Invalid", commit)
    assert (git.identities(), git.status()["appliedCommit"]) == (before, applied)
    # The applied commit is still in force.
    git.kube.delete("hconn", "a")
    eventually(lambda: git.objects().keys() == ALL)


def test_one_delete_is_refused_then_allowed(git):
    git.deploy(SHOP)
    with git.refusing("DELETE", "a", connection("a")):
        commit = git.repository.push({"shop/connections.yaml": None})
        assert re.search("Connection/a: .*not today", git.wait_for("ChangeRefused", commit))
        assert git.objects().keys() == ALL - {"Connection/b"}
    git.wait_for("Applied", commit)
    assert git.objects().keys() == {"Pipeline/copy", "Job/copy"}


def test_a_commit_is_applied_in_part_then_reverted(git):
    applied = git.deploy(SHOP)
    before = git.identities()
    with git.refusing("CREATE", "z", connection("z")):
        commit = git.repository.push({"shop/more.yaml": [connection(name) for name in "cdefgz"]})
        git.wait_for("ChangeRefused", commit)
        assert (len(git.objects()), git.status()["appliedCommit"]) == (9, applied)
        git.deploy({"shop/more.yaml": None})
    assert git.identities() == before
    assert len(git.status()["inventory"]) == 4


def test_moving_a_job_to_another_file_or_folder_changes_nothing(git):
    git.deploy(SHOP)
    eventually(lambda: git.kube.list("pods"))
    everything = "hconn,hpipe,hjob,hckpt,hrev,pods"
    before = git.identities(everything)
    git.deploy({"shop/copy.yaml": [pipeline()], "jobs/nightly/renamed.yml": [job()]})
    assert git.identities(everything) == before


def test_a_handmade_object_with_copied_tracking_labels_survives_the_next_prune(git):
    git.deploy(SHOP)
    original = git.kube.get("hconn", "b")["metadata"]
    marks = {name: original[name] for name in ("labels", "annotations")}
    git.start(suspend=True)
    git.wait_for("Suspended")
    # One under a new name, and one in the place of git's own.
    git.kube.delete("hconn", "b")
    git.kube.apply(*(with_metadata(connection(name), **marks) for name in ("b", "handmade")))
    git.deploy({"shop/connections.yaml": None}, suspend=False)
    assert git.objects("hconn").keys() == {"Connection/b", "Connection/handmade"}


def test_hand_edits_are_reverted_and_reported_except_a_hold_and_what_git_leaves_out(git):
    commit = git.deploy({"a.yaml": [pipeline(), job(checkpointInterval="2s")]}, "Copy\n\n🚀", interval="1h")
    git.kube.kubectl("scale", "hjob/copy", "--replicas=3")
    git.kube.kubectl("annotate", "hjob/copy", "headrace.dev/hold=incident")
    git.kube.patch("hjob", "copy", {"spec": {"checkpointInterval": "9s"}})
    told = eventually(lambda: git.events("Reverted"))
    assert told == ["Job/copy: reverted a hand edit of spec.checkpointInterval"]
    body = git.kube.get("hjob", "copy")
    assert body["spec"] == {"pipeline": {"name": "copy"}, "checkpointInterval": "2s", "instances": 3}
    assert body["metadata"]["annotations"]["headrace.dev/hold"] == "incident"

    stages = pipeline()["spec"]["stages"]
    git.kube.patch("hpipe", "copy", {"spec": {"stages": [*stages, stages[1] | {"name": "leak"}]}})
    eventually(lambda: git.status()["reverted"][0]["fields"] == ["spec.stages"])
    assert git.kube.get("hpipe", "copy")["spec"]["stages"] == stages
    published = [each["spec"] for each in git.kube.list("hrev")]
    assert published[0]["message"] == "Copy"
    assert published[0]["commit"] == {"id": commit, "author": AUTHOR, "message": "Copy\n\n🚀"}
    assert all(("commit" in each) == (each["pipeline"] == published[0]["pipeline"]) for each in published)


def test_it_adopts_what_kubectl_applied_and_later_drops_a_field_that_both_had_stated(git):
    git.kube.apply(pipeline(), job(state="Stopped"))
    uid = git.kube.get("hjob", "copy")["metadata"]["uid"]
    git.deploy({"a.yaml": [pipeline(), job(state="Stopped")]})
    git.deploy({"a.yaml": [pipeline(), job()]})
    body = git.kube.get("hjob", "copy")
    assert (body["metadata"]["uid"], body["spec"].get("state")) == (uid, None)
    assert body["metadata"]["labels"] == {"headrace.dev/git-source": "source"}


def test_an_object_of_another_source_is_a_conflict_until_that_one_lets_go(git):
    kept = with_metadata(connection("a"), annotations={"headrace.dev/prune": "disabled"})
    git.deploy({"one/a.yaml": [kept, connection("b")], "two/a.yaml": [kept, connection("c")]}, paths=["one"])
    before = git.identities()
    second = Following(git.kube, git.repository, "second")
    second.start(paths=["two"])
    assert "the Connection 'a' belongs to the GitSource 'source'" in second.wait_for("Conflict")
    assert git.identities() == before
    second.wait_for("Applied", git.deploy({"one/a.yaml": [connection("b")]}))
    metadata = git.kube.get("hconn", "a")["metadata"]
    assert metadata["uid"] == before["Connection/a"][0]
    assert metadata["labels"] == {"headrace.dev/git-source": "second"}

    git.kube.apply(with_metadata(connection("d"), labels={"kustomize.toolkit.fluxcd.io/name": "apps"}))
    commit = git.repository.push({"one/d.yaml": [connection("d")]})
    assert "belongs to the Flux Kustomization 'apps'" in git.wait_for("Conflict", commit)


def test_an_object_of_a_helm_release_is_adopted_only_once_its_mark_is_gone(git, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (tmp_path / "templates/a.yaml").write_text(json.dumps(connection("a")))
    git.kube.cluster.helm("install", "shop", tmp_path, "--namespace", git.kube.name)
    commit = git.repository.push({"a.yaml": [connection("a")]})
    git.start()
    assert "the Helm release 'shop'" in git.wait_for("Conflict", commit)
    git.kube.kubectl("annotate", "hconn/a", "meta.helm.sh/release-name-")
    git.wait_for("Applied", commit)


def test_deleting_a_source_leaves_its_objects_unless_told_otherwise(git):
    git.deploy(SHOP, prune=False)
    git.deploy({"shop/connections.yaml": [connection("a")]})
    git.kube.delete("hgit", "source")
    eventually(lambda: not git.kube.list("hconn,hpipe,hjob", "headrace.dev/git-source"))
    assert git.objects().keys() == ALL
    git.deploy({}, deletionPolicy="Delete")
    assert git.kube.get("hgit", "source")["metadata"]["finalizers"] == ["headrace.dev/prune"]
    git.kube.kubectl("delete", "hgit/source", "--timeout=60s")
    assert git.objects().keys() == {"Connection/b"}


def test_a_breaking_commit_waits_until_it_is_allowed_and_a_revert_never_does(git):
    shop = {path.name: path.read_text() for path in (ROOT / "examples/shop").glob("*.yaml")}
    renamed = {name: text.replace("total", "amount") for name, text in shop.items()}
    applied = git.deploy(shop)
    eventually(lambda: git.kube.get("hpipe", "clean-orders")["status"]["version"])
    before = git.identities()
    commit = git.repository.push(
        {"clean-orders.yaml": renamed["clean-orders.yaml"], "new.yaml": [connection("c")]}
    )
    message = git.wait_for("BreakingChange", commit)
    assert "revenue (stage by-country) uses 'total'" in message
    assert (git.identities(), git.status()["appliedCommit"]) == (before, applied)

    consent = re.search(r'(headrace.dev/allow-breaking): "(.*)"', message)
    git.kube.kubectl("annotate", "hgit/source", "=".join(consent.groups()))
    git.wait_for("Applied", commit)
    git.deploy(renamed)
    # This takes from revenue the column that it now uses.
    git.deploy({"clean-orders.yaml": shop["clean-orders.yaml"]})


def test_plan_foresees_just_what_a_commit_prunes(git):
    def foreseen(path, *options):
        here = ["--kubeconfig", git.kube.cluster.kubeconfig, "-n", git.kube.name]
        (namespace,) = json.loads(invoke("plan", path, *here, *options, "-o", "json").stdout)["namespaces"]
        return sorted(f"{each['action']} {each['kind']} {each['name']}" for each in namespace["changes"])

    kept = with_metadata(connection("kept"), annotations={"headrace.dev/prune": "disabled"})
    git.deploy({**SHOP, "shop/kept.yaml": [kept]})
    git.kube.apply(connection("handmade"))
    git.start(suspend=True)
    git.wait_for("Suspended")
    commit = git.repository.push({"shop/connections.yaml": [connection("a")], "shop/kept.yaml": None})
    folder = git.repository.tree / "shop"
    assert foreseen(folder) == ["Prune Connection b"]
    assert foreseen(folder, "--no-prune") == foreseen(folder / "copy.yaml") == []
    before = git.objects().keys()
    git.start()
    git.wait_for("Applied", commit)
    assert before - git.objects().keys() == {"Connection/b"}
    assert foreseen(folder) == []
    lacking = ["Connection handmade", "Connection kept", "GitSource source"]
    assert foreseen(folder, "--prune") == [f"Prune {each}" for each in lacking]
    git.start(prune=False)
    (folder / "connections.yaml").unlink()
    assert foreseen(folder) == []


def test_a_job_never_meets_the_new_pipeline_of_a_commit_with_its_own_old_spec(git):
    git.deploy({"a.yaml": [pipeline(), job()]})
    [pod] = eventually(lambda: git.kube.list("pods"))
    digest = git.kube.get("hpipe", "copy")["status"]["digest"]
    pinned = resource("Job", "copy", pipeline={"name": "copy", "version": digest})
    written_in_between = [pipeline(f"other-{number}") for number in range(30)]
    git.deploy({"a.yaml": [pipeline(count=4), *written_in_between, pinned]})
    git.kube.kubectl("wait", "hjob/copy", "--for=jsonpath={.status.observedGeneration}=2")
    assert [each["metadata"]["uid"] for each in git.kube.list("pods")] == [pod["metadata"]["uid"]]


def test_a_server_that_hangs_holds_up_nothing_else(git, git_server):
    hanging = git_server.repository()
    hanging.make_trouble("hang")
    stuck = [Following(git.kube, hanging, f"stuck-{number}") for number in range(9)]
    for each in stuck:
        each.start(timeout="10m")
    git.deploy(SHOP)
    eventually(lambda: git.kube.list("pods"))
    stuck[0].wait_for("Fetching")


def test_a_missing_secret_clears_by_itself_and_a_bad_address_is_refused(git, git_server):
    git.repository.push(SHOP)
    git.start(secretRef={"name": "later"})
    git.wait_for("SecretNotFound")
    git.kube.apply(secret("later", git_server.credentials))
    git.wait_for("Applied")
    git.start(url=str(git.repository.bare))
    git.wait_for("UrlRefused")
    with pytest.raises(CommandError, match="must hold no credentials"):
        git.start(url=git.repository.url.replace("//", "//token@"))
    with pytest.raises(CommandError, match="only one of"):
        git.start(ref={"branch": "main", "tag": "v1"})


def test_either_replica_takes_a_signed_push(git, replicas):
    git.kube.apply(secret("hook", {"token": "shared\n"}))
    git.deploy(SHOP, interval="1h", ref={"branch": "main"}, webhook={"secretRef": {"name": "hook"}})
    path, payload = f"/hooks/{git.kube.name}/source", json.dumps({"ref": "refs/heads/main"}).encode()
    other_branch, signed = b'{"ref": "refs/heads/other"}', github_signature("shared", payload)
    for headers in ({}, {"X-Gitlab-Token": "é"}, github_signature("wrong", payload)):
        assert replicas[0].notify(path, payload, headers) == 401
    assert replicas[0].notify(path, other_branch, signed) == 401
    assert replicas[0].notify(f"{path}-2", payload, github_signature("", payload)) == 401
    assert replicas[0].notify(f"{path}-2", payload, signed) == 401
    assert replicas[0].notify(path, other_branch, github_signature("shared", other_branch)) == 200
    assert "headrace.dev/fetch-requested" not in git.kube.get("hgit", "source")["metadata"]["annotations"]
    payload = json.dumps({"ref": "refs/heads/main", "commits": ["a long push"] * 100_000}).encode()
    forms = (github_signature("shared", payload), {"X-Gitlab-Token": "shared"})
    for replica, headers in zip(replicas, forms, strict=True):
        commit = git.repository.push({})
        assert replica.notify(path, payload, headers) == 202
        git.wait_for("Applied", commit)


def test_a_settled_source_writes_nothing_even_when_another_replica_takes_over(git, git_server, replicas):
    def versions():
        found = git.objects("hgit,hconn,hpipe,hrev,events")
        return {name: each["metadata"]["resourceVersion"] for name, each in found.items()}

    def requests():
        return len((git_server.root / "authorized").read_text().splitlines())

    git.deploy({"a.yaml": [pipeline(count=2.0), with_metadata(connection("a"), labels={})]})
    eventually(lambda: git.events("Published") and git.events("Applied"))
    git.kube.kubectl("wait", "hconn/a", "--for=condition=Ready")
    before = versions()
    [standby] = [each for each in replicas if not each.leads()]
    next(each for each in replicas if each is not standby).process.terminate()
    eventually(lambda: 'kind="GitSource",result="success"' in standby.ask("/metrics"))
    seen = requests()
    eventually(lambda: requests() > seen + 6)
    assert versions() == before
    assert '"Apply"' not in standby.ask("/metrics")


def test_a_revert_that_takes_a_mask_away_waits_too(git):
    clear, masked = pipeline(), pipeline()
    config = {"fields": [{"name": "id", "method": "Hash"}]}
    clear["spec"]["stages"][1:] = [{"name": "out", "type": "log", "inputs": ["in"]}]
    masked["spec"]["stages"][1:] = [
        {"name": "private", "type": "mask", "inputs": ["in"], "config": config},
        {"name": "out", "type": "log", "inputs": ["private"]},
    ]
    for version, each in enumerate([clear, masked], start=1):
        git.deploy({"a.yaml": [each, job()]})
        eventually(lambda wanted=version: len(git.kube.get("hjob", "copy")["status"]["accepted"]) == wanted)
    commit = git.repository.push({"a.yaml": [clear, job()]})
    assert "copy:unmask:id" in git.wait_for("BreakingChange", commit)
