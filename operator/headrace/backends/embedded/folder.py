"""Keeps the store in step with a folder of manifests.

It applies as kubectl does, by a three-way merge. Each resource notes the manifest that it was last given, and
only what has changed in the manifest since is carried over. So a token or a hold that a command has set
outlasts an edit of the file, and only resources with that note are deleted when their manifest goes.
"""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import structlog

from headrace.analysis.folder import check_manifests, repeats_between_jobs
from headrace.analysis.manifests import Manifests, Problem, env_secrets, load_manifests
from headrace.analysis.manifests.files import read_paths
from headrace.analysis.manifests.secrets import env_name
from headrace.api.connection import Connection
from headrace.api.kinds import USER_KINDS
from headrace.api.model import Json
from headrace.api.resource import GROUP
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.backends.embedded.secrets import Secrets
from headrace.control.ports import Body, Store, StoreError, key_of

log = structlog.get_logger(__name__)
# The manifest as last read. A resource without it was made by a command, and is not the folder's to delete.
APPLIED_ANNOTATION = f"{GROUP}/applied"
_POLL_SECONDS = 0.3
# A large folder is looked at less often, so that looking takes about this share of a core.
_POLL_SHARE = 0.05
_ABSENT = object()


@dataclass
class Folder:
    path: Path
    store: Store
    launcher: ProcessLauncher
    with_env_secrets: bool
    report: Callable[[Problem], None]
    # Whether the folder was free of errors when it was last read.
    is_valid: bool = True
    _fingerprint: bytes | None = None

    async def load(self) -> bool:
        """Applies the folder as it is now. False if nothing could be applied."""
        fingerprint = _fingerprint(self.path)
        return await self._apply(load_manifests([self.path]), fingerprint)

    async def follow(self, applied: Callable[[], None]) -> None:
        log.info("following the folder; Ctrl-C drains and ends", folder=str(self.path))
        previous = self._fingerprint
        while True:
            began = time.thread_time()
            fingerprint = _fingerprint(self.path)
            pause = max(_POLL_SECONDS, (time.thread_time() - began) / _POLL_SHARE)
            # A file that an editor or git has emptied for a moment must delete nothing. So the folder
            # has to be the same a while before it is loaded, and still the same afterwards.
            if fingerprint == previous and fingerprint != self._fingerprint:
                manifests = load_manifests([self.path])
                try:
                    if _fingerprint(self.path) == fingerprint and await self._apply(manifests, fingerprint):
                        applied()
                except StoreError as error:
                    log.warning("could not apply the folder", error=str(error))
            previous = fingerprint
            await asyncio.sleep(pause)

    async def _apply(self, manifests: Manifests, fingerprint: bytes) -> bool:
        # A wrong path must not empty a state. Removing the last manifest while `up` watches does.
        if self._fingerprint is None and not manifests.entries and not manifests.errors:
            manifests.problems.append(Problem(str(self.path), 1, "found no Headrace resource", "NoResources"))
        problems = check_manifests(manifests, "complete")
        self.is_valid = not any(each.severity == "Error" for each in problems)
        for problem in problems:
            self.report(problem)
        is_refused = bool(manifests.errors or (not self.is_valid and repeats_between_jobs(manifests)))
        if is_refused:
            log.error("nothing was applied; mend the folder")
        else:
            self.launcher.supply(*secrets_for_engines(manifests, os.environ, self.with_env_secrets))
            await self._write(manifests)
        self._fingerprint = fingerprint
        return not is_refused

    async def _write(self, manifests: Manifests) -> None:
        """On SQLite none of this yields, so the loop sees all of an edit or none of it."""
        stored = {key_of(body): body for kind in USER_KINDS for body in await self.store.list(kind)}
        for revision in manifests.revisions:
            if await self.store.get(revision.key) is None:
                await self.store.create(revision.dump())
        for entry in manifests.entries:
            current = stored.pop(entry.key, None)
            if current is None:
                await self.store.apply(edited({}, entry.body))
            elif (wanted := edited(current, entry.body)) != current:
                await self.store.replace(wanted)
                log.info("edited", **entry.key._asdict())
        for key, body in stored.items():
            if APPLIED_ANNOTATION in body["metadata"].get("annotations", {}):
                await self.store.delete(key, body["metadata"]["uid"])
                log.info("deleted", **key._asdict())


def edited(current: Body, manifest: Body) -> Body:
    """Takes over what changed in the manifest. What a command has set since, such as a token, stays."""
    before = json.loads(current.get("metadata", {}).get("annotations", {}).get(APPLIED_ANNOTATION, "{}"))
    body = _carry_over(before, manifest, current)
    noted = {**body["metadata"].get("annotations", {}), APPLIED_ANNOTATION: json.dumps(manifest)}
    return {**body, "metadata": {**body["metadata"], "annotations": noted}}


def _carry_over(before: Json, after: Json, current: Json) -> Json:
    if before == after:
        return current
    if not isinstance(current, dict) or not (isinstance(after, dict) or after is _ABSENT):
        return after
    old, new = (each if isinstance(each, dict) else {} for each in (before, after))
    fields = {
        name: _carry_over(*(each.get(name, _ABSENT) for each in (old, new, current)))
        for name in new | current
    }
    kept = {name: value for name, value in fields.items() if value is not _ABSENT}
    return kept if kept or after is not _ABSENT else _ABSENT


def secrets_for_engines(
    manifests: Manifests, environ: Mapping[str, str], from_env: bool
) -> tuple[Secrets, dict[str, str]]:
    """The Secrets, and the environment for engines: without the variables that were taken for Secrets."""
    secrets = {key: dict(values) for key, values in manifests.secrets.items()}
    taken: set[str] = set()
    for connection in manifests.of_kind(Connection) if from_env else []:
        taken.update(map(env_name, connection.spec.secrets.values()))
        for name, values in env_secrets([connection.spec], environ).items():
            secrets.setdefault((connection.metadata.namespace, name), {}).update(values)
    return secrets, {name: value for name, value in environ.items() if name not in taken}


def _fingerprint(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for name, content, _ in read_paths([folder]):
        digest.update(os.fsencode(name) + b"\0" + (content if isinstance(content, bytes) else b"unreadable"))
    return digest.digest()
