"""Runs a task where there is no cluster: the parent of the user's program, and the leader of its group.

It does what the program cannot be asked to do. It ends all that the program has started, also when the
launcher dies, keeps secrets out of the log, and leaves a report of how the program ended. It imports little,
since one stays beside each task.
"""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from headrace.api.plan import Launch, PlannedTask, Report
from headrace.backends.embedded.descendants import adopt_orphans, kill_descendants, terminate_other_groups
from headrace.backends.embedded.log_file import keep_short
from headrace.backends.embedded.parent_death import die_with_parent
from headrace.backends.launches import decode_launch, encode_report
from headrace.backends.task_output import Concealer, exit_report, with_last_lines

# Any other variable may hold a secret that is not this task's.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
_LONGEST_LINE = 64 * 1024
_LINES_KEPT = 80
# A program that the task left running may keep its output open for ever.
_LINGER_SECONDS = 2


def task_process_command(
    launch: Path, report: Path, secrets: Path, parent_pipe: int, log: Path | None
) -> list[str]:
    """To be started in the folder that holds volumes/. `log` is the file that its output goes to."""
    return [sys.executable, "-Pum", __name__, *map(str, (launch, report, secrets, parent_pipe, log or ""))]


def _main(launch: str, report: str, secrets: str, parent_pipe: str, log: str) -> None:
    interrupted = threading.Event()

    def stop(*_: object) -> None:
        interrupted.set()
        terminate_other_groups()

    def kill() -> None:
        interrupted.set()
        kill_descendants(os.getpid())

    adopt_orphans()
    # A request to stop goes to the whole group. This process stays, to tell how the program took it.
    signal.signal(signal.SIGTERM, stop)
    die_with_parent(int(parent_pipe), Path(secrets), kill)
    if log:
        keep_short(Path(log))
    ending = _run(decode_launch(Path(launch).read_text(encoding="utf-8")), Path(secrets), interrupted)
    kill_descendants(os.getpid())
    Path(report).write_bytes(encode_report(ending))
    # The thread that copies may still hold the lock on the output, for which a usual exit would wait.
    os._exit(0)


def _run(launch: Launch, secrets_at: Path, interrupted: threading.Event) -> Report:
    task = launch.plan.task
    assert task
    killed = Report(outcome="Failed", reason="Killed", message="the task got a SIGTERM before it had ended")
    if not task.command:
        message = "without a cluster the image is not used, so the task needs a command"
        return Report(outcome="Failed", reason="ConfigError", message=message, retryable=False)
    secrets = {}
    for name, ref in task.secrets.items():
        try:
            secrets[name] = (secrets_at / ref.name / ref.key).read_bytes()
        except FileNotFoundError:
            message = f"the task needs the key '{ref.key}' of the Secret '{ref.name}'"
            return Report(outcome="Failed", reason="SecretMissing", message=message)
    if interrupted.is_set():
        return killed
    try:
        process = subprocess.Popen(
            task.command,
            env=_environment(task, secrets),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except (OSError, ValueError) as error:
        return Report(outcome="Failed", reason="ConfigError", message=f"the task cannot start: {error}")
    concealer, last = Concealer(secrets.values()), deque[str](maxlen=_LINES_KEPT)
    copying = threading.Thread(target=_copy, args=(process.stdout, concealer, last), daemon=True)
    copying.start()
    code = _wait_for(process.pid)
    report = killed if interrupted.is_set() else exit_report(code if code >= 0 else 128 - code)
    copying.join(_LINGER_SECONDS)
    return with_last_lines(report, "".join(last.copy()), concealer) if report.outcome == "Failed" else report


def _wait_for(pid: int) -> int:
    """Adopted orphans are waited for on the way, or they would pile up as zombies."""
    while (ended := os.wait())[0] != pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def _environment(task: PlannedTask, secrets: Mapping[str, bytes]) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **task.env,
        **{name: str(Path.cwd() / "volumes" / claim) for name, claim in task.claims.items()},
        **{name: os.fsdecode(value) for name, value in secrets.items()},
    }


def _copy(output: IO[bytes], concealer: Concealer, last: deque[str]) -> None:
    while piece := output.readline(_LONGEST_LINE):
        last.append(line := concealer.conceal(piece.decode(errors="replace")))
        # On a full disk the task goes on.
        with suppress(OSError):
            sys.stdout.buffer.write(line.encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
