"""The cheap bound by which a tick leaves out series that are compared with a baseline."""

import numpy as np
import pytest

from rules.sequential import batch_evaluation_points
from rules.sequential.baselines.two_sample_evidence import AgainstBaseline
from tests.support.engine import START, play, ready

SOURCE = {
    "time": "t",
    "version": "model",
    "fields": {"model": "text", "s": "text", "bad": "bool", "x": {"type": "number", "range": [0, 1]}},
}
SLICES, STEPS, EACH = 30, 12, 3600


@pytest.mark.slow
@pytest.mark.parametrize("compared_with", ["previous_version", {"ago": "30m"}], ids=["version", "ago"])
@pytest.mark.parametrize("figure", ["bad", "x"])
def test_it_leaves_out_many_series_and_delays_no_proof(figure, compared_with, monkeypatch):
    """Halfway, the slices change by amounts from -0.4 to 0.4."""
    rng, step = np.random.default_rng(0), np.arange(STEPS).repeat(EACH)
    slices, later = rng.integers(SLICES, size=len(step)), step >= STEPS // 2
    mean = 0.5 + later * np.linspace(-0.4, 0.4, SLICES)[slices]
    is_new = later & (compared_with == "previous_version")
    events = ready(
        START + 300 * step,
        model=np.where(is_new, "v2", "v1"),
        s=slices.astype(str),
        bad=rng.random(len(step)) < mean,
        x=rng.beta(4 * mean, 4 - 4 * mean),
    )
    rule = {"mean": figure, "compared_with": compared_with, "equals": 0, "tolerance": 0.1, "by": "s"}
    ceiling, left_out = AgainstBaseline.ceiling, []

    def counted(self, series, new):
        bounds = ceiling(self, series, new)
        left_out.extend((bounds < self.evidence_needed(series))[bounds > -np.inf])
        return bounds

    def proofs():
        incidents = play(SOURCE, rule | {"bursts": "violate"}, events, size=EACH).incidents()
        return sorted((one.slice["s"], one.opened_at) for one in incidents)

    monkeypatch.setattr(AgainstBaseline, "ceiling", counted)
    screened = proofs()
    monkeypatch.setattr(batch_evaluation_points, "_FEW_SERIES", np.inf)
    assert screened == proofs()
    assert len(screened) > 5 and len({at for _, at in screened}) > 1
    assert np.mean(left_out) > 0.1
