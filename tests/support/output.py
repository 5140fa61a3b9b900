"""What a Job or a process has written."""

import json


def json_lines(*files):
    """Of files of JSON lines."""
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def visible_files(folder):
    """As a reader of the folder would find them: staged files are hidden."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in paths if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
