"""One folder of taps and targets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePath

from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.importers.draft import Migration, Note, Source, SourceError
from headrace.importers.files import File, read_files
from headrace.importers.pipelinewise.destinations import SingerTarget
from headrace.importers.pipelinewise.documents import Keys, load
from headrace.importers.pipelinewise.options import Options
from headrace.importers.pipelinewise.pipeline import translate
from headrace.importers.pipelinewise.tap import Tap
from headrace.translate import GapError

SUFFIXES = (".yml", ".yaml", ".yml.sample")


@dataclass
class Project:
    migration: Migration
    keys: Keys
    schedule: str | None
    # PipelineWise's own folder, with TARGET/TAP/state.json.
    states: Path | None
    _targets: dict[str, dict[str, Json]] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)
    _has_alerts: bool = False

    def run(self, files: Sequence[File]) -> None:
        """If one of the files was named, it is the only tap."""
        named = [each for each in files if each.is_named]
        taps = named or _enabled(files, "tap_")
        targets = [each for each in _enabled(files, "target_") if each not in named]
        shared = [each for each in files if PurePath(each.name).name == "config.yml" and not each.is_named]
        for file in (*targets, *shared):
            try:
                self._learn(file, is_target=file in targets)
            except SourceError as error:
                self.migration.add_source(file.name).fail(str(error))
        for file in taps:
            source = self.migration.add_source(file.name)
            try:
                self._import(file, source)
            except (SourceError, GapError) as error:
                source.fail(str(error))
        for file in [] if named else files:
            if file.name in self._targets.keys() - self._used:
                self.migration.skipped.append(Note(file.name, "no tap loads into this target"))
            elif file not in (*taps, *targets, *shared):
                self.migration.skipped.append(Note(file.name, "it is no tap_*.yml or target_*.yml"))

    def _learn(self, file: File, *, is_target: bool) -> None:
        document = load(file, self.keys, self.migration.hidden)
        if not is_target:
            self._has_alerts = isinstance(document, dict) and bool(document.get("alert_handlers"))
        elif isinstance(document, dict) and "id" in document:
            self._targets[file.name] = document
        else:
            raise SourceError("it is no target, since it has no id")

    def _import(self, file: File, source: Source) -> None:
        options = Options(load(file, self.keys, self.migration.hidden), "the file")
        options.require("id", "type")
        id_, type_, connection = options.text("id"), options.text("type"), options.section("db_conn")
        if not type_.startswith("tap-") or "/" in type_:
            raise SourceError("it is no tap, by its type")
        state = self._state(options.text("target"), id_, source) if self.states else None
        pipeline = self.migration.add_pipeline(source, id_)
        tap = Tap(self.migration, source, pipeline, id_, type_, options, connection, state)
        translate(tap, lambda: self._target(tap), self.schedule, has_alerts=self._has_alerts)

    def _target(self, tap: Tap) -> SingerTarget:
        id_ = tap.options.text("target")
        ids = {name: str(each["id"]) for name, each in self._targets.items()}
        found = [name for name in ids if ids[name] == id_]
        self._used.update(found)
        if len(found) != 1:
            hint = did_you_mean(id_, ids.values()) if not found else ""
            raise GapError(f"{len(found) or 'no'} readable files have the target '{id_}'{hint}")
        options = Options(self._targets[found[0]], "the target")
        target = SingerTarget(id_, options.text("type"), options.section("db_conn"))
        if not target.type.startswith("target-") or "/" in target.type:
            raise GapError(f"'{id_}' is no target, by its type")
        options.take("id", "name", "owner")
        tap.refuse_unread(options, "the target")
        return target

    def _state(self, target: str, tap: str, source: Source) -> dict[str, Json]:
        assert self.states
        path = self.states / target / tap / "state.json"
        try:
            is_there = ".." not in (target, tap) and "/" not in target + tap and path.is_file()
        except OSError as error:
            raise SourceError(f"{path} cannot be read: {error.strerror}") from None
        if not is_there:
            source.note(str(path), "there is no such file, so the tap starts from nothing")
            return {}
        (file,) = read_files(path, ())
        try:
            state = file.json() if file.text().strip() else {}
            if not (isinstance(state, dict) and isinstance(state.get("bookmarks", {}), dict)):
                raise SourceError("it holds no bookmarks")
        except SourceError as error:
            raise SourceError(f"{path}: {error}") from None
        exact: dict[str, Json] = json.loads(file.text(), parse_float=_exact, strict=False) if state else {}
        return exact


def _exact(text: str) -> float | str:
    """A bookmark that was rounded up would pass over rows."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text


def _enabled(files: Sequence[File], prefix: str) -> list[File]:
    """The samples count only where there is nothing else."""
    found = [each for each in files if PurePath(each.name).name.startswith(prefix)]
    return [each for each in found if not each.name.endswith(".sample")] or found
