"""The report of `headrace plan` as text, as Markdown for a pull request, and as JSON."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

import typer

from headrace.analysis.diff import SIGNS, describe_difference
from headrace.analysis.impact import Finding
from headrace.analysis.impact.findings import remedy
from headrace.analysis.impact.preview import Preview, ResourceChange
from headrace.api.wording import printable
from headrace.operations.plan import Report

_ACTION_SIGNS = {"Create": "+", "Prune": "-", "Change": "~"}
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "red"}
_EXCUSES = {"Annotation": "allowed by the annotation", "Rollback": "a rollback"}
# A comment on a pull request holds 65,536 characters.
_MARKDOWN_BUDGET = 60_000


class Line(NamedTuple):
    text: str
    sign: str = ""
    is_detail: bool = False


class Section(NamedTuple):
    title: str
    lines: Sequence[Line]
    # The language, if Markdown is to show it as code.
    code: str | None = None


def as_json(report: Report) -> str:
    data = {
        "base": report.base,
        "valid": report.is_valid,
        "breaking": report.is_breaking,
        "summary": _summary(report),
        "problems": list(map(asdict, report.problems)),
        "namespaces": [each.dump() for each in report.previews],
    }
    return json.dumps(data, indent=2)


def as_text(report: Report) -> str:
    blocks = []
    for section in _sections(report):
        lines = [typer.style(_indented(each), fg=_COLOURS.get(each.sign)) for each in section.lines]
        blocks.append("\n".join([typer.style(printable(section.title), bold=True), *lines]))
    return "\n\n".join([*blocks, printable(_summary(report))])


def as_markdown(report: Report) -> str:
    blocks = ["### Headrace plan", f"**{_escaped(_summary(report))}**"]
    sections = list(_sections(report))
    for title, lines, code in sections:
        shown = _within(lines, _MARKDOWN_BUDGET // len(sections))
        body = _fenced(shown, code) if code else "\n".join(map(_bullet, shown))
        blocks += [f"#### {_escaped(title)}", body]
    return "\n\n".join(blocks)


FORMATS: dict[str, Callable[[Report], str]] = {"text": as_text, "json": as_json, "markdown": as_markdown}


def _sections(report: Report) -> Iterator[Section]:
    if report.problems:
        yield Section("Problems", [Line(str(each)) for each in report.problems])
    for preview in report.previews:
        place = f" (namespace {preview.namespace})" if len(report.previews) > 1 else ""
        yield from (each._replace(title=each.title + place) for each in _sections_of(preview) if each.lines)


def _sections_of(preview: Preview) -> Iterator[Section]:
    def findings(wanted: Callable[[Finding], object]) -> list[Line]:
        return [line for each in preview.findings if wanted(each) for line in _finding(each)]

    edges = [
        (sign, each) for sign, of in (("+", preview.edges_added), ("-", preview.edges_removed)) for each in of
    ]
    downstream = (("Jobs", preview.downstream_jobs), ("SLAs", preview.slas))
    yield Section("Changes", [line for each in preview.changes for line in _change(each)], "diff")
    yield Section("Jobs", [Line(f"{each.job} {each.message}") for each in preview.jobs])
    yield Section("Stalls", [Line(f"{each.job} would stall: {each.message}") for each in preview.orphans])
    yield Section(
        "Edges",
        [
            Line(f"{each.from_} -> {each.to}" + " (errors)" * (each.type == "Errors"), sign)
            for sign, each in edges
        ],
        "diff",
    )
    yield Section("Downstream", [Line(f"{kind}: {', '.join(names)}") for kind, names in downstream if names])
    yield Section("Cannot be known", findings(lambda each: each.severity == "Unknown"))
    yield Section("Warnings", findings(lambda each: each.severity == "Warning"))
    yield Section("Breaking, and let through", findings(lambda each: each.excused_by))
    yield Section("Breaking", findings(lambda each: each.blocks))
    if preview.allow_with:
        how = remedy(preview.findings) or "Change those Jobs too"
        title = f"{how} or, to go ahead all the same, annotate the Pipeline or Job"
        yield Section(title, [Line(preview.allow_with)], "yaml")


def _change(change: ResourceChange) -> list[Line]:
    head = Line(f"{change.kind} {change.name}", _ACTION_SIGNS[change.action])
    return [head, *(Line(describe_difference(each), SIGNS[each.change], True) for each in change.diff)]


def _finding(finding: Finding) -> list[Line]:
    excuse = f" [{_EXCUSES[finding.excused_by]}]" if finding.excused_by else ""
    head = Line(finding.message + excuse, "!" if finding.blocks else "")
    return [head, *(Line(str(each), is_detail=True) for each in finding.affected)]


def _summary(report: Report) -> str:
    if not report.is_valid:
        return "Invalid: nothing should be applied."
    actions = Counter(change.action for each in report.previews for change in each.changes)
    counts = [f"{actions[each]} to {each.lower()}" for each in ("Create", "Change", "Prune") if actions[each]]
    stalled = sorted({orphan.job for each in report.previews for orphan in each.orphans})
    sentences = [f"Against {report.base}: {', '.join(counts) or 'no changes'}.", _verdict(report)]
    return " ".join(filter(None, [*sentences, f"Stalls {_some(stalled)}." if stalled else ""]))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _verdict(report: Report) -> str:
    breaking = [each for each in report.findings if each.severity == "Breaking"]
    blocking = [each for each in breaking if each.blocks]
    victims = sorted({victim.job for each in blocking if not each.is_leak for victim in each.affected})
    columns = sorted({f"'{each.column}'" for each in blocking if each.is_leak})
    if blocking:
        return " ".join(
            f"{verb} {_some(names)}." for verb, names in (("Breaks", victims), ("Unmasks", columns)) if names
        )
    if any(each.severity == "Unknown" for each in report.findings) or any(
        each.code in ("UnreadableBase", "EmptyBase") for each in report.problems
    ):
        return "Whether it breaks a Job cannot be known in full."
    if breaking:
        return "What it breaks is let through."
    return "No other Job loses what it uses." if any(each.changes for each in report.previews) else ""


def _indented(line: Line) -> str:
    return "  " + "    " * line.is_detail + printable(f"{line.sign} {line.text}" if line.sign else line.text)


def _within(lines: Sequence[Line], budget: int) -> Sequence[Line]:
    for index, line in enumerate(lines):
        budget -= len(_bullet(line)) + 8
        if budget < 0:
            return [*lines[:index], Line(f"and {len(lines) - index} more lines")]
    return lines


def _fenced(lines: Sequence[Line], language: str) -> str:
    # The sign leads, or it would not be coloured.
    rows = (f"{each.sign} {'    ' * each.is_detail}{printable(each.text)}".lstrip() for each in lines)
    body = "\n".join(rows)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _bullet(line: Line) -> str:
    return f"{'  ' * line.is_detail}- {_escaped(line.text)}"


def _escaped(text: str) -> str:
    """Names come from the files, and must make neither markup nor a mention."""
    plain = re.sub(r"([\\`*_\[\]<>&|~#$])", r"\\\1", printable(text))
    return plain.replace("@", "@\N{ZERO WIDTH SPACE}")
