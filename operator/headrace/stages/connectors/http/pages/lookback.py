"""What has been delivered from just behind the cursor, so that a record which shows up late can be told."""

from headrace.api.model import Json

_MOST_REMEMBERED = 1000


class Lookback:
    """Times are Unix times. A record is known by its version: a hash of its id and its cursor value."""

    def __init__(self, stored: Json, length: float, since: float | None, now: float, id_path: str) -> None:
        # Versions that were made from another id would all seem new.
        stored = stored if stored and stored["idPath"] == id_path else None
        self._id_path = id_path
        self._length, self._since, self._now = length, since, now
        # All that was delivered from after this time is remembered.
        self.floor: float | None = stored["floor"] if stored else since
        self._seen: dict[str, float] = dict(stored["seen"]) if stored else {}
        # By the clock. One look after this time is the last, until the cursor moves again.
        self._until: float | None = stored["until"] if stored else None

    def seconds_to_look(self) -> float:
        if self._until is None or self._since is None or self.floor is None or not self._seen:
            return 0
        return max(0, min(self._length, self._since - self.floor))

    def is_late(self, version: str, moment: float) -> bool:
        if self.floor is None or self._since is None:
            return False
        return self.floor < moment <= self._since and version not in self._seen

    def note(self, version: str, moment: float) -> None:
        if self.floor is None or moment > self.floor:
            self._seen[version] = moment
        if len(self._seen) > 4 * _MOST_REMEMBERED:
            self.floor, self._seen = self._kept(self.floor)

    def dump(self, cursor: float) -> Json:
        floor, seen = self._kept(max(cursor - self._length, self.floor or float("-inf")))
        until = self._until if self._until and self._until > self._now else None
        until = until if cursor == self._since else self._now + self._length
        return {"floor": floor, "seen": seen, "until": until, "idPath": self._id_path} if seen else None

    def _kept(self, floor: float | None) -> tuple[float | None, dict[str, float]]:
        times = sorted(each for each in self._seen.values() if floor is None or each > floor)
        floor = times[-_MOST_REMEMBERED - 1] if len(times) > _MOST_REMEMBERED else floor
        return floor, {version: at for version, at in self._seen.items() if floor is None or at > floor}
