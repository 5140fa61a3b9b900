"""Generated fleets that live through some bad nights on virtual time, and what must be true of them.

The oracle never pairs ticks or reads a Checkpoint. All daily ticks are drawn from one window of the day, so
the night of a tick is a division. A follower reads what the Jobs before it had published when it started.
"""

import random
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from headrace.api.job import Job
from tests.reconcile.world import World

ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney", "Pacific/Kiritimati")
# Each is a few days before the clocks change in one of the zones.
FIRST_DAYS = (date(2026, 3, 6), date(2026, 3, 27), date(2026, 4, 2), date(2026, 10, 23), date(2026, 10, 30))
NIGHTS = 5
DAY, HOUR, MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)
DATED = "'x' <> ${run.date}"


@dataclass
class Member:
    name: str
    after: list[str] = field(default_factory=list)
    zone: ZoneInfo | None = None
    # The local time of a daily tick. With a zone and without this, it ticks every eight hours.
    at: time | None = None
    is_stopped: bool = False
    has_failed: bool = False
    # For each root that the output goes back to: its night, if it is daily, and its date.
    output: dict[str, tuple[int | None, str]] | None = None
    publications: int = 0
    # The publications of the Jobs before it that its output was made from.
    has_read: dict[str, int] | None = None
    began_on: dict[str, int] | None = None
    night: int | None = None
    dates: set[str] = field(default_factory=set)


