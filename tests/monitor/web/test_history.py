from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from connectors.source import Batch
from monitor.config.server_settings import Retention
from monitor.engine.history.chart_samples import ABSENT, POINT, HistorySample, series_id, trace
from monitor.engine.history.replay_recording import ReplayRecording
from monitor.engine.replays.one_source import OBSERVED_TICKS, replay
from monitor.model.feeds_and_deliveries import Delivery, stamped
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.migrate import migrate
from monitor.store.sources import chart_samples
from monitor.store.sources.past_limits import LimitEdit
from monitor.web.charts.axes import fitted
from monitor.web.charts.drawing import figure_svg
from monitor.web.charts.line_data import Line
from monitor.web.charts.plots import Plot
from rules.core.quantities import DAY, HOUR
from rules.model.constraint import Limit
from tests.support import engine
from tests.support.servers.postgres import postgres

SOURCE = {"time": "ts", "fields": {"bad": "bool"}}
RULE = {"mean": "bad", "at_most": 0.05}


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    def opened(url):
        with Database(url, tmp_path) as store:
            migrate(store)
            yield store

    if request.param == "sqlite":
        yield from opened("sqlite:///history.db")
    else:
        with postgres() as server:
            yield from opened(server.url())


def test_thinning_keeps_the_start_and_few_samples_and_no_gap_wider_than_a_share_of_its_age():
    times = np.empty(0)
    for now in engine.START + np.cumsum(np.random.default_rng(0).uniform(15, 600, 9_000)):
        times = np.append(times, now)
        times = times[chart_samples.kept(times, now)]
    assert now - times[0] > 30 * DAY and len(times) < 500
    assert (np.diff(times) <= np.maximum(1200, (now - times[:-1]) / 12)).all()


@pytest.mark.slow
def test_the_store_gives_back_any_series_and_marks_where_it_was_absent_and_prunes(database):
    points = np.zeros(1_000, POINT)
    points["id"] = np.sort(np.random.default_rng(0).integers(2**63, size=len(points)))
    points["estimate"] = np.arange(len(points))
    with database.write() as connection:
        for at, some, versions in ((10, points, ["a"]), (20, points[::2], ["a", "b"]), (30, points, ["b"])):
            chart_samples.add(connection, "c", HistorySample(at, some, versions))
    for index in (0, 199, 200, 399, 400, 999):
        id = int(points["id"][index])
        found = trace(chart_samples.StoredHistory(database).samples("c", id, 0, np.inf), id)
        np.testing.assert_equal(found.figure("estimate"), [index, np.nan if index % 2 else index, index])
        assert (found.points["verdict"][1] == ABSENT) == index % 2
        assert found.versions == {"a": 10, "b": 20}
    retention.prune(database, Retention(), 25 + Retention().incidents)
    assert [one.at for one in chart_samples.StoredHistory(database).samples("c", 0, 0, np.inf)] == [30]


def test_many_series_are_sampled_rarely_and_large_constraints_take_turns(tmp_path):
    source = {"fields": {"bad": "bool", "user": "text"}}
    pipeline = engine.pipeline(source, *[RULE | {"by": ["user"]}] * 2, live=True)
    rows = [{"bad": False, "user": str(n)} for n in range(1_000)]
    pipeline.take(
        [Delivery("events", stamped(engine.batch(rows, pipeline.source).frame, "events", 1e9), 1e9)]
    )
    with Database("sqlite:///history.db", tmp_path) as database:
        migrate(database)
        for tick in range(1, 9):
            pipeline.tick(now := 1e9 + 15 * tick)
            samples = chart_samples.due(database, pipeline, now)
            with database.write() as connection:
                chart_samples.record(connection, samples)
        with database.read() as connection:
            query = sa.select(chart_samples.history.c.at - 1e9, chart_samples.history.c.name).distinct()
            assert sorted(connection.execute(query)) == [(15, "c0"), (30, "c1"), (90, "c0"), (105, "c1")]


def test_a_series_has_another_id_once_its_constraint_measures_something_else():
    def id(**keys):
        return series_id(engine.pipeline(SOURCE, RULE | keys).evaluators["c0"].identity, {})

    assert id() == id(at_most=0.1) != id(mean="not bad")


