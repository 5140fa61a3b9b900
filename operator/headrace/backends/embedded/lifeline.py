"""How an engine dies with the `headrace up` that started it, even one that got SIGKILL."""

import os
import signal
import threading
from pathlib import Path

from headrace.backends.embedded.secrets import remove_secrets


def die_with_parent(lifeline: int, secrets: Path) -> None:
    def wait() -> None:
        os.read(lifeline, 1)
        remove_secrets(secrets)
        # The launcher made this process the leader of a group that holds only it and its children.
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, name="lifeline", daemon=True).start()
