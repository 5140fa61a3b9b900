"""One run of a tap or target: its private files, its pipes, and its end.

It runs in the process group of a small shell that waits on a pipe from the engine. However the engine ends,
the pipe closes, and the shell removes the files and kills the group. Secrets reach the program only in its
config file. Programs quote their settings, so each form of a secret is taken out of what they print.
"""

import base64
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO
from urllib.parse import quote, quote_plus

import structlog

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.context import Context, OpenConnection
from headrace.stages.connectors.singer.config import SingerStage

log = structlog.get_logger(__name__)

_LIFELINE = 'read -r _; rm -rf -- "$0"; kill -KILL 0'
_CHUNK = 1 << 20
_LONGEST_LOG_LINE = 1 << 16
_LOOK_SECONDS = 0.1

_HIDDEN = "***"
# Credentials that a program makes for itself, such as an OAuth token, are known only by what precedes them.
_LABELLED = re.compile(
    r"""(?ix) ( \b(?:bearer|basic)\s+ | ://[^\s/:@]+:(?=[^\s/]*@)
      | (?:token|secret|password|passwd|api[-_]?key|signature)\\?["']?\s*[:=]\s*\\?["']? ) [^\s"'&@,]+"""
)


class ChildProcess:
    def __init__(
        self, config: SingerStage, context: Context, files: Mapping[str, str], *flags: str, fed: bool = False
    ) -> None:
        """Each of the `files` is passed as `--name path`. One that is `fed` has a pipe for its stdin."""
        self._config = config
        self._stage = context.stage
        connection = context.connections.get(config.connection or "")
        secrets = _secrets_of(connection)
        shared = (connection.config.model_extra or {}) if connection else {}
        settings = json.dumps(with_secrets(shared | config.settings, secrets))
        self.redacted = Redactor(secrets.values())
        # Programs quote records when they complain, and these have yet to pass the mask.
        self._is_logged = config.log == "Redacted" and not context.redacting
        folder = Path(tempfile.mkdtemp(dir=context.scratch)).absolute()
        self._lifeline = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE, folder], stdin=subprocess.PIPE, process_group=0
        )
        try:
            arguments = [*config.args, *_written(folder, {"config": settings, **files}), *flags]
            self._process = self._start(arguments, context.mounts.workdir, fed)
        except BaseException:
            self._lifeline.communicate()
            raise
        self._relay = threading.Thread(target=self._relay_log, args=(self._process.stderr,), daemon=True)
        self._relay.start()

    def output(self) -> Iterator[bytes]:
        """Its stdout, with an empty chunk whenever it is quiet for a moment, until it has ended."""
        deadline = self._deadline()
        while True:
            has_ended = self._process.poll() is not None
            if chunk := self._read(0 if has_ended else _LOOK_SECONDS):
                yield chunk
                deadline = self._deadline()
            elif has_ended:
                return
            elif time.monotonic() > deadline:
                raise self._hung("printed nothing and did not end")
            else:
                yield b""

    def feed(self, data: bytes | memoryview) -> None:
        """What it prints meanwhile is dropped, or it could block on that while we block on this."""
        assert self._process.stdin
        rest, deadline = memoryview(data), self._deadline()
        while rest:
            self._read(0)
            if self._process.poll() is not None:
                self.require_success()
                raise self.failure("ended before its input did")
            if _is_ready(self._process.stdin, select.POLLOUT) and (sent := _send(self._process.stdin, rest)):
                rest, deadline = rest[sent:], self._deadline()
            elif time.monotonic() > deadline:
                raise self._hung("read nothing")

    def end_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def require_success(self) -> None:
        code = self._process.wait()
        if code < 0:
            raise self.failure(f"was ended by signal {-code} ({signal.strsignal(-code)})")
        if code:
            raise self.failure(f"ended with exit code {code}")

    def failure(self, what: str, reason: str = "ProgramFailed") -> StageError:
        """Its own words stay out of the status, since they may quote records."""
        words = "the log has its messages" if self._is_logged else "its messages were discarded"
        why = ", as a mask lies downstream" * (self._config.log == "Redacted" and not self._is_logged)
        return StageError(f"{self._config.program} {what}; {words}{why}", reason=reason, retryable=True)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._lifeline.communicate()
        self._relay.join(timeout=5)
        for pipe in filter(None, [self._process.stdin, self._process.stdout]):
            pipe.close()

    def _start(self, arguments: list[str], workdir: Path, fed: bool) -> subprocess.Popen[bytes]:
        try:
            process = subprocess.Popen(
                [self._config.command, *arguments],
                stdin=subprocess.PIPE if fed else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=workdir,
                process_group=self._lifeline.pid,
            )
        except (FileNotFoundError, PermissionError) as error:
            message = f"cannot run {self._config.command}: {error.strerror}. Is it in the engine's image?"
            raise StageError(message, reason="ProgramMissing") from None
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)
        return process

    def _read(self, timeout: float) -> bytes:
        assert self._process.stdout
        if not _is_ready(self._process.stdout, select.POLLIN, timeout):
            return b""
        if not (chunk := os.read(self._process.stdout.fileno(), _CHUNK)):
            # A closed pipe is always ready, and the program may take long to end.
            time.sleep(timeout / 10)
        return chunk

    def _relay_log(self, stderr: IO[bytes]) -> None:
        with stderr:
            is_cut = False
            while line := stderr.readline(_LONGEST_LOG_LINE):
                # A secret could straddle the cut, so no part of an overlong line is shown.
                was_cut, is_cut = is_cut, len(line) == _LONGEST_LOG_LINE and not line.endswith(b"\n")
                if self._is_logged and line.strip() and not (was_cut or is_cut):
                    log.info(self._config.program, stage=self._stage, said=self.redacted(line))

    def _deadline(self) -> float:
        return time.monotonic() + seconds(self._config.idle_timeout)

    def _hung(self, what: str) -> StageError:
        return self.failure(f"{what} for {self._config.idle_timeout} (idleTimeout)", "ProgramHung")


