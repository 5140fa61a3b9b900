"""Runs a case under a limit on its memory, as a container would, in a cgroup below this process's own."""

import os
import re
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import STDOUT, Popen

from benchmarks.growth_cases import Case

_CGROUPS = Path("/sys/fs/cgroup")


def limited(case: Case, size: int, megabytes: int, interpreter: Path) -> str:
    """The cells of its row: the outcome, the CPU seconds, and the peak of memory without mapped files."""
    with tempfile.TemporaryDirectory() as scratch, _cgroup(megabytes) as group:
        (folder := Path(scratch, "1")).mkdir()
        command = case(folder, size)
        # The shell enters the cgroup first, so that all of the command's memory is charged to it.
        entering = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
        before, peak = _cpu(), 0
        with (
            (log := Path(scratch, "log")).open("w") as output,
            Popen(
                [*entering, str(interpreter), "-P", "-m", "headrace", *command.arguments],
                stdout=output,
                stderr=STDOUT,
            ) as process,
        ):
            while process.poll() is None:
                found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                peak = max(peak, int(found[1]) if found else 0)
                time.sleep(0.05)
        outcome = "Finished" if process.returncode == 0 else "**Killed**"
        if process.returncode > 0:
            outcome = f"**Failed:** {log.read_text().strip().splitlines()[-1]}"
        return f"{outcome} | {_cpu() - before:.1f} | {peak // 1024}"


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def _cgroup(megabytes: int) -> Iterator[Path]:
    own, name = Path("/proc/self/cgroup").read_text(), f"growth{os.getpid()}"
    if not (found := re.search(r":memory:/(.*)", own)):
        # Version 2 gives no memory controller to the children of a cgroup that has processes.
        sys.exit("--limit-mb needs cgroups of version 1; run the case in a container with that limit instead")
    try:
        (group := _CGROUPS / "memory" / found[1] / name).mkdir()
    except OSError as error:
        sys.exit(f"--limit-mb cannot make a cgroup: {error}")
    try:
        (group / "memory.limit_in_bytes").write_text(str(megabytes << 20))
        yield group
    finally:
        group.rmdir()
