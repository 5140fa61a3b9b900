"""The Launcher that runs engines as child processes.

Each engine has a row in the state's database, which stands in for its pod, so that other commands and the
next `up` can see it. Each leads its own process group, and dies with `up` (see `parent_death`).
"""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from headrace.api.plan import Launch
from headrace.api.resource import API_VERSION, Key
from headrace.backends.embedded import writes
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.descendants import kill_task
from headrace.backends.embedded.engines import EngineFiles, observation_of, spec_of
from headrace.backends.embedded.secrets import Secrets, new_private_path, remove_secrets, write_secrets
from headrace.backends.embedded.store import POLL_SECONDS, follow
from headrace.backends.embedded.task_process import task_process_command
from headrace.backends.launches import (
    DRAIN_SECONDS,
    KILL_SIGNALS,
    decode_report,
    encode_launch,
    engine_name,
    identity_of,
    needed_claims,
    needed_secrets,
)
from headrace.control.ports import ENGINE, Body, EngineObservation, RefusedError, StoreError, key_of
from headrace.reconcile.outcome import StartEngine
from headrace.reconcile.view import Engine

_SECRETS_AT = "secretsAt"


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    launch: Launch
    secrets_at: Path
    deadlines: list[asyncio.TimerHandle] = field(default_factory=list)

    def terminate(self) -> None:
        if self.launch.plan.task:
            self._signal_group(signal.SIGTERM)
        else:
            self.process.terminate()

    def kill(self) -> None:
        if self.launch.plan.task:
            kill_task(self.process)
        else:
            # The whole group: a stage may have started programs of its own.
            self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def release(self) -> None:
        for deadline in self.deadlines:
            deadline.cancel()
        self.kill()
        self.process.wait()
        remove_secrets(self.secrets_at)


