"""Runs one task once, with no operator and no state. Its output goes to this process's standard error."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from headrace.api.plan import Launch, Report
from headrace.backends.embedded.descendants import kill_task
from headrace.backends.embedded.engines import EngineFiles
from headrace.backends.embedded.secrets import Secrets, new_private_path, remove_secrets, write_secrets
from headrace.backends.embedded.task_process import task_process_command
from headrace.backends.launches import (
    DRAIN_SECONDS,
    decode_report,
    encode_launch,
    needed_claims,
    needed_secrets,
)

_STDERR = 2
_POLL_SECONDS = 0.05


def run_task_in_foreground(launch: Launch, secrets: Secrets, volumes: Path, stop: threading.Event) -> Report:
    with ExitStack() as stack:
        files = EngineFiles(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-"))))
        files.scratch.mkdir()
        files.launch.write_text(encode_launch(launch), encoding="utf-8")
        for claim in needed_claims(launch.plan):
            (volumes / claim).mkdir(parents=True, exist_ok=True)
        stack.callback(remove_secrets, private := new_private_path())
        write_secrets(private, launch.plan.namespace, needed_secrets(launch.plan), secrets)
        parent_pipe = os.pipe()
        for end in parent_pipe:
            stack.callback(os.close, end)
        process = subprocess.Popen(
            task_process_command(files.launch, files.report, private, parent_pipe[0], None),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
            cwd=volumes.parent,
            env={**os.environ, "TMPDIR": str(files.scratch)},
            pass_fds=[parent_pipe[0]],
            start_new_session=True,
        )
        _await_end(process, stop)
        report = decode_report(files.report.read_bytes()) if files.report.exists() else None
        return report or Report(outcome="Failed", reason="Killed", message="the task was killed")


def _await_end(process: subprocess.Popen[bytes], stop: threading.Event) -> None:
    # Not stop.wait(): a signal handler sets it, and could find its lock held by this very thread.
    while process.poll() is None and not stop.is_set():
        time.sleep(_POLL_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(DRAIN_SECONDS)
    kill_task(process)
    process.wait()
