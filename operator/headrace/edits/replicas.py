"""Finds what a destination has written of columns that an edit hides."""

from collections.abc import Collection
from typing import Literal

from headrace.edits.exposure import UNNAMED, Subject, beyond, follow, hidings, sources
from headrace.edits.outline import Outline, reads, upstream
from headrace.edits.stalls import Stall, quoted
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.plugin.tables import TableInfo

RESYNC_NEEDED = "ResyncNeeded"
# What becomes of old rows. Replaced: each run's rows take their place. Replica: they stand for the source's
# rows until the table is loaded anew. History: they stay as they were written, and nothing replaces them.
Keeping = Literal["Replaced", "Replica", "History"]


def keeping(outline: Outline, destination: str, table: str | None, *, has_keys: bool) -> Keeping:
    config = outline[destination].config
    assert isinstance(config, DestinationConfig)
    info = TableInfo(name=table, keys=("key",) * has_keys) if table else None
    origins = (each.config for each in upstream(outline, [destination]).values())
    readers = [each for each in origins if isinstance(each, OriginConfig) and each.may_read(table)]
    if info and config.write_mode(info.but(load="any")) == "Load":
        is_loaded = readers and all(each.loads_in_each_run(info.name) for each in readers)
        return "Replaced" if is_loaded else "Replica"
    if (mode := config.write_mode(info)) == "Replace" and all(each.delivers_everything() for each in readers):
        return "Replaced"
    return "Replica" if mode == "Upsert" else "History"


def newly_hidden(
    before: Outline,
    writer: str,
    after: Outline,
    heir: str,
    table: str | None,
    written: Collection[str] | None,
) -> set[str]:
    """The columns of which a table has more than it would get now. `written` is None if it is not known."""
    old, new = upstream(before, [writer]), upstream(after, [heir])
    if not reads(new, table):
        return set()
    # Each with whether it is masked, so that what is computed from it counts too.
    subjects: dict[Subject, bool] = {}
    for name in [UNNAMED] if written is None else written:
        found = sources(old, writer, name.lower(), table)
        subjects |= {each.subject: False for each in found}
    for hiding in hidings(new, table):
        for each in sources(new, hiding.stage, hiding.field, table, hiding.part):
            if each.is_itself and (written is None or each.subject in subjects):
                subjects[each.subject] = subjects.get(each.subject) or hiding.is_mask
    hidden = set()
    for subject, is_masked in subjects.items():
        now = follow(new, subject, table)[heir]
        was = [each for each in follow(old, subject, table)[writer] if is_masked or each.is_column(subject)]
        allowed = [each for each in now if is_masked or each.is_column(subject)]
        # A field that no stage makes any longer is merely out of date.
        if now and beyond(was, allowed, among=now, is_strict=False):
            hidden.add(subject.name)
    return hidden


def described(columns: set[str]) -> str:
    return "columns" if UNNAMED in columns else f"values of {quoted(columns)}"


def idle_stall(stage: str, hidden: set[str], token: str) -> Stall:
    message = (
        f"'{stage}' has written {described(hidden)} that the pipeline now hides, and nothing new has come to "
        "replace them. To read the input again, change the Job's resetToken. If you have removed them "
        f"yourself, add '{token}' to its discardOffsets"
    )
    return Stall(stage, RESYNC_NEEDED, message, token)


def reload_stall(
    job: str, stage: str, stale: dict[str | None, set[str]], token: str, *, edit: str = "the edit"
) -> Stall:
    """`stale` has each table's newly hidden columns. A table with none is out of date in another way."""
    hidden, tables = set[str]().union(*stale.values()), sorted(filter(None, stale))
    if None in stale:
        place, remedy = "its table", "drop it and change the Job's resetToken"
    else:
        options = " ".join(f"--table {each}" for each in tables)
        command = (
            f"run `headrace reset {job} {options}`, or give it a new token in resetTables for the next run"
        )
        place = f"its copy of {quoted(set(tables))}"
        remedy = (
            command if len(options) < 200 and not set(options) & set("*?") else "change the Job's resetToken"
        )
    if hidden:
        cause = f"has written {described(hidden)} that the pipeline now hides, and {place} keeps them"
        otherwise = "If you have removed them yourself"
    else:
        cause = f"would apply {edit} only to rows that change, and {place} would keep the rest as they are"
        otherwise = "To leave the earlier rows as they are"
    message = (
        f"'{stage}' {cause}. To load it anew, which replaces its rows, {remedy}. "
        f"{otherwise}, add '{token}' to the Job's discardOffsets"
    )
    return Stall(stage, RESYNC_NEEDED, message, token)