@pytest.mark.slow
@pytest.mark.parametrize(("size", "shuffled"), [(10**6, False), (2_000, False), (5_000, True)])
def test_an_observed_replay_has_an_even_history_and_the_same_incidents(size, shuffled):
    rng = np.random.default_rng(1)
    times, bad = engine.traffic(rng, (6 * HOUR, 0.02), (2 * HOUR, 0.2), (8 * HOUR, 0.01))
    order = rng.permutation(len(times)) if shuffled else np.arange(len(times))
    frame = engine.ready(times[order], bad=bad[order]).frame
    inputs = {"events": lambda: [Batch(frame.slice(at, size)) for at in range(0, len(frame), size)]}
    recording = ReplayRecording()
    plain, seen = (
        replay(lambda: engine.pipeline(SOURCE, RULE), inputs, 15, None, o) for o in (None, recording)
    )

    spans = [[(one.key, one.opened_at, one.closed_at) for one in each.incidents()] for each in (plain, seen)]
    assert spans[0] == spans[1] != []
    id = series_id(seen.pipeline.evaluators["c0"].identity, {})
    found = trace(recording.samples("c0", id, 0, np.inf), id)
    assert 0.9 * OBSERVED_TICKS <= len(found.at) <= OBSERVED_TICKS + 2
    assert np.diff([times[0], *found.at]).min() > 0 and np.diff([times[0], *found.at]).max() < HOUR / 3
    whole = found.at < seen.incidents()[0].closed_at  # recovery drops the older evidence
    np.testing.assert_equal(found.points["n"][whole], np.searchsorted(times, found.at[whole]))


def test_a_long_run_keeps_its_spike_and_the_later_reading_of_a_repeated_step():
    source = {"step": "step", "fields": {"kl": "number", "run": "text"}}
    rows = [{"run": "a", "step": n, "kl": 9.0 * (n in (1_234, 4_999))} for n in range(5_000)]
    rows += [{"run": "a", "step": 4_999, "kl": 1.0}, {"run": "b", "step": 0, "kl": 2.0}]
    pipeline = partial(engine.pipeline, source, {"value": "kl", "at_most": 5, "by": ["run"]})
    replay(
        pipeline,
        {"events": lambda: [engine.batch(rows, pipeline().source)]},
        15,
        None,
        recording := ReplayRecording(),
    )
    steps, values = recording.steps["c0"].of({"run": "a"})
    assert len(steps) <= 1_000 and (np.diff(steps) > 0).all()
    assert {step: kl for step, kl in zip(steps, values, strict=True) if kl} == {1_234: 9, 4_999: 1}
    assert recording.steps["c0"].of({"run": "b"}).tolist() == [[0], [2]]


def test_a_line_breaks_where_there_was_no_data_and_where_the_daemon_was_down():
    at = np.array([0, 1, 2, 3, 4, 5, 100, 101, 102.0])
    values = np.where(at == 2, np.nan, 1)
    assert [run.tolist() for run in Line("", "", at, values).runs()] == [[0, 1], [3, 4, 5], [6, 7, 8]]


_FIGURES = st.floats(width=32, allow_nan=False, allow_infinity=False)


@settings(max_examples=40, deadline=None)
@given(st.lists(_FIGURES, min_size=2, max_size=6), st.none() | _FIGURES, st.floats(0.5, 3e9), st.booleans())
@example([0.0, -3e38], None, 1.0, True)
def test_any_figures_over_any_time_can_be_drawn(values, limit, seconds, percent):
    scale = fitted([*values, limit])
    assert scale.low <= min(values) and max(values) <= scale.high and scale.low < scale.high
    line = Line("<a>\0", "own", np.linspace(1e9, 1e9 + seconds, len(values)), np.array(values))
    limits = [LimitEdit(0, Limit(None, limit))]
    plot = Plot("t", 1e9, 1e9 + seconds, percent, [line], limits, versions={"<b>\0": 1e9 + 0.1})
    drawn = figure_svg(plot, 380, 240)
    assert "drawn own" in drawn
    assert not [part for part in ("nan", "<a>", "<b>", "\0", "<script", "style") if part in drawn]
