"""Real servers for tests: installed when first needed, and started on loopback.

    REDIS = Package(binary="redis-server", conda="redis-server", debian="redis-server")

    @pytest.fixture(scope="session")
    def redis(tmp_path_factory):
        port = free_port()
        command = [program(REDIS), "--bind", "127.0.0.1", "--port", port]
        with serving(command, port, tmp_path_factory.mktemp("redis") / "log"):
            yield port

Mark the tests that use one with `@pytest.mark.server("redis")`: they then share a worker, and so one server.
"""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.waiting import eventually

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headrace"


@dataclass(frozen=True)
class Package:
    binary: str
    # Names with spaces between them. Those for conda-forge may have a version: `postgresql=16`.
    conda: str | None = None
    debian: str | None = None
    # Where Debian puts the program, if not on PATH.
    debian_folder: str | None = None
    # It will not run as root, and no other user can enter root's cache.
    refuses_root: bool = False


def program(package):
    """The path of the package's program. Skips the test, with the reasons, if it cannot be had."""
    reasons = []
    for command, folder in _installers(package):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0 and (found := shutil.which(package.binary, path=folder)):
            return Path(found)
        reasons.append(last_line(done.stderr) or f"{command[-1]} does not hold it")
    if found := shutil.which(package.binary):
        return Path(found)
    pytest.skip(f"needs {package.binary}: " + ("; ".join(reasons) or "it is not on PATH"))


def _installers(package):
    if package.conda:
        is_shared = package.refuses_root and os.geteuid() == 0
        prefix = (Path("/var/cache/headrace") if is_shared else _CACHE) / package.binary
        yield [ROOT / "hack/conda-install", prefix, *package.conda.split()], prefix / "bin"
    if package.debian:
        yield [ROOT / "hack/apt-install", *package.debian.split()], package.debian_folder


def last_line(text):
    return text.strip().rpartition("\n")[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, log, **popen_options):
    """Runs the command, from when it listens on the loopback port until the block ends."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **popen_options,
        )
    try:
        eventually(lambda: process.poll() is not None or _listens(port), timeout=120, interval=0.05)
        assert process.poll() is None, f"{command[0]} ended:\n{Path(log).read_text(errors='replace')[-2000:]}"
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def listens(port):
    """Waits until something on loopback does."""
    eventually(lambda: _listens(port), interval=0.02)
