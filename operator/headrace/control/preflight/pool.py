"""Asks a pool of worker processes whether a spec stays within its budget."""

import hashlib
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass

from headrace.analysis.issues import issue
from headrace.api.pipeline import Issue, PipelineSpec
from headrace.control.preflight import worker

TOO_COSTLY = "TooCostly"
# One that is busy with a bad spec leaves the other to the rest.
PROCESSES = 2
_MOST_REMEMBERED = 8192
_NOTICEABLE_SECONDS = 0.5
_IDLE_SECONDS = 10.0
_PLAIN_BYTES, _PLAIN_BRACKETS = 16 << 10, 6
_TEXT = re.compile(rb'"(?:[^"\\]|\\.)*"')
# What can make a large value from a short text.
_MULTIPLIER = re.compile(
    rb'(?i)(repeat|range|series|[lr]pad|resize|replace|bitstring|printf|format|bar)\b[^"]'
)


@dataclass(frozen=True)
class Budget:
    cpu_seconds: float = 20.0
    memory_bytes: int = 256 << 20


def is_plain(spec: bytes) -> bool:
    """Most specs are too short and flat to be costly, and need no process."""
    if len(spec) > _PLAIN_BYTES or _MULTIPLIER.search(spec):
        return False
    return all(text.count(b"(") + text.count(b"[") <= _PLAIN_BRACKETS for text in _TEXT.findall(spec))


class PreflightPool:
    """For any thread but the event loop's."""

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget = budget or Budget()
        self._turns = threading.Semaphore(PROCESSES)
        self._idle: dict[subprocess.Popen[bytes], threading.Timer] = {}
        self._all: set[subprocess.Popen[bytes]] = set()
        self._verdicts: dict[bytes, Issue | None] = {}

    def objection(self, spec: PipelineSpec) -> Issue | None:
        """Raises OSError if there is no verdict, as when the process was killed from outside."""
        text = spec.model_dump_json().encode()
        if is_plain(text):
            return None
        key = hashlib.sha256(text).digest()
        with suppress(KeyError):
            return self._verdicts[key]
        with self._turns:
            cost = self._measure(text)
        if isinstance(cost, float) and cost > _NOTICEABLE_SECONDS:
            # Fills this process's caches from this thread, so that the passes find the work done.
            worker.analyse(spec)
        if len(self._verdicts) > _MOST_REMEMBERED:
            self._verdicts.clear()
        verdict = self._verdicts[key] = cost if isinstance(cost, Issue) else None
        return verdict

    def close(self) -> None:
        for process in list(self._all):
            self._end(process)

    def _measure(self, text: bytes) -> float | Issue:
        process = self._take()
        assert process.stdin
        assert process.stdout
        answer = []
        with suppress(BrokenPipeError):
            process.stdin.write(text + b"\n")
            process.stdin.flush()
            answer = process.stdout.readline().split()
        if not answer:
            process.wait()
            self._end(process)
            return self._explain(process.returncode)
        # What its caches hold would count against the next spec.
        if int(answer[1]) > self._budget.memory_bytes / 4:
            self._end(process)
        else:
            timer = self._idle[process] = threading.Timer(_IDLE_SECONDS, self._retire, [process])
            timer.daemon = True
            timer.start()
        return float(answer[0])

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(KeyError):
            process, timer = self._idle.popitem()
            timer.cancel()
            return process
        limits = map(str, (self._budget.cpu_seconds, self._budget.memory_bytes))
        command = [sys.executable, "-P", "-m", worker.__name__, *limits]
        # Its own session, so that Ctrl-C reaches only the operator. It ends when its input does.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._all.add(process)
        return process

    def _retire(self, process: subprocess.Popen[bytes]) -> None:
        if self._idle.pop(process, None):
            self._end(process)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        self._all.discard(process)
        with suppress(BrokenPipeError), process:
            process.kill()

    def _explain(self, status: int) -> Issue:
        cost = {
            -signal.SIGPROF: f"takes more than {self._budget.cpu_seconds:g} s of CPU",
            worker.OUT_OF_MEMORY: f"takes more than {self._budget.memory_bytes >> 20} MiB of memory",
            -signal.SIGSEGV: "overflows the stack",
        }.get(status)
        if cost is None:
            raise ChildProcessError(f"the process that analyses Pipelines ended with status {status}")
        advice = "look for deeply nested SQL or a huge constant, and keep long lists of values in a lookup"
        return issue(TOO_COSTLY, ("spec", "stages"), f"analysing this pipeline {cost}; {advice}")
