"""What each event contributed to an incident. A kind says this in `Constraint.contributions`.

The search for causes and the list of offending events both rest on it, so neither needs to know the kind.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rules.core.frame import Floats, Frame, Mask
from rules.spec.expressions import Expression
from rules.spec.source_schema import Schema

if TYPE_CHECKING:
    from rules.model.statuses_and_incidents import Incident


@dataclass(frozen=True)
class IncidentRows:
    """Events from an incident and from before it that passed `where`, in the order of time.

    They match the incident's slice, except in the version and in the fields that the constraint itself
    reads. So the events of other versions and of a control group are among them.
    """

    incident: "Incident"
    schema: Schema
    frame: Frame
    in_slice: Mask
    during: Mask
    """The rows from the start of the incident's proof on, of any slice. Without a proof, all rows."""

    @property
    def side(self) -> int:
        """+1 if the incident's figure is too high, and -1 if it is too low."""
        (low, high), estimate = self.incident.limit, self.incident.estimate
        if low is None or high is None or estimate is None:
            return -1 if high is None and low is not None else 1
        return 1 if estimate >= (low + high) / 2 else -1

    @property
    def end(self) -> float:
        """The end of the limit that was passed."""
        return self.incident.limit.sides[self.side]

    def values(self, expression: Expression) -> Floats:
        return expression.evaluate(self.frame, self.schema.version)


class Comparison(NamedTuple):
    """The two sets of rows whose difference is the violation."""

    subject: Mask
    reference: Mask
    name: str
    """What people call the reference, as in `model=v1`."""


class Contributions(NamedTuple):
    """A value for each row. A segment's figure is the mean of its rows' values."""

    value: Floats
    """NaN where the row is unusable."""
    offending: Mask
    """The rows that a person should look at."""
    side: int
    """+1 if higher values are worse, and -1 if lower ones are."""
    figure: str
    """What the mean of the values is, in a few words, as in `mean of harmful`."""
    percent: bool
    """Whether people read it as a percentage."""
    allowed: float | None = None
    """The mean at the limit, if the limit is on the mean itself."""
    size: Floats | None = None
    """How many events each row stands for, if rows are pre-aggregated."""
    since: float | None = None
    """When the incident's events begin, for a kind whose incidents have no proof."""
    cumulative: bool = False
    """Whether the limit is on the sum of the values, so that more events are a cause in themselves."""
    comparison: Comparison | None = None
    """The rows to compare. If None, the slice is compared with its own past or with other versions."""
    not_causes: frozenset[str] = frozenset()
    """More fields that are never named as this incident's causes."""


def against_limit(
    rows: IncidentRows, value: Floats, figure: str, percent: bool, size: Floats | None = None
) -> Contributions:
    """For a limit on the mean of `value`. A row offends if its own value is beyond the limit."""
    offending = rows.side * value > rows.side * rows.end
    return Contributions(value, offending, rows.side, figure, percent, rows.end, size)


def share_of_offenders(
    offending: Mask, usable: Mask, figure: str, allowed: float, size: Floats | None = None
) -> Contributions:
    """For a limit on the share of events that offend."""
    return Contributions(
        np.where(usable, offending, np.nan), offending & usable, 1, figure, True, allowed, size
    )
