"""Checks manifests offline."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import Problem, load_manifests


@dataclass(frozen=True)
class Validation:
    resources: int
    # How many documents are not for Headrace.
    skipped: int
    problems: list[Problem]

    @property
    def errors(self) -> int:
        return sum(each.severity == "Error" for each in self.problems)

    @property
    def warnings(self) -> int:
        return len(self.problems) - self.errors


def validate_manifests(paths: Sequence[Path], *, complete: bool | None) -> Validation:
    """`complete` is whether the files hold all that they refer to. With None, it goes by how they look."""
    manifests = load_manifests(paths)
    if complete is None:
        problems = check_manifests(manifests, "folders" if all(map(os.path.isdir, paths)) else "files")
    else:
        problems = check_manifests(manifests, "complete" if complete else "partial")
    if not manifests.entries and not manifests.secrets and not problems:
        problems = [Problem(str(paths[0]), 1, "found no Headrace resource", "NoResources")]
    return Validation(len(manifests.entries), manifests.skipped, problems)
