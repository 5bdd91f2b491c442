"""The contract between a kind and the engine.

The engine filters events, gives each slice a number and keeps incidents, staleness and examples. A kind's
`Evidence` does the rest, for all series of one constraint at once.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import ID, Floats, Frame, Ints, Mask
from rules.model.blind_spot_causes import Obstacle
from rules.model.proof_doubts import CLEAN, Doubts
from rules.model.status_details import Details
from rules.model.version_order import Releases
from rules.spec.expressions import Expression
from rules.spec.source_schema import Schema
from rules.state import Composite


class Maturity(Protocol):
    """Says how old an event must be before its label counts in a proof. `LabelDelays` implements it."""

    revisit: bool
    """Whether every series must be judged now, since its older labels may have come to count."""

    def wait(self, tick: Floats) -> Floats: ...
    def withhold(self) -> None: ...


@dataclass(frozen=True)
class Context:
    """The source's settings and the engine's services that evidence may use."""

    schema: Schema
    window: float
    every: float
    """Seconds between ticks."""
    timed: bool
    """False when a replay's input has no time. All times and ticks are then 0, and it is judged once."""
    lag: float
    """How far the evidence's clock runs behind the ticks: `within`, under `sampling: outcome`."""
    slot_cost: Callable[[Ints], Floats]
    """Gives the number by which the false-alarm budget is divided to get each series' share."""
    stale_after: float = math.inf
    """How long a series may be quiet before its last reading is stale."""
    maturity: Maturity | None = None
    """Only for labels under `sampling: random` or `weighted`."""
    longest: float = 0.0
    """How far back a series with little traffic may look, if that is further than the window."""
    slice_of: Callable[[int], dict[str, str]] = lambda series: {}
    """The values of a series' slice, by field."""
    releases: Releases = field(default_factory=Releases)
    """The order of the source's versions. It is kept only if a constraint `uses_releases`."""
    just_edited: Callable[[], bool] = lambda: False
    """Whether the settings were edited since the last `judge`, so that quiet series must be judged too."""
    simulated: bool = False
    """True for a plan, which judges once and needs only the tick of each series' first incident."""

    @property
    def correctable(self) -> float:
        """How long an event or label may yet be taken back."""
        schema = self.schema
        repeats = schema.remember_ids if schema.on_repeat != "ignore" else 0.0
        return max(schema.truth.within + self.lag if schema.truth else 0.0, repeats)

    def shown(self, time: float | None) -> float | None:
        """A time for display, or None if the input had no times."""
        return time if self.timed else None


