"""What every kind promises. A new kind joins by a line in `tests/support/kind_examples.py`."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.analysis.planning.sample_size import Planner
from rules.core.frame import TIME, numbers
from rules.kinds import KINDS
from rules.model.constraint import Limited
from rules.model.statuses_and_incidents import Transition
from rules.sequential import batch_evaluation_points
from tests.support.engine import START, batch, pipeline, play, rounded
from tests.support.kind_examples import EXAMPLES, SOURCE, has_bounds, story

EVERY = 60.0
ORDER_FREE = [name for name, example in EXAMPLES.items() if example.order_free]
LIMITED_WITH_RANGE = [
    name
    for name, example in EXAMPLES.items()
    if example.has_range and issubclass(KINDS[name.split()[0]], Limited)
]

every_kind = pytest.mark.parametrize("name", EXAMPLES)


EVENTS = batch(story(), pipeline(SOURCE).source)


def result(statuses, news):
    changes = [(n.at - START, n.event, n.incident.as_json()) for n in news if isinstance(n, Transition)]
    return rounded(
        [[status.as_json() for status in statuses], sorted(changes, key=lambda c: (c[0], c[2]["key"]))]
    )


def replayed(name, events=EVENTS, **options):
    played = play(SOURCE, EXAMPLES[name].keys, events, every=EVERY, **options)
    return result(played.status(), played.news)


def lived(name, restart_every):
    """As the daemon does it: five minutes arrive, are judged and are saved."""
    store, news, times = {}, [], numbers(EVENTS.frame, TIME)
    for count, now in enumerate(START + np.arange(300, 6 * 3600 + 1, 300)):
        if count % restart_every == 0:
            live = pipeline(SOURCE, EXAMPLES[name].keys, every=EVERY, live=True)
            assert live.load(store, now) == []
        frame = EVENTS.frame.filter((times >= now - 300) & (times < now))
        live.take([Delivery("events", stamped(frame, "events", now), now)])
        news += live.tick(now)
        store = {key: blob for key, blob in (store | live.dump()).items() if blob is not None}
    return result(live.status(now), news), live


def test_every_kind_is_enrolled():
    assert {name.split()[0] for name in EXAMPLES} == set(KINDS)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if has_bounds(name)])
def test_a_kind_with_bounds_plans_how_many_events_prove_that_it_holds(name):
    (evaluator,) = pipeline(SOURCE, EXAMPLES[name].keys).evaluators.values()
    schema = evaluator.context.schema
    model = evaluator.constraint.traffic_model(schema, None, None)
    planner = Planner(model, schema, EVERY)
    assert 0 < planner.to_settle(model.toward(0.2)) < planner.to_settle(model.toward(0.8)) < np.inf


@every_kind
def test_only_the_bad_version_opens_an_incident(name):
    _, changes = replayed(name)
    assert {incident["slice"]["model"] for _, event, incident in changes if event == "opened"} == {"v2"}
    assert changes[0][0] > 2 * 3600


@pytest.mark.slow
@every_kind
def test_batches_of_any_size_give_the_same_result(name):
    assert replayed(name, size=211) == replayed(name)


@pytest.mark.slow
@every_kind
def test_a_shuffled_file_gives_the_same_result(name):
    shuffled = type(EVENTS)(EVENTS.frame.take(np.random.default_rng(1).permutation(len(EVENTS.frame))))
    assert replayed(name, shuffled, size=1000) == replayed(name)


@pytest.mark.parametrize("name", ORDER_FREE)
def test_a_sample_gives_the_same_figures_in_any_order(name):
    def figures(order):
        frame = EVENTS.frame.drop_columns(TIME).take(order)
        statuses = play(SOURCE | {"time": None}, EXAMPLES[name].keys, type(EVENTS)(frame), size=999).status()
        return rounded([(s.slice, s.verdict, s.n, s.estimate, s.lower, s.upper) for s in statuses])

    assert figures(np.arange(7200)) == figures(np.random.default_rng(2).permutation(7200))


@pytest.mark.slow
@every_kind
def test_the_daemons_way_agrees_with_replay_across_restarts_and_rests_when_nothing_is_new(name):
    figures, live = lived(name, restart_every=7)
    assert figures == replayed(name)
    live.status(START + 6 * 3600)
    assert live.dump() == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if has_bounds(name)])
def test_leaving_out_the_series_that_cannot_change_changes_nothing(name, monkeypatch):
    tested_in_full = replayed(name)
    monkeypatch.setattr(batch_evaluation_points, "_FEW_SERIES", 0)
    monkeypatch.setattr(batch_evaluation_points, "_MOST_STEPS", np.inf)
    assert replayed(name, size=50) == tested_in_full


@every_kind
def test_a_resolved_incident_is_not_reopened_by_what_was_already_known(name):
    now, live = START + 4 * 3600, pipeline(SOURCE, EXAMPLES[name].keys, every=EVERY, live=True)
    frame = EVENTS.frame.filter(numbers(EVENTS.frame, TIME) < now)
    live.take([Delivery("events", stamped(frame, "events", now), now)])
    live.tick(now)
    (incident,) = live.incidents()
    assert live.resolve(incident.key, now, "fixed").incident.closed_why == "fixed"
    assert not [news for news in live.tick(now + EVERY) if isinstance(news, Transition)]
    assert "violated" not in {status.verdict for status in live.status(now + EVERY)}


@pytest.mark.slow
@every_kind
def test_a_correction_takes_back_the_row_that_it_replaces(name):
    def figures(*posts):
        live = pipeline(SOURCE | {"on_repeat": "replace"}, EXAMPLES[name].keys, every=EVERY, live=True)
        for count, frame in enumerate(posts):
            now = START + 7200 + count
            live.take([Delivery("events", stamped(frame, "events", now), now)])
            live.tick(now)
        return rounded([[s.slice, s.n, s.estimate] for s in live.status(START + 7210)])

    healthy = EVENTS.frame.filter(numbers(EVENTS.frame, TIME) < START + 7200)
    earlier, right = healthy[:-6], healthy[-6:]
    wrong = right
    for field, value in {"bad": 1.0, "label": 0.0, "score": 0.9, "load": 3.0, "lam": 2.0}.items():
        wrong = wrong.set_column(wrong.column_names.index(field), field, [np.full(len(right), value)])
    expected = figures(earlier, right)
    assert figures(earlier, wrong) != expected
    if name == "agreement":  # It counts pairs, and a corrected label's old partner is not paired again.
        expected = [[values, pytest.approx(n - 1.5, abs=1.5), estimate] for values, n, estimate in expected]
    assert figures(earlier, wrong, right) == expected


@pytest.mark.parametrize("name", LIMITED_WITH_RANGE)
def test_a_limit_that_the_figure_can_never_reach_is_refused(name):
    kind, keys = KINDS[name.split()[0]], EXAMPLES[name].keys
    end = "at_most" if "at_most" in keys else "at_least"
    constraint = kind.model_validate({"name": "c", "source": "s"} | keys | {end: 15})
    problems = [problem.message for problem in constraint.problems(pipeline(SOURCE).source)]
    assert problems, "yield from `limit_problems`, or give the example `has_range=False`"
    assert all("15 lies outside the possible range" in problem for problem in problems)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if KINDS[name.split()[0]].charted_by_step])
def test_a_chart_by_step_ends_at_the_figure(name):
    played = play(SOURCE, EXAMPLES[name].keys, EVENTS, every=EVERY)
    (evaluator,) = played.pipeline.evaluators.values()
    (_, charted), *_ = evaluator.constraint.expressions()
    values, versions = charted.evaluate(EVENTS.frame, "model"), EVENTS.frame["model"].to_pylist()
    last_of_each = dict(zip(versions, values, strict=True))
    assert {status.slice["model"]: status.estimate for status in played.status()} == last_of_each


@every_kind
def test_nothing_and_nothing_usable_are_never_health(name):
    blank = [
        {"id": i, "ts": START + i, "model": "v2", "group": "a", "load": "?", "lam": "?"} for i in range(50)
    ]
    for rows in ([], blank):
        assert {status.verdict for status in play(SOURCE, EXAMPLES[name].keys, rows).status()} == {"no_data"}


@pytest.mark.parametrize(
    "keys",
    [
        {"mean": "x"},
        {"gap": {"of": "x", "across": "g"}},
        {"divergence": {"proxy": "x", "truth": "1 - x", "truth_range": [0, 1]}},
        {"value": "x"},
    ],
)
def test_figures_are_percentages_where_the_limit_is_written_as_one(keys):
    source = {"fields": {"x": {"type": "number", "range": [0, 1]}, "g": "text"}}
    rows = [{"x": 0.25, "g": "a"}, {"x": 0.5, "g": "b"}]
    played = play(source, [keys | {"at_most": "40%"}, keys | {"at_most": 0.4}], rows)
    assert [status.percent for status in played.status()] == [True, False]
