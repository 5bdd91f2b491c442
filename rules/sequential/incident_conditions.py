"""The conditions under which an incident opens, gets a clean proof, or closes."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Mask
from rules.model.proof_doubts import Doubt
from rules.sequential.batch_evaluation_points import BatchLooks
from rules.stats.numerics import logsumexp
from rules.stats.spans.early_ending_span_sums import PastSpanSums
from rules.stats.spans.evaluation_points import Looks, SeriesTicks

Test: TypeAlias = Callable[[int, Floats, Looks], Mask]
"""Takes a side, each look's limit and the looks, and returns which looks pass."""

BACKFILL_AGE = 300.0
"""Events that are this many seconds behind their series' newest are also tested without the newer ones.

An incident that they open may be over already, so only newer events can give it a clean proof.
"""
NEEDS_NEWER_EVENTS = 2
"""The value of `doubted` for such an incident."""
BACKFILL_MARGIN = 30.0
"""The log evidence that a span which ends in the past needs beyond the usual.

Such spans have no alpha of their own. With this margin, a union bound over a year of possible ends, and over
all levels of starts, comes to a few millionths of the budget.
"""


class IncidentConditions:
    """Each `Test` combines an e-value with the burst allowance, and with thinning under `unit`."""

    def __init__(self, batch: BatchLooks) -> None:
        self._batch, self._evidence = batch, batch.evidence
        self._state, self._units = batch.evidence.state, batch.evidence.units
        self._allowance = batch.evidence.allowance
        self.unusual: dict[int, list[SeriesTicks]] = {}
        """By side, the steps at which `opens` found a burst that is unusual but within the allowance."""

    def worth_testing(self, steps: SeriesTicks, side: int, limit: Floats, since: Floats, test: Test) -> Mask:
        """A cheap screen for `test`. It keeps every step that would pass, and drops most others."""
        if test == self.usual:
            return self._allowance.of_tested_events(side).bursty(steps)
        recovery = test == self.recovered
        # Under `unit` the thinned events rule out far more steps than all events do.
        of_all_events = recovery or test == self.lasts_across_units
        span_sums = self._batch.span_sums if of_all_events else self._batch.tested_sums(side)
        possible = self._evidence.worth_testing(span_sums, steps, side, limit, since, recovery)
        if test == self.clean and self._evidence.constraint.needs_history:
            possible &= ~self._allowance.cold(side, steps.tick)
        return possible

    def opens(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """As `proved`. It also records in `unusual` the proofs that only the burst allowance holds back.

        Of those, only the ones with an unusually large burst are recorded.
        """
        beyond, unusual = self._beyond_allowance(side, limit, looks)
        proved = self.proved_if_independent(side, limit, looks, beyond | unusual)
        self.unusual[side].append(looks.steps.where(proved & ~beyond))
        return proved & beyond

    def opens_in_backfill(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """As `proved`, with the margin for spans that end in the past."""
        return self.proved(side, limit, looks._replace(log_alpha=looks.log_alpha - BACKFILL_MARGIN))

    def proved(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved, and goes beyond the burst allowance."""
        beyond, _ = self._beyond_allowance(side, limit, looks)
        return self.proved_if_independent(side, limit, looks, beyond)

    def _beyond_allowance(self, side: int, limit: Floats, looks: Looks) -> tuple[Mask, Mask]:
        return self._allowance.of_tested_events(side).violates(self._batch.tested(looks, side), side, limit)

    def proved_if_independent(self, side: int, limit: Floats, looks: Looks, among: Mask) -> Mask:
        """The looks, of those in `among`, whose e-value proves a violation, with no allowance for bursts.

        Under `unit`, both the thinned events and all events must prove it.
        """
        passed = among.copy()
        for some in (self._batch.tested(looks, side), looks) if self._units else (looks,):
            if passed.any():
                passed[passed] = self._batch.log_evidence(side, limit[passed], some.where(passed)) >= 0
        return passed

    def lasts_across_units(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The second way to open an incident under `unit`, for harm that thinning hides.

        All events must prove the violation, and so must the cluster-robust test over a day or more. Such a
        proof is never clean.
        """
        assert self._units
        evidence, context = self._evidence, self._evidence.context
        passed = self._batch.log_evidence(side, limit, looks) >= 0
        passed &= self._allowance.of_all_events(side).violates(looks, side, limit)[0]
        test, first = next(iter(self._units.clusters.values())), evidence.firsts.at(*looks.steps)
        threshold = test.threshold(evidence.constraint.false_alarm, len(evidence.limit.sides))
        needed = threshold + np.log(context.slot_cost(looks.series))
        for look in np.flatnonzero(passed).tolist():
            series, tick = int(looks.series[look]), float(looks.tick[look])
            cutoff = self._state["floor"][series]
            starts = test.starts(tick - context.lag, first[look], cutoff, evidence.min_span)
            means = partial(self._units.cluster_means, tick, starts)
            passed[look] = len(starts) > 0 and evidence.across_units(series, side, means) >= needed[look]
        return passed

    def clean(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved, and no doubt applies."""
        passed = self.proved(side, limit, looks)
        if passed.any():
            passed[passed] = ~np.any(list(self.doubts(looks.where(passed), side).values()), axis=0)
        return passed

    def recovered(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks that prove a recovery, unless the events in its strongest span also prove a relapse."""
        weights = self._evidence.recovery_evidence(looks, side, limit)
        passed = logsumexp(weights) >= 0
        if not passed.any():
            return passed
        newer = looks.starts >= looks.start_of(weights.argmax(axis=1))[:, None]
        log_alpha = np.where(newer & passed[:, None], looks.log_alpha, -np.inf)
        since = looks._replace(span_sums=looks.span_sums.whole, log_alpha=log_alpha)
        passed &= self._batch.log_evidence(side, limit, since) < 0
        if not isinstance(looks.span_sums, PastSpanSums) and side in self._evidence.limit.sides:
            gate = self._allowance.of_all_events(side)
            passed[passed] = gate.recovers(looks.where(passed), side, limit[passed])
        return passed

    def usual(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which an incident from the cold start turns out to be an ordinary burst."""
        gates = (self._allowance.of_tested_events(side), self._allowance.of_all_events(side))
        usual = gates[0].explains(self._batch.tested(looks, side), side, limit)
        return usual & gates[1].explains(looks, side, limit) if self._units else usual

    def opened_cold(self, steps: SeriesTicks, side: int) -> Mask:
        """The steps whose series' incident opened before its usual bursts had been learnt."""
        accumulators = self._allowance.of_tested_events(side).history.accumulators_opened_cold()
        return np.isin(steps.series, self._evidence.owners(accumulators))

    def doubts(self, looks: Looks, side: int) -> dict[Doubt, Mask]:
        """For each reason to doubt a proof, the looks that it applies to."""
        limit = self._batch.limit_end(side)[looks.series]
        doubts = self._doubts_of_values(looks, side, limit)
        if self._evidence.constraint.needs_history:
            doubts[Doubt.COLD_START] = self._allowance.cold(side, looks.tick)
        if not self._units:
            return doubts
        # `lasting` marks the proofs that only `lasts_across_units` gives.
        tested, lasting = self._batch.tested(looks, side), ~self.proved(side, limit, looks)
        for doubt, applies in self._doubts_of_values(tested, side, limit).items():
            doubts[doubt] |= applies & ~lasting
        if side in self._units.thinned:  # test again without the events that have no unit
            named = self._units.span_sums(side, anonymous=False)
            tested = looks._replace(span_sums=looks.span_sums.over(named))
        unnamed = self._batch.log_evidence(side, limit, tested) < 0
        # A proof may survive each doubt alone and still fail under both, so they are also applied together.
        for doubt, applies in self._doubts_of_values(tested, side, limit).items():
            doubts[doubt] |= applies & ~lasting & ~unnamed
        return doubts | {Doubt.FEW_UNITS: lasting, Doubt.MISSING_UNITS: unnamed & ~lasting}

    def _doubts_of_values(self, looks: Looks, side: int, limit: Floats) -> dict[Doubt, Mask]:
        out_of_range = self._evidence.clean_evidence(looks, side, limit, missing=False) < 0
        missing = self._evidence.clean_evidence(looks, side, limit, missing=True) < 0
        return {Doubt.OUT_OF_RANGE: out_of_range, Doubt.MISSING_VALUES: missing & ~out_of_range}
