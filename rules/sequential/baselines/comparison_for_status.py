"""Builds the reading of a series that has no baseline, and the `details.groups` of every comparison."""

from collections.abc import Sequence

from rules.model.compared_constraint import BASELINE, NOW
from rules.model.evidence import Reading
from rules.model.status_details import Details, group_details
from rules.sequential.baselines.choose_baseline_events import Baselines, FromReference
from rules.wording.baselines import NOT_IN_REFERENCE, BothFigures, Figure


def groups(n: Sequence[float], figures: Sequence[float | None]) -> BothFigures:
    """Build `details.groups` from the counts and figures of the series and of its baseline, in that order."""
    return group_details((NOW, BASELINE), n, figures)


def without_baseline(
    words: Figure, both: BothFigures, baselines: Baselines, series: int, since: float | None
) -> Reading:
    """The reading of a series whose baseline has no events.

    A first version has nothing to be compared with, so it holds once it has events, and does not block a
    rollout. A slice that a reference lacks is reported as a blind spot.
    """
    n = both[NOW]["n"]
    summary = baselines.why_none(series) + (f" {words.alone(both[NOW])}." if n else "")
    obstacle = NOT_IN_REFERENCE if isinstance(baselines, FromReference) else None
    details: Details = {"groups": both, "summary": summary}
    holds = n > 0 and bool(baselines.why_none_is_needed(series))
    return Reading(n, holds, since=since, details=details, obstacle=obstacle)