class Nights:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        # Ticks come from 3 to 9 hours into each day, give or take the hour of daylight saving.
        self.start = datetime.combine(rng.choice(FIRST_DAYS), time(rng.randrange(24)), UTC)
        self.world = World(self.start)
        self.members, self.agenda, self.runs = {}, [], {}
        self.launches_seen = 0
        self.is_calm = False
        self._draw_fleet()

    def _draw_fleet(self):
        rng = self.random
        for number in range(rng.randint(2, 3)):
            kind = "daily" if number < 2 else rng.choice(["daily", "frequent", "by hand"])
            self._add(Member(f"root{number}"), kind)
        for number in range(rng.randint(1, 3)):
            names = list(self.members)
            member = Member(
                f"next{number}", rng.sample(names, min(rng.randint(1 + (not number), 3), len(names)))
            )
            is_nightly = all(self.members[root].at for root in self._roots(member))
            self._add(member, "daily" if is_nightly and rng.random() < 0.3 else "by hand")

    def _add(self, member, kind):
        self.members[member.name] = member
        if kind != "by hand":
            member.zone = ZoneInfo(self.random.choice(ZONES))
        if kind == "daily":
            tick = self.start + 3 * HOUR + self.random.randrange(13) * 30 * MINUTE
            member.at = tick.astimezone(member.zone).time()

    def _roots(self, member):
        before = (self.members[name] for name in member.after)
        found = [[each.name] if each.zone or not each.after else self._roots(each) for each in before]
        return [name for names in found for name in names]

    def _night_of(self, moment):
        return (moment - self.start) // DAY

    def _date_of(self, member, night):
        """The local date of that night's tick."""
        days = (self.start.date() + timedelta(days=night + shift) for shift in (-1, 0, 1, 2))
        ticks = {day: datetime.combine(day, member.at, member.zone).astimezone(UTC) for day in days}
        return next(str(day) for day, tick in ticks.items() if self._night_of(tick) == night)

    def live(self):
        self.world.pipeline(where=DATED)
        for member in self.members.values():
            cron = f"{member.at.minute} {member.at.hour} * * *" if member.at else "10 */8 * * *"
            schedule = {"cron": cron, "timeZone": member.zone.key} if member.zone else None
            self.world.job(member.name, after=member.after, schedule=schedule, retry={"backoff": "4m"})
        self.world.settle()
        self._see_launches()
        for night in range(NIGHTS):
            evening = self.start + night * DAY
            self.is_calm = night == NIGHTS - 1
            self._draw_events(evening)
            self._until(evening + 17 * HOUR)
            self._check_fresh(night)
            self._until(evening + DAY)
        self._check_no_date_is_missed()

    def _draw_events(self, evening):
        rng = self.random
        for member in self.members.values():
            at = evening + rng.randrange(24 * 60) * MINUTE
            if member.is_stopped and (self.is_calm or rng.random() < 0.5):
                self._plan(evening if self.is_calm else at, self._set_stopped, member, False)
            elif not self.is_calm and rng.random() < 0.1:
                self._plan(at, self._set_stopped, member, True)
            is_by_hand = not member.zone and not member.after
            if is_by_hand and self.is_calm:
                self._plan(evening + MINUTE, self._rerun, member)
            elif not self.is_calm and rng.random() < (0.6 if is_by_hand else 0.1) and not member.after:
                self._plan(evening + rng.randrange(24 * 60) * MINUTE, self._rerun, member)

    def _plan(self, at, action, *arguments):
        self.agenda.append((at, action, arguments))

    def _until(self, end):
        world = self.world
        while True:
            alarms = {key[1]: at for key, at in world.alarms.items() if at and key[0] == "Job"}
            moment = min([end, *alarms.values(), *(each[0] for each in self.agenda)])
            world.now = max(moment, world.now)
            due = [each for each in self.agenda if each[0] <= world.now]
            self.agenda = [each for each in self.agenda if each[0] > world.now]
            for _, action, arguments in due:
                action(*arguments)
            if woken := [name for name, at in alarms.items() if at <= world.now]:
                self._operate(*woken)
            if moment == end:
                return

    def _operate(self, *changed):
        """Passes in any order, of which some die after any of their writes."""
        world, waiting = self.world, set(changed)
        while waiting:
            name, before = self.random.choice(sorted(waiting)), world.writes
            dies = self.random.random() < 0.1
            world.reconcile("Job", name, self.random.randrange(3) if dies else None)
            self._see_launches()
            if world.writes != before:
                waiting |= {name, *(each.name for each in self.members.values() if name in each.after)}
            elif not dies:
                waiting.remove(name)
            for engine in world.live(name):
                if engine.stopping_since:
                    world.end(engine, "Drained")
                    waiting.add(name)

    def _changed(self, member):
        self._operate(
            member.name, *(each.name for each in self.members.values() if member.name in each.after)
        )

    def _set_stopped(self, member, is_stopped):
        member.is_stopped = is_stopped
        self.world.edit(member.name, state="Stopped" if is_stopped else "Running")
        self._changed(member)

    def _rerun(self, member, run_id=None):
        is_moot = run_id and (not member.has_failed or self.world.runs(member.name)[-1].id != run_id)
        if not (
            is_moot or member.is_stopped or self.world.status(member.name).phase in ("Pending", "Running")
        ):
            self.world.edit(member.name, runToken=str(self.world.writes))
            self._changed(member)

    def _see_launches(self):
        for launch in self.world.launches[self.launches_seen :]:
            self._started(self.members[launch.plan.job], launch)
        self.launches_seen = len(self.world.launches)

    def _started(self, member, launch):
        run, before = launch.run, [self.members[name] for name in member.after]
        assert all(each.output is not None for each in before), f"{member.name} ran with an input missing"
        inputs = [item for each in before for item in each.output.items()]
        has_read = {each.name: each.publications for each in before}
        nights = {night for _, (night, _) in inputs if night is not None}
        if run.trigger != "RunToken":
            assert len(nights) <= 1, f"{member.name} mixes nights: {inputs}"
        if (member.name, run.id) not in self.runs:
            self._check_date(member, run, inputs, nights)
            assert run.trigger != "After" or has_read != member.began_on, f"{member.name} ran on nothing new"
            member.began_on = has_read
            if member.zone or not member.after:
                inputs = [(member.name, (member.night, run.date))]
            self.runs[member.name, run.id] = dict(reversed(inputs))
        elif run.trigger == "After":
            self._check_date(member, run, inputs, nights)
        member.has_failed = False
        minutes = self.random.choice([1, 5, 20, 50] if self.is_calm else [1, 5, 20, 50, 130])
        self._plan(self.world.now + minutes * MINUTE, self._end, member, launch, has_read)

    def _check_date(self, member, run, inputs, nights):
        if run.trigger == "Schedule" and member.at:
            member.night = self._night_of(run.scheduled_time)
            assert run.date == self._date_of(member, member.night)
            assert nights <= {member.night}, f"{member.name} runs night {member.night} on {inputs}"
        elif run.trigger == "RunToken" and member.has_failed and member.zone:
            failed = self.world.runs(member.name)[-2]
            assert (run.date, run.scheduled_time) == (failed.date, failed.scheduled_time), "the repair's date"
        elif run.trigger == "After":
            lead = self._lead(member)
            dates = {day for root, (_, day) in inputs if root == lead.name}
            assert run.date in dates, f"{member.name} has the date {run.date}, and read {inputs}"

    def _lead(self, member):
        if member.zone or not member.after:
            return member
        roots = [self.members[name] for name in self._roots(member)]
        return min(roots, key=lambda root: (not root.zone, bool(root.at)))

    def _end(self, member, launch, has_read):
        world, luck = self.world, 1 if self.is_calm else self.random.random()
        for engine in (each for each in world.live(member.name) if each.epoch == launch.epoch):
            if luck < 0.22:
                member.has_failed = luck < 0.16
                world.end(engine, "Failed", reason="StageFailed", retryable=not member.has_failed)
                if luck < 0.08:
                    later = self.random.randrange(20 * 60) * MINUTE
                    self._plan(world.now + later, self._rerun, member, launch.run.id)
            else:
                world.commit(engine, 1, "Done")
                world.end(engine, "Succeeded")
                member.output, member.has_read = self.runs[member.name, launch.run.id], has_read
                member.publications += 1
                member.dates.add(launch.run.date)
            self._changed(member)

    def _is_well(self, member, night):
        if member.is_stopped or self.world.get(Job, member.name).status.phase != "Succeeded":
            return False
        before = (self.members[name] for name in member.after)
        is_current = all(each in (None, night) for each, _ in member.output.values())
        return is_current and all(self._is_well(each, night) for each in before)

    def _check_fresh(self, night):
        for member in self.members.values():
            before = [self.members[name] for name in member.after]
            is_free = not (member.is_stopped or member.has_failed or self.world.live(member.name))
            is_retrying = self.world.ready(member.name)[1] == "BackOff"
            if before and is_free and not is_retrying and all(self._is_well(each, night) for each in before):
                if member.zone:
                    assert member.output and member.output[member.name][0] == night, (
                        f"{member.name} is behind"
                    )
                else:
                    latest = {each.name: each.publications for each in before}
                    assert member.has_read == latest, f"{member.name} is behind"
            if self.is_calm and self._lead(member).at:
                assert self._date_of(self._lead(member), night) in member.dates, f"{member.name} is stuck"

    def _check_no_date_is_missed(self):
        for member in self.members.values():
            command = rf"headrace backfill {member.name} --from (\S+) --to (\S+)`"
            lost = [
                found.groups() for text in self.world.told("DatesLost") if (found := re.search(command, text))
            ]
            lead = self._lead(member)
            if lead.at:
                for day in {self._date_of(lead, night) for night in range(NIGHTS)} - member.dates:
                    assert any(first <= day <= last for first, last in lost), f"{member.name} skipped {day}"
            assert not member.dates & {day for ends in lost for day in ends}, f"{member.name}: a false alarm"
