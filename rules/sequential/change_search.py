"""The search of one `judge` for the ticks at which incidents open, worsen and close."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY
from rules.core.sorted_runs import log_sum, run_ends, run_starts
from rules.model.doubts import Doubt
from rules.model.evidence import Change, Climb, EarlyCause, Excursion, Proof
from rules.sequential.bursts.summaries import day_of
from rules.sequential.units.cluster_test import ClusterMeans
from rules.stats.alpha_allocation import Spans
from rules.stats.evaluation_points import AT_ONCE, Looks, SeriesTicks, first_hits
from rules.stats.lookback import oldest_tested
from rules.stats.matured_spans import Matured
from rules.stats.span_sums import PastSpanSums, SpanSums
from rules.stats.time_buckets import Cells

if TYPE_CHECKING:
    from rules.sequential.base import SequentialTest

USUAL_BURST = "it is within the bursts that this series has since shown to be usual"

Test: TypeAlias = Callable[[int, Floats, Looks], Mask]
"""Given a side and each look's limit, the looks that pass."""


class _Hits(NamedTuple):
    """Each series' first step that passed one test, and what to make of those that came first of all."""

    steps: SeriesTicks
    apply: Callable[[SeriesTicks], list[Change]]


class ChangeSearch:
    """New cells may cover many ticks. Each round finds every series' next change, and applies it."""

    def __init__(self, evidence: "SequentialTest", new: Cells) -> None:
        self._evidence, self._state = evidence, evidence.state
        self._units, self._allowance = evidence.units, evidence.allowance
        steps = evidence.steps(new)
        steps = steps.where(np.lexsort((steps.tick, steps.series)))
        self._steps = steps.where(run_starts(*steps))
        lines = evidence.lines(self._steps.series[run_starts(self._steps.series)])
        self._span_sums = SpanSums(evidence.time_buckets.kept(lines), new, evidence.time_buckets)
        if self._units:
            self._units.prepare(self._steps, lines)
        self._unusual: dict[int, list[SeriesTicks]] = {}
        self._bursts: list[Excursion] = []

    def changes(self) -> list[Change]:
        steps, changes = self._steps, []
        while len(steps.series):
            found, done = self._next_changes(steps)
            changes += found
            steps = steps.where(steps.tick > done[steps.series])
        self._note_tolerated(self._steps.where(run_ends(run_starts(self._steps.series))))
        return changes

    def excursions(self, climbs: list[Climb]) -> list[Excursion]:
        """The unusual bursts that `changes` came across, and the climbs of the series that are not bursty.

        A bursty series' multiplier climbs at every ordinary burst, so that is no news.
        """
        found = list(self._bursts)
        for side in {climb.side for climb in climbs}:
            series, _, at, began = map(np.array, zip(*(c for c in climbs if c.side == side), strict=True))
            steady = ~self._allowance.bursty(steps := SeriesTicks(series, at))
            steps, began = steps.where(steady), np.maximum(began[steady], 0)
            newest = self._evidence.newest(self._span_sums, steps)
            # The buckets of a daemon have merged by then, so a replay's span starts at the same edge.
            start = self._evidence.spans.merged(np.clip(began - (steps.tick - newest), 0, newest), newest)
            found += self._measured("drift", steps, side, start)
        return found

    def _measured(
        self, cause: EarlyCause, steps: SeriesTicks, side: int, start: Floats
    ) -> Iterator[Excursion]:
        evidence = self._evidence
        for some, lines in evidence.compared(steps.series, side, False) if len(start) else ():
            counts = evidence.moments(self._line_sums(steps, start, some, lines), side)[..., :2]
            n, hits = np.moveaxis(counts + evidence.timeless_counts(lines), -1, 0)
            means = np.where(n > 0, hits / np.maximum(n, 1e-9), np.nan)
            for index, step in enumerate(some.tolist()):
                if (n[index] > 0).sum() >= min(lines.shape[1], 2):
                    series, at = int(steps.series[step]), float(steps.tick[step])
                    events, figure = (
                        round(counts[index, :, 0].sum()),
                        evidence.show_figure(means[index], side),
                    )
                    yield Excursion(cause, series, side, at, events, figure)

    def _line_sums(self, steps: SeriesTicks, start: Floats, some: Ints, lines: Ints) -> Floats:
        """For some of the steps, each of their lines' sums from the step's `start` on."""
        ticks, starts = (column[some].repeat(lines.shape[1]) for column in (steps.tick, start))
        return self._span_sums.sums(lines.ravel(), ticks, starts[:, None]).reshape(*lines.shape, -1)

    def _next_changes(self, steps: SeriesTicks) -> tuple[list[Change], Floats]:
        """Each series' first change, and for each series the tick up to which it has now been judged."""
        first = np.full(len(self._state), np.inf)
        self._unusual = {side: [] for side in self._evidence.limit.sides}
        found = list(self._searches(steps, first))
        # An incident alters what its siblings learn from the next day on, so they are searched again then.
        horizon = np.inf
        learning = self._evidence.constraint.bursts == "tolerate"
        if learning and first.min() < np.inf and steps.series[0] != steps.series[-1]:
            horizon = float(day_of(first.min()) + 1) * DAY
        done = np.minimum(first, horizon)
        self._notice(first, horizon)
        changes = []
        for hits, apply in found:
            won = np.flatnonzero(hits.tick == done[hits.series])
            for start in range(0, len(won), AT_ONCE):
                changes += apply(hits.where(won[start : start + AT_ONCE]))
        return changes, done

    def _searches(self, steps: SeriesTicks, first: Floats) -> Iterator[_Hits]:
        """Run each test on the steps that it concerns. `first` follows each series' earliest hit so far."""
        evidence, state, sides = self._evidence, self._state, self._evidence.limit.sides
        side_of, floor = state["side"][steps.series], self._floor()
        since_open, since_told = (state[name] + evidence.spans.finest for name in ("opened", "told"))
        closings: dict[Test, Callable[[Looks, int, Floats], list[Change]]]
        closings = {self._recovered: self._close, self._usual: self._dismiss}

        def search(
            mine: Mask, side: int, limit: Floats, since: Floats, test: Test, past: bool = False
        ) -> Iterator[_Hits]:
            some = steps.where(mine & (steps.tick < first[steps.series]))
            if not len(some.series):
                return
            maturity = evidence.context.maturity
            waiting = maturity.wait(some.tick) > 0 if maturity else np.zeros(len(some.tick), bool)
            possible = self._possible(some, side, limit, since, test)
            seen = PastSpanSums(self._span_sums, evidence.spans) if past else self._span_sums

            def hits_in(seen: SpanSums, chosen: Mask, test: Test = test) -> SeriesTicks:
                among = some.where(chosen & (some.tick < first[some.series]))
                return first_hits(
                    among, lambda at: test(side, limit[at.series], self._looks(seen, at, since))
                )

            def found(seen: SpanSums, chosen: Mask) -> _Hits:
                hits = hits_in(seen, chosen)
                first[hits.series] = hits.tick
                apply = closings.get(test, self._report)
                return _Hits(hits, lambda won: apply(self._looks(seen, won, since), side, limit))

            yield found(seen, possible & ~waiting)
            if maturity and waiting.any() and not past:
                yield found(self._matured, waiting)
                if test == self._opens and len(hits_in(seen, possible & waiting, self._proved).series):
                    maturity.withhold()

        for side in sides:
            yield from search(side_of == 0, side, self._end(side), floor, self._opens)
        if self._units:
            hourly = (side_of == 0) & self._units.hourly(steps)
            for side in sides:
                yield from search(hourly, side, self._end(side), floor, self._lasts_across_units)
        for side in (1, -1):
            if not (open_ := side_of == side).any():
                continue
            yield from search(open_, side, self._end(side), since_open, self._recovered)
            # History that came after newer events may itself show that the violation in it has ended.
            history = open_ & (steps.tick < state["opened"][steps.series])
            yield from search(
                history, side, self._end(side), state["opened_tick"], self._recovered, past=True
            )
            worst = side * np.maximum(side * state["estimate"], side * self._end(side))
            yield from search(open_, side, worst, since_told, self._proved)
            if side in sides:
                doubted = open_ & (state["doubted"][steps.series] > 0)
                yield from search(doubted, side, self._end(side), floor, self._clean)
                yield from search(
                    open_ & self._opened_cold(steps, side), side, self._end(side), floor, self._usual
                )

    @cached_property
    def _matured(self) -> SpanSums:
        """What is tested in place of all labels, while their delay may depend on what they say."""
        assert self._evidence.context.maturity
        return Matured(self._span_sums, self._evidence.spans, self._evidence.context.maturity.wait)

    def _possible(self, steps: SeriesTicks, side: int, limit: Floats, since: Floats, test: Test) -> Mask:
        """The steps that are worth testing, by a cheaper test that every one which passes also passes."""
        if test == self._usual:
            return self._allowance.of_tested_events(side).bursty(steps)
        recovery = test == self._recovered
        # Under `unit` the thinned events rule out far more steps than all events do.
        of_all_events = recovery or test == self._lasts_across_units
        span_sums = self._span_sums if of_all_events else self._tested_timeline(side)
        possible = self._evidence.possible(span_sums, steps, side, limit, since, recovery)
        if test == self._clean and self._evidence.constraint.needs_history:
            possible &= ~self._allowance.cold(side, steps.tick)
        return possible

    def _opens(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """As `_proved`. It also notes the bursts that are unusual, though within the allowance."""
        beyond, unusual = self._allowance.of_tested_events(side).violates(
            self._tested(looks, side), side, limit
        )
        proved = self._proved_if_independent(side, limit, looks, beyond | unusual)
        self._unusual[side].append(SeriesTicks(looks.series, looks.tick).where(proved & ~beyond))
        return proved & beyond

    def _proved(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved, and goes beyond the burst allowance."""
        beyond, _ = self._allowance.of_tested_events(side).violates(self._tested(looks, side), side, limit)
        return self._proved_if_independent(side, limit, looks, beyond)

    def _proved_if_independent(self, side: int, limit: Floats, looks: Looks, among: Mask) -> Mask:
        """The e-value of the tested events must pass. Under `unit`, so must that of all events."""
        passed = among.copy()
        for some in (self._tested(looks, side), looks) if self._units else (looks,):
            if passed.any():
                passed[passed] = self._log_e_value(side, limit[passed], some.where(passed)) >= 0
        return passed

    def _lasts_across_units(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The second route to an incident under `unit`, for harm that thinning hides. It is never clean.

        All events prove the violation, and so does the test of `clusters` over a day or more.
        """
        assert self._units
        evidence, context = self._evidence, self._evidence.context
        passed = self._log_e_value(side, limit, looks) >= 0
        passed &= self._allowance.of_all_events(side).violates(looks, side, limit)[0]
        clusters, first = self._units.clusters, evidence.firsts.at(looks.series, looks.tick)
        test = next(iter(clusters.values()))
        threshold = test.threshold(evidence.constraint.false_alarm, len(evidence.limit.sides))
        needed = threshold + np.log(context.slot_cost(looks.series))
        for look in np.flatnonzero(passed).tolist():
            series, tick = int(looks.series[look]), float(looks.tick[look])
            starts = test.starts(
                tick - context.lag, first[look], self._state["floor"][series], evidence.min_span
            )

            def means(lines: Ints, part: str, tick: float = tick, starts: Floats = starts) -> ClusterMeans:
                return clusters[part].means(lines, tick, starts)

            passed[look] = len(starts) > 0 and evidence.across_units(series, side, means) >= needed[look]
        return passed

    def _clean(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved, and no doubt applies."""
        passed = self._proved(side, limit, looks)
        if passed.any():
            passed[passed] = ~np.any(list(self._doubts(looks.where(passed), side).values()), axis=0)
        return passed

    def _recovered(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks that prove recovery. It is void if anything since its heaviest span proves a relapse."""
        weights = self._evidence.within(looks, side, limit)
        passed = log_sum(weights) >= 0
        if not passed.any():
            return passed
        newer = looks.starts >= _pick(looks.starts, weights.argmax(axis=1))[:, None]
        log_share = np.where(newer & passed[:, None], looks.log_share, -np.inf)
        since = looks._replace(span_sums=looks.span_sums.whole, log_share=log_share)
        passed &= self._log_e_value(side, limit, since) < 0
        if not isinstance(looks.span_sums, PastSpanSums) and side in self._evidence.limit.sides:
            passed[passed] = self._allowance.of_all_events(side).recovers(
                looks.where(passed), side, limit[passed]
            )
        return passed

    def _usual(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which an incident from the cold start has turned out to be an ordinary burst."""
        gates = (self._allowance.of_tested_events(side), self._allowance.of_all_events(side))
        usual = gates[0].explains(self._tested(looks, side), side, limit)
        return usual & gates[1].explains(looks, side, limit) if self._units else usual

    def _opened_cold(self, steps: SeriesTicks, side: int) -> Mask:
        lines = self._allowance.of_tested_events(side).history.lines_opened_cold()
        return np.isin(steps.series, self._evidence.owners(lines))

    def _doubts(self, looks: Looks, side: int) -> dict[Doubt, Mask]:
        """For each reason, the looks whose proof it applies to."""
        limit = self._end(side)[looks.series]
        doubts = self._doubts_of_values(looks, side, limit)
        if self._evidence.constraint.needs_history:
            doubts[Doubt.COLD_START] = self._allowance.cold(side, looks.tick)
        if not self._units:
            return doubts
        tested, lasting = self._tested(looks, side), ~self._proved(side, limit, looks)
        for doubt, applies in self._doubts_of_values(tested, side, limit).items():
            doubts[doubt] |= applies & ~lasting
        if side in self._units.thinned:
            tested = looks._replace(
                span_sums=looks.span_sums.over(self._units.span_sums(side, anonymous=False))
            )
        unnamed = self._log_e_value(side, limit, tested) < 0
        return doubts | {Doubt.FEW_UNITS: lasting, Doubt.MISSING_UNITS: unnamed & ~lasting}

    def _doubts_of_values(self, looks: Looks, side: int, limit: Floats) -> dict[Doubt, Mask]:
        out_of_range = self._evidence.cautious(looks, side, limit, missing=False) < 0
        missing = self._evidence.cautious(looks, side, limit, missing=True) < 0
        return {Doubt.OUT_OF_RANGE: out_of_range, Doubt.MISSING_VALUES: missing & ~out_of_range}

    def _report(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        """Open incidents, or tell that open ones are worse or now have a clean proof."""
        evidence, state, series = self._evidence, self._state, looks.series
        heaviest = evidence.against(looks, side, limit[series]).argmax(axis=1)
        findings = evidence.prove(looks, side, limit[series], heaviest)
        start = _pick(looks.starts, heaviest)
        since = evidence.since(series, np.maximum(start, state["floor"][series]), looks.tick).tolist()
        steps = SeriesTicks(series, looks.tick)
        dispersion = self._allowance.dispersion(steps, partial(self._line_sums, steps, start)).tolist()
        opening = state["side"][series] == 0
        newest = evidence.newest(looks.span_sums, steps)
        # One clean proof is enough, so a later one cannot bring doubts back.
        unsettled = opening | (state["doubted"][series] > 0)
        reasons = {doubt: applies & unsettled for doubt, applies in self._doubts(looks, side).items()}
        doubts = [frozenset(d for d in reasons if reasons[d][look]) for look in range(len(series))]
        state["doubted"][series] = list(map(bool, doubts))
        state["side"][series] = side
        state["opened"][series[opening]] = newest[opening]
        state["opened_tick"][series[opening]] = looks.tick[opening]
        state["told"][series] = newest
        state["estimate"][series] = [f.proof.estimate if f.level is None else f.level for f in findings]
        self._note_opened(steps.where(opening), np.array(since)[opening])
        changes = []
        for look, (proof, details, _) in enumerate(findings):
            proof = replace(self._widened(proof, side, dispersion[look]), since=since[look])
            event: Literal["opened", "worse"] = "opened" if opening[look] else "worse"
            at = float(looks.tick[look])
            changes.append(
                Change(int(series[look]), event, at, proof.estimate, proof, None, doubts[look], details)
            )
        return changes

    def _widened(self, proof: Proof, side: int, dispersion: float) -> Proof:
        """A proof's bounds grow with the root of the dispersion, but not back across the limit."""
        if dispersion == 1:
            return proof
        lowest, highest = self._evidence.extent
        if (end := self._evidence.constraint.limit.sides.get(side)) is not None:
            lowest, highest = (end, highest) if side > 0 else (lowest, end)

        def moved(bound: float) -> float:
            wider = proof.estimate + (bound - proof.estimate) * dispersion**0.5
            return min(max(wider, min(lowest, bound)), max(highest, bound))

        lower, upper = (None if bound is None else moved(bound) for bound in (proof.lower, proof.upper))
        return replace(proof, lower=lower, upper=upper)

    def _close(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        # Older spans go, so that neither old evidence nor its late labels can open it again.
        heaviest = self._evidence.within(looks, side, limit[looks.series]).argmax(axis=1)
        self._state["floor"][looks.series] = _pick(looks.starts, heaviest)
        return self._closed(looks, "recovered")

    def _dismiss(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        """Close an incident that was a usual burst. Its evidence stays, since it is a part of the usual."""
        return self._closed(looks, USUAL_BURST)

    def _closed(self, looks: Looks, why: str) -> list[Change]:
        self._state["side"][looks.series] = 0
        for day in np.unique(days := day_of(looks.tick)).tolist():
            self._allowance.close_incidents(self._evidence.own_lines(looks.series[days == day]), day)
        closings = zip(looks.series.tolist(), looks.tick.tolist(), strict=True)
        return [Change(series, "closed", at, why=why) for series, at in closings]

    def _note_opened(self, steps: SeriesTicks, since: Floats) -> None:
        first_day = np.zeros(len(self._state), np.int64)
        first_day[steps.series] = since // DAY
        for day in np.unique(days := day_of(steps.tick)).tolist():
            lines = self._evidence.own_lines(steps.series[days == day])
            self._allowance.open_incidents(lines, first_day[self._evidence.owners(lines)], day)

    def _notice(self, first: Floats, horizon: float) -> None:
        """Report the unusual bursts that came before their series' next change."""
        for side, found in self._unusual.items():
            if not any(len(some.series) for some in found):
                continue
            steps = SeriesTicks(*(np.concatenate(columns) for columns in zip(*found, strict=True)))
            steps = steps.where((steps.tick < first[steps.series]) & (steps.tick <= horizon))
            for looks in self._in_blocks(self._allowance.unnoticed(steps)):
                weights = self._evidence.against(looks, side, self._end(side)[looks.series])
                start = _pick(looks.starts, weights.argmax(axis=1))
                self._bursts += self._measured("burst", SeriesTicks(looks.series, looks.tick), side, start)

    def _note_tolerated(self, last: SeriesTicks) -> None:
        """Note the series that only their allowance keeps from being violated at their last step."""
        self._allowance.tolerate(last.series, 0)
        last = last.where((self._state["side"][last.series] == 0) & self._allowance.bursty(last))
        for looks in self._in_blocks(last):
            for side in self._evidence.limit.sides:
                limit = self._end(side)[looks.series]
                proved = self._proved_if_independent(side, limit, looks, np.ones(len(limit), bool))
                gate, tested = self._allowance.of_tested_events(side), self._tested(looks.where(proved), side)
                self._allowance.tolerate(tested.series, gate.in_events(tested, side, limit[proved]))

    def _in_blocks(self, steps: SeriesTicks) -> Iterator[Looks]:
        for start in range(0, len(steps.series), AT_ONCE):
            block = np.arange(start, min(start + AT_ONCE, len(steps.series)))
            yield self._looks(self._span_sums, steps.where(block), self._floor())

    def _looks(self, span_sums: SpanSums, steps: SeriesTicks, since: Floats) -> Looks:
        evidence, spans = self._evidence, self._evidence.spans
        newest = evidence.newest(span_sums, steps)
        clock, first = np.maximum(newest, steps.tick - evidence.context.lag), evidence.firsts.at(*steps)
        oldest = oldest_tested(spans, self._span_sums, evidence.lines_by_series, steps, clock, newest, first)
        starts = spans.starts(newest, extended=bool((oldest < spans.oldest(clock)).any()))
        usable = (
            starts >= np.maximum(evidence.earliest(span_sums, steps, oldest), since[steps.series])[:, None]
        )
        if evidence.min_span:
            length = newest[:, None] - np.maximum(starts, first[:, None])
            usable &= length >= evidence.min_span
        # Matured spans are not tapered, so they get the shares of spans that are not.
        shares = (
            Spans.log_shares(spans, starts) if isinstance(span_sums, Matured) else spans.log_shares(starts)
        )
        log_share = shares - np.log(evidence.context.slot_cost(steps.series))[:, None]
        return Looks(span_sums, *steps, starts, np.where(usable, log_share, -np.inf))

    def _tested(self, looks: Looks, side: int) -> Looks:
        """The same looks at the events that must prove a violation: the thinned ones, under `unit`."""
        return looks._replace(span_sums=looks.span_sums.over(self._tested_timeline(side)))

    def _tested_timeline(self, side: int) -> SpanSums:
        return self._units.span_sums(side) if self._units and side in self._units.thinned else self._span_sums

    def _log_e_value(self, side: int, limit: Floats, looks: Looks) -> Floats:
        """Weighted by the spans' shares of the budget, so that 0 or more proves a violation."""
        return log_sum(self._evidence.against(looks, side, limit))

    def _floor(self) -> Floats:
        return self._evidence.spans.bucket(self._state["floor"])

    def _end(self, side: int) -> Floats:
        """One end of the limit, for every series. An edit may have removed that of an open incident."""
        return np.full(len(self._state), self._evidence.limit.sides.get(side, side * np.inf))


def _pick(table: Floats, column: Ints) -> Floats:
    picked: Floats = table[np.arange(len(table)), column]
    return picked
