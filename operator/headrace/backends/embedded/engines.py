"""What a state folder knows of engines: a row each, and a folder with the launch, the log and the report."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from headrace.api.plan import TailRequest
from headrace.api.resource import Key
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.log_file import LogTail
from headrace.backends.embedded.store import POLL_SECONDS
from headrace.control.ports import ENGINE, Body, EngineObservation, NotFoundError
from headrace.reconcile.view import Engine

_LONGEST_SAMPLE = 2**28
_ENGINE = TypeAdapter(Engine)


@dataclass(frozen=True)
class EngineFiles:
    """No name ends in .json, or a state inside the followed folder would be searched for manifests."""

    folder: Path

    @classmethod
    def of(cls, state_dir: Path, key: Key) -> "EngineFiles":
        return cls(state_dir / "engines" / key.namespace / key.name)

    @property
    def launch(self) -> Path:
        return self.folder / "launch"

    @property
    def report(self) -> Path:
        return self.folder / "report"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def scratch(self) -> Path:
        return self.folder / "tmp"

    def note_tail(self, port: int, token: str) -> None:
        (self.folder / "tail").touch(mode=0o600)
        (self.folder / "tail").write_text(f"{port} {token}", encoding="ascii")

    def tail_address(self) -> tuple[int, str]:
        port, token = (self.folder / "tail").read_text(encoding="ascii").split()
        return int(port), token


def spec_of(engine: Engine) -> Body:
    return dict(_ENGINE.dump_python(engine, mode="json"))


def observation_of(row: Body) -> EngineObservation:
    metadata = row["metadata"]
    engine = _ENGINE.validate_python(row["spec"])
    return EngineObservation(metadata["namespace"], metadata["uid"], int(metadata["resourceVersion"]), engine)


class StateLogs:
    def __init__(self, state_dir: Path, database: Database) -> None:
        self._state_dir = state_dir
        self._database = database

    async def engines(self, namespace: str, job: str) -> Sequence[Engine]:
        engines = (observation_of(row).engine for row in self._database.all(ENGINE, namespace))
        return sorted((each for each in engines if each.job == job), key=lambda each: each.created_at)

    async def read(self, namespace: str, engine: str, *, follow: bool = False) -> AsyncIterator[str]:
        key = Key(ENGINE, namespace, engine)
        try:
            log = LogTail(EngineFiles.of(self._state_dir, key).log)
        except FileNotFoundError:
            raise NotFoundError(f"there is no log of the engine '{engine}'") from None
        with closing(log):
            line = b""
            while True:
                # Asked before reading, so that what it wrote last is not missed.
                more_may_come = follow and self._is_running(key)
                for piece in log.new_pieces():
                    line += piece
                    if line.endswith(b"\n"):
                        yield line[:-1].decode(errors="replace")
                        line = b""
                if not more_may_come:
                    break
                await asyncio.sleep(POLL_SECONDS)
            if line:
                yield line.decode(errors="replace")

    async def tail(self, namespace: str, engine: str, request: TailRequest) -> AsyncGenerator[str, None]:
        try:
            port, token = EngineFiles.of(self._state_dir, Key(ENGINE, namespace, engine)).tail_address()
            reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=_LONGEST_SAMPLE)
        except (OSError, ValueError):
            raise NotFoundError(f"cannot reach the engine {engine}; it may be starting or ending") from None
        with closing(writer), suppress(ConnectionError):
            writer.write(request.but(token=token).model_dump_json().encode() + b"\n")
            while (line := await reader.readline()).endswith(b"\n"):
                yield line[:-1].decode()

    def _is_running(self, key: Key) -> bool:
        row = self._database.get(key)
        return row is not None and observation_of(row).engine.state != "Ended"
