"""Short notes on what evidence counts or assumes, and on why it keeps an incident waiting."""

from rules.core.quantities import show_duration, show_time

WIDEST_SPREAD = "values as spread out as their range allows (see --sd)"
"""What a plan assumes if it is given no standard deviation."""


def true_positive_share(counted: str | None) -> str:
    """Name the plain mean from which F1 is computed. `counted` describes the events that it includes."""
    return f"share of true positives among the events that are {counted}"


def waiting_to_change(is_open: bool, since: float, hold: float) -> str:
    """Say that an incident opens or closes after `hold` seconds on the present side of the limit."""
    return (
        f"{'Within' if is_open else 'Beyond'} its limit since {show_time(since)}; "
        f"the incident {'closes' if is_open else 'opens'} after {show_duration(hold)} of that."
    )
