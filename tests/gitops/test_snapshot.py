"""What is read from a commit, and what makes one invalid."""

from pathlib import Path

import pytest

from headrace.gitops.git import GitError
from headrace.gitops.local import manifests_at
from tests.gitops.builders import connection, names, pipeline, snapshot_of
from tests.support.git import secret
from tests.support.manifests import job, resource, with_metadata
from tests.support.namespace import as_yaml


def errors(snapshot):
    return [str(each) for each in snapshot.problems if each.severity == "Error"]


def test_the_paths_are_one_set_and_other_things_are_skipped_and_counted(local):
    batch_job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "other"}}
    files = {
        "prod/jobs.yml": [job(), batch_job],
        "prod/README.md": "Production",
        "prod/.github/ci.yaml": "{",
        "prod/volumes/data.yaml": "{",
        "shared/ünï\ncode *.yaml": as_yaml(pipeline()).encode("utf-16"),
        "shared/secret.yaml": [secret("db", {"password": "x"})],
        "test/jobs.yaml": [job("other")],
    }
    snapshot = snapshot_of(local, files, paths=["./prod/", "/shared", "prod/jobs.yml"])
    assert (names(snapshot), errors(snapshot)) == (["Pipeline/copy", "Job/copy"], [])
    assert snapshot.manifests.skipped == 2


def test_links_are_followed_inside_the_repository_and_nowhere_else(local, tmp_path):
    (tmp_path / "outside.yaml").write_text(as_yaml(connection("outside")))
    files = {"shared/a.yaml": [pipeline()], "prod/shared": Path("../shared"), "prod/self": Path()}
    snapshot = snapshot_of(local, files, paths=["prod", "shared"])
    assert (names(snapshot), errors(snapshot)) == (["Pipeline/copy"], [])
    links = {"a": tmp_path / "outside.yaml", "b": Path("../../outside.yaml"), "c": Path("c.yaml")}
    files = {f"prod/{name}.yaml": target for name, target in links.items()} | {"prod/d.yaml": Path("gone")}
    snapshot = snapshot_of(local, files, paths=["prod", "../x"])
    out = "1: this leads out of the repository, or round in a circle"
    assert names(snapshot) == ["Pipeline/copy"]
    assert errors(snapshot) == [
        f"../x:{out}",
        *(f"prod/{name}.yaml:{out}" for name in links),
        "prod/d.yaml:1: this link leads to nothing",
    ]


def test_what_git_does_not_hold_itself_is_not_taken_for_absent(local):
    commit = local.commit({"big.yaml": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"})
    local.git("update-index", "--add", "--cacheinfo", f"160000,{commit},vendor")
    local.git("commit", "--quiet", "--message=Add a submodule")
    assert errors(snapshot_of(local, paths=["big.yaml", "vendor"])) == [
        "big.yaml:1: this file is kept in Git LFS, which is not fetched",
        "vendor:1: this is a submodule, which is not fetched",
    ]


def test_a_kustomization_that_lists_resources_is_followed(local):
    files = {
        "base/kustomization.yaml": "resources: [a.yaml]",
        "base/a.yaml": [pipeline()],
        "base/unlisted.yaml": [pipeline("unlisted")],
        "prod/kustomization.yaml": "namespace: default\nresources: [../base, job.yaml]",
        "prod/job.yaml": [job()],
    }
    snapshot = snapshot_of(local, files, paths=["prod"])
    assert (names(snapshot), errors(snapshot)) == (["Pipeline/copy", "Job/copy"], [])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("resources: [a.yaml]\npatches: [{path: p.yaml}]", "'patches' needs kustomize"),
        ("resources: [a.yaml]\nnamespace: other", "another namespace"),
        ("resources: [b.yaml]", "'b.yaml' is not in this repository"),
        ("resources: ['https://token@example.com/base']", ": resource 1 is not in this repository"),
        ("resources: a.yaml", "must be a list"),
        ("resources: [a.yaml]\nresources: []", "given twice"),
        ("", "is empty"),
        ("resources: [", "not valid YAML"),
    ],
)
def test_any_other_kustomization_is_refused(local, text, complaint):
    [error] = errors(snapshot_of(local, {"kustomization.yaml": text, "a.yaml": [pipeline()]}))
    assert error.startswith("kustomization.yaml:1")
    assert complaint in error


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (with_metadata(job(), namespace="other"), "only in its own namespace"),
        (resource("Job", "a", pipeline={"name": "copy", "version": 1}), "pin its digest"),
        (with_metadata(job(), annotations={"headrace.dev/hold": "false"}), "write `state: Stopped`"),
        (with_metadata(job(), annotations={"headrace.dev/prune": "off!"}), "is `disabled`"),
        (job(parameters={"unknown": 1}), "unknown"),
    ],
)
def test_what_a_commit_may_not_hold(local, manifest, complaint):
    pinned = resource("Job", "pinned", pipeline={"name": "copy", "version": "sha256:" + "0" * 64})
    [error] = errors(snapshot_of(local, {"a.yaml": [pipeline(), pinned], "b.yaml": [manifest]}))
    assert error.startswith("b.yaml:")
    assert complaint in error


def test_a_ref_of_a_working_tree_is_read_as_it_was(local):
    local.commit({"shop/a.yaml": [pipeline("old")], "other/a.yaml": [pipeline("other")]})
    local.commit({"shop/a.yaml": [pipeline("new")], "added/a.yaml": [job()]})
    found = manifests_at("HEAD~1", [local.tree / "shop", local.tree / "added"])
    assert [each.name for each in found.resources] == ["old"]
    with pytest.raises(GitError, match="has no commit '--all'"):
        manifests_at("--all", [local.tree])
