"""Runs one pipeline in this process, to its end or until it is told to drain."""

import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from headrace.backends.embedded.foreground import Finished, UnmaskingError, run_in_foreground
from headrace.backends.embedded.state import exclusively
from headrace.control.ports import StoreError
from headrace.engines.checkpoint.store import UnavailableError
from headrace.engines.standard.stats import EngineStats
from headrace.operations.answer import RunError
from headrace.operations.selection import Selection


def run_pipeline(
    selection: Selection, state: Path | None, stop: threading.Event, stats: EngineStats, *, reset: bool
) -> Finished:
    """Without a state folder no offsets are kept. Another thread may read `stats` meanwhile."""
    request = replace(selection.request(), reset=reset, ephemeral=state is None, stats=stats)
    try:
        with ExitStack() as stack:
            folder = state or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
            stack.enter_context(exclusively(folder))
            return run_in_foreground(request, folder, stop)
    except (StoreError, UnavailableError, UnmaskingError, OSError) as error:
        raise RunError(str(error)) from None