def _written(folder: Path, files: Mapping[str, str]) -> Iterator[str]:
    for name, text in files.items():
        path = folder / f"{name}.json"
        path.touch(mode=0o600)
        path.write_text(text, encoding="utf-8")
        yield from (f"--{name}", str(path))


def _is_ready(pipe: IO[bytes], event: int, timeout: float = _LOOK_SECONDS) -> bool:
    poll = select.poll()
    poll.register(pipe, event)
    return bool(poll.poll(timeout * 1000))


def _send(pipe: IO[bytes], data: memoryview) -> int:
    try:
        return os.write(pipe.fileno(), data[:_CHUNK])
    except (BlockingIOError, BrokenPipeError):
        time.sleep(_LOOK_SECONDS / 10)
        return 0


def _secrets_of(connection: OpenConnection | None) -> dict[str, str]:
    if connection is None:
        return {}
    values = {option: connection.secret(option) or "" for option in connection.secrets}
    # An editor or `echo` ends a one-line value with a line break that is no part of it.
    return {option: text if "\n" in text.rstrip() else text.rstrip("\r\n") for option, text in values.items()}


def with_secrets(settings: Mapping[str, Json], secrets: Mapping[str, str]) -> dict[str, Json]:
    """A secret named `oauth.client_secret` goes inside the object `oauth`."""
    merged = dict(settings)
    for option, value in secrets.items():
        name, dot, rest = option.partition(".")
        inner = merged.get(name)
        merged[name] = with_secrets(inner if isinstance(inner, dict) else {}, {rest: value}) if dot else value
    return merged


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {each for secret in secrets for part in _parts(secret) for each in _encodings(part)}
        self._forms = sorted(filter(None, forms), key=len, reverse=True)

    def __call__(self, line: bytes) -> str:
        text = line.decode(errors="replace").rstrip("\r\n")
        for form in self._forms:
            text = text.replace(form, _HIDDEN)
        return _LABELLED.sub(rf"\1{_HIDDEN}", text)


def _parts(secret: str) -> Iterator[str]:
    """Output is read by the line, and a program may print just one value of a secret that is JSON."""
    yield secret
    pieces = [*secret.splitlines(), *re.findall(r':\s*"((?:[^"\\]|\\.)*)"', secret)]
    yield from (each.strip() for piece in pieces for each in piece.split("\\n") if len(each.strip()) > 3)


def _encodings(text: str) -> Iterator[str]:
    yield from (text, quote(text), quote(text, safe=""), quote_plus(text))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (repr(text)[1:-1], repr(text.encode())[2:-1])
    yield base64.b64encode(text.encode()).decode().rstrip("=")
