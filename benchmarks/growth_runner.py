"""Runs commands of `headrace` in one process, so that their start does not drown a small job.

Each line of its input is a command, as a JSON list. For each it prints a line of JSON: the CPU seconds, the
peak of memory so far in MB, and what the command printed.
"""

import gc
import io
import json
import re
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from headrace.cli.main import main as headrace


def run(arguments: list[str]) -> tuple[float, float, str]:
    gc.collect()
    sys.argv, began = ["headrace", *arguments], time.process_time()
    with redirect_stdout(printed := io.StringIO()):
        try:
            headrace()
        except SystemExit as end:
            if end.code:
                sys.exit(f"failed: {' '.join(arguments)}")
    cpu = time.process_time() - began
    # The peak in getrusage may be the parent's.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return cpu, int(peak) * 1024 / 1e6, printed.getvalue()[-1000:]


for line in sys.stdin:
    print(json.dumps(run(json.loads(line))), flush=True)
