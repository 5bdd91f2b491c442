"""The causes of an incident: segments of traffic that account for its rise."""

from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from rules.core.quantities import show_number, show_time
from rules.core.safe_text import one_line
from rules.state.records import RecordFormat, as_tuple

Condition: TypeAlias = str | bool | dict[str, float] | None
"""A field's value, None for an absent one, or a number's range with `at_least`, `at_most` or both."""

Shift: TypeAlias = Literal["worse", "more", "fewer", "new"]
"""How a segment differs from before: in its figure, in its share of the events, or by existing at all."""

_SHIFTS = {"worse": "worse", "more": "more common", "fewer": "less common", "new": "new"}

BEFORE, OTHER_VERSIONS = "before", "other versions"
"""The usual baselines."""


@dataclass(frozen=True)
class Cause:
    where: dict[str, Condition]
    n: int
    estimate: float | None
    """None if the segment's events have stopped."""
    before: float | None
    rest: float
    share: float
    """The fraction of the incident's rise that this segment accounts for."""
    change: Shift | None
    """None if there was nothing to compare with."""
    traffic: float
    """Its share of the incident's events."""
    traffic_before: float | None

    @property
    def conditions(self) -> list[str]:
        """As in `topic=medical` or `tokens≥4000`. The values are users' text, and still need escaping."""
        return [_show_condition(name, condition) for name, condition in self.where.items()]

    @property
    def segment(self) -> str:
        return ", ".join(self.conditions)

    @property
    def still_better_than_rest(self) -> bool:
        """Whether its figure has moved towards that of the other events, and not beyond it."""
        if self.estimate is None or self.before is None:
            return False
        return (self.estimate - self.before) * (self.estimate - self.rest) < 0

    @property
    def change_in_words(self) -> str:
        return _SHIFTS.get(self.change or "", "")


@dataclass(frozen=True)
class Explanation:
    """The result of one search."""

    causes: tuple[Cause, ...]
    """The causes, the best first. Empty if no segment stands out."""
    figure: str
    """What the causes' figures are, as in `mean of harmful`."""
    percent: bool
    n: int
    """How many of the incident's events were searched."""
    since: float | None
    until: float | None
    """`since` and `until` are the times of the first and the last event that was searched."""
    baseline: str | None
    """What they were compared with: `BEFORE`, or the name of other events, such as a version or a group."""

    def sentence(self, cause: Cause) -> str:
        """One line that says where the rise is, and what changed there."""
        now, before, rest = (show_number(x, self.percent) for x in (cause.estimate, cause.before, cause.rest))
        then = "before" if self.baseline == BEFORE else f"for {one_line(self.baseline or '', 80)}"
        figures = f"{now} on {cause.n:,} events, against {rest} elsewhere"
        if cause.change == "worse" and self.baseline not in (BEFORE, OTHER_VERSIONS):
            # The baseline is another group, and either one may be the one that people would call worse.
            apart = f"the {one_line(self.figure, 200)} is {now} on {cause.n:,} events, and {before} {then}"
            return f"{cause.segment} is where the groups differ: {apart} ({cause.share:.0%} of the gap)"
        traffic = f"{cause.traffic:.0%} of events, against {cause.traffic_before or 0:.0%} {then}"
        what = {
            "worse": f"{figures} and {before} {then}",
            "more": f"{traffic}. It is at {now}, against {rest} elsewhere and {before} {then}",
            "fewer": traffic,
        }.get(cause.change or "", figures)
        share = f"{cause.share:.0%} of the {'change' if self.baseline else 'excess'}"
        if cause.change == "worse" and cause.still_better_than_rest:
            what = f"{now} on {cause.n:,} events, against {before} {then}, though the rest is at {rest}"
            return f"{cause.segment} is worse than {then}: {what} ({share})"
        return f"{cause.segment} is {cause.change_in_words or 'worse than the rest'}: {what} ({share})"

    @property
    def summary(self) -> str:
        """What was searched."""
        span = "" if self.since is None else f" from {show_time(self.since)} to {show_time(self.until or 0)}"
        usual = (
            "the events before" if self.baseline == BEFORE else one_line(self.baseline or "each other", 80)
        )
        searched = f"{self.n:,} event{'s' * (self.n != 1)}{span}, compared with {usual}"
        if self.causes:
            return f"Figures are the {self.figure}, on {searched}."
        return f"No segment stands out in {searched}: the excess is spread evenly, or the events are too few."

    def as_json(self) -> dict[str, object]:
        """The search as JSON, without its causes. `causes_as_json` gives those."""
        times = {"since": self.since, "until": self.until}
        return {
            **{name: None if time is None else show_time(time) for name, time in times.items()},
            **{name: getattr(self, name) for name in ("n", "baseline", "figure", "percent", "summary")},
        }

    def causes_as_json(self) -> list[dict[str, object]]:
        return [asdict(cause) | {"summary": self.sentence(cause)} for cause in self.causes]


def _show_condition(name: str, condition: Condition) -> str:
    if isinstance(condition, dict):
        low, high = (f"{condition[end]:.15g}" if end in condition else "" for end in ("at_least", "at_most"))
        if low and high:
            return f"{name}={low}" if low == high else f"{name}={low} to {high}"
        return f"{name}≥{low}" if low else f"{name}≤{high}"
    if isinstance(condition, bool):
        return f"{name}={str(condition).lower()}"
    return f"{name}={one_line(condition or '(unknown)', 80)}"


CAUSE = RecordFormat(
    "cause",
    Cause,
    {
        name: name
        for name in (
            "where",
            "n",
            "estimate",
            "before",
            "rest",
            "share",
            "change",
            "traffic",
            "traffic_before",
        )
    },
)
EXPLANATION = RecordFormat(
    "explanation",
    Explanation,
    {
        "causes": as_tuple("causes", CAUSE.encode, CAUSE.decode),
        **{name: name for name in ("figure", "percent", "n", "since", "until", "baseline")},
    },
)
