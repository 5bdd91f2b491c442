import numpy as np
import pytest

from rules.stats import e_values
from rules.stats.spans.e_value_upper_bound import Ceiling
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import Points, accumulate


def cells(rng, accumulators, each, binary):
    cell = np.arange(accumulators * each).repeat(rng.integers(1, 30, accumulators * each))
    x = rng.beta(*rng.uniform(0.05, 5, (2, accumulators))[:, cell // each])
    x, zeros = (rng.random(len(x)) < x) * 1.0 if binary else x, np.zeros(len(x))
    sums = accumulate(Points(cell, zeros, zeros, zeros + 1, x, zeros > 0), cell, cell[-1] + 1, binary)
    return Cells(np.arange(accumulators).repeat(each), sums[:, 0] * 0, sums[:, 0] * 0, sums)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("binary", [True, False])
def test_no_span_has_a_higher_e_value_whichever_new_cells_it_holds(binary, side):
    rng, count = np.random.default_rng(0), 500
    kept, new, null_mean = (
        cells(rng, count, 6, binary),
        cells(rng, count, 2, binary),
        rng.beta(0.5, 0.5, count),
    )
    ceiling = Ceiling(kept, new, count, binary).against(side, null_mean)
    newest = np.cumsum(np.pad(kept.sums.reshape(count, 6, -1)[:, ::-1], ((0, 0), (1, 0), (0, 0))), axis=1)
    chosen = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ new.sums.reshape(count, 2, -1)
    spans = newest[:, :, None] + chosen[:, None]
    highest = e_values.log_e_values(spans, side, null_mean[:, None, None]).max(axis=(1, 2, 3))
    assert (highest <= ceiling + 1e-6).all()
    assert np.mean(ceiling == 0) > 0.1 and np.median(ceiling[highest > 5] / highest[highest > 5]) < 5


def test_a_correction_gives_no_bound():
    kept, new = (cells(np.random.default_rng(0), 2, 1, False) for _ in range(2))
    new.sums[0] *= -1
    assert np.isinf(Ceiling(kept, new, 2, False).against(1, np.ones(2))).tolist() == [True, False]
