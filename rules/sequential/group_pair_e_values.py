"""The terms of a group test's e-value: one for each span and each pair of groups that looks too far apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.stats.sufficient_statistics import N
from rules.stats.two_sample import Contrast, mean

# Only this many of the highest and of the lowest groups are paired. Leaving pairs out is conservative.
SUSPECTS = 3
NEGLIGIBLE = -9.0  # a term whose log is below this is left out of the sum


class PairTerms(NamedTuple):
    """Terms of an e-value, each for one pair of groups in one span. Each array has a row for each term."""

    look: Ints
    span: Ints
    slots: Ints
    """The slots of the top and the bottom group, whose statistics follow."""
    top: Floats
    bottom: Floats
    log_alpha: Floats

    def where(self, chosen: Mask | Ints) -> "PairTerms":
        return PairTerms._make(column[chosen] for column in self)

    def evidence(self, contrast: Contrast, distance: Floats) -> Floats:
        """Each term's log(alpha x e-value) against a distance of at most its look's `distance`."""
        negligible = NEGLIGIBLE - self.log_alpha
        return self.log_alpha + contrast.log_e_value(self.top, self.bottom, distance[self.look], negligible)

    def by_span(self, contrast: Contrast, distance: Floats, spans: int) -> Floats:
        """The `evidence` summed over pairs, with the axes (look, span)."""
        evidence = self.evidence(contrast, distance)
        total, finite = np.full((len(distance), spans), -np.inf), evidence > -np.inf
        np.logaddexp.at(total, (self.look[finite], self.span[finite]), evidence[finite])
        return total


def suspect_pairs(
    contrast: Contrast,
    stats: Floats,
    log_alpha: Floats,
    distance: Floats,
    only: list[int] | None,
    pair_cost: Callable[[Ints, Ints], Floats],
) -> PairTerms:
    """The pairs whose sample means are further apart than allowed. No other pair has an e-value above 1.

    The axes are (look, span, slot, column) for `stats`, (look, span) for `log_alpha` and (look,) for
    `distance`. `only` names the top and the bottom slot if the pair is fixed. `pair_cost` is `GroupTest`'s.
    """
    means, seen = mean(stats), stats[..., N] > 1e-9
    as_top, as_bottom = np.where(seen, means, -np.inf), np.where(seen, means, np.inf)
    if only:
        as_top, as_bottom = as_top[..., only[:1]], as_bottom[..., only[1:]]
    widest = contrast.distance(as_top.max(axis=-1), as_bottom.min(axis=-1))
    look, span = np.nonzero((widest > distance[:, None]) & (log_alpha > -np.inf))
    groups, slots = stats[look, span], stats.shape[2]  # from here on, a row is one span of one look
    if only:
        tops, bottoms = (np.full((len(look), 1), slot) for slot in only)
    elif slots <= SUSPECTS:
        tops = bottoms = np.tile(np.arange(slots), (len(look), 1))
    else:  # rank the groups by how many standard errors they lie beyond a pair of allowed means
        top, bottom = contrast.around(centre(groups), distance[look])
        root_n = np.sqrt(np.maximum(groups[..., N], 1e-9))
        margins = (
            (top[:, None] - as_top[look, span]) * root_n,
            (as_bottom[look, span] - bottom[:, None]) * root_n,
        )
        tops, bottoms = (np.argsort(margin, axis=1, kind="stable")[:, :SUSPECTS] for margin in margins)
    known_means = np.where(seen[look, span], means[look, span], np.nan)
    top_means, bottom_means = (np.take_along_axis(known_means, some, axis=1) for some in (tops, bottoms))
    distances = contrast.distance(top_means[:, :, None], bottom_means[:, None])
    row, i, j = np.nonzero(distances > distance[look, None, None])
    pair = np.column_stack([tops[row, i], bottoms[row, j]])
    look, span = look[row], span[row]
    cost = pair_cost(pair.max(axis=1, initial=0), seen.sum(axis=-1)[look, span])
    pair_alpha = log_alpha[look, span] - np.log(cost)
    return PairTerms(look, span, pair, groups[row, pair[:, 0]], groups[row, pair[:, 1]], pair_alpha)


def centre(stats: Floats) -> Floats:
    """The midpoint of the highest and lowest group mean, for statistics with the axes (..., slot, column).

    Each mean is first pulled in by two standard errors, so that small groups have little effect.
    """
    n, means = np.maximum(stats[..., N], 1e-9), mean(stats)
    margin = 2 * np.sqrt((means * (1 - means) + 1 / n) / n)
    midpoint: Floats = ((means - margin).max(axis=-1) + (means + margin).min(axis=-1)) / 2
    return midpoint
