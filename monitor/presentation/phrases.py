"""Words that notices, pages and the command line have in common."""

from rules.core.quantities import show_number


def show_bounds(lower: float | None, upper: float | None, percent: bool, both: str = "{} to {}") -> str:
    """A side may have no bound, as above a p99 that was proved from few events. Empty if neither has one."""
    low, high = show_number(lower, percent), show_number(upper, percent)
    if lower is None:
        return "" if upper is None else f"{high} or less"
    return f"{low} or more" if upper is None else both.format(low, high)
