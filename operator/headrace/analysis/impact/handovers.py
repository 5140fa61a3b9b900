"""Compares the columns that Jobs hand to each other, before a change and after it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from headrace.analysis.lineage import Column, Columns, Lineage, Mark
from headrace.analysis.lineage.columns import Kind, combined


@dataclass
class Handovers:
    """A handover is one column that one Job writes to one System. Its Written mark names it."""

    before: Lineage
    after: Lineage
    # The Jobs whose pipeline or parameters differ.
    changed: Collection[str]

    def old(self, handover: Mark) -> Column:
        return self.old_output(handover).get(handover.name)

    def new(self, handover: Mark) -> Column:
        return self.after.outputs[handover.job, handover.place].get(handover.name)

    def old_output(self, handover: Mark) -> Columns:
        return self._old_outputs[handover.job, handover.place]

    def is_lost(self, handover: Mark) -> bool:
        return self.loses(self.old(handover), self.new(handover))

    def loses(self, old: Column, new: Column) -> bool:
        if not old.present:
            return False
        newly_dropped = _names(new, "Dropped") - _names(old, "Dropped")
        return not new.present or bool(newly_dropped or self.phantoms(new) & _names(old, "Made"))

    def is_gained(self, handover: Mark) -> bool:
        """Whether the Job did not write it before. To declare a column at the origin is not to add it."""
        return self.gains(self.old(handover), self.new(handover))

    def gains(self, old: Column, new: Column) -> bool:
        made = {mark.name for mark in new.marks("Made") if (mark.job, mark.place) not in self.origins}
        return new.present and (not old.present or bool(self.phantoms(old) & made))

    def is_moved(self, handover: Mark) -> bool:
        """Whether it has another place among the columns that are known both before and after."""
        old, new = self.old_output(handover), self.after.outputs[handover.job, handover.place]
        was, now = ([x for x in each.known if old.has(x) and new.has(x)] for each in (old, new))
        return handover.name in was and was.index(handover.name) != now.index(handover.name)

    def was_there(self, columns: Columns, name: str) -> bool:
        """Whether a column is known to be there, or was relied on, and is not new."""
        column = columns.get(name)
        is_found = column.marks("Source") and not (column.marks("Opaque") or column.marks("Made"))
        is_there = columns.has(name) or (column.present and is_found and not self.phantoms(column))
        return bool(is_there) and not self.first(column.history, self.is_gained)

    def lost_beside(self, handover: Mark) -> list[Mark]:
        """What the same output no longer has. The one that this column takes the place of comes first."""
        outputs = (self.old_output(handover), self.after.outputs[handover.job, handover.place])
        marks = (
            handover._replace(name=name) for name in sorted({key for each in outputs for key in each.known})
        )
        lost = filter(self.is_lost, marks)
        return sorted(lost, key=lambda each: (self.successor(each) or "").lower() != handover.name)

    def is_recomputed(self, handover: Mark) -> bool:
        """Whether a formula that goes into it differs."""
        marks = (*self.old(handover).history, *self.new(handover).history, handover)
        names, jobs = {mark.name for mark in marks}, {mark.job for mark in marks}
        return any(not names.isdisjoint(self._recomputed.get(job, ())) for job in jobs)

    def may_differ(self, handover: Mark) -> bool:
        """Whether anything about it is new that a use might not survive."""
        old, new = self.old(handover), self.new(handover)
        forms = [(_shape(x), x.text_of, x.stored_as, x.masking(), x.struct_became) for x in (old, new)]
        differs = forms[0] != forms[1] or self.is_recomputed(handover) or self.is_replaced(handover)
        return old.present and new.present and differs

    def is_replaced(self, handover: Mark) -> bool:
        """Whether another column has taken its name, as when two names are swapped."""
        old, new = self.old(handover), self.new(handover)
        if not (old.present and new.present) or old.identity & new.identity:
            return False
        if {each.name for each in old.identity}.isdisjoint(each.name for each in new.identity):
            return True
        # Under one name, it is the same column in another place, unless both places are read as before.
        return all(self._is_read_throughout(each) for each in old.identity | new.identity)

    def has_lost_a_side(self, handover: Mark) -> bool:
        """Whether a join no longer gets it from one input, and it is not known which of them had it."""
        old, new = self.old(handover), self.new(handover)
        is_open = new.present and not self.after.outputs[handover.job, handover.place].has(handover.name)
        gone = old.identity - new.identity if is_open and new.identity < old.identity else ()
        return handover.job in self.changed and any(map(self._is_read_throughout, gone))

    def _is_read_throughout(self, mark: Mark) -> bool:
        readers = (each.flow.readers.get(mark.place, ()) for each in (self.before, self.after))
        return mark.kind == "Source" and all(any(x.job == mark.job for x in each) for each in readers)

    def is_made_constant(self, handover: Mark) -> bool:
        old, new = self.old(handover), self.new(handover)
        return bool(new.constant and not old.constant) and not self.is_gained(handover)

    def is_blanked(self, handover: Mark) -> bool:
        old, new = self.old(handover), self.new(handover)
        return old.present and new.is_blank and not old.is_blank

    def is_retyped(self, handover: Mark) -> bool:
        old, new = self.old(handover), self.new(handover)
        return old.present and new.present and _shape(old) != _shape(new)

    def is_surely_retyped(self, handover: Mark) -> bool:
        """A new column has a type, too, but whether it replaces one that passed through is not known."""
        old, new = self.old(handover), self.new(handover)
        if new.struct_became == "JSON" != old.struct_became and old.type not in ("VARCHAR", "JSON"):
            return True
        return self.is_retyped(handover) and (old.type is not None or old.identity == new.identity)

    def is_obscured(self, handover: Mark) -> bool:
        """Whether a stage whose columns cannot be known has a part in it, in a Job that changes."""
        marks = (*self.old(handover).marks("Opaque"), *self.new(handover).marks("Opaque"))
        doubtful = (mark for mark in marks if (mark.job, mark.place) not in self._unpacking_as_before)
        is_hidden = any(mark.job == handover.job and mark.job in self.changed for mark in doubtful)
        return is_hidden or self.has_lost_a_side(handover)

    def phantoms(self, column: Column) -> set[str]:
        """The names under which it needs something from outside that nothing has asked for so far.

        When a stage stops making `total`, that name still passes through from the origin. But had the
        origin such a field, the stage would hardly have made one.
        """
        unproven = {
            mark.name for mark in column.marks("Source") if (mark.place, mark.name) not in self._proven
        }
        return unproven - _names(column, "Made")

    def first(self, handovers: Collection[Mark], applies: Callable[[Mark], bool]) -> list[Mark]:
        """Of those to which it applies, the ones that do not just pass on an earlier one's trouble."""
        found = {each for each in handovers if each.kind == "Written" and applies(each)}
        earliest = [each for each in found if not (found - {each}) & self.new(each).history]
        return sorted(earliest or found)

    def within(self, columns: Columns) -> Iterator[Mark]:
        """The handovers that reach this point, as far as they have names."""
        for column in columns.known.values():
            yield from column.marks("Written")
        for any_column in columns.others.marks("Written"):
            if not any_column.name:
                yield any_column
                yield from (any_column._replace(name=name) for name in self.old_output(any_column).known)

    def successor(self, handover: Mark) -> str | None:
        """The new column that is made from the same as the lost one was."""
        old, sources = self.old_output(handover), self.old(handover).marks("Source")
        added = [
            each
            for key, each in self.after.outputs[handover.job, handover.place].known.items()
            if each.present and key not in old.known and each.marks("Source") == sources
        ]
        return added[0].name if len(added) == 1 and sources else None

    @cached_property
    def origins(self) -> set[tuple[str, str]]:
        return {(each.job, each.stage) for each in self.after.stages if each.is_origin}

    @cached_property
    def _recomputed(self) -> dict[str, set[str]]:
        """By Job, the fields whose formulas differ."""
        old, new = (
            {(each.job, name.lower(), text) for each in lineage.stages for name, text in each.formulas}
            for lineage in (self.before, self.after)
        )
        found: dict[str, set[str]] = {}
        for job, name, _ in old ^ new:
            found.setdefault(job, set()).add(name)
        return found

    @cached_property
    def _unpacking_as_before(self) -> set[tuple[str, str]]:
        """A `flatten` gives the columns that it gave, whichever they are, if nothing changes up to it."""
        earlier = {(each.job, each.stage): each.recipe for each in self.before.stages}
        same = (each for each in self.after.stages if earlier.get((each.job, each.stage)) == each.recipe)
        return {(each.job, each.stage) for each in same if not each.adds_values}

    @cached_property
    def _proven(self) -> set[tuple[str, str]]:
        """The outside columns that some stage already relies on."""
        return {
            (mark.place, mark.name)
            for use in self.before.uses
            for column in use.columns
            for mark in column.marks("Source")
            if mark.name not in _names(column, "Made")
        }

    @cached_property
    def _old_outputs(self) -> dict[tuple[str, str], Columns]:
        return {key: self.before.outputs.get(key) or self._predecessor(*key) for key in self.after.outputs}

    def _predecessor(self, job: str, system: str) -> Columns:
        """What the Jobs wrote whose place this one takes, or else what its own stages wrote elsewhere."""
        earlier = {(each.job, system) for each in self.before.flow.writers.get(system, ())}
        replaced = [self.before.outputs[key] for key in sorted(earlier) if key not in self.after.outputs]
        stages = [(job, each.stage or "") for each in self.after.flow.writers[system] if each.job == job]
        moved = [self.before.destinations[key] for key in stages if key in self.before.destinations]
        return combined(replaced or moved)


def _shape(column: Column) -> object:
    return column.type or (column.unnested, column.reshaped)


def _names(column: Column, kind: Kind) -> set[str]:
    return {mark.name for mark in column.history if mark.kind == kind}
