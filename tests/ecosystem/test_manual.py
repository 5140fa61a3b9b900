"""Types the commands of the README and the tutorial into a shell, and compares what they print."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.command import headrace
from tests.support.git import _ENVIRONMENT
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
BIN = Path(sys.executable).parent


class Terminal:
    """Each command gets a new shell, with the folder and PATH that the last one left."""

    def __init__(self, folder, path):
        self.folder, self.stack = folder, ExitStack()
        self.env = {**_ENVIRONMENT, "PATH": path, "HOME": str(folder)}
        self.url = None

    def type(self, command):
        if re.search(r"headrace up (?!.*--once)", command):
            return self._leave_running(command)
        script = f'{command}\ncode=$?; printf "\\0%s\\0%s" "$PWD" "$PATH"; exit $code'
        done = subprocess.run(**self._shell(script), stdout=subprocess.PIPE, text=True)
        printed, folder, self.env["PATH"] = done.stdout.split("\0")
        assert done.returncode == 0, f"$ {command}\n{printed}"
        self.folder = Path(folder)
        return printed

    def topology(self):
        """What the page draws."""
        with urllib.request.urlopen(f"{self.url}/api/namespaces/default/overview") as answer:
            return json.load(answer)

    def _leave_running(self, command):
        log = Path(self.env["HOME"]) / "up.log"
        with log.open("w") as file:
            # Other tests may have the usual port.
            script = command.partition("#")[0].replace("headrace up", "exec headrace up --port 0")
            process = self.stack.enter_context(subprocess.Popen(**self._shell(script), stdout=file))
        self.stack.callback(process.send_signal, signal.SIGTERM)
        found = eventually(
            lambda: re.search(r"(http://127.0.0.1:\d+).*\n", log.read_text()) or process.poll()
        )
        assert process.poll() is None, log.read_text()
        self.url = found[1]
        return log.read_text()

    def _shell(self, script):
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        return {"args": ["bash", "-c", script], "cwd": self.folder, "env": self.env, **streams}


def blocks(page):
    """Each with its language, and the prose before it."""
    return re.findall(r"(.*?)^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readme_leads_to_a_running_topology(tmp_path):
    for name in ("hack", "requirements", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns(".headrace", "lake"))
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    # As `make setup` leaves it.
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(BIN)
    (tmp_path / ".venv/.ready").touch()
    terminal = Terminal(tmp_path, os.environ["PATH"].replace(f"{BIN}{os.pathsep}", ""))
    commands = [
        line for _, language, text in blocks("README.md") if language == "sh" for line in text.splitlines()
    ]
    with terminal.stack:
        printed = [terminal.type(each) for each in commands if not each.startswith("make test")]
        assert "Revenue by country" in printed[0]

        def delivering():
            return [each["id"] for each in terminal.topology()["nodes"] if each.get("delivered")]

        eventually(lambda: len(delivering()) == 3, timeout=180, interval=1)
        assert "job/revenue" in delivering()


def test_the_tutorial_leads_from_init_to_a_deployment_by_push(tmp_path):
    terminal = Terminal(tmp_path, f"{BIN}{os.pathsep}{os.environ['PATH']}")
    with terminal.stack:
        for prose, language, text in blocks("docs/tutorial.md"):
            if language == "diff":
                edit(terminal.folder / re.findall(r"`(\S+\.yaml)`", prose)[-1], text)
            elif language == "yaml":
                headrace("validate", "-", stdin=text)
            elif prose.lstrip().startswith("Within seconds"):
                await_run(terminal, version=2)
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                printed = terminal.type(command)
                assert re.search(pattern(shown), printed, re.DOTALL), f"$ {command}\n{printed}"
                if "The topology is at" in shown:
                    await_run(terminal, version=1)


def await_run(terminal, version):
    def has_run():
        site = Path(terminal.env["HOME"]) / "site"
        runs = json.loads(headrace("history", "job/revenue", "--state", site, "-o", "json").stdout)
        return [each["phase"] for each in runs] == ["Succeeded"] * version

    eventually(has_run, timeout=180, interval=1)


def edit(file, diff):
    lines = diff.splitlines(keepends=True)
    before, after = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert file.read_text().count(before) == 1
    file.write_text(file.read_text().replace(before, after))


def pattern(shown):
    """Three dots stand for anything."""
    return ".*".join(map(re.escape, re.split(r"^\.\.\.\n|\.\.\.", shown, flags=re.MULTILINE)))
