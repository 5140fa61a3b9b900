"""Which addresses git may use, and how it gets its credentials.

They lie in files of a private folder. Neither a command line nor the environment holds one.
"""

import base64
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from headrace.api.gitsource import URL_FORMS, WITH_SCHEME, transport_of
from headrace.gitops.git import GitError

Secret = Mapping[str, bytes]

_PASSED_ON = {
    "PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
}
# These would point git at the repository from which the command was started, as in a hook.
_NEVER_PASSED_ON = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}
_SSH = "ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=yes -o GlobalKnownHostsFile=/dev/null"
# GitHub and GitLab take any name beside a token.
_ANY_USER = b"headrace"


def environment_for(
    url: str, secret: Secret | None, private: Path, inherited: Mapping[str, str], *, is_trusted: bool
) -> dict[str, str]:
    transport = transport_of(url)
    if transport is None or (transport == "file" and not is_trusted):
        raise GitError(f"the url must be {URL_FORMS}", "UrlRefused")
    always = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    if is_trusted and secret is None:
        return {name: value for name, value in inherited.items() if name not in _NEVER_PASSED_ON} | always
    environment = {name: value for name, value in inherited.items() if name.upper() in _PASSED_ON} | always
    environment |= {
        "HOME": str(private),
        "GIT_CONFIG_NOSYSTEM": "1",
        # Also for redirects. One from HTTP up to HTTPS is common, and harmless.
        "GIT_ALLOW_PROTOCOL": "http:https" if transport == "http" else transport,
    }
    if transport == "ssh":
        return environment | _for_ssh(secret or {}, private)
    return environment | (_for_https(url, secret, private) if secret is not None else {})


def secret_texts(secret: Secret) -> list[str]:
    """The forms in which a server could repeat the token."""
    token = _token(secret)
    forms = [base64.b64encode(_user(secret) + b":" + token), token] if token else []
    return [each.decode(errors="replace") for each in forms]


def _for_ssh(secret: Secret, private: Path) -> dict[str, str]:
    if not (secret.get("identity") and secret.get("known_hosts")):
        raise GitError("SSH needs secretRef to name a Secret with identity and known_hosts", "BadSecret")
    # ssh takes no key that lacks its last line end, or has those of Windows.
    identity, hosts = (
        _write(private / key, secret[key].replace(b"\r\n", b"\n").strip() + b"\n")
        for key in ("identity", "known_hosts")
    )
    options = ["-i", str(identity), "-o", "IdentitiesOnly=yes", "-o", f'UserKnownHostsFile="{hosts}"']
    return {"GIT_SSH_COMMAND": f"{_SSH} {shlex.join(options)}"}


def _for_https(url: str, secret: Secret, private: Path) -> dict[str, str]:
    address, token, environment = WITH_SCHEME.fullmatch(url), _token(secret), {}
    if not (token or "ca.crt" in secret):
        raise GitError("the Secret has none of the keys token, password and ca.crt", "BadSecret")
    if address is None or address["scheme"] != "https":
        raise GitError("credentials are sent only over HTTPS and SSH", "UrlRefused")
    if re.search(rb"[\r\n\0]", token + _user(secret)):
        raise GitError("the Secret's token or username has more than one line", "BadSecret")
    if "ca.crt" in secret:
        environment["GIT_SSL_CAINFO"] = str(_write(private / "ca.crt", secret["ca.crt"]))
    if token:
        answer = _write(private / "credential", b"username=%b\npassword=%b\n" % (_user(secret), token))
        # For this origin alone, so that a redirect to another gets nothing.
        environment |= {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"credential.{address['origin']}.helper",
            "GIT_CONFIG_VALUE_0": f"!cat {shlex.quote(str(answer))} #",
        }
    return environment


def _token(secret: Secret) -> bytes:
    return (secret.get("token") or secret.get("password") or b"").strip()


def _user(secret: Secret) -> bytes:
    return secret.get("username", b"").strip() or _ANY_USER


def _write(path: Path, content: bytes) -> Path:
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path
