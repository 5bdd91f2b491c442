"""What a tick writes follows what has changed, and not the size of the state."""

import numpy as np
import pytest

from rules.sequential.base import SequentialTest
from tests.support.engine import START, play, ready
from tests.support.simulations.live_series import KINDS, LiveSeries

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", KINDS)
def test_a_few_events_among_many_slices_write_little(name):
    live = LiveSeries([KINDS[name]], 1000)
    live.tick_of_all()
    assert np.mean([live.tick_of(10).written for _ in range(20)]) < 10 * 30_000
    assert live.tick_of(0).written < 1000


def test_events_of_an_earlier_day_rewrite_only_their_own_daily_summaries():
    live = LiveSeries([KINDS["mean"]], 1000, past=50)
    live.tick_of(10, age=86400)
    days = [len(blob or b"") for name, blob in live.changed.items() if "/bursts/all/days/" in name]
    assert 0 < sum(days) < 20_000


def test_each_further_constraint_with_unit_writes_about_ten_kilobytes_for_a_hundred_events():
    one, two = (LiveSeries([KINDS["mean with unit"]] * count, 1) for count in (1, 2))
    assert np.mean([two.tick_of(100).written - one.tick_of(100).written for _ in range(100)]) < 12_000


def test_slices_that_have_ended_are_forgotten_many_at_a_time(monkeypatch):
    forgotten, forget = [], SequentialTest.forget
    monkeypatch.setattr(SequentialTest, "forget", lambda *given: forgotten.append(given[1]) or forget(*given))
    jobs = np.arange(3000)
    events = ready(START + jobs * 864.0, job=jobs.astype(str), bad=jobs * 0)
    play({"time": "ts", "fields": {"job": "text", "bad": "bool"}}, KINDS["mean"] | {"by": "job"}, events)
    assert sum(map(len, forgotten)) > 2000 and len(forgotten) < 50
