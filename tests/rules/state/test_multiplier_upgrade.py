"""The step of the migration that turns a multiplier's stored readings into batch means."""

import numpy as np
import pytest

from rules.kinds.multiplier.lasting_violation import Persistence
from rules.kinds.multiplier.recent_readings import RecentReadings
from rules.migrations.format2 import series_tables_become_segments
from rules.migrations.format2.multiplier_keeps_batch_means import upgrade_constraint
from rules.state import Columns, pack, under
from tests.support.engine import pipeline


@pytest.mark.parametrize("length", [20, 100, 200])
def test_a_diverging_run_keeps_its_excess_and_is_judged_at_its_next_batch(length):
    source = {"step": "step", "fields": {"lam": "number", "g": "number"}}
    rule = {"multiplier": {"of": "lam", "excess": "g", "readings": length}}
    step, ones = np.arange(2.0 * length), np.ones(2 * length)
    state = np.array(
        [(1, 1, 0, 0, 0)] * 64, [(c, float) for c in ("seen", "open", "negative", "broken", "beyond")]
    )
    history = np.column_stack([step, 3 * ones, step, ones, ones])
    parts = {"evidence/history/3": history.tobytes(), "evidence/state/0": pack(rows=state)}

    upgrade_constraint(parts, None, pipeline(source, rule).evaluators["c0"].constraint)
    series_tables_become_segments.upgrade_constraint(parts, None, None)

    upgraded = Columns(seen=0, open=0, negative=0, broken=0, beyond=0, plateau=np.nan)
    upgraded.load(under("evidence/state", parts))
    assert upgraded["plateau"][3] == 3
    (readings := RecentReadings(2 * length, 5)).load(under("evidence/history", parts))
    assert np.array_equal(readings.table[3], history)
    spans, more = Persistence(length), step[-1] + np.arange(1, 6)
    spans.load(under("evidence/spans", parts))
    assert np.nanmax(spans.follow(np.full(5, 3), more, np.full(5, 3.0), more).lasting) == 3
