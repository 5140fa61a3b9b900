"""The options of origins that read a log which keeps its messages for a while, as Kafka and Kinesis do."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, field_validator

from headrace.api.errors import StageError
from headrace.api.job import Guarantee
from headrace.plugin.context import Context
from headrace.stages.messages.config import ReadsMessages
from headrace.stages.timing import TimeLimit


class ReadsLog(ReadsMessages):
    start_from: str = Field(
        default="Earliest",
        description="Where the first run begins: Earliest, Latest, or a time such as 2026-12-01T06:00:00Z.",
    )
    follow: bool = Field(default=False, description="Keep waiting for new messages.")
    discovery_interval: TimeLimit = Field(default="30s", description="How often follow looks for new splits.")
    on_gap: Literal["Fail", "Skip"] = Field(
        default="Fail",
        description="If unread messages are gone: fail, or warn and go on with the oldest left.",
    )

    @field_validator("start_from")
    @classmethod
    def _check_start(cls, start: str) -> str:
        if start not in ("Earliest", "Latest"):
            try:
                datetime.fromisoformat(start)
            except ValueError:
                raise ValueError("must be Earliest, Latest, or a time such as 2026-12-01T06:00:00Z") from None
        return start

    def start_time(self) -> float | None:
        if self.start_from in ("Earliest", "Latest"):
            return None
        moment = datetime.fromisoformat(self.start_from)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def continuous(self) -> bool:
        return self.follow

    def report_gap(self, gap: str, context: Context) -> None:
        """Returns only if reading may go on past it."""
        if self.on_gap == "Fail":
            advice = "To go on with the oldest message left, set onGap: Skip. To start over, reset the Job"
            raise StageError(f"{gap}. {advice}", reason="DataGap")
        context.warn(f"{gap}; going on with the oldest message left")
