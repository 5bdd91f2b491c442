"""Durations, percentages, budgets and times, as people write and read them."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal, DecimalException
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, PlainValidator

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
LONGEST = 100 * 365 * DAY

_UNITS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1.0, "ms": 0.001}
_SPELLINGS = (
    "y|years?",
    "w|weeks?",
    "d|days?",
    "h|hrs?|hours?",
    "m|mins?|minutes?",
    "s|secs?|seconds?",
    "ms",
)
_DURATION = re.compile("".join(rf"(?:([0-9]+(?:\.[0-9]+)?) ?(?:{unit}) ?)?" for unit in _SPELLINGS))


def parse_duration(text: Any) -> float:
    """Seconds in `90s`, `1h30m`, `1.5d` or `2 hours`."""
    match = _DURATION.fullmatch(text.strip()) if isinstance(text, str) and len(text) <= 60 else None
    if not match or not any(match.groups()):
        raise ValueError(
            f"{str(text)[:60]!r} is not a duration; write one such as 1h30m, in ms, s, m, h, d, w or y"
        )
    seconds = sum(float(n) * unit for n, unit in zip(match.groups(), _UNITS.values(), strict=True) if n)
    if not 0.001 <= seconds <= LONGEST:
        raise ValueError(f"a duration must lie between 1ms and 100y, and {text!r} does not")
    return seconds


def parse_number(text: Any) -> float:
    """The value of `0.02`, `2e-2` or `2%`."""
    written = str(text).strip()
    try:
        value = float(Decimal(written[:-1]) / 100 if written.endswith("%") else Decimal(written))
    except (DecimalException, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{written[:60]!r} is not a finite number; write one such as 0.02 or 2%")
    if value and not 1e-100 <= abs(value) <= 1e100:  # so that squares and ratios cannot overflow
        raise ValueError("a number other than 0 must lie between 1e-100 and 1e100 in size")
    return value


class Budget(NamedTuple):
    """The chance of a false alarm that is accepted in any one period of this many seconds."""

    chance: float
    period: float

    def __str__(self) -> str:
        return f"{self.chance * 100:g}% per {show_duration(self.period)}"


def parse_budget(text: Any) -> Budget:
    """The budget in `1% per 30d`."""
    chance, per, period = str(text).partition(" per ")
    if not per:
        raise ValueError(f"{str(text)[:60]!r} is not a budget; write a chance and a period, as in 1% per 30d")
    budget = Budget(parse_number(chance), parse_duration(period))
    if not 1e-15 <= budget.chance < 1:
        raise ValueError("the chance of a false alarm must be at least 1e-15, and below 100%")
    return budget


def parse_rate(text: Any) -> float:
    """Events a second in `20/m`, `500/d` or `20 per 5m`."""
    count, per, period = str(text).replace(" per ", "/").partition("/")
    if not per or parse_number(count) <= 0:
        raise ValueError(f"{str(text)[:60]!r} is not a rate; write one such as 20/m or 500 per 2d")
    period = period.strip()
    rate = parse_number(count) / parse_duration(f"1{period}" if period in _UNITS else period)
    if not 1 / LONGEST <= rate <= 1e12:
        raise ValueError("a rate must lie between one in 100y and 1e12 a second")
    return rate


Rate = Annotated[float, BeforeValidator(parse_rate, json_schema_input_type=str)]
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str)]
Number = Annotated[float, BeforeValidator(parse_number, json_schema_input_type=float | str)]
FalseAlarm = Annotated[Budget, PlainValidator(parse_budget, json_schema_input_type=str)]


def show_duration(seconds: float) -> str:
    """The two largest units, as in `16h40m`."""
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    parts: list[str] = []
    rest = round(seconds)
    for unit in "dhms":
        count, rest = divmod(rest, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def show_number(value: float | None, percent: bool = False, more_digits: int = 0) -> str:
    """Four significant digits, or three for a percentage, which is never shown with an exponent."""
    if value is None:
        return "-"
    if percent:
        digits = Decimal(f"{round(value * 100, 8) or 0:.{3 + more_digits}g}")
        return f"{digits:f}%" if abs(value) < 9.99 else f"{value:,.0%}"
    if 1000 <= abs(value) < 1e15:
        return f"{round(value, more_digits):,}".removesuffix(".0")
    return f"{value:.{4 + more_digits}g}"


def show_time(seconds: float) -> str:
    """RFC 3339 in UTC, to the second."""
    return datetime.fromtimestamp(math.floor(seconds), UTC).isoformat().replace("+00:00", "Z")
