"""What is left of a task's output in a status."""

import base64
import json
import shlex
import textwrap
from urllib.parse import quote

import pytest

from headrace.backends.task_output import Concealer, exit_report, with_last_lines

SECRET = "Zq'7/xK@v9 \"Wm+t&Lr2é-Hs5Jd8"


def told(output, *secrets):
    return with_last_lines(exit_report(1), output, Concealer(each.encode() for each in secrets)).message


@pytest.mark.parametrize(
    "shown",
    [
        SECRET,
        quote(SECRET, safe=""),
        json.dumps(SECRET),
        repr(SECRET),
        shlex.quote(SECRET),
        SECRET.encode().hex(),
        SECRET[:20],
        "\n".join(textwrap.wrap(SECRET.replace(" ", "~"), 14)).replace("~", " "),
        f"{SECRET[:9]}\x1b[1m{SECRET[9:]}",
        *(base64.b64encode(f"{user}:{SECRET}".encode()).decode() for user in ("a", "ab", "abc")),
    ],
)
def test_a_secret_is_hidden_however_it_is_printed(shown):
    message = told(f"login with {shown} failed\n", f"{SECRET}\n")
    left = message.partition("login with ")[2].removesuffix(" failed")
    assert "***" in left and not any(shown[at : at + 6] in left for at in range(len(shown) - 5) if at > 3)


def test_a_short_secret_is_hidden_as_a_word_and_each_line_of_a_key():
    key = "-----BEGIN KEY-----\nAAAABBBBCCCCDDDD\nEE==\n"
    assert told("user:pw@host upward\n  AAAABBBBCCCCDDDD\n  EE==", "pw", key, "") == (
        "the task exited with code 1. Its last lines: user:***@host upward | *** | ***"
    )


def test_the_end_is_kept_on_one_line_that_cannot_steer_a_terminal():
    message = told("x" * 5000 + "\n\n\x1b[31mERROR\x1b[0m\tno table\x07\r\n")
    assert len(message) < 1000 and message.endswith("xxx | ERROR no table\\x07")
    assert told(" \n") == "the task exited with code 1"
