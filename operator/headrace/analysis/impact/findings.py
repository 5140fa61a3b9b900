"""What a comparison finds, and how a breaking change is named and allowed."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal
from urllib.parse import quote

from headrace.api.model import Model
from headrace.api.resource import ALLOW_BREAKING_ANNOTATION, Resource

Severity = Literal["Breaking", "Warning", "Unknown"]
UNMASKED, EARLIER_DATA = "Unmasked", "EarlierData"
_MOST_TOLD = 5


class Affected(Model):
    job: str
    # Empty for a task.
    stage: str
    # What the stage does there, such as `uses 'total'`.
    how: str

    def __str__(self) -> str:
        where = f"stage {self.stage}" if self.stage else "task"
        return f"{self.job} ({where}) {self.how}"


class Finding(Model):
    severity: Severity
    code: str
    # The Job whose change it is.
    job: str
    message: str
    dataset: str | None = None
    column: str | None = None
    affected: list[Affected] = []
    # For a breaking change: what the annotation must say, and why it may go ahead, if it may.
    name: str | None = None
    excused_by: Literal["Annotation", "Rollback"] | None = None

    @property
    def blocks(self) -> bool:
        return self.severity == "Breaking" and self.excused_by is None

    @property
    def is_leak(self) -> bool:
        return self.code == UNMASKED

    @property
    def held_back(self) -> set[str]:
        """The Jobs that must keep their version. A reader that moves ahead of its writer would only fail."""
        readers = {each.job for each in self.affected} if self.code == EARLIER_DATA else set()
        return {self.job, *readers} if self.blocks else set()

    def __str__(self) -> str:
        return f"{self.message}: {_some(self.affected, ', ')}" if self.affected else self.message


def for_whom(used_by: Sequence[str]) -> str:
    """The end of a sentence on what a task does, with the parts of it that need that."""
    return f" for {_some(used_by, ', ')}" if used_by else ""


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each change, with all whom it affects."""
    found: dict[tuple[str, str, str], Finding] = {}
    for each in findings:
        first = found.setdefault(key := (each.code, each.job, each.message), each)
        found[key] = first.but(affected=list(dict.fromkeys([*first.affected, *each.affected])))
    return [each for _, each in sorted(found.items())]


def change_name(pipeline: str, verb: str, subject: str) -> str:
    """It says nothing of versions or readers, so it is the same in a pull request and in every cluster."""
    return f"{pipeline}:{verb}:{quote(subject, safe='/:=*')}"


def names_in(text: str) -> set[str]:
    return set(re.findall(r"[^\s,]+", text))


def allowed_by(resources: Iterable[Resource]) -> set[str]:
    texts = (each.metadata.annotations.get(ALLOW_BREAKING_ANNOTATION, "") for each in resources)
    return {name for text in texts if text for name in names_in(text)}


def annotation_for(findings: Iterable[Finding]) -> str:
    """The line of YAML that allows all of them. Those that it allows already stay in it."""
    names = sorted({each.name for each in findings if each.name and each.excused_by != "Rollback"})
    return f'{ALLOW_BREAKING_ANNOTATION}: "{",".join(names)}"'


def refusal(findings: Sequence[Finding]) -> str:
    """For a status: what breaks whom, and how to go ahead."""
    what = _some([each for each in findings if each.blocks], "; ")
    how = remedy(findings) or "Change those too"
    return f"{what}. {how}, or annotate the Pipeline or Job with {annotation_for(findings)}"


def remedy(findings: Iterable[Finding]) -> str | None:
    """What settles them, where that is not to change the readers along with the writer."""
    codes = {each.code for each in findings if each.blocks}
    if codes == {EARLIER_DATA}:
        return "Have the readers take the earlier data too"
    return "Hide it again" if codes <= {UNMASKED} else None


def _some(items: Sequence[object], separator: str) -> str:
    more = [f"and {len(items) - _MOST_TOLD} more"] if len(items) > _MOST_TOLD else []
    return separator.join([*map(str, items[:_MOST_TOLD]), *more])
