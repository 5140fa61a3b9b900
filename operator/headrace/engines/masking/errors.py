"""What a user is told when a hidden field seems to have another name, and the tokens that say it has not."""

from collections.abc import Iterable

from headrace.api.errors import StageError
from headrace.engines.masking.hidden_paths import ITEM, HiddenTarget, Path
from headrace.engines.masking.renames import checksum
from headrace.plugin.hiding import is_plain_name, matches_nothing
from headrace.sql.covers import EVERY_ITEM

_MOST_NAMED = 3


def lost_field(
    target: HiddenTarget,
    place: str,
    path: Path,
    suspects: Iterable[Path],
    *,
    pass_if_optional: bool,
    declared_in: str | None = None,
    is_from_origin: bool = False,
) -> StageError:
    hidden = target.hidden
    named = sorted(each for each in suspects if is_plain_name("/".join(each).replace("*", "_")))[:_MOST_NAMED]
    new = f"the new field {', '.join(repr('/'.join(each)) for each in named)}" if named else "new fields"
    tokens = ", ".join(repr(harmless_token(target, each)) for each in named)
    edits = [] if named else ["If the file has lost its header, correct it"]
    edits.append(f"If the field was renamed, {hidden.verb} the new name too, with optional: true")
    if member := next((each for each in named if len(each) > 1 and is_from_origin), None):
        inner = "/".join(member[1:]).replace(ITEM, EVERY_ITEM)
        edits.append(f"A mask names such a member as {{name: {member[0]}, paths: ['{inner}']}}")
    if declared_in:
        edits.append(f"If what is new is harmless, declare it in columnTypes of '{declared_in}'")
    elif named:
        edits.append(f"If what is new is harmless, add {tokens} to the Job's discardOffsets")
    if pass_if_optional:
        edits.append(f"If only some input has '{hidden.name}', set optional: true for it")
    problem = f"{place} lacks '{'/'.join(path)}' and has {new}, which the {hidden.verb} would miss"
    return matches_nothing(problem, ". ".join(edits)).at(target.stage)


def moved_values(target: HiddenTarget, place: str, path: Path, other: Path, values: str) -> StageError:
    name, verb = "/".join(other), target.hidden.verb
    shown = f"'{name}'" if is_plain_name(name) else "another field"
    return matches_nothing(
        f"{place} has {values} in {shown} and none in '{'/'.join(path)}'",
        f"If its columns have shifted, correct it. Otherwise {verb} that field too or, if it is harmless, "
        f"add '{harmless_token(target, other)}' to the Job's discardOffsets",
    ).at(target.stage)


def harmless_token(target: HiddenTarget, path: Path) -> str:
    """The consent to publish a field where declaring it is not possible, or not enough."""
    return consent_token(target.stage, path[-1])


def consent_token(stage: str, name: str) -> str:
    return f"{stage}:harmless-{checksum((name,)):08x}"
