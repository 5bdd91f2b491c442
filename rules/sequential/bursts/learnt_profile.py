"""An accumulator's burst profile, and the allowance that follows from it. `learn_from_days` makes profiles.

Two things make a sum vary more than it would among independent events. *Clumps* are groups of related events,
such as conversations. *Swings* are changes in the underlying rate, such as a daily cycle. A *surge* is the
ratio of the present traffic to the usual traffic. Bursts and allowances are sums of scaled values, which for
a rate are numbers of events.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.sequential.bursts.daily_summaries import BLOCK, WIDTHS, event_size

DAYS = 28
"""How many of an accumulator's newest healthy days are learnt from."""
TRAFFIC_SCALE = 2
TRAFFIC_PERIOD = WIDTHS[TRAFFIC_SCALE] * BLOCK
"""The shortest period over which traffic is measured, in seconds, when it is compared with the usual."""

_USUAL_PEAK = 1.25  # times the usual traffic; the bursts that were learnt already include such peaks
RUNS = (1, 2, 3)  # the lengths in days of the bursts that are measured from daily totals
# These set `Profile.least_proofs`. They were chosen on simulated conversations and on real flights.
_PROOFS_PER_DISPERSION, _PROOFS_PER_CLUMPING, _MOST_PROOFS = 3, 26, 10
_ENOUGH_UNUSUAL_EVENTS = 3000  # a past with this many has shown how large its bursts can be
_PROOF = 14.5  # about the log e-value that a proof needs under the default budget


class Tolerance(NamedTuple):
    """The multipliers that turn a profile into an allowance. Each field describes what it multiplies."""

    typical: float
    """The burst of the median day. One that comes every day, such as a daily peak, is predictable."""
    worst: float
    """How far the worst burst exceeded the typical one.

    A violation multiplies this the most, because a month can hold a far larger rare burst than a week shows.
    """
    largest: float
    """As `worst`, but without capping the worst day as an outlier."""
    chance: float
    """The excess that a proof needs among independent events."""
    least: float
    """The excess at which the evidence is `Profile.least_proofs` times that of a proof."""
    daily: float
    """The standard deviation of a day's mean, beyond chance. It counts from the usual mean, not the limit."""
    run: float
    """The largest excess over the limit of a few days in a row, such as a weekend."""


VIOLATION = Tolerance(typical=2, worst=8, largest=0, chance=1, least=1, daily=4, run=2)
NOTICE = Tolerance(typical=2, worst=0, largest=2, chance=1.2, least=0, daily=2, run=2)
"""The threshold for reporting a burst as unusual: twice the largest burst that was learnt.

Random variation alone reaches about 0.6 of the excess that a proof needs, and that is also doubled.
"""
RECOVERY = Tolerance(typical=1.5, worst=1.5, largest=0, chance=0, least=0, daily=0, run=0)
"""A recovery must go beyond the usual lulls, or every night would end an incident."""


