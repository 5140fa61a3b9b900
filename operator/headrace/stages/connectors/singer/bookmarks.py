"""What the Checkpoint keeps for a tap, and when a stream's version means that it is loaded anew."""

import json
from collections.abc import Mapping
from typing import Self

from headrace.api.model import Json, Model
from headrace.stages.connectors.singer.catalog import FULL_TABLE, Choice
from headrace.stages.formats.json import values as json_values


class Bookmarks(Model):
    # The last STATE, as text: the API server would round its long numbers and reorder its keys.
    state: str | None = None
    # Each stream's last version.
    versions: dict[str, str] = {}
    # The token with which each stream was last reset.
    resyncs: dict[str, str] = {}
    # Each stream's fields that its schema lacks, with the types that their values have settled.
    inferred: dict[str, list[tuple[str, str]]] = {}

    @classmethod
    def initial(cls, state: Json) -> Self:
        return cls(state=json.dumps(state) if state else None)

    def streams(self) -> set[str]:
        marks = self._parsed().get("bookmarks")
        return set(marks) if isinstance(marks, dict) else set()

    def after_resets(self, tokens: Mapping[str, str]) -> Self:
        """Without the bookmarks of the streams that the Job has asked to have synced anew."""
        due = [name for name, token in tokens.items() if self.resyncs.get(name) != token]
        state = self._parsed()
        kept = self.but(
            resyncs=dict(tokens), inferred={k: v for k, v in self.inferred.items() if k not in due}
        )
        if due and isinstance(marks := state.get("bookmarks"), dict):
            state["bookmarks"] = {name: mark for name, mark in marks.items() if name not in due}
            return kept.but(state=json_values.json_text(state))
        return kept

    def starts_load(self, stream: Choice, version: str, *, announced: bool) -> bool:
        """Whether all of the stream follows. In doubt no, since a load removes every row that it lacks.

        A version that the tap was started with continues an earlier sync. One that is new to us may
        belong to an incremental stream that another runner began.
        """
        marks = self._parsed().get("bookmarks")
        mark = marks.get(stream.name) if isinstance(marks, dict) else None
        last = self.versions.get(stream.name)
        if version == last or (isinstance(mark, dict) and version == mark.get("version")):
            return False
        return stream.method == FULL_TABLE or (announced and last is not None)

    def _parsed(self) -> dict[str, Json]:
        state = json_values.parse((self.state or "{}").encode())
        return state if isinstance(state, dict) else {}
