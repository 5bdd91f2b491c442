"""Words that notices, pages and the command line have in common."""

from rules.core.quantities import show_number
from rules.model.verdicts import show_slice


def counted(number: float, noun: str = "", plural: str = "") -> str:
    """As in `1 event` or `1,200 events`."""
    return f"{number:,.0f} {noun if number == 1 or not noun else plural or noun + 's'}".rstrip()


def series_title(name: str, slice: dict[str, str]) -> str:
    return f"{name} [{show_slice(slice)}]" if slice else name


def show_bounds(lower: float | None, upper: float | None, percent: bool, both: str = "{} to {}") -> str:
    """A bound may be missing, such as the upper one of a p99 from few events. Empty if both are."""
    low, high = show_number(lower, percent), show_number(upper, percent)
    if lower is None:
        return "" if upper is None else f"{high} or less"
    return f"{low} or more" if upper is None else both.format(low, high)
