"""Words that notices, pages and the command line have in common."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rules.core.quantities import show_number
from rules.model.constraint import Limit
from rules.model.statuses_and_incidents import show_slice

_NO_LIMIT = Limit(None, None)
_NEGLIGIBLE = 1e-5


def counted(number: float, noun: str = "", plural: str = "") -> str:
    """As in `1 event` or `1,200 events`."""
    return f"{number:,.0f} {noun if number == 1 or not noun else plural or noun + 's'}".rstrip()


def first_few(items: Sequence[str], most: int, separator: str = "; ") -> str:
    """As in `a; b and 3 more`."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def series_title(name: str, slice: dict[str, str]) -> str:
    return f"{name} [{show_slice(slice)}]" if slice else name


def show_moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def show_figure(value: float | None, percent: bool, limit: Limit = _NO_LIMIT) -> str:
    """Format a value with enough digits to show on which side of the limit it lies."""
    if value is None:
        return show_number(value)
    for more_digits in range(8):
        text = show_number(value, percent, more_digits)
        shown = float(text.replace(",", "").removesuffix("%")) / (100 if percent else 1)
        if all(_side(shown, end) == _side(value, end) for end in limit.sides.values()):
            break
    return text


def show_bounds(
    lower: float | None,
    upper: float | None,
    percent: bool,
    both: str = "{} to {}",
    limit: Limit = _NO_LIMIT,
) -> str:
    """Format a pair of bounds. Either may be None, such as the upper bound of a p99 from few events.

    Returns "" if both are None.
    """
    # Show a negligible lower bound as 0, unless that would move it across the limit.
    if lower and upper and 0 < lower < _NEGLIGIBLE * (1 if percent else upper) < upper / 10:
        lower = lower if any(0 <= end <= lower for end in limit.sides.values()) else 0
    low, high = show_figure(lower, percent, limit), show_figure(upper, percent, limit)
    if lower is None:
        return "" if upper is None else f"{high} or less"
    return f"{low} or more" if upper is None else both.format(low, high)


def _side(value: float, end: float) -> int:
    """Return -1, 0 or 1 as `value` is below, at or above `end`, ignoring floating-point rounding."""
    return 0 if abs(value - end) <= 1e-12 * abs(end) else 1 if value > end else -1
