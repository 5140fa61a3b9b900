"""What `headrace up URL` follows in place of a folder: one GitSource, made from the command line."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from headrace.api.gitsource import GitSource
from headrace.backends.embedded.folder import APPLIED_ANNOTATION, edited, secrets_for_engines
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.control.ports import Body, Store
from headrace.gitops.snapshot import Snapshot

log = structlog.get_logger(__name__)
SOURCE_NAME = "up"


def is_from_command_line(body: Body) -> bool:
    """Whether this is that GitSource, which no manifest describes."""
    metadata = body["metadata"]
    is_applied = APPLIED_ANNOTATION in metadata.get("annotations", {})
    return is_applied and (body["kind"], metadata["name"]) == ("GitSource", SOURCE_NAME)


@dataclass
class Repository:
    source: GitSource
    store: Store
    launcher: ProcessLauncher
    with_env_secrets: bool
    # What is wrong with a commit is in the GitSource's status.
    is_valid: bool = True

    async def load(self) -> bool:
        current = await self.store.get(self.source.key)
        await self.store.apply(
            edited(current or {}, self.source.model_dump(mode="json", exclude_none=True, exclude={"status"}))
        )
        return True

    async def follow(self, applied: Callable[[], None]) -> None:
        """The GitSource does the following."""
        log.info("following the repository; Ctrl-C drains and ends", url=self.source.spec.url)
        await asyncio.Event().wait()

    def supply_secrets(self, snapshot: Snapshot) -> None:
        self.launcher.supply(*secrets_for_engines(snapshot.manifests, os.environ, self.with_env_secrets))
