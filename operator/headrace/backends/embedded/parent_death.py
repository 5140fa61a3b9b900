"""Ends an engine when the `headrace up` that started it dies, even of SIGKILL.

Only the parent holds the writing end of a pipe, and it never writes. The kernel closes that end however the
parent ends, and the engine's read then returns.
"""

import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from headrace.backends.embedded.secrets import remove_secrets


def die_with_parent(parent_pipe: int, secrets: Path, last_act: Callable[[], None] = lambda: None) -> None:
    def wait() -> None:
        os.read(parent_pipe, 1)
        remove_secrets(secrets)
        last_act()
        # The launcher made this process the leader of a group that holds only it and its children.
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, name="parent", daemon=True).start()
