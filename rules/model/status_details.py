"""The `details` of a status or an incident: plain JSON, in which every key is optional.

`Details` has the keys that the engine sets, or that code outside one kind reads. A kind with figures of its
own declares them in a subclass, in its own module. Users see every key, so none may be renamed. Pages
list them, and draw a list of records as a table if each has a `name` and some numbers.
"""

from collections.abc import Sequence
from typing import TypedDict


class OnlineMultiplierDetails(TypedDict):
    value: float
    drifting: bool
    side: str
    """The limit that it belongs to: `at_most` or `at_least`."""


class BurstDetails(TypedDict):
    """A tolerated burst. `excess` and `allowance` are in events beyond those that the limit allows."""

    n: int
    excess: float
    allowance: float


class BlindSpotDetails(TypedDict):
    cause: str
    field: str | None
    share: float
    message: str


class GroupDetails(TypedDict):
    n: int
    estimate: float | None


def group_details(
    names: Sequence[str | None], n: Sequence[float], figures: Sequence[float | None]
) -> dict[str, GroupDetails]:
    """The form of `details.groups`. A slot whose name is None is left out."""
    return {
        name: {"n": round(count), "estimate": figure if count > 0.5 else None}
        for name, count, figure in zip(names, n, figures, strict=True)
        if name is not None
    }


class DistributionRow(TypedDict):
    """The share of events that have some values, in the baseline and now."""

    values: str
    then: float
    now: float


class Distribution(TypedDict):
    baseline: str
    """What `then` refers to, as in `in version v1`."""
    baseline_n: int
    rows: list[DistributionRow]


class Gained(TypedDict, total=False):
    """A set of a field's values, described by exactly one of these keys."""

    missing: bool
    at_most: float
    above: float
    one_of: list[str]


class Details(TypedDict, total=False):
    summary: str
    """A sentence or a few for people, shown in every output."""
    diagnosis: str
    """A short name for what is happening, such as `diverging`."""
    needs: int | None
    """How many more events would decide the verdict; None if no number would."""
    unusable: int
    """How many values are missing or unreadable."""
    out_of_range: int
    excess: float
    """How far the series is beyond its limit, where the estimate does not show that."""
    share_beyond: float
    """The fraction of values that lie beyond the limit."""
    step: float | None
    """The training step of the latest reading."""
    groups: dict[str, GroupDetails]
    distribution: Distribution
    gained: Gained
    """In an incident of a field that moved: the values whose share rose most."""
    pair: list[str]
    """The two of `groups` that the estimate compares."""
    proxy: float
    truth: float
    """`proxy` and `truth` are the two means that are compared. The history records both."""
    answered: int
    answered_estimate: float
    unanswered: int
    """`answered` and `unanswered` count a proof's audits. `answered_estimate` uses only the answered ones."""

    # The engine sets the rest.
    incident: str
    """The key of the series' open incident."""
    stale: bool
    penalty: float
    """A soft constraint's weight times its excess."""
    online_multiplier: OnlineMultiplierDetails
    burst: BurstDetails
    blind: BlindSpotDetails
    not_judged: list[str]
    """The groups or slices of which `where` leaves out every event."""
    not_rebuilt: str
    """After an edit: a sentence on why earlier events do not count."""
    hidden_by_proxy: str
    """On a violated series: the proxy constraint that still holds."""
    hides: str
    """On a proxy that holds: the violated constraint that it stands in for."""


def online_multiplier_of(details: Details) -> float | None:
    return details["online_multiplier"]["value"] if "online_multiplier" in details else None
