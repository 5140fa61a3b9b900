"""The log of an engine that is a child process."""

import subprocess
import sys
from contextlib import closing

from headrace.backends.embedded.log_file import LogTail
from tests.support.waiting import eventually

WRITER = """
import sys
from pathlib import Path
from headrace.backends.embedded.log_file import keep_short

keep_short(Path(sys.argv[1]))
for line in sys.stdin:
    print(line.strip() * 11 * 2**20)
"""


def test_a_log_stays_short_and_a_follower_misses_nothing(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-uc", WRITER, log]
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, bufsize=0) as writer,
        closing(LogTail(log)) as follower,
    ):
        followed = b""
        for letter in (b"a", b"b", b"c"):
            before = log.stat().st_ino
            writer.stdin.write(letter + b"\n")
            eventually(lambda before=before: log.stat().st_ino != before)
            followed += b"".join(follower.new_pieces())
        writer.stdin.close()
        writer.wait()
        followed += b"".join(follower.new_pieces())
    assert [(line[:1], len(line)) for line in followed.split()] == [
        (letter, 11 * 2**20) for letter in (b"a", b"b", b"c")
    ]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 12 * 2**20
    with closing(LogTail(log)) as latecomer:
        assert set(b"".join(latecomer.new_pieces())) == set(b"c\n")
