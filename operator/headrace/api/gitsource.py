"""The GitSource resource."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from headrace.api.model import Duration, Model, ObjectName, Rule
from headrace.api.resource import (
    AGE_COLUMN,
    GROUP,
    MESSAGE_COLUMN,
    NAME_FITS_A_LABEL,
    READY_COLUMN,
    PrinterColumn,
    Resource,
    Status,
)

# On a GitSource.
FETCH_ANNOTATION = f"{GROUP}/fetch-requested"
CONFIRM_PRUNE_ANNOTATION = f"{GROUP}/confirm-prune"
# On what it manages.
PRUNE_ANNOTATION = f"{GROUP}/prune"
# In seconds.
SHORTEST_INTERVAL, LONGEST_TIMEOUT = 1.0, 600.0
_CREDENTIALS = "(?i)^(https?://[^/]*@|[a-z+]+://[^/]*:[^/]*@)"
RefName = Annotated[str, Field(pattern=r"^[^-\x00-\x20~^:?*\[\\][^\x00-\x20~^:?*\[\\]*$", max_length=255)]
URL_FORMS = "https://HOST/PATH, http://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH"
WITH_SCHEME = re.compile(r"(?P<origin>(?P<scheme>https?|ssh)://(\w[^/@]*@)?[\w\[][^/@?#]*)(/[^?#]*)?")
_SCP_STYLE = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:(?!:|//|-).+")
_LOCAL = re.compile(r"(file://)?/.*")


class GitRef(Model):
    """What to follow."""

    rules = (
        Rule(
            "[has(self.branch), has(self.tag), has(self.commit)].filter(given, given).size() <= 1",
            lambda ref: [ref.branch, ref.tag, ref.commit].count(None) >= 2,
            "give only one of branch, tag and commit",
        ),
    )

    branch: RefName | None = Field(default=None, description="A branch.")
    tag: RefName | None = Field(default=None, description="A tag.")
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$", max_length=64)] | None = Field(
        default=None, description="A commit, with all its 40 or 64 digits."
    )

    @property
    def full_name(self) -> str:
        if self.branch:
            return f"refs/heads/{self.branch.removeprefix('refs/heads/')}"
        return f"refs/tags/{self.tag.removeprefix('refs/tags/')}" if self.tag else self.commit or "HEAD"


class SecretName(Model):
    """A whole Secret."""

    name: ObjectName = Field(description="A Secret in this namespace.")


class Webhook(Model):
    """Lets the git host announce a push."""

    secret_ref: SecretName = Field(description="Its key `token` is the secret shared with the git host.")


class GitSourceSpec(Model):
    """Which manifests to follow."""

    rules = (
        Rule(
            f"!self.url.matches('{_CREDENTIALS}')",
            lambda spec: not re.match(_CREDENTIALS, spec.url),
            "the url must hold no credentials: put them in the Secret that secretRef names",
        ),
    )

    url: str = Field(min_length=1, max_length=2048, description="An HTTPS, HTTP or SSH address.")
    ref: GitRef = Field(default=GitRef(), description="Left out, the repository's default branch.")
    paths: list[Annotated[str, Field(max_length=1024)]] = Field(
        default=["."], min_length=1, max_length=100, description="Folders and files, validated as one set."
    )
    interval: Duration = Field(default="1m", description="How often to ask for a new commit. At least 1s.")
    timeout: Duration = Field(default="1m", description="How long a fetch may take. At most 10m.")
    secret_ref: SecretName | None = Field(
        default=None, description="Holds token, username and ca.crt, or identity and known_hosts."
    )
    webhook: Webhook | None = Field(default=None, description="Accept signed notices of a push.")
    prune: bool = Field(default=True, description="Delete what it applied and git no longer has.")
    suspend: bool = Field(default=False, description="Fetch, apply and revert nothing.")
    deletion_policy: Literal["Orphan", "Delete"] = Field(
        default="Orphan", description="What becomes of its objects when the GitSource is deleted."
    )


class InventoryEntry(Model):
    """An object that the GitSource manages."""

    kind: str = Field(description="Its kind.")
    name: str = Field(description="Its name.")
    uid: str | None = Field(default=None, description="Absent until the object is known to be written.")
    provisional: bool | None = Field(default=None, description="No commit with it was applied in full yet.")


class Reversal(Model):
    """A hand edit that was undone."""

    kind: str = Field(description="The kind of the object.")
    name: str = Field(description="Its name.")
    fields: list[str] = Field(default=[], description="What had been edited. Empty if it had been deleted.")
    time: datetime = Field(description="When it was undone.")


class GitSourceStatus(Status):
    """Which commit is in force."""

    applied_commit: str | None = Field(default=None, description="The latest commit applied in full.")
    applied_paths: list[str] | None = Field(default=None, description="The paths that were taken from it.")
    attempted_commit: str | None = Field(default=None, description="The latest commit fetched.")
    inventory: list[InventoryEntry] = Field(default=[], description="All that it may prune.")
    skipped: int = Field(default=0, description="Files and documents under the paths that are not for it.")
    problems: list[str] = Field(default=[], description="What was found in the attempted commit.")
    reverted: list[Reversal] = Field(default=[], description="The latest hand edits undone, newest first.")


class GitSource(Resource):
    """A folder of a git repository that this namespace follows."""

    plural = "gitsources"
    short_name = "hgit"
    columns = (
        PrinterColumn("URL", ".spec.url", wide=True),
        READY_COLUMN,
        MESSAGE_COLUMN,
        PrinterColumn("Applied", ".status.appliedCommit", wide=True),
        AGE_COLUMN,
    )
    rules = (NAME_FITS_A_LABEL,)

    kind: Literal["GitSource"] = "GitSource"
    spec: GitSourceSpec
    status: GitSourceStatus = GitSourceStatus()


def transport_of(url: str) -> str | None:
    """None for all else that git would take, such as `ext::` commands and remote helpers."""
    if not url.isprintable():
        return None
    if found := WITH_SCHEME.fullmatch(url):
        return found["scheme"]
    if _SCP_STYLE.fullmatch(url):
        return "ssh"
    return "file" if _LOCAL.fullmatch(url) else None
