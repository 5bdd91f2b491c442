"""Converts a column of times to seconds since the Unix epoch. Each cell is interpreted independently.

Arrow reads ISO 8601, and pandas a long column with a `time_format`. One call to pandas cannot read the rest:
`format="mixed"` takes "March 2026" for a day, puts GMT+0200 on the wrong side of UTC, guesses the order of
day and month, and takes 7 to 30 times the CPU. `_parse_cell` defines the result, and the functions that read
whole columns are shortcuts, each of which at least halves the time for a common form.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.decode import cell_conversion
from connectors.decode.cell_conversion import Read, Unclear, Unreadable
from connectors.decode.written_dates import Dates
from rules.core.frame import Floats, Mask, whole
from rules.spec.source_schema import EPOCH_UNITS, Schema

LATEST = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
MANY = 30_000
"""From this many cells on, pandas saves more time than importing it takes."""
SERIAL = (
    "could be a spreadsheet's serial date or a time in 1970; "
    "save the dates as dates, or set `time_format: epoch_s`"
)

_ISO = r"^(19[7-9]|2[01]\d)\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
_SECONDS = r"^(?P<before>[^:]* \d\d?:\d\d):(?P<seconds>[0-5]\d(?:\.\d{1,6})?)(?P<after>$|[-+ Z].*)"
_NUMERIC = re.compile(r" *[0-9]+([.,][0-9]*)? *")
_DAY_OR_MONTH = re.compile(r"[0-9]{1,2}([-/.]) ?[0-9]{1,2}\1 ?([0-9]{4}|[0-9]{2})(?![0-9])")


def times(column: pa.Array, source: Schema, commas: bool | None = False) -> Read:
    """Most cells are read as a column. `_parse_cell` reads the others, or says what is wrong with them."""
    column, pattern, zone = cell_conversion.with_simple_type(column), source.time_format, source.timezone
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    is_timestamp = pa.types.is_timestamp(column.type)
    read = partial(_parse_cell, source, None if is_timestamp else pattern, commas, Dates())
    vectorized = None
    if is_timestamp:
        vectorized = _seconds(column, zone)
    elif pattern and pattern not in EPOCH_UNITS:
        vectorized = _with_format(column, pattern, zone)
    elif column.null_count < len(column):
        if column.type != pa.string() or _NUMERIC.fullmatch(_first(column)[0].as_py()):
            numbers = cell_conversion.numbers(column, source.decimal, commas).values
            vectorized = _epoch_seconds(numbers, pattern)
        elif len(column) > cell_conversion.FEW:
            vectorized = _near_iso(column, zone) or _by_minute(column, read)
    if vectorized is None:
        return cell_conversion.read_distinct(_as_text(column), read, pa.float64())
    seconds = vectorized.to_numpy(zero_copy_only=False)
    if (in_range := (seconds >= 0) & (seconds < LATEST)).all():
        return Read(vectorized)
    return cell_conversion.read_remaining(_as_text(column), pa.array(seconds, mask=~in_range), read)


def like_serials(seconds: Floats, source: Schema) -> Mask:
    """Which times would be dates from 2000 to 2049, if a spreadsheet wrote them."""
    return (seconds >= 36526) & (seconds < 54789) & (source.time_format is None)


def day_month_formats(year: str) -> list[str]:
    """The usual patterns with day and month as numbers, in both orders."""
    return [
        f"{one}{mark}{other}{mark}{year}{clock}"
        for mark in "-/."
        for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
        for one, other in (("%d", "%m"), ("%m", "%d"))
    ]


def _as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column


def _first(column: pa.Array) -> pa.Array:
    return (column.drop_null() if column.null_count else column)[:1]


def _near_iso(column: pa.Array, zone: str) -> pa.Array | None:
    """Seconds for the cells that are ISO 8601, or nearly so."""
    if (seconds := _iso(column, zone)) is not None:
        return seconds
    for written, iso in (("/", "-"), (",", "."), (" UTC", "Z")):
        column = pc.replace_substring(column, written, iso)
    for form in (_ISO + r"(Z|[-+]\d\d:?\d\d)$", _ISO + "$"):
        alike = pc.if_else(pc.match_substring_regex(column, form), column, None)
        if (seconds := _iso(alike, zone)) is not None:
            return seconds
    return None


def _iso(column: pa.Array, zone: str) -> pa.Array | None:
    """Seconds, if the cells are all ISO 8601, and all with an offset or all without."""
    first = _first(column)
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        if len(first) and cell_conversion.exact_cast(first, kind) is not None:
            stamps = cell_conversion.exact_cast(column, kind)
            return None if stamps is None else _seconds(stamps, zone)
    return None


def _by_minute(column: pa.Array, read: Callable[[str], float | None]) -> pa.Array:
    """Seconds for the cells that have a time with seconds. Each distinct minute is parsed only once."""
    before, seconds, after = pc.extract_regex(column, _SECONDS).flatten()
    on_the_minute = pc.binary_join_element_wise(before, after, ":00")
    minutes = cell_conversion.read_distinct(on_the_minute, read, pa.float64()).values
    micros = pc.add(pc.multiply(minutes, 1e6), pc.round(pc.multiply(seconds.cast(pa.float64()), 1e6)))
    return pc.divide(micros, 1e6)


def _with_format(column: pa.Array, pattern: str, zone: str) -> pa.Array | None:
    """Seconds for the cells that match `pattern`, or None if the column is too short to be worth pandas."""
    if len(column) - column.null_count < MANY or column.type != pa.string() or "%Z" in pattern:
        return None
    import pandas as pd

    dated = pc.if_else(pc.match_substring_regex(column, "[0-9]"), column, None)  # pandas accepts "now"
    stamps = pd.to_datetime(dated.to_pandas(), format=pattern, errors="coerce", utc="%z" in pattern)
    return _seconds(whole(pa.array(stamps)), zone)


def _seconds(stamps: pa.Array, zone: str) -> pa.Array | None:
    if stamps.type.tz is None and zone != "UTC":
        if (pc.max(pc.year(stamps)).as_py() or 0) > 2037:  # where Arrow's rules for summer time end
            return None
        try:
            stamps = pc.assume_timezone(stamps, zone, ambiguous="earliest")
        except pa.ArrowInvalid:  # an hour that the clocks skipped
            return None
    ticks, unit = stamps.view(pa.int64()), stamps.type.unit
    if unit == "ns":  # cut to microseconds, as `datetime` does
        ticks, unit = pc.divide(ticks, pa.scalar(1000, pa.int64())), "us"
    ticks_per_second = pa.scalar(EPOCH_UNITS[f"epoch_{unit}"], pa.float64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), ticks_per_second)


def _epoch_seconds(numbers: pa.Array, unit: str | None) -> pa.Array:
    """Seconds from epoch numbers. Those that could also be a date or a bool are left null."""
    values = numbers.to_numpy(zero_copy_only=False)
    if unit:
        seconds = values / EPOCH_UNITS[unit]
    elif values.min() > 2.2e7 and values.max() < LATEST:  # all are seconds, and none is like 20180901
        return numbers
    else:
        with np.errstate(invalid="ignore"):
            seconds = np.where(_like_dates(values), np.nan, values / per_second(values))
    return pa.array(seconds, mask=np.isnan(seconds) | (values <= 1))  # a bool, too, reads as 0 or 1


def per_second(epoch: Any) -> Any:
    """Return the units per second of an epoch number or array, inferred from its size (valid after 1973)."""
    return 1000 ** (1 * (epoch >= 1e11) + (epoch >= 1e14) + (epoch >= 1e17))


def _like_dates(values: Any) -> Any:
    """Whether a number, or each in an array, also spells a date, as 20180901 and 20180901120000 do."""
    # Drop the digits of the hour and minute, and of the second, where there are any.
    day = values // (10_000 ** (values > 1e11) * 100 ** (values > 1e13))
    like = (day > 1970_00_00) & (day < 2100_00_00)
    if np.any(like):
        month, of_month = day // 100 % 100, day % 100
        like &= (values % 1 == 0) & (month >= 1) & (month <= 12) & (of_month >= 1) & (of_month <= 31)
    return like


def _parse_cell(
    source: Schema, pattern: str | None, commas: bool | None, dates: Dates, text: str
) -> float | None:
    """One cell, or None if it is empty."""
    if cell_conversion.absent(text):
        return None
    when = _parse_with_format(text, pattern) if pattern and pattern not in EPOCH_UNITS else dates.read(text)
    if when is None:
        seconds = _epoch(text, source, pattern, commas)
    else:
        seconds = (when if when.tzinfo else when.replace(tzinfo=ZoneInfo(source.timezone))).timestamp()
    if not 0 <= seconds < LATEST:
        raise Unreadable("is no time between 1970 and 2200")
    return seconds


def _parse_with_format(text: str, pattern: str) -> datetime:
    """ISO 8601 is understood whatever the pattern."""
    with suppress(ValueError):
        return datetime.strptime(text, pattern)
    if text[4:5] == "-" and text[10:11] == "T":
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper())
    raise Unreadable(f"does not match the `time_format` {pattern!r}")


def _epoch(text: str, source: Schema, unit: str | None, commas: bool | None) -> float:
    """Seconds from a cell that is not a recognized date, and so must be an epoch number."""
    if match := _DAY_OR_MONTH.match(text):
        mark, year = match[1], "%Y" if len(match[2]) == 4 else "%y"
        clock = ["", " %H:%M", " %H:%M:%S"][min(text.count(":"), 2)]
        raise Unclear(
            "is among dates that may have the day or the month first; set `time_format` to "
            f'"%d{mark}%m{mark}{year}{clock}" or "%m{mark}%d{mark}{year}{clock}"'
        )
    number = None
    with suppress(Unreadable):
        number = cell_conversion.number(text, source.decimal, commas)
    if number is None or text.lower() in ("true", "false"):
        raise Unreadable("is no time; write ISO 8601 or an epoch number, or set `time_format`")
    if not unit and _like_dates(number):
        raise Unclear('could be a date or an epoch number; set `time_format`, as in "%Y%m%d" or epoch_s')
    seconds: float = number / (EPOCH_UNITS[unit] if unit else per_second(number))
    return seconds
