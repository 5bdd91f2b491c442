import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ks_2samp

from rules.kinds.drift.bins import NAMED, QUANTILES, CategoryBins, NumberBins
from rules.kinds.drift.distance import SamplePairs, set_counts
from rules.kinds.drift.prefilter import Screen

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "counts": lambda rng, n: rng.poisson(2, n).astype(float),
    "mostly zero": lambda rng, n: np.maximum(rng.normal(-1, 1, n), 0),
    "far from zero": lambda rng, n: 1e15 + rng.integers(0, 500, n),
    "constant": lambda rng, n: np.full(n, -0.0),
    "extreme": lambda rng, n: rng.choice([-np.inf, -1e308, 5e-324, 1, 1e308, np.inf, np.nan], n),
    "missing": lambda rng, n: np.full(n, np.nan),
}


def samples(bins, now, then):
    """From counts by pair and bin."""
    n, m = now.sum(axis=1), then.sum(axis=1)
    return SamplePairs(bins, set_counts(bins, now) / n[:, None], set_counts(bins, then) / m[:, None], n, m)


def counted(bins, values):
    return np.bincount(bins.codes(values), minlength=bins.width)[None].astype(float)


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_places_every_value_where_a_binary_search_would(shape, outer):
    rng = np.random.default_rng(0)
    bins = NumberBins.of(SHAPES[shape](rng, 3000), outer)
    near = [np.nextafter(bins.edges, end) for end in (-np.inf, np.inf)]
    values = np.concatenate([bins.edges, *near, *(draw(rng, 2000) for draw in SHAPES.values())])
    expected = np.where(np.isnan(values), 0, np.searchsorted(bins.edges, values) + 1)
    assert np.array_equal(bins.codes(values), expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("other", SHAPES)
def test_scipys_distance_lies_between_the_estimate_and_its_widest(shape, other):
    rng = np.random.default_rng(1)
    then, now = SHAPES[shape](rng, 5000), SHAPES[other](rng, 3000)
    bins = NumberBins.of(then, outer=False)
    pair = samples(bins, counted(bins, now), counted(bins, then))
    ranks = (np.where(np.isnan(x), -np.inf, np.maximum(x, -1.5e308)) for x in (now, then))
    exact = ks_2samp(*ranks, method="asymp").statistic
    assert pair.distance()[0] - 1e-9 <= exact <= pair.widest()[0] + 1e-9
    if shape != "extreme":
        assert exact - pair.distance()[0] <= 1.3 / QUANTILES


@pytest.mark.parametrize("categories", [2, 5, 40])
@pytest.mark.parametrize(("n", "m"), [(30, 5000), (2000, 200), (5000, 5000)])
@pytest.mark.parametrize("ordered", [False, True])
def test_each_bound_fails_no_more_often_than_its_level_says(categories, n, m, ordered):
    rng, runs, chance = np.random.default_rng(2), 1000, 0.2
    bins = (
        NumberBins(np.arange(categories - 1.0))
        if ordered
        else CategoryBins(list(range(categories)), list(map(str, range(categories))), categories + 1)
    )
    for mixed in (0, 0.1):
        then = rng.dirichlet(np.full(bins.width, 0.5))
        now = (1 - mixed) * then + mixed * rng.dirichlet(np.full(bins.width, 0.2))
        (truth,) = samples(bins, now[None], then[None]).distance()
        drawn = samples(bins, rng.multinomial(n, now, runs), rng.multinomial(m, then, runs))
        level = np.full(runs, -np.log(chance))
        assert (drawn.lower(level)[0] > truth).mean() <= chance
        assert (drawn.upper(level) < truth).mean() <= chance


def test_categories_past_the_named_ones_are_pooled_and_widen_the_upper_bound():
    bins = CategoryBins([], [])
    counts = [
        np.bincount(
            bins.codes(pa.table({"x": [f"{prefix}{i}" for i in range(3000)]}), "x", True), minlength=128
        )
        for prefix in "ab"
    ]
    pair = samples(bins, counts[1][None], counts[0][None])
    assert len(bins.names) == NAMED
    assert pair.distance()[0] < 0.2
    assert pair.widest()[0] == pytest.approx(1)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("block", [100, 10**9])
def test_the_screen_passes_every_distance_above_its_least_and_none_clearly_below(ordered, block):
    rng, names = np.random.default_rng(0), list("abcdefghi")
    bins = NumberBins(np.arange(80.0)) if ordered else CategoryBins(list(range(9)), names)
    then, now = (np.pad(rng.dirichlet([2] * bins.used), (0, bins.width - bins.used)) for _ in range(2))
    counts = rng.multinomial(block, now, 40).cumsum(axis=0).astype(float)
    for start, end in np.sort([rng.choice(40, 2, replace=False) for _ in range(50)])[..., None]:
        distance = samples(bins, counts[end] - counts[start], 5000 * then[None]).distance()
        below, above = (Screen(counts.sum(axis=1), start, end, distance + step) for step in (-1e-12, 0.01))
        assert below.passes(bins, counts, 5000 * then)
        assert not above.passes(bins, counts, 5000 * then)
