"""A commit means to a GitSource what its checkout means to kustomize, and it deletes nothing on a guess."""

import subprocess
from pathlib import Path

import pytest
import yaml

from headrace.api.gitsource import CONFIRM_PRUNE_ANNOTATION, InventoryEntry
from headrace.api.resource import Key
from headrace.gitops.admission import objection
from headrace.gitops.changes import Prune, Release, last_changes
from headrace.gitops.fields import Statement
from headrace.gitops.observe import ObservedSource
from headrace.gitops.trackers import foreign_owner
from tests.gitops.builders import connection, names, remote, snapshot_of
from tests.support.manifests import with_metadata
from tests.support.servers import Package, program

KUBECTL = Package(binary="kubectl", conda="kubernetes-client=1.34")
LISTING = "prod/kustomization.yaml"
FILES = {
    "prod/a.yaml": [connection("prod-a")],
    "prod/b.yaml": [connection("prod-b")],
    "base/a.yaml": [connection("base-a")],
    "base/kustomization.yaml": "resources: [a.yaml]",
    "base/deep/kustomization.yaml": "resources: [../a.yaml]",
    "plain/a.yaml": [connection("plain-a")],
}
WITH_WORD = """
apiVersion: headrace.dev/v1
kind: Connection
metadata: {name: c}
spec: {type: generic, config: {a: %s}}
"""


def local_config(name, value):
    return with_metadata(connection(name), annotations={"config.kubernetes.io/local-config": value})


@pytest.fixture(scope="module")
def kustomize():
    kubectl = program(KUBECTL)

    def build(folder):
        """As Flux builds it, which lets files lie outside the folder. None if it is refused."""
        command = [kubectl, "kustomize", "--load-restrictor=LoadRestrictionsNone", folder]
        done = subprocess.run(command, capture_output=True)
        return None if done.returncode else specs(yaml.safe_load_all(done.stdout))

    return build


def specs(bodies):
    return {each["metadata"]["name"]: each["spec"] for each in bodies}


def read(snapshot):
    is_refused = any(each.severity == "Error" for each in snapshot.problems)
    return None if is_refused else specs(each.body for each in snapshot.wanted.values())


