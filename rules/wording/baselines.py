"""Says how a figure compares with its baseline under `compared_with`, or why it has none."""

from typing import NamedTuple, TypeAlias

from rules.core.quantities import show_duration, show_number
from rules.model.blind_spot_causes import Obstacle, RowCause, RowOutcome
from rules.model.compared_constraint import BASELINE, NOW, Ago, Compared
from rules.model.constraint import Constraint
from rules.model.status_details import Details, GroupDetails
from rules.model.version_order import Releases
from rules.spec.source_schema import Schema

BothFigures: TypeAlias = dict[str, GroupDetails]
"""The `details.groups` of a comparison: the figures under `NOW` and `BASELINE`."""

NOT_IN_REFERENCE = Obstacle(
    RowCause(RowOutcome.NO_BASELINE),
    "the reference has no usable events like them. Use one that has, or leave them out with `where`",
)


class Figure(NamedTuple):
    """The words for the figure that is compared."""

    name: str
    """As in `mean of harmful`."""
    percent: bool
    counted: str = "events"

    def alone(self, now: GroupDetails) -> str:
        figure = show_number(now["estimate"], self.percent)
        return f"The {self.name} is {figure} over {now['n']:,} {self.counted}"

    def compared(self, both: BothFigures, baseline: str) -> Details:
        """`baseline` is a result of `baseline_name`."""
        if not both[NOW]["n"]:
            return {"groups": both}
        then = f"{show_number(both[BASELINE]['estimate'], self.percent)} over {both[BASELINE]['n']:,}"
        return {"groups": both, "summary": f"{self.alone(both[NOW])}, against {then} {baseline}."}

    def uncertain_reference(self, error: float) -> str:
        return (
            f"The reference is itself uncertain by {show_number(error, self.percent)}, so it takes a "
            "larger one to decide a figure this near the limit."
        )


def counted_events(weighted: bool, only: str | None) -> str:
    """The words for `Figure.counted`. `only` describes the events that count, if not all do."""
    events = "weighted events" if weighted else "events"
    return f"{events} that are {only}" if only else events


def baseline_name(constraint: Compared, schema: Schema, version: str | None) -> str:
    """Where the baseline's figure is from. `version` is given if that is a previous version."""
    if isinstance(constraint.compared_with, Ago):
        return f"from {show_duration(constraint.compared_with.ago)} earlier"
    return f"in {schema.reference_name}" if version is None else f"of the previous version ({version})"


def empty_baseline(constraint: Compared, schema: Schema, sliced: bool) -> str:
    """For a series whose baseline has no events. `sliced` says that it is sliced by more than its version."""
    place = " for this slice" if sliced else ""
    if constraint.uses_reference:
        reason = f"{schema.reference_name} has no events{place}"
    elif constraint.uses_releases:
        reason = f"no earlier version has usable events{place}"
    else:
        reason = f"it has no events {baseline_name(constraint, schema, None)}"
    return f"There is nothing to compare with: {reason}."


def no_reference(rule: Constraint) -> str:
    return f"{rule.name} is compared with a reference, and source {rule.source} has none; give it `reference`"


def without_values(reference: str, fields: list[str]) -> str:
    return (
        f"Nothing is judged of {', '.join(fields)}, of which {reference} has no values. "
        "Name another reference, or leave the field out."
    )


def why_no_predecessor(releases: Releases, version: str, constraint: str) -> str | None:
    """Why no version can be this one's baseline, which is no fault; None if one can."""
    if releases.is_first(version):
        return f"{version} is the first version, so it has nothing to be compared with."
    if releases.has_only_unfit_predecessors(version, constraint):
        return "Every earlier version is killed or in an incident, so there is nothing to compare with."
    return None
