"""What a running stage knows of its surroundings."""

import re
import threading
import zlib
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from headrace.api.checkpoint import StoredCredential
from headrace.api.connection import SecretKeyRef
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.config import ConnectionConfig, OriginConfig
from headrace.plugin.feeds import Feeds
from headrace.plugin.metrics import Metrics
from headrace.plugin.tables import SourceTables

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch


@dataclass(frozen=True)
class Mounts:
    """A volume is at `volumes/<claimName>`, and a Secret's key at `secrets/<name>/<key>`."""

    volumes: Path
    secrets: Path
    # What a relative local path is relative to.
    workdir: Path = Path()
    # The state folder, where there is no cluster.
    state: Path | None = None


@dataclass(frozen=True)
class OpenConnection:
    name: str
    config: ConnectionConfig
    secrets: Mapping[str, SecretKeyRef]
    mounts: Mounts

    def secret(self, option: str) -> str | None:
        """Reads the value anew. Call it at each connect, so that rotation needs no restart."""
        if (ref := self.secrets.get(option)) is None:
            return None
        try:
            return (self.mounts.secrets / ref.name / ref.key).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise StageError(
                f"Connection '{self.name}' needs the key '{ref.key}' of the Secret '{ref.name}'",
                reason="SecretMissing",
                retryable=True,
            ) from None

    def concealed(self, text: str) -> str:
        """A server's own words about a login, without what it may quote of this Connection's secrets."""
        for option in self.secrets:
            for line in filter(None, map(str.strip, (self.secret(option) or "").splitlines())):
                # A short one only as a whole word, or the gaps in other words would spell it out.
                text = re.sub(
                    rf"(?<!\w){re.escape(line)}(?!\w)" if len(line) < 8 else re.escape(line), "***", text
                )
        return text


@dataclass(frozen=True)
class Writer:
    """Who writes. No two engines share (checkpoint_id, epoch), so staged output is named by them."""

    checkpoint_id: str
    instance: int = 0
    instances: int = 1
    epoch: int = 1

    def owns(self, split: int | str) -> bool:
        number = split if isinstance(split, int) else zlib.crc32(split.encode())
        return number % self.instances == self.instance


class PieceStore(Protocol):
    """Where a processor puts the parts of a large state, so that a snapshot only has to name them."""

    # If not, a snapshot must hold everything itself.
    has_room: bool

    def put(self, content: bytes) -> str:
        """Stores a piece durably, and gives its name. It stays for as long as each checkpoint names it."""

    def has(self, name: str) -> bool:
        """Whether a piece that was put or got may be named again."""

    def get(self, name: str) -> bytes: ...


class CredentialStore(Protocol):
    """Where the engines of a Job keep credentials that rotate. Any thread may call it."""

    instance: int
    epoch: int

    def load(self) -> Sequence[StoredCredential]: ...

    def swap(
        self, before: Sequence[StoredCredential], after: Sequence[StoredCredential], *, needs_grant: bool
    ) -> bool:
        """Stores them durably, unless they have changed. With `needs_grant`, a fenced engine fails."""


@dataclass(frozen=True)
class Context:
    stage: str
    writer: Writer
    run_id: str
    mounts: Mounts
    # An empty folder of the stage's own, removed when the engine ends.
    scratch: Path
    connections: Mapping[str, OpenConnection] = field(default_factory=dict)
    parameters: Mapping[str, Json] = field(default_factory=dict)
    # The most records that an origin should emit at once. No result may depend on it.
    batch_size: int = 32768
    # Whether a mask lies downstream, so that messages must quote no values.
    redacting: bool = False
    # Whether a filter or route lies downstream, behind which an update may be the first word of its row.
    filtered: bool = False
    # Set when origins are to stop. An idle origin waits on it.
    stopping: threading.Event = field(default_factory=threading.Event)
    # A stage sets this to end the run as if its input had ended.
    finishing: threading.Event = field(default_factory=threading.Event)
    catalog: SourceTables = field(default_factory=SourceTables)
    # Tells the user of something that is not an error. Repeats are dropped.
    warn: Callable[[str], None] = lambda _: None
    metrics: Metrics = field(default_factory=Metrics)
    job: str = ""
    # The Job's resetTables: an origin syncs a table anew when its token differs from the one it stored.
    reset_tables: Mapping[str, str] = field(default_factory=dict)
    # How the engine reads all of a finite origin for a stage. See `read_all`.
    reader: "Callable[[OriginConfig, Context], Iterator[Batch]]" = lambda *_: iter(())
    # The offsets end with this engine, so nothing may be left outside that waits for a later one.
    ephemeral: bool = False
    # Offsets and state may have any size: they are on a local disk, or the Job has a stateStore.
    roomy: bool = False
    # To whom the output belongs, as NAMESPACE/JOB. It outlasts runs and resets, and a backfill or a replay
    # has that of the Job which it is made from.
    owner: str = ""
    # For an origin: the fields that may go into what a mask or a drop hides. False if there are none.
    covered: Container[str] = ()
    # The Pipeline's optionalFields.
    optional_fields: Sequence[str] = ()
    feeds: Feeds = field(default_factory=Feeds)
    # The Job's discardOffsets, where it consents to what a refusal has described.
    consents: Container[str] = ()
    # In a preview, how many records are wanted of an origin. It must change nothing at its source.
    sample: int | None = None
    pieces: PieceStore | None = None
    # Set when the engine is asked to stop. Unlike `stopping`, that may happen while a processor is at work.
    draining: threading.Event = field(default_factory=threading.Event)
    # None if nothing would outlast the run.
    credentials: CredentialStore | None = None
    # The same for all stages of an engine, which keep there what they share, such as a rate limit.
    shared: dict[Hashable, Any] = field(default_factory=dict)

    def owner_named(self, job: str) -> str:
        """The `owner` of another Job, which is given as JOB in this namespace, or as NAMESPACE/JOB."""
        return job if "/" in job else f"{self.owner.partition('/')[0]}/{job}"

    def read_all(self, origin: OriginConfig) -> "Iterator[Batch]":
        """All records of a finite origin, now. The stage's `connections` must include the origin's."""
        return self.reader(origin, self)
