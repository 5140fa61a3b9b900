"""The process that analyses a spec for each line of its input, and ends itself if one costs too much."""

import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from headrace.analysis.compile import check_job
from headrace.analysis.issues import errors_in
from headrace.analysis.lineage import Deployment, trace
from headrace.analysis.lineage.types import survives
from headrace.analysis.validate import validate_pipeline
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec

OUT_OF_MEMORY = 3
_ANY_JOB = {"metadata": {"name": "any"}, "spec": {"pipeline": {"name": "any"}}}
_POLL_SECONDS = 0.01


def analyse(spec: PipelineSpec) -> None:
    """All that the operator may come to ask about it. A fault here is reported by the pass that meets it."""
    with suppress(Exception):
        if errors_in(validate_pipeline(spec)):
            return
        job = Job.model_validate(_ANY_JOB)
        check_job(job, spec, {})
        for use in trace({job.name: Deployment(job, spec, {})}).uses:
            if use.expression:
                types = {each.name: each.type for each in use.columns}
                survives(use.expression, types, types)


def main(cpu_seconds: float, most_bytes: int) -> None:
    # A plugin may print as it is imported.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    busy, at_rest = threading.Event(), _peak_bytes()

    def check_memory() -> None:
        if _peak_bytes() - at_rest > most_bytes:
            os._exit(OUT_OF_MEMORY)

    def watch_memory() -> None:
        while busy.wait():
            check_memory()
            time.sleep(_POLL_SECONDS)

    threading.Thread(target=watch_memory, daemon=True).start()
    for line in sys.stdin.buffer:
        began = time.process_time()
        # With no handler, the signal ends the process wherever it is.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        busy.set()
        analyse(PipelineSpec.model_validate_json(line))
        busy.clear()
        signal.setitimer(signal.ITIMER_PROF, 0)
        check_memory()
        answers.write(f"{time.process_time() - began} {_peak_bytes() - at_rest}\n")


def _peak_bytes() -> int:
    """Not from getrusage, which starts at the parent's peak. Without /proc there is no memory limit."""
    with suppress(FileNotFoundError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) << 10
    return 0


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
