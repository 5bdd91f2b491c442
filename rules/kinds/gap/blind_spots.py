"""Finds a gap's blind spots: groups that have no events, or too many unusable values."""

from collections.abc import Mapping

from rules.model.blind_spot_causes import Obstacle, RowCause, RowOutcome
from rules.model.blind_spot_materiality import floor
from rules.model.constraint import Limit
from rules.model.evidence import Reading
from rules.stats.two_sample import Contrast
from rules.wording.blind_spots import advice_on

_FEWEST_UNUSABLE = 10  # among many groups, a few unusable values in a small one can be chance


def group_tolerance(limit: Limit, contrast: Contrast, reading: Reading | None) -> float:
    """The share of one group's values that, at their worst, would take the gap to its limit."""
    low, high = contrast.scale
    ends = [end for end in limit if end is not None]
    best_figure = sum(ends) / 2 if len(ends) == 2 else 1.0 if contrast.ratio else 0.0
    best_headroom = abs(limit.excess(best_figure))
    if reading is None or reading.estimate is None:
        return min(1.0, best_headroom / (1.0 if contrast.ratio else high - low))
    headroom = max(0.0, -limit.excess(reading.estimate))
    if contrast.ratio:
        means = [group["estimate"] for group in reading.details.get("groups", {}).values()]
        headroom *= min((mean for mean in means if mean is not None), default=high)
    return min(1.0, headroom / (high - low))


def missing_baseline(name: str) -> Obstacle:
    return Obstacle(
        RowCause(RowOutcome.NO_BASELINE),
        f"the baseline, {name}, has no usable events in the window. Check the spelling of `baseline`, or "
        "name a group that has traffic",
    )


def missing_groups(names: str) -> Obstacle:
    return Obstacle(
        RowCause(RowOutcome.NO_BASELINE),
        f"they are to be compared with {names}, which has no usable events in the window. Check the spelling "
        "in `groups`, or take it out",
    )


def no_groups(fields: str) -> Obstacle:
    cause = RowCause(RowOutcome.UNSCORED, fields)
    return Obstacle(cause, advice_on(cause))


def unusable_group(counts: Mapping[str, tuple[int, int]], tolerance: float, measured: str) -> Obstacle | None:
    """The obstacle, if one group has too many unusable values. `counts` are (usable, unusable) by group.

    A small group can have too many of them even when the series as a whole does not.
    """
    shares = {name: bad / (n + bad) for name, (n, bad) in counts.items() if bad >= _FEWEST_UNUSABLE}
    name = max(shares, key=shares.__getitem__, default=None)
    if name is None or shares[name] <= max(tolerance, floor(1.0)):
        return None
    return Obstacle(
        RowCause(RowOutcome.UNSCORED, measured),
        f"their `{measured}` is missing or unreadable. Fix whatever should supply it for that group",
        shares[name],
        name or "(unknown)",
    )