class Profile(NamedTuple):
    """What has been learnt about bursts. The first axis of each array is the accumulator.

    `sizes` and `dispersion` add an axis for the time scale. The bursts add the axes (direction, time scale),
    and the runs add (direction, run length). Direction 0 is up and 1 is down.
    """

    days: Floats
    events: Floats
    bursty: Mask
    """Whether it varies more than independent events would. If not, it has no allowance."""
    mean: Floats
    variance: Floats
    """The variance of one event."""
    sizes: Floats
    """The usual number of events at each time scale, and then in a day."""
    dispersion: Floats
    """The design effect at each of `sizes`: a sum's variance divided by its variance under independence."""
    day_dispersion: Floats
    """A day's design effect again, but including the rare days, such as weekends, that `dispersion` caps."""
    daily_change: Floats
    """The standard deviation of a day's mean, from the mean absolute change, which resists rare outliers."""
    typical: Floats
    worst: Floats
    largest: Floats
    """These three are the bursts of the median day, the capped worst day and the worst day, in events."""
    run_rises: Floats
    """For each length in `RUNS`, the largest total deviation from the mean of so many days in a row."""
    run_sizes: Floats
    """The number of events in each of those runs."""

    def take(self, index: Ints) -> "Profile":
        return Profile._make(column[index] for column in self)

    @property
    def unusual_events(self) -> Floats:
        """The effective sample size for learning bursts: for a rate, about the count of its rarer outcome."""
        size = np.maximum(event_size(self.mean, self.variance), 1e-12)
        count: Floats = self.events * self.variance / size**2
        return count

    @property
    def clumping(self) -> Floats:
        return _clumping(self.dispersion)

    @property
    def least_proofs(self) -> Floats:
        """The minimum log e-value of a violation, as a multiple of what an ordinary proof needs.

        This minimum covers two cases in which past bursts understate the next one. In the first, days differ
        and there have been few bad events, as with flights and the weather. In the second, events come in
        clumps, such as conversations, of which a few are very long.
        """
        unseen = _ENOUGH_UNUSUAL_EVENTS / np.maximum(self.unusual_events, 1)
        for_days = np.minimum(_PROOFS_PER_DISPERSION * (self.day_dispersion - 1), unseen)
        for_clumps = _PROOFS_PER_CLUMPING * self.clumping
        proofs: Floats = np.clip(np.maximum(for_days, for_clumps), 1, _MOST_PROOFS)
        return proofs

    def dispersion_of(self, n: Floats) -> Floats:
        """The design effect for a sum of `n` events, interpolated between the time scales."""
        return _interpolate(n, self.sizes, self.dispersion, 1 + self.clumping)

    def allowance(
        self,
        n: Floats,
        traffic: Floats,
        direction: int,
        tolerance: Tolerance,
        slack: Floats,
        accumulators: int,
    ) -> Floats:
        """The largest excess over the limit, in events, that is tolerated in a span of `n` events.

        `traffic` is in events a second, and `direction` is +1 for a rise or -1 for a fall. `slack` is how far
        the usual mean lies inside the limit. `accumulators` is 1, or 2 where two means are compared. Their
        random errors add in quadrature, so each one's part is divided by the square root of that number.
        """
        surge = np.maximum(traffic * TRAFFIC_PERIOD / self.sizes[..., TRAFFIC_SCALE] / _USUAL_PEAK, 1)
        surge = np.where(self.days > 0, surge, 1)
        within_a_day = self._within_a_day(n, surge, direction, tolerance)
        at_the_limit = self._variance_at(self.mean + direction * slack)
        size = event_size(self.mean, self.variance)
        chance = tolerance.chance * proof_excess(n, at_the_limit, size) / np.sqrt(accumulators)
        up_to_a_day = np.minimum(n, self.sizes[..., -1] * surge)
        least_excess = proof_excess(up_to_a_day, at_the_limit, size, self.least_proofs)
        least = tolerance.least * least_excess / np.sqrt(accumulators)

        # Allow for variation between days. A bad day shifts all of its events together, so the spread grows
        # in proportion to `n` up to one day. Beyond that it grows as the square root, since days are taken to
        # be independent.
        swings = np.maximum(self.day_dispersion - 1 - self.clumping, 0)
        overdispersion = self.day_dispersion - 1 + swings * (surge - 1)
        spread = np.sqrt(n * self.variance * overdispersion * up_to_a_day / (self.sizes[..., -1] * surge))
        # The spread is estimated from few days, so widen the normal quantile towards Student's t, by the
        # first term of its expansion.
        deviations = tolerance.daily * (1 + (tolerance.daily**2 + 1) / (4 * np.maximum(self.days, 1)))
        between_days = deviations * spread / np.sqrt(accumulators) - slack * n
        over_days = tolerance.run * surge * self._over_days(n / surge, direction, slack)
        bursts = np.maximum(within_a_day, np.maximum(between_days, over_days))
        allowance: Floats = np.maximum(bursts + chance, least)
        return allowance

    def _within_a_day(self, n: Floats, surge: Floats, direction: int, tolerance: Tolerance) -> Floats:
        """The allowance for bursts shorter than a day, at `surge` times the usual traffic.

        It is interpolated between the time scales. As `n` falls to 0, only the part that is due to clumps
        remains, because a clump is just as large in a small slice that borrows this profile.
        """
        typical, worst, largest = (
            bursts[..., int(direction < 0), :] for bursts in (self.typical, self.worst, self.largest)
        )
        by_scale = tolerance.typical * typical
        by_scale += tolerance.worst * (worst - typical) + tolerance.largest * (largest - typical)
        clumps = share_of_clumps(self.dispersion[..., :-1])
        grown = np.maximum.accumulate(by_scale * burst_growth(clumps, surge[..., None]), axis=-1)
        at_zero = by_scale[..., 0] * np.sqrt(clumps[..., 0])
        return _interpolate(n / surge, self.sizes[..., :-1], grown, at_zero)

    def _over_days(self, n: Floats, direction: int, slack: Floats) -> Floats:
        """The largest excess over the limit of any run of healthy days, in events.

        The excess of a run with more than `n` events is scaled down in proportion.
        """
        rises, sizes = (runs[..., int(direction < 0), :] for runs in (self.run_rises, self.run_sizes))
        excess = np.maximum(rises - slack[..., None] * sizes, 0)
        share = np.minimum(n[..., None] / np.maximum(sizes, 1e-9), 1)
        most: Floats = (excess * share).max(axis=-1)
        return most

    def _variance_at(self, limit: Floats) -> Floats:
        """The variance of one event if the mean moved to `limit`, but no less than the learnt variance."""
        growth = limit * (1 - limit) / np.maximum(self.mean * (1 - self.mean), 1e-12)
        return self.variance * np.maximum(growth, 1)


