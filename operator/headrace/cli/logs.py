"""Logs go to stderr: JSON lines for machines, plain lines for a terminal."""

import logging
import os
import sys
import threading
from typing import TextIO

import structlog

# Context variables would not reach the threads that an engine and its drivers start.
_LABELS: dict[str, object] = {}


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    """Follows sys.stderr, which a progress bar replaces to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream: TextIO = sys.stderr
        super().emit(record)


def label_logs(**labels: object) -> None:
    """From now on, every JSON line of this process has these fields."""
    _LABELS.update(labels)


def configure_logging(*, as_json: bool, level: str = "INFO") -> None:
    """One renderer for our logs and those of libraries. The environment overrides both arguments."""
    as_json = {"json": True, "text": False}.get(os.environ.get("HEADRACE_LOG_FORMAT", ""), as_json)
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S", utc=as_json),
        # Rich tracebacks would print local variables, and those hold records and secrets.
        structlog.processors.format_exc_info,
    ]
    if as_json:
        shared.append(lambda _logger, _level, line: {**_LABELS, **line})
        _log_what_python_would_print()
    renderer = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    )
    handler = _Stderr()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    level = os.environ.get("HEADRACE_LOG_LEVEL", level).upper()
    logging.getLogger("headrace").setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )


def _log_what_python_would_print() -> None:
    logging.captureWarnings(True)
    log = logging.getLogger("headrace")
    sys.excepthook = lambda *raised: log.critical("crashed", exc_info=raised)
    threading.excepthook = lambda raised: log.critical("a thread crashed", exc_info=raised.exc_value)
