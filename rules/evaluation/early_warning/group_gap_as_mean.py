"""Reduces a limit on two groups' means to a limit on one mean, so that it can have an online multiplier.

Events are split into rounds. A round ends at each tick at which the group in the earlier slot has events,
provided that the other group has had some since the last round. That never depends on outcomes, so a round's
difference of means is unbiased, and whatever moves both groups alike cancels. With a and b events, the
difference varies no more than the mean of ab / (a + b) coin tosses, so the round counts as that many events.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_ends, run_starts, running_sum
from rules.evaluation.early_warning.tick_counts import TickCounts
from rules.model.evidence import GroupPairs
from rules.state import Columns, Parts, dump_all, load_all

LIMIT = 0.5  # Each round's value is LIMIT plus its scaled excess, so this is the limit on their mean.
_TOTALS = ("n", "hits", "earlier_n", "earlier_hits")
_MARKS = ("own_n", "own_hits", "other_n", "other_hits")


class Rounds:
    def __init__(self) -> None:
        # For each group's accumulator: its totals, and its totals before its last tick.
        self._totals = Columns(**dict.fromkeys(_TOTALS, 0))
        # For each pair of slots, by series: the two accumulators, and their totals when the last round ended.
        self._marks: dict[str, Columns] = defaultdict(
            lambda: Columns(own=-1, other=-1, **dict.fromkeys(_MARKS, 0))
        )

    def split(self, counts: TickCounts, pairs: GroupPairs, limit: float) -> Iterator[tuple[str, TickCounts]]:
        """From counts by accumulator, yield each ordered pair of slots by name, with its rounds."""
        owner = pairs.owners(counts.series)
        series = np.unique(owner[owner >= 0])
        members = pairs.members(series)[:, : pairs.slots]
        # Skip ticks with a negative event count. A tick that only revises events is kept, and changes the
        # hits of its round.
        kept = (np.isin(counts.series, members) | (owner < 0)) & (counts.n >= 0)
        counts, owner = counts.where(kept), owner[kept]
        self._totals.reserve(np.append(counts.series, members))
        before, totals = self._added(counts)
        keys = counts.series + 1j * counts.tick  # complex numbers sort by both parts
        for slot in range(members.shape[1] - 1):
            # The ticks at which this slot's group has events, each of which may end a round.
            rows = np.flatnonzero(np.isin(counts.series, members[:, slot]) & (counts.n > 0.5))
            rows = rows[np.argsort(owner[rows], kind="stable")]
            theirs = members[np.searchsorted(series, owner[rows])]
            for later in range(slot + 1, members.shape[1]):
                row, other = rows[theirs[:, later] >= 0], theirs[theirs[:, later] >= 0, later]
                # The other group's totals as of each of those ticks.
                last = np.searchsorted(keys, other + 1j * counts.tick[row], side="right") - 1
                known = ((last >= 0) & (counts.series[last] == other))[:, None]
                both = totals[row], np.where(known, totals[last], before[other])
                ended, sums = self._ended(f"{slot}-{later}", owner[row], (counts.series[row], other), both)
                # The columns of `sums` are the events and hits of one group, and then those of the other.
                row, n, means = row[ended], sums[:, ::2], sums[:, 1::2] / sums[:, ::2]
                weight = n.prod(axis=1) / n.sum(axis=1)
                for top in pairs.tops if len(row) else ():
                    excess = (means[:, top] - pairs.slope * means[:, 1 - top] - limit) / max(pairs.slope, 1)
                    rounds = TickCounts(owner[row], counts.tick[row], weight, weight * (LIMIT + excess))
                    yield f"{slot}-{later}-{top}", rounds

    def _added(self, counts: TickCounts) -> tuple[Floats, Floats]:
        """Add the counts. Returns every accumulator's totals before them, and each row's totals after it."""
        before = np.column_stack([self._totals[name] for name in _TOTALS])
        firsts, added = run_starts(counts.series), np.column_stack([counts.n, counts.hits])
        after = before[counts.series, :2] + running_sum(added, firsts)
        totals = np.hstack([after, after - added])
        for name, column in zip(_TOTALS, totals[run_ends(firsts)].T, strict=True):
            self._totals[name][counts.series[firsts]] = column
        return before, totals

    def _ended(
        self, name: str, series: Ints, accumulators: tuple[Ints, Ints], totals: tuple[Floats, Floats]
    ) -> tuple[Ints, Floats]:
        """Return the indexes of the ticks that end a round, and each round's sums.

        When two accumulators are first paired, their first round includes only the latest tick of each.
        """
        marks = self._marks[name]
        marks.reserve(series)
        cumulative, earlier = (np.hstack([one[:, at : at + 2] for one in totals]) for at in (0, 2))
        same_pair = (marks["own"][series] == accumulators[0]) & (marks["other"][series] == accumulators[1])
        saved = np.where(same_pair[:, None], np.column_stack([marks[key][series] for key in _MARKS]), earlier)

        def since_the_last(rows: Ints) -> Floats:
            first = run_starts(series[rows])[:, None]
            return cumulative[rows] - np.where(first, saved[rows], np.roll(cumulative[rows], 1, axis=0))

        rows = np.flatnonzero(since_the_last(np.arange(len(series)))[:, 2] > 0.5)
        last = rows[run_ends(run_starts(series[rows]))]
        for key, values in zip(("own", "other", *_MARKS), (*accumulators, *cumulative.T), strict=True):
            marks[key][series[last]] = values[last]
        sums = since_the_last(rows)
        whole = sums[:, 2] > 0.5  # a last tick may hold only revisions
        return rows[whole], sums[whole]

    def forget(self, series: Ints) -> None:
        for marks in self._marks.values():
            marks.clear(series)

    def dump(self) -> Parts:
        return dump_all(totals=self._totals, **self._marks)

    def load(self, parts: dict[str, bytes]) -> None:
        names = {name.partition("/")[0] for name in parts if re.match(r"\d+-\d+/", name)}
        load_all(parts, totals=self._totals, **{name: self._marks[name] for name in names})