def proof_excess(n: Floats, variance: Floats, size: Floats, proofs: Floats | float = 1) -> Floats:
    """The approximate excess over the limit at which `n` independent events prove a violation.

    It follows from Bernstein's inequality. `variance` is that of one event, and `size` is the `event_size`.
    `proofs` multiplies the log e-value that is required.
    """
    log_e_value = _PROOF * proofs
    excess: Floats = np.sqrt(2 * log_e_value * n * variance) + log_e_value * size / 3
    return excess


def _clumping(dispersion: Floats) -> Floats:
    """The part of the dispersion above 1 that comes from clumps, and not from swings of the rate.

    Clumps add the same amount c at 5 and at 20 minutes. Swings add in proportion to the number of events: s
    at 5 minutes and 4s at 20. This solves those two equations for c.
    """
    five, twenty = dispersion[..., 0] - 1, dispersion[..., 1] - 1
    clumping: Floats = np.clip((4 * five - twenty) / 3, 0, five)
    return clumping


def share_of_clumps(dispersion: Floats) -> Floats:
    """At each time scale, the part of the dispersion above 1 that `_clumping` explains."""
    share: Floats = np.minimum(_clumping(dispersion)[..., None] / np.maximum(dispersion - 1, 1e-12), 1)
    return share


def burst_growth(clump_share: Floats, surge: Floats) -> Floats:
    """The factor by which a burst grows at `surge` times the traffic.

    Bursts from swings grow in proportion to the traffic, and bursts from clumps with its square root.
    """
    growth: Floats = np.sqrt(clump_share * surge + (1 - clump_share) * surge**2)
    return growth


def _interpolate(n: Floats, sizes: Floats, values: Floats, at_zero: Floats) -> Floats:
    """Interpolate linearly at `n` between (0, `at_zero`) and the points (`sizes`, `values`).

    The points lie along the last axis, in ascending order of size. The result is constant beyond the last.
    """
    result: Floats = at_zero + (values[..., 0] - at_zero) * np.minimum(n / sizes[..., 0], 1)
    for scale in range(sizes.shape[-1] - 1):
        low, high = sizes[..., scale], sizes[..., scale + 1]
        reached = np.clip((n - low) / np.maximum(high - low, 1e-9), 0, 1)
        result += (values[..., scale + 1] - values[..., scale]) * reached
    return result