@dataclass(frozen=True)
class Rows:
    """Events that passed `where`, in the order in which they became known."""

    frame: Frame
    series: Ints
    """Small numbers from 0; -1 for the rows that `Evidence.shared` claimed."""
    time: Floats
    tick: Floats
    """The tick at which each row is first judged."""
    sign: Floats
    """+1, or -1 for a row that takes an earlier one back."""
    unsure: Mask
    """The rows for which `where` could not be evaluated or a needed label is unusable. They are unusable."""
    beyond: Mask
    """Where a field that the constraint reads lies outside its declared range."""
    version: str | None = None
    """The source's version field, whose values keep their spelling."""
    optional: frozenset[str] = frozenset()
    """Text fields that healthy events also lack. They are named last as the cause of an unusable row."""

    def subset(self, chosen: Mask | slice) -> "Rows":
        if not isinstance(chosen, slice) and chosen.all():
            return self
        columns: dict[str, Any] = {
            name: column[chosen] for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        frame = self.frame[chosen] if isinstance(chosen, slice) else self.frame.filter(chosen)
        return replace(self, frame=frame, **columns)

    def event_keys(self) -> NDArray[np.uint64]:
        """What a correction has in common with the row that it corrects: its id, or else its time."""
        has_id = ID in self.frame.column_names
        keys = self.frame[ID].to_numpy() if has_id else np.ascontiguousarray(self.time)
        return np.asarray(keys).view(np.uint64)

    def values(self, expression: Expression) -> Floats:
        """The expression for each row, NaN where the row is unusable."""
        values = expression.evaluate(self.frame, self.version)
        return np.where(self.unsure, np.nan, values) if self.unsure.any() else values


class GroupPairs(NamedTuple):
    """A limit on pairs of groups: on the top group's mean, less `slope` times the bottom group's."""

    owners: Callable[[Ints], Ints]
    """Maps group accumulators to their series; -1 for a control group, which several series share."""
    members: Callable[[Ints], Ints]
    """Each series' accumulators by slot; -1 for an empty slot."""
    slots: int
    """The number of leading slots whose groups are paired."""
    tops: tuple[int, ...]
    """Which of two slots may be the top: 0 for the earlier, 1 for the later."""
    slope: float


class Excess(NamedTuple):
    """One limited side of a constraint, stated as a limit on the mean of a value in [0, 1].

    For a rate that value is the outcome. For a q-quantile of at most L it is `value > L`, limited to 1 - q.
    """

    side: int
    """+1 if the mean may be at most `limit`, -1 if it must be at least that."""
    limit: float
    """On the same scale of [0, 1]."""
    x: Floats
    """For each row, the mean of its events' values; NaN where it has none. It is clipped to [0, 1]."""
    n: Floats | None = None
    """How many events each row stands for, without its sign; None for one each. A label that was drawn with
    unequal chances gives its weight, at most 1."""
    at: tuple[Ints, Floats] | None = None
    """Each entry's series and tick, where the entries are not the rows themselves, as with counters. `n` is
    then given, with its sign."""
    pairs: GroupPairs | None = None
    """If given, `limit` is an upper limit on each pair, and `at` holds accumulators in place of series."""


class Folded(NamedTuple):
    """How a kind classified each row."""

    usable: Mask
    """The rows that keep their series from going stale."""
    offending: Mask
    """The rows that a page may name as examples."""
    excess: tuple[Excess, ...] = ()
    """Feeds the online multiplier: one for each limited side. A kind that leaves it empty has none."""


@dataclass(frozen=True)
class Proof:
    """The span of events that proved a violation, in the constraint's own unit."""

    since: float | None
    n: int
    estimate: float
    lower: float | None
    upper: float | None
    """None where there is no bound, as above a p99 that was proved from few events."""


@dataclass(frozen=True)
class Change:
    """A series entering or leaving violation, or getting a newer proof while in it.

    A newer proof is `worse`: either the figure is proved worse, or a proof that had doubts is now clean.
    """

    series: int
    event: Literal["opened", "worse", "closed"]
    at: float
    """The tick."""
    estimate: float | None = None
    proof: Proof | None = None
    step: float | None = None
    doubts: Doubts = CLEAN
    """Why the proof is not clean. With any, a kill waits for approval."""
    details: Details = field(default_factory=Details)
    why: str = "recovered"
    """Why it closed."""


@dataclass(frozen=True)
class Reading:
    """A series' figures over its window, in the constraint's own unit. Every figure is finite or None."""

    n: int
    holds: bool
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    since: float | None = None
    excess: float | None = None
    """How far beyond the limit it is, if that is not the estimate's distance from the limit."""
    details: Details = field(default_factory=Details)
    obstacle: Obstacle | None = None
    """What keeps its groups from being compared, if anything does."""


EarlyCause: TypeAlias = Literal["drift", "burst"]
"""An online multiplier has left its usual level, or a burst is twice as large as any in the healthy past."""


class Climb(NamedTuple):
    """A series' online multiplier leaving its usual level at a tick."""

    series: int
    side: int
    at: float
    began: float
    """The tick at which the multiplier was last 0."""


class Excursion(NamedTuple):
    """Recent events that lie unusually far beyond the limit, though they prove no violation."""

    cause: EarlyCause
    series: int
    side: int
    at: float
    n: int
    figure: str
    """Over those `n` events, as people read it."""


class Tolerated(NamedTuple):
    """A span that would prove a violation among independent events, and is within the burst allowance."""

    n: int
    excess: float
    allowance: float
    """Both `excess` and `allowance` are numbers of events beyond those that the limit allows."""


class Evidence(Composite):
    """Everything that one constraint has seen.

    A kind lists its state in `components`. That is saved after `judge`, and the limit may have been edited by
    the time that it is loaded.
    """

    grouped_by: tuple[str, ...] = ()
    """The fields that name the groups within a series, if it has any."""

    names_offenders: ClassVar[bool] = True
    """Whether `fold` tells which rows offend. A kind that compares rows with each other cannot."""

    bounds_own_memory: ClassVar[bool] = False
    """Whether `judge` limits its memory by splitting a long history itself, so callers need not split it."""

    cumulative: ClassVar[bool] = False
    """Whether its figure is a sum, so that any offending row adds to a violation."""

    @property
    def looks_back(self) -> float:
        """How many seconds before a change its rows may lie. Used for changes that have no `Proof`."""
        return math.inf

    def take_reference(self, rows: Rows) -> None:
        """Summarise the source's reference, if the constraint `uses_reference`, and save that summary.

        The rows passed `where`, are in the order of time, and have no series. This is called before the first
        `fold`, and again with all rows whenever a reference that is a period gets more.
        """

    def fields_without_reference(self) -> list[str]:
        """The fields that go unjudged, while others are judged, since the reference has no values of them."""
        return []

    def share_reference(self, other: Self) -> None:
        """Use the reference that other evidence of this constraint has learnt, if the kind has one."""

    def withdraw(self, series: int) -> None:
        """This series' incident was closed because of an edit. Keep the evidence that can open another."""
        self.forget(np.array([series]))

    def groups_seen(self) -> Floats:
        """When each group's last row became known, to within a tick."""
        return np.empty(0)

    def outdated(self, rows: Rows) -> Mask | None:
        """The rows that lie so far behind their series' newest that they are never judged, if any can."""
        return None

    def pools_groups(self) -> bool:
        """Whether some series has more groups than it can tell apart."""
        return False

    def forget_groups(self, quiet: Mask) -> None:
        """Forget the `quiet` groups, in the order of `groups_seen`, unless they are still needed."""

    def shared(self, frame: Frame) -> Mask | None:
        """The rows that form no series of their own, such as those of a control group."""
        return None

    def measure_climbs(self, climbs: list[Climb]) -> None:
        """Ask the next `judge`, which covers these climbs' ticks, to report their figures in `excursions`."""

    def excursions(self) -> list[Excursion]:
        """What the last `judge` found: climbs in series that are not bursty, and unusual bursts."""
        return []

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        """For each series, the burst that would be a violation without the burst allowance, or None."""
        return [None] * len(series)

    def bursty(self, series: Ints, now: float) -> Mask:
        """Which of these series have a burst allowance."""
        return np.zeros(len(series), bool)

    @abstractmethod
    def fold(self, rows: Rows) -> Folded:
        """Take rows in. The result must not depend on how they were cut into calls."""

    @abstractmethod
    def judge(self, now: float) -> list[Change]:
        """Judge all that was folded, at each tick that it covers, and then the passing of time up to `now`.

        A row whose tick is after `now` is judged at `now`. For each series the changes come in order, and
        `opened` and `closed` alternate. With nothing new, this must cost next to nothing.
        """

    @abstractmethod
    def read(self, series: Ints, now: float) -> list[Reading]:
        """The figures of these series. Called after `judge`, and changes nothing."""

    @abstractmethod
    def rearm(self, series: int, now: float) -> None:
        """A person resolved this series' incident. What is already known must not open another."""

    @abstractmethod
    def forget(self, series: Ints) -> None:
        """These series are gone, and their numbers may be used again."""

    def hand_over(self, series: Ints, since: Floats) -> None:
        """Called after `forget`. The next slices to get these numbers may use only times from `since` on."""
        for one, time in zip(series.tolist(), since.tolist(), strict=True):
            self.rearm(one, time)
