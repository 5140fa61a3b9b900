"""Opens what a plan names: its Connections, its stages and its stateStore."""

import tempfile
import threading
from collections.abc import Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import structlog

from headrace.api.errors import StageError, blaming
from headrace.api.model import Json
from headrace.api.plan import Plan, PlannedStage
from headrace.engines.checkpoint.pieces import Folder, Pieces
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.engines.masking.source_names import SourceNames
from headrace.engines.standard.branches import data_stages, is_filtered, stages_that_run
from headrace.engines.standard.reference import read_all
from headrace.engines.standard.stats import EngineStats
from headrace.engines.standard.tail import Watchers
from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig, StageConfig
from headrace.plugin.context import Context, CredentialStore, Mounts, OpenConnection, Writer
from headrace.plugin.destination import Destination
from headrace.plugin.feeds import Feeds
from headrace.plugin.metrics import Metrics
from headrace.plugin.tables import SourceTables
from headrace.sql.fields import FieldSet
from headrace.stages.registry import config_of, connection_type, stage_type
from headrace.stages.storage.disk import Disk
from headrace.stages.storage.opening import open_storage

log = structlog.get_logger(__name__)

_MOST_WARNINGS = 20
_LONGEST_WARNING = 500
# A rate limit is kept in this many steps a second.
_STEPS_A_SECOND = 10


@dataclass
class StageFactory:
    plan: Plan
    writer: Writer
    run_id: str
    mounts: Mounts
    scratch: Path
    stopping: threading.Event = field(default_factory=threading.Event)
    watchers: Watchers = field(default_factory=Watchers)
    stats: EngineStats = field(default_factory=EngineStats)
    warnings: list[str] = field(default_factory=list)
    metrics: dict[str, Metrics] = field(default_factory=dict)
    draining: threading.Event = field(default_factory=threading.Event)
    credentials: CredentialStore | None = None

    def __post_init__(self) -> None:
        self.finishing = threading.Event()
        self._shared: dict[Hashable, object] = {}
        self.stages = stages_that_run(self.plan)
        self.feeds = Feeds.among(self.stages)
        self.sources = SourceNames(self.plan.stages)
        # Shared by all stages, whose threads read and fill it.
        self.catalog = SourceTables(
            stage.name
            for stage in data_stages(self.stages)
            if issubclass(stage_type(stage.type), OriginConfig)
        )

    def context(self, stage: PlannedStage, config: StageConfig) -> Context:
        size = self.plan.batch.size
        if isinstance(config, OriginConfig) and config.rate_limit:
            size = min(size, max(1, int(config.rate_limit / _STEPS_A_SECOND)))
        return Context(
            stage=stage.name,
            writer=self.writer,
            run_id=self.run_id,
            mounts=self.mounts,
            scratch=Path(tempfile.mkdtemp(dir=self.scratch)),
            connections={name: self.connection(name) for name in config.connections()},
            parameters=self.plan.parameters,
            batch_size=size,
            redacting=bool(stage.redact),
            covered=FieldSet.load(stage.covered if isinstance(config, OriginConfig) else []),
            filtered=is_filtered(self.stages, stage.name),
            stopping=self.stopping,
            finishing=self.finishing,
            catalog=self.catalog,
            optional_fields=self.plan.optional_fields,
            feeds=self.feeds,
            warn=lambda message: self.warn(f"stage '{stage.name}': {message}"),
            metrics=self.metrics.setdefault(stage.name, Metrics()),
            job=self.plan.job,
            owner=self.plan.owner,
            reader=read_all,
            reset_tables=self.plan.reset_tables,
            consents=self.plan.discard_offsets,
            ephemeral=self.plan.ephemeral,
            sample=self.plan.sample,
            roomy=self._is_roomy,
            pieces=self.pieces if isinstance(config, ProcessorConfig) else None,
            draining=self.draining,
            credentials=self.credentials,
            shared=self._shared,
        )

    def destination(self, name: str, type_: str, options: Mapping[str, Json]) -> Destination:
        """A destination as it was configured earlier, which the plan may no longer have."""
        config = stage_type(type_).model_validate(options)
        assert isinstance(config, DestinationConfig)
        return config.open(self.context(PlannedStage(name=name, type=type_), config))

    def acting_after_run(self) -> list[PlannedStage]:
        configs = ((stage, config_of(stage)) for stage in self.stages)
        return [
            stage for stage, each in configs if isinstance(each, DestinationConfig) and each.acts_after_run()
        ]

    def act_after_run(self) -> None:
        for stage in self.acting_after_run():
            with (
                blaming(stage.name),
                closing(self.destination(stage.name, stage.type, stage.config)) as actor,
            ):
                actor.after_run()

    def archive(self) -> StateArchive | None:
        return StateArchive(*store) if (store := self._state_store) else None

    @cached_property
    def pieces(self) -> Pieces:
        folders = [Folder(store.storage, f"{store.path}/pieces")] if (store := self._state_store) else []
        if state := self.mounts.state:
            folders.append(
                Folder(Disk(state, confined=False), f"pieces/{self.plan.namespace}/{self.plan.job}")
            )
        return Pieces(self.writer, folders, has_room=self._is_roomy)

    @property
    def _is_roomy(self) -> bool:
        return self.plan.roomy or self.plan.state_store is not None

    @cached_property
    def _state_store(self) -> Folder | None:
        if (store := self.plan.state_store) is None:
            return None
        folder = "/".join(filter(None, [store.path.strip("/"), self.plan.namespace, self.plan.job]))
        return Folder(open_storage(self.connection(store.connection), self.mounts), folder)

    def warn(self, message: str) -> None:
        message = self.sources.in_message(message)[:_LONGEST_WARNING]
        if message not in self.warnings:
            self.warnings = [*self.warnings, message][-_MOST_WARNINGS:]
            log.warning(message)

    def connection(self, name: str) -> OpenConnection:
        if (spec := self.plan.connections.get(name)) is None:
            raise StageError(
                f"a commit through the Connection '{name}' is unfinished, and this version lacks it. "
                "Run the earlier version once more, then change it",
                reason="CommitUnfinished",
            )
        return OpenConnection(
            name, connection_type(spec.type).model_validate(spec.config), spec.secrets, self.mounts
        )
