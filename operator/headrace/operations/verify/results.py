"""What a verification finds. It is what `-o json` prints, and holds no value but those of keys."""

from typing import Literal

from headrace.api.model import Json, Model


class Keys(Model):
    count: int = 0
    # The first of them, each by column. Empty for a table without a key.
    keys: list[dict[str, Json]] = []


class TableResult(Model):
    source: str
    target: str
    # The stage that writes it.
    destination: str
    verdict: Literal["Equal", "Different", "CannotJudge"]
    # Why it, or a part of it, cannot be judged; or else what explains a difference.
    reason: str | None = None
    compared_by: Literal["Checksums", "Rows"] | None = None
    # How many rows the target should have, and how many the first look took out of both databases.
    rows: int = 0
    rows_read: int = 0
    missing: Keys = Keys()
    extra: Keys = Keys()
    different: Keys = Keys()
    # Rows that differ, and that the Job may yet deliver.
    unsettled: Keys = Keys()
    # How many rows are known to be on their way.
    in_flight: int = 0


class Repair(Model):
    tables: list[str]
    # Whether they have been loaded anew. `message` says what is left to do, for them or for others.
    done: bool
    message: str = ""
    # What was found before the repair.
    found: list[TableResult] = []


class Verification(Model):
    job: str
    equal: bool
    tables: list[TableResult]
    repair: Repair | None = None
