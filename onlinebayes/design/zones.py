"""The time zone of a column: the first that it showed, to which later times are converted."""

import datetime
import functools
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.columns import BadValue, Column
from onlinebayes.design.dtypes import from_moments
from onlinebayes.design.times import index_days

_NAIVE = "naive"
_HOUR = datetime.timedelta(hours=1)
_YEARS_COMPARED = range(1970, 2038)


class Unplaced(ValueError):
    """A time that cannot be put on a column's clock."""


@dataclass(frozen=True)
class Zone:
    """A zone with a `name`; or one known only by its offsets from UTC; or, with neither, naive.

    Text such as "2024-01-05T09:00-05:00" gives only an offset, which moves with daylight saving.
    `stamps` has the first time that came with each such offset.
    """

    name: str | None = None
    stamps: tuple[datetime.datetime, ...] = ()

    @staticmethod
    def of(moment: datetime.date) -> "Zone":
        if getattr(moment, "tzinfo", None) is None:
            return Zone()
        name = _name(moment)
        return Zone(name) if name else Zone(stamps=(_stamp(moment),))

    @staticmethod
    def from_texts(texts: Sequence[str]) -> "Zone":
        """The inverse of `texts`."""
        if texts[0][0].isdigit():
            return Zone(stamps=tuple(map(datetime.datetime.fromisoformat, texts)))
        try:
            return Zone() if texts[0] == _NAIVE else Zone(zoneinfo.ZoneInfo(texts[0]).key)
        except (OSError, zoneinfo.ZoneInfoNotFoundError) as error:
            raise ValueError(f"this system has no time zone {texts[0]!r:.80}") from error

    def texts(self) -> list[str]:
        """As it is saved."""
        return [each.isoformat() for each in self.stamps] or [self.name or _NAIVE]

    def __str__(self) -> str:
        offsets = " and ".join(str(each.tzinfo) for each in self.stamps)
        return self.name or offsets or "no time zone"

    @functools.cached_property
    def tzinfos(self) -> tuple[Any, ...]:
        """Times that carry one of these are on the zone's clock as they stand."""
        if self.name:
            return (zoneinfo.ZoneInfo(self.name),)
        return tuple(each.tzinfo for each in self.stamps) or (None,)

    def after(self, moment: Any) -> "Zone":
        """The zone once it has seen a time, whose offset may be its own in another season."""
        if len(self.stamps) != 1 or getattr(moment, "tzinfo", None) is None:
            return self
        first = self.stamps[0]
        shift = moment.utcoffset() - first.utcoffset()
        if abs(shift) != _HOUR:
            return self
        if _name(moment):
            is_seasonal = bool(first.utcoffset()) and self._fits(moment.tzinfo)
        elif first.utcoffset() and moment.utcoffset():
            is_seasonal = True
        else:  # Zero is most often UTC itself. The places that have it by season follow London.
            london = zoneinfo.ZoneInfo("Europe/London")
            is_seasonal = shift == _offset(london, moment) - _offset(london, first)
        return Zone(stamps=(first, _stamp(moment))) if is_seasonal else self

    def place(self, moment: Any) -> datetime.date:
        """The time on this zone's clock. A naive time is taken to be on it already."""
        tzinfo = getattr(moment, "tzinfo", None)
        if tzinfo in self.tzinfos:
            return moment
        if tzinfo is None:
            time = moment.time() if isinstance(moment, datetime.datetime) else datetime.time()
            return datetime.datetime.combine(moment, time, self.tzinfos[0])
        if self.name or len(self.stamps) == 1:
            return moment.astimezone(self.tzinfos[0])
        if not self.stamps:
            raise Unplaced(
                f"{moment} has a time zone, but earlier times had none. Convert it to their "
                "zone and then drop the zone, as pandas' tz_localize(None) does."
            )
        if self._fits(tzinfo) if _name(moment) else _stamp(moment).tzinfo in self.tzinfos:
            return moment
        raise Unplaced(
            f"{moment} is in another zone than earlier times, which gave only the offsets {self} "
            "and so do not say when their clocks change. Convert it to their zone."
        )

    def united(self, other: "Zone") -> "Zone | None":
        """The zone of two shards' times together, or None if their wall clocks differ."""
        if self.name and other.name:
            return self if _same_clock(self.name, other.name) else None
        if other.name and self.stamps:
            return other.united(self)
        if self.name and other.stamps:
            return self if other._fits(self.tzinfos[0]) else None
        both = functools.reduce(Zone.after, other.stamps, self)
        return both if set(other.tzinfos) <= set(both.tzinfos) else None

    def _fits(self, tzinfo: datetime.tzinfo) -> bool:
        """Whether a named zone had each of our offsets when we saw it."""
        return all(_offset(tzinfo, each) == each.utcoffset() for each in self.stamps)


def on_one_clock(column: Column, zone: Zone | None) -> tuple[Column, Zone]:
    """Dates with none missing, on the zone's clock; and the zone as these dates leave it."""
    moments = column.moments
    zone = zone or Zone.of(moments[0])
    are_objects = isinstance(moments, np.ndarray)
    if not are_objects and moments.tz in zone.tzinfos:
        return column, zone
    placed = []
    for row in range(len(moments)) if are_objects else _first_at_each_offset(column):
        zone = zone.after(moments[row])
        try:
            placed.append(zone.place(moments[row]))
        except Unplaced as error:
            raise BadValue(row, str(error)) from None
    if are_objects:
        unchanged = all(new is old for new, old in zip(placed, moments, strict=True))
        return column if unchanged else from_moments(np.array(placed, object)), zone
    if moments.tz is None:  # a skipped or repeated hour is read as `datetime` reads it
        local = moments.tz_localize(zone.tzinfos[0], np.ones(len(moments), bool), _HOUR)
        instants = index_days(local.tz_convert("UTC"))
        return replace(column, values=instants, wall_clock=column.values), zone
    if len(zone.stamps) > 1:
        return column, zone
    return replace(column, wall_clock=index_days(moments.tz_convert(zone.tzinfos[0]))), zone


def _first_at_each_offset(column: Column) -> list[int]:
    if column.wall_clock is None:
        return [0]
    minutes = np.rint((column.wall_clock - column.values) * 1440)
    changes = np.flatnonzero(np.diff(minutes, prepend=np.inf))
    return sorted(changes[np.unique(minutes[changes], return_index=True)[1]].tolist())


def _name(moment: Any) -> str | None:
    """The IANA name of a time's zone, as zoneinfo, pytz or dateutil keeps it."""
    tzinfo = moment.tzinfo
    _, in_database, name = getattr(tzinfo, "_filename", "").rpartition("zoneinfo/")
    return getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None) or (in_database and name)


def _stamp(moment: Any) -> datetime.datetime:
    offset = datetime.timezone(moment.utcoffset())
    return datetime.datetime.combine(moment.date(), moment.time(), offset)


def _offset(tzinfo: datetime.tzinfo, moment: Any) -> Any:
    return moment.astimezone(tzinfo).utcoffset()


def _same_clock(first: str, second: str) -> bool:
    """One zone may have several names, as US/Eastern is America/New_York."""
    if first == second:
        return True
    one = zoneinfo.ZoneInfo(first)
    other = zoneinfo.ZoneInfo(second)
    months = (
        datetime.datetime(year, month, 1, tzinfo=datetime.UTC)
        for year in _YEARS_COMPARED
        for month in range(1, 13)
    )
    return all(_offset(one, each) == _offset(other, each) for each in months)
