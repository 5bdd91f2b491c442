"""Parses dates that are unambiguous, because the year comes first or the month is named.

dateutil does the parsing. The code around it refuses what dateutil would guess, such as a missing day.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo

from connectors.decode.cell_conversion import Unclear

MAX_DAYS = 10_000

_CLOCK = re.compile(
    r"(?i)[ T]([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9])(?:[.,]([0-9]+))?)?(?![0-9:.])(?:\s?([ap])\.?m\b\.?)?"
)
_YEAR_FIRST = re.compile(r"[0-9]{4}[-/.]([0-9]{1,2})[-/.][0-9]{1,2}(?![0-9])")
_MONTH_NAMED = re.compile(
    r"(?i)(?=.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)).*\b(19|2[01])[0-9]{2}\b"
)


class Dates:
    """Reads the dates of one batch. dateutil is slow, so it parses each day once, without the time of day."""

    def __init__(self) -> None:
        self._midnights: dict[str, datetime | None] = {}

    def read(self, text: str) -> datetime | None:
        if len(text) > 80:
            return None
        if text[4:5] == "-" or text[8:9] == "T":
            with suppress(ValueError):
                return datetime.fromisoformat(text.upper())
        if not (clock := _CLOCK.search(text)):
            return self._midnight(text)
        hours, minutes, seconds, fraction, half = clock.groups("")
        hour, midnight = int(hours), self._midnight(text.replace(clock[0], " 00:00", 1))
        if midnight is None or hour > (12 if half else 23):
            return None
        if half:
            hour = hour % 12 + 12 * (half in "pP")
        micros = int(fraction[:6].ljust(6, "0"))
        return midnight.replace(hour=hour, minute=int(minutes), second=int(seconds or 0), microsecond=micros)

    def _midnight(self, day: str) -> datetime | None:
        if day not in self._midnights:
            if not _YEAR_FIRST.match(day) and not _MONTH_NAMED.match(day):
                return None
            if len(self._midnights) == MAX_DAYS:
                raise Unclear(f"is among over {MAX_DAYS:,} different dates to work out; set `time_format`")
            self._midnights[day] = _parsed(day)
        return self._midnights[day]


def _parsed(text: str) -> datetime | None:
    """dateutil fills in what is missing, so it must give the same answer from two different defaults."""
    from dateutil.parser import parse

    year_first = _YEAR_FIRST.match(text)
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil takes GMT+2 to lie west, as POSIX does
    with suppress(ValueError, ArithmeticError):
        one, other = (parse(text, default=datetime(2000 + n, n, n), tzinfos=_offset) for n in (1, 3))
        if one == other and (not year_first or one.month == int(year_first[1])):
            return one
    return None


def _offset(name: str | None, seconds: int | None) -> tzinfo | None:
    if seconds is None and name:
        raise ValueError("an abbreviation such as CST stands for several zones")
    return None if seconds is None else timezone(timedelta(seconds=seconds))