class ProcessLauncher:
    """There is one for a state folder at a time, so whatever it finds running there is dead."""

    def __init__(self, database: Database, state_dir: Path, workdir: Path) -> None:
        self._database = database
        self._state_dir = state_dir.absolute()
        self._workdir = workdir.absolute()
        self._secrets: Secrets = {}
        self._secret_versions: dict[tuple[str, str], str] = {}
        self._environment: Mapping[str, str] = os.environ
        self._children: dict[Key, _Child] = {}
        # Nothing is ever written to it. The kernel closes our end however we die, and each child sees that.
        self._parent_pipe = os.pipe()
        for row in database.all(ENGINE):
            if observation_of(row).engine.state != "Ended":
                remove_secrets(Path(row[_SECRETS_AT]))
                self._note_end(key_of(row), "Killed", "it ended with the `headrace up` that had started it")

    @property
    def running(self) -> list[Launch]:
        return [child.launch for child in self._children.values()]

    def supply(self, secrets: Secrets, environment: Mapping[str, str]) -> None:
        """Running engines get the new values too, and read them at their next connect."""
        same = {
            key: each for key, each in self._secret_versions.items() if secrets.get(key) == self._secrets[key]
        }
        self._secret_versions = {key: same.get(key) or uuid.uuid4().hex for key in secrets}
        self._secrets, self._environment = secrets, environment
        for key, child in self._children.items():
            write_secrets(child.secrets_at, key.namespace, needed_secrets(child.launch.plan), secrets)

    def close(self) -> None:
        """Kills what still runs."""
        for child in self._children.values():
            child.release()
        self._reap()
        for end in self._parent_pipe:
            os.close(end)

    async def list(self, namespace: str | None = None) -> Sequence[EngineObservation]:
        return [observation_of(row) for row in self._database.all(ENGINE, namespace)]

    async def watch(self, notify: Callable[[EngineObservation, bool], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                follow(self._database, [ENGINE], lambda row, gone: notify(observation_of(row), gone))
            )
            while True:
                # On a full disk the end cannot be noted yet. The child stays, and the next round tries again.
                with suppress(StoreError):
                    self._reap()
                await asyncio.sleep(POLL_SECONDS)

    async def start(self, order: StartEngine) -> EngineObservation:
        engine = Engine(
            engine_name(order), **identity_of(order), state="Running", created_at=datetime.now(UTC)
        )
        key = Key(ENGINE, order.job.metadata.namespace, engine.name)
        if row := self._database.get(key):
            return observation_of(row)
        secrets_at = new_private_path()
        metadata = {"name": key.name, "namespace": key.namespace}
        body = {"apiVersion": API_VERSION, "kind": ENGINE, "metadata": metadata, "spec": spec_of(engine)}
        # The row comes first, so that there is never a process or a secret file that nobody knows of.
        row = self._database.update(
            key, lambda _: {**writes.created(None, body), _SECRETS_AT: str(secrets_at)}
        )
        try:
            self._children[key] = _Child(self._spawn(key, order.launch, secrets_at), order.launch, secrets_at)
        except OSError as error:
            remove_secrets(secrets_at)
            await self.remove(key)
            raise RefusedError(f"cannot start an engine: {error}") from None
        return observation_of(row)

    async def stop(self, key: Key, grace_seconds: int | None) -> EngineObservation | None:
        if child := self._children.get(key):
            if not child.deadlines:
                self._edit(key, lambda engine: replace(engine, stopping_since=datetime.now(UTC)))
                child.terminate()
            grace = DRAIN_SECONDS if grace_seconds is None else grace_seconds
            child.deadlines.append(asyncio.get_running_loop().call_later(grace, child.kill))
        row = self._database.get(key)
        return observation_of(row) if row else None

    async def remove(self, key: Key) -> None:
        if child := self._children.pop(key, None):
            child.release()
        shutil.rmtree(EngineFiles.of(self._state_dir, key).folder, ignore_errors=True)
        self._database.delete(key)

    async def secret_keys(self, namespace: str, name: str) -> frozenset[str] | None:
        secret = self._secrets.get((namespace, name))
        return None if secret is None else frozenset(secret)

    async def secret_version(self, namespace: str, name: str) -> str | None:
        """New with each `up`, which keeps nothing by which to tell whether a value is the earlier one."""
        return self._secret_versions.get((namespace, name))

    async def read_secret(self, namespace: str, name: str) -> Mapping[str, bytes] | None:
        return self._secrets.get((namespace, name))

    async def has_claim(self, namespace: str, name: str) -> bool:
        """A claim is a folder, made when an engine needs it."""
        return True

    def _spawn(self, key: Key, launch: Launch, secrets_at: Path) -> subprocess.Popen[bytes]:
        files = EngineFiles.of(self._state_dir, key)
        files.scratch.mkdir(parents=True, exist_ok=True)
        files.launch.write_text(encode_launch(launch), encoding="utf-8")
        for claim in needed_claims(launch.plan):
            (self._workdir / "volumes" / claim).mkdir(parents=True, exist_ok=True)
        write_secrets(secrets_at, key.namespace, needed_secrets(launch.plan), self._secrets)
        options = {
            "launch": files.launch,
            "report": files.report,
            "workdir": self._workdir,
            "secrets": secrets_at,
            "log": files.log,
            "state": self._state_dir,
            "lifeline": self._parent_pipe[0],
        }
        command = (
            task_process_command(files.launch, files.report, secrets_at, self._parent_pipe[0], files.log)
            if launch.plan.task
            else [sys.executable, "-Pum", "headrace", "engine", *(f"--{k}={v}" for k, v in options.items())]
        )
        with files.log.open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._workdir,
                env={**self._environment, "TMPDIR": str(files.scratch)},
                pass_fds=[self._parent_pipe[0]],
                # Ctrl-C reaches only `up`, which then drains in order.
                start_new_session=True,
            )

    def _reap(self) -> None:
        for key, child in [*self._children.items()]:
            if (code := child.process.poll()) is None:
                continue
            child.release()
            if code < 0:
                reason = "Killed" if -code in KILL_SIGNALS else "Crashed"
                self._note_end(key, reason, f"the engine got signal {-code} ({signal.strsignal(-code)})")
            else:
                self._note_end(key, "Crashed", f"the engine exited with code {code}; its log may say why")
            del self._children[key]

    def _note_end(self, key: Key, reason: str, message: str) -> None:
        """The reason and the message count only if the engine left no report."""
        files = EngineFiles.of(self._state_dir, key)
        shutil.rmtree(files.scratch, ignore_errors=True)
        report = decode_report(files.report.read_bytes()) if files.report.exists() else None

        def end(engine: Engine) -> Engine:
            ended = replace(engine, state="Ended", ended_at=datetime.now(UTC), report=report)
            return ended if report else replace(ended, reason=reason, message=message)

        self._edit(key, end)

    def _edit(self, key: Key, change: Callable[[Engine], Engine]) -> None:
        def edited(row: Body | None) -> Body:
            assert row is not None, "only the launcher removes an engine's row, and then forgets the engine"
            return {**row, "spec": spec_of(change(observation_of(row).engine))}

        self._database.update(key, edited)
