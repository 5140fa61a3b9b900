"""Fetching from real servers, over HTTPS and SSH."""

import os
import subprocess
import tempfile

import pytest
from pydantic import ValidationError

from headrace.api.gitsource import transport_of
from headrace.gitops.git import Bounds, GitError
from headrace.gitops.remote import fetch
from tests.gitops.builders import names, pipeline, remote
from tests.support.git import AUTHOR

pytestmark = pytest.mark.server("git")


def refusal(source, bounds=None):
    with pytest.raises(GitError) as caught:
        fetch(source, bounds or Bounds())
    return caught.value


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_it_follows_a_branch_a_tag_a_commit_or_the_default(git_server, object_format):
    repository = git_server.repository(object_format=object_format)
    first = repository.push({"a.yaml": [pipeline("first")]}, "First\n\nWith a \x1b[31mbody")
    repository.git("tag", "--annotate", "--message=One", "v1")
    main = repository.push({"a.yaml": [pipeline("main")]})
    repository.git("switch", "--quiet", "--create", "team/next")
    other = repository.push({"a.yaml": [pipeline("next")]})
    refs = [({}, main), ({"branch": "team/next"}, other), ({"tag": "v1"}, first), ({"commit": first}, first)]
    refs += [({"branch": "refs/heads/team/next"}, other), ({"tag": "refs/tags/v1"}, first)]
    for ref, commit in refs:
        source = remote(repository.url, git_server.credentials, ref=ref)
        snapshot = fetch(source, Bounds())
        assert snapshot.commit.id == commit
        assert fetch(source, Bounds(), snapshot) is snapshot
    assert names(snapshot) == ["Pipeline/first"]
    assert (snapshot.commit.author, snapshot.commit.message) == (AUTHOR, "First\n\nWith a  [31mbody")
    missing = remote(repository.url, git_server.credentials, ref={"branch": "v1"})
    assert "refs/heads/v1" in str(refusal(missing))


def test_a_branch_that_was_rewritten_is_followed(git_server, repository):
    first = repository.push({"a.yaml": [pipeline("first")]})
    repository.push({"a.yaml": [pipeline("second")]})
    source = remote(repository.url, git_server.credentials)
    known = fetch(source, Bounds())
    repository.git("reset", "--hard", first)
    repository.push()
    assert names(fetch(source, Bounds(), known)) == ["Pipeline/first"]


def test_https_needs_the_token_and_a_trusted_certificate(git_server, repository):
    repository.push({"a.yaml": [pipeline()]})
    good = git_server.credentials
    assert "Authentication failed" in str(refusal(remote(repository.url, good | {"token": "wrong"})))
    assert "certificate" in str(refusal(remote(repository.url, {"token": good["token"]})))
    assert refusal(remote(repository.url, {"tokn": "x"})).reason == "BadSecret"
    assert refusal(remote(repository.url.replace("https", "http"), good)).reason == "UrlRefused"
    as_echo_leaves_it = good | {"token": good["token"] + "\n"}
    assert names(fetch(remote(repository.url, as_echo_leaves_it), Bounds())) == ["Pipeline/copy"]


def test_the_token_is_in_no_command_no_environment_no_error_and_no_file_afterwards(
    git_server, repository, monkeypatch, tmp_path
):
    started, popen, token = [], subprocess.Popen, git_server.credentials["token"]
    repository.push({"a.yaml": [pipeline()]})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append((a, k["env"])) or popen(*a, **k))
    fetch(remote(repository.url, git_server.credentials), Bounds())
    repository.make_trouble("quote")
    error = str(refusal(remote(repository.url, git_server.credentials)))
    assert "no entry for headrace:*** (Basic ***)" in error
    assert len(started) > 3
    assert token not in repr(started)
    assert list(tmp_path.iterdir()) == []


def test_a_redirect_to_another_host_gets_no_token(git_server, repository):
    elsewhere = git_server.repository()
    elsewhere.push({"a.yaml": [pipeline()]})
    repository.make_trouble(elsewhere.url.replace("127.0.0.1", "localhost"))
    (git_server.root / "authorized").write_text("")
    assert "localhost" in str(refusal(remote(repository.url, git_server.credentials)))
    assert (git_server.root / "authorized").read_text() == ""


def test_time_and_size_are_bounded(git_server, repository):
    repository.push({"a.yaml": [pipeline()], "noise.bin": os.urandom(2**20)})
    source = remote(repository.url, git_server.credentials)
    assert refusal(source, Bounds(max_bytes=2**19)).reason == "TooLarge"
    repository.push({f"{name}.yaml": b"#" * 12 * 2**20 for name in "abc"})
    assert "narrow the paths" in str(refusal(source))
    repository.make_trouble("hang")
    assert str(refusal(source, Bounds(seconds=0.5))) == "git did not finish within 0.5 s"


def test_ssh_needs_the_key_and_the_known_host(sshd, local):
    local.push({"a.yaml": [pipeline()]})
    url, good = sshd.url(local), sshd.credentials()
    as_pasted = {key: value.strip().replace("\n", "\r\n") for key, value in good.items()}
    assert names(fetch(remote(url, as_pasted), Bounds())) == ["Pipeline/copy"]
    assert "Permission denied" in str(refusal(remote(url, sshd.credentials(identity="stranger"))))
    assert "Host key verification failed" in str(refusal(remote(url, sshd.credentials(host="stranger"))))
    assert refusal(remote(url, {"identity": good["identity"]})).reason == "BadSecret"


@pytest.mark.parametrize(
    "form",
    ["{}", "file://{}", "ext::git %s {}", "fd::7", "--upload-pack={}", "ssh://-x/{}", "./a:b", "x::{}"],
)
def test_a_cluster_refuses_local_paths_and_helpers(local, form):
    local.push({"a.yaml": [pipeline()]})
    assert refusal(remote(form.format(local.bare))).reason == "UrlRefused"


@pytest.mark.parametrize(
    ("url", "transport"),
    [
        ("git@example.com:team/repo.git", "ssh"),
        ("ssh://git@example.com:2222/team/repo", "ssh"),
        ("https://example.com/team/repo.git", "https"),
        ("https://[::1]:3000/repo", "https"),
        ("git://example.com/repo", None),
    ],
)
def test_the_forms_of_an_address(url, transport):
    assert transport_of(url) == transport


@pytest.mark.parametrize(
    "url", ["https://token@example.com/r", "HTTP://a:b@example.com", "ssh://a:b@example.com/r"]
)
def test_a_url_holds_no_credentials(url):
    with pytest.raises(ValidationError, match="must hold no credentials"):
        remote(url)
