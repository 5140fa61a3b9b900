"""Python programs that tests run, each in a virtual environment of its own that outlives the run."""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.servers import _CACHE, last_line


def tool(name, group="tools", owner=""):
    """The `bin` folder of an environment that holds exactly `requirements/GROUP/NAME.txt`.

    A caller that changes the environment names an `owner`, and gets one of its own.
    """
    pins = ROOT / "requirements" / group / f"{name}.txt"
    digest = hashlib.sha256(pins.read_bytes() + f"{sys.version}{owner}".encode()).hexdigest()[:12]
    folder = _CACHE / f"{name}-{digest}"
    uv = Path(sys.executable).with_name("uv")
    _CACHE.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            for command in (
                [uv, "venv", "--clear", "--python", sys.executable, folder],
                [uv, "pip", "install", "--compile-bytecode", "--no-deps", "--python", folder, "-r", pins],
            ):
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    pytest.skip(f"needs {name}: {last_line(done.stderr)}")
            (folder / ".ready").touch()
    return folder / "bin"