CASES = {
    "a kustomization that links to another folder's": (
        {LISTING: Path("../base/kustomization.yaml")},
        ["prod-a"],
    ),
    "one that links to another name": (
        {LISTING: Path("l.txt"), "prod/l.txt": "resources: [b.yaml]"},
        ["prod-b"],
    ),
    "dots after a link": ({LISTING: "resources: [l/../a.yaml]", "prod/l": Path("../base/deep")}, ["prod-a"]),
    "a linked base": ({LISTING: "resources: [l]", "prod/l": Path("../base/deep")}, ["base-a"]),
    "a linked file": ({LISTING: "resources: [l]", "prod/l": Path("../plain/a.yaml")}, ["plain-a"]),
    "local configuration": (
        {
            LISTING: "resources: [c.yaml]",
            "prod/c.yaml": [local_config("x", "true"), local_config("kept", "false"), local_config("z", "")],
        },
        ["kept"],
    ),
    "a namespace that overrides its base's": (
        {
            LISTING: "namespace: default\nresources: [../base]",
            "base/kustomization.yaml": "namespace: base\nresources: [a.yaml]",
        },
        ["base-a"],
    ),
    "an empty list": ({LISTING: "resources: []"}, []),
    "a file of comments": (
        {LISTING: "resources: [c.yaml, a.yaml]", "prod/c.yaml": "# None\n---\n"},
        ["prod-a"],
    ),
    "a quoted word": ({LISTING: "resources: [c.yaml]", "prod/c.yaml": WITH_WORD % "'NO'"}, ["c"]),
    "no list": ({LISTING: "kind: Kustomization"}, None),
    "another kind": ({LISTING: "kind: Other\nresources: [a.yaml]"}, None),
    "two kustomizations": (
        {LISTING: "resources: [a.yaml]", "prod/Kustomization": "resources: [b.yaml]"},
        None,
    ),
    "a base without one": ({LISTING: "resources: [../plain]"}, None),
    "a kustomization as a resource": ({LISTING: "resources: [../base/kustomization.yaml]"}, None),
    "a link that was committed as text": (
        {LISTING: "resources: [c.yaml]", "prod/c.yaml": "../base/a.yaml"},
        None,
    ),
    "JSON that is no manifest": ({LISTING: "resources: [c.json]", "prod/c.json": '{"a": 1}'}, None),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_a_folder_is_read_as_kustomize_builds_it(local, kustomize, files, expected):
    ours = read(snapshot_of(local, FILES | files, paths=["prod"]))
    assert ours == kustomize(local.tree / "prod")
    assert (ours if ours is None else sorted(ours)) == expected


def test_a_word_that_kustomize_and_kubectl_read_differently_is_refused(local, kustomize):
    snapshot = snapshot_of(local, {LISTING: "resources: [c.yaml]", "prod/c.yaml": WITH_WORD % "NO"})
    assert kustomize(local.tree / "prod")["c"]["config"] == {"a": "NO"}
    assert read(snapshot) is None
    assert "kustomize reads NO as text" in snapshot.problems[0].message


def observed_after(snapshot, marks=None, *, owned=True, **annotations):
    """The objects of the snapshot are there, and `marks` were then put on the Connection `a`."""
    bodies = {}
    for key, manifest in snapshot.wanted.items():
        body = Statement.of(manifest.body, "source", None).manifest if owned else manifest.body
        added = (marks or {}) if key.name == "a" else {}
        metadata = {where: body["metadata"].get(where, {}) | values for where, values in added.items()}
        bodies[key] = with_metadata(body, uid=key.name, **metadata)
    source = remote("https://example.com/a").source
    inventory = [InventoryEntry(kind=key.kind, name=key.name, uid=key.name) for key in bodies if owned]
    metadata = source.metadata.but(annotations=annotations)
    return ObservedSource(
        source.but(metadata=metadata, status=source.status.but(inventory=inventory)), bodies, []
    )


def add_submodule(repository, path):
    head = repository.git("rev-parse", "HEAD")
    (repository.tree / path).mkdir(parents=True)
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{head},{path}")


OTHERS = {"live/others.yaml": [connection("b"), connection("c")]}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.parametrize(
    ("submodule", "files"),
    [
        ("live/team", {}),
        ("vendor", {"live/team": Path("../vendor/manifests")}),
        (None, {"live/team": Path("../../team")}),
        (None, {"live/team.json": LFS_POINTER}),
        (None, {"live/team": Path("../renamed")}),
        (None, {"live/team.yaml": b"\0GITCRYPT\0\x93\xff"}),
        (None, {"live/team.yaml": "$ANSIBLE_VAULT;1.1;AES256\n6231\n"}),
        (None, {"live/team.yaml": "apiVersion: ENC[a]\nkind: ENC[b]\nsops: {}\n"}),
        (None, {"live/team/volumes/a.yaml": [connection("a")]}),
    ],
    ids=[
        "submodule",
        "link into one",
        "link out",
        "LFS",
        "dead link",
        "git-crypt",
        "Vault",
        "SOPS",
        "volumes",
    ],
)
def test_a_deletion_waits_while_the_manifest_may_be_in_what_is_not_read(local, submodule, files):
    first = snapshot_of(local, OTHERS | {"live/a.yaml": [connection("a")]}, paths=["live"])
    if submodule:
        add_submodule(local, submodule)
    copied = snapshot_of(local, files, paths=["live"])
    assert objection(observed_after(first), copied) is None
    moved = snapshot_of(local, {"live/a.yaml": None}, paths=["live"])
    stall = objection(observed_after(first), moved)
    assert stall.reason == "MassDeletion"
    assert "may have moved to 'live/team" in stall.message
    confirmed = observed_after(first, **{CONFIRM_PRUNE_ANNOTATION: stall.message.rpartition("=")[2]})
    assert objection(confirmed, moved) is None
    assert objection(observed_after(first), snapshot_of(local, paths=list(OTHERS))) is None


def test_data_settings_and_encrypted_secrets_hold_up_no_deletion(local):
    files = {
        "live/volumes/lake/data.yaml": "a: 1",
        "live/volumes/named/a.yaml": [connection("named")],
        "live/values.yaml": "file: a.yaml",
        "live/secret.yaml": "apiVersion: v1\nkind: Secret\ndata:\n  kind: ENC[a]\nsops: {}",
    }
    snapshot = snapshot_of(local, OTHERS | files, paths=["live", "live/volumes/named"])
    assert (snapshot.unread_paths, snapshot.problems) == ([], [])


def test_a_link_that_became_text_is_not_taken_for_a_deletion(local):
    (problem,) = snapshot_of(local, OTHERS | {"live/a.yaml": "../shared/a.yaml"}).problems
    assert (problem.severity, "holds only a path" in problem.message) == ("Error", True)


def test_a_path_within_a_submodule_is_not_missing(local):
    local.commit(OTHERS)
    add_submodule(local, "vendor")
    snapshot = snapshot_of(local, {}, paths=["live", "vendor/prod"])
    assert (names(snapshot), snapshot.missing_paths) == (["Connection/b", "Connection/c"], [])
    assert [str(each) for each in snapshot.problems] == [
        "vendor/prod:1: this leads into the submodule 'vendor', which is not fetched"
    ]


INSTANCE = {"app.kubernetes.io/instance": "shop"}


@pytest.mark.parametrize(
    ("marks", "owner"),
    [
        (
            {"annotations": {"meta.helm.sh/release-name": "shop"}, "labels": INSTANCE},
            "the Helm release 'shop'",
        ),
        ({"labels": INSTANCE}, "the Argo CD application 'shop'"),
    ],
)
def test_an_object_of_helm_or_argo_cd_is_neither_adopted_nor_deleted(local, marks, owner):
    first = snapshot_of(local, OTHERS | {"live/a.yaml": [connection("a")]})
    second = snapshot_of(local, {"live/a.yaml": None})
    for stall in (
        objection(observed_after(first, marks, owned=False), first),
        objection(observed_after(first, marks), second),
    ):
        assert (stall.reason, owner in stall.message) == ("Conflict", True)
    observed = observed_after(first, marks)
    deleted = observed.source.but(spec=observed.source.spec.but(deletion_policy="Delete"))
    fates = {each.key.name: type(each) for each in last_changes(ObservedSource(deleted, observed.bodies, []))}
    assert fates == {"a": Release, "b": Prune, "c": Prune}
    let_go = marks | {"annotations": marks.get("annotations", {}) | {"headrace.dev/prune": "disabled"}}
    assert objection(observed_after(first, let_go), second) is None


def test_an_instance_label_that_git_states_is_no_sign_of_argo_cd(local):
    first = snapshot_of(local, OTHERS | {"live/a.yaml": [with_metadata(connection("a"), labels=INSTANCE)]})
    assert objection(observed_after(first, owned=False), first) is None
    assert objection(observed_after(first), snapshot_of(local, {"live/a.yaml": None})) is None
    body = first.wanted[Key("Connection", "default", "a")].body
    assert foreign_owner(body) is None
    synced = with_metadata(body, managedFields=[{"manager": "argocd-controller"}])
    assert foreign_owner(synced) == "the Argo CD application 'shop'"


def test_an_object_that_was_applied_though_it_is_local_config_is_not_deleted_unasked(local):
    marked = local_config("a", "true")
    applied = snapshot_of(local, OTHERS | {"live/a.yaml": [marked]})
    observed = observed_after(applied, {"annotations": marked["metadata"]["annotations"]})
    listed = snapshot_of(local, {"live/kustomization.yaml": "resources: [a.yaml, others.yaml]"})
    status = observed.source.status.but(applied_commit=listed.commit.id, applied_paths=listed.paths)
    observed = ObservedSource(observed.source.but(status=status), observed.bodies, [])
    assert "remove that annotation" in objection(observed, listed).message
    assert objection(observed, snapshot_of(local, {"live/a.yaml": [connection("a")]})) is None
