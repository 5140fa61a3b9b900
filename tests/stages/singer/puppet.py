"""A tap or target that does what its settings say, to stage what published ones do only by accident."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

flags = dict(zip(sys.argv[1::2], [*sys.argv[2::2], None], strict=False))
files = {flag[2:]: Path(path).read_text() for flag, path in flags.items() if path}
settings = json.loads(files["config"])

if "--discover" in flags:
    print(json.dumps(settings["catalog"]))
    sys.exit()

with Path("calls.jsonl").open("a") as calls:
    mode = Path(flags["--config"]).stat().st_mode & 0o777
    print(json.dumps({**files, "argv": sys.argv, "mode": mode, "pid": os.getpid()}), file=calls)

for step in json.loads(Path("steps.json").read_text()):
    match step:
        case ["exit", code]:
            sys.exit(code)
        case ["hang"]:
            time.sleep(600)
        case ["spawn"]:
            Path("grandchild").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        case ["say", text]:
            print(text, file=sys.stderr, flush=True)
        case ["write", text]:
            print(text, end="", flush=True)
        case ["consume", echo]:
            lines = sys.stdin.readlines()
            with Path("received.jsonl").open("a") as received:
                received.writelines(lines)
            if echo:
                print(json.dumps(json.loads(lines[-1])["value"]), flush=True)
        case _:
            print(step if isinstance(step, str) else json.dumps(step), flush=True)
