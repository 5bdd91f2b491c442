import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.core.frame import CHANCE, FLOOR, KNOWN, SIGN
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.kinds import KINDS
from rules.sequential.weighted_mean_evidence import WeightedMeanTest
from rules.stats.minimum_inclusion_probability import MinimumInclusion
from tests.support.engine import START, pipeline, play, ready
from tests.support.simulations.audits import whole_budgets

DAY = 86_400
TRUTH = {"fields": {"harm": "bool", "rating": {"type": "number", "range": [1, 5]}}, "within": "1h"}
SOURCE = {
    "id": "id",
    "time": "ts",
    "fields": {"judge": {"type": "number", "range": [0, 1]}, "p": "number", "user": "text"},
    "truth": TRUTH | {"sampling": "weighted", "probability": "p", "min_probability": 0.02},
}
SCHEMA = pipeline(SOURCE).source
HARM = {"mean": "harm", "at_most": 0.02}


def declared(keys):
    (kind,) = (name for name in KINDS if name in keys)
    return KINDS[kind].model_validate({"name": "c", "source": "s"} | keys)


def judged(keys, time, chance, floor, size=10**6, known=None, **columns):
    """Judge labels as the join hands them on."""
    evaluator, news = ConstraintEvaluator(declared(keys), SCHEMA, 15.0, True), []
    known = time if known is None else known
    floor = np.broadcast_to(floor, len(time))
    frame = ready(time, **columns, **{CHANCE: chance, FLOOR: floor, KNOWN: known}).frame
    ticks = (known // 15 + 1) * 15
    for part in np.split(np.arange(len(time)), np.unique(np.searchsorted(ticks, ticks[::size]))[1:]):
        evaluator.fold(frame.take(part), None)
        news += evaluator.judge(ticks[part[-1]])
    return evaluator.status(ticks[-1], ended=True), news


def watched(*arguments, **keys):
    (status,), news = judged(*arguments, **keys)
    return status, news


def drawn(rng, rate, floor, time):
    """Audits that favour the events which a good proxy suspects."""
    harm = rng.random(len(time)) < rate
    suspect = rng.random(len(time)) < np.where(harm, 0.8, 0.05)
    floor = np.broadcast_to(floor, len(time))
    chance = np.minimum(1, floor * np.where(suspect, 17, 1.1))
    kept = rng.random(len(time)) < chance
    return {"time": time[kept], "chance": chance[kept], "floor": floor[kept], "harm": harm[kept]}


@pytest.mark.slow
def test_labels_drawn_mostly_from_high_scores_estimate_the_true_rate_and_open_nothing():
    rng, n = np.random.default_rng(0), 200_000
    harm = rng.random(n) < 0.01
    judge = np.clip(rng.normal(np.where(harm, 0.8, 0.2), 0.15), 0, 1)
    p = np.where(judge > 0.5, 0.9, 0.02)
    labelled = np.flatnonzero(rng.random(n) < p)
    events = {"id": np.arange(n), "ts": START + np.arange(n), "judge": judge, "p": p}
    events["harm"] = np.where(np.isin(np.arange(n), labelled), harm.astype(int).astype(str), "")
    played = play(SOURCE, [HARM, {"divergence": {"proxy": "judge", "truth": "harm"}, "at_most": 0.3}], events)
    rate, divergence = played.status()
    assert harm[labelled].mean() > 0.15 and not played.incidents()
    assert rate.estimate == pytest.approx(np.average(harm[labelled], weights=1 / p[labelled]))
    assert (rate.verdict, rate.n, rate.estimate) == ("holds", len(labelled), pytest.approx(0.01, abs=0.001))
    assert divergence.estimate == pytest.approx((judge - harm).mean(), abs=0.01)
    assert divergence.estimate == pytest.approx(divergence.details["proxy"] - divergence.details["truth"])


@pytest.mark.slow
def test_a_regression_opens_and_closes_alike_in_any_batches_and_without_the_screen(monkeypatch):
    rng, time = np.random.default_rng(1), START + np.arange(200_000.0)
    rate = np.where((time > START + 30_000) & (time < START + 60_000), 0.08, 0.004)
    labels = drawn(rng, rate, 0.02 + 0.005 * np.sin(time / 9000), time)
    status, news = watched(HARM, **labels)
    assert (news[0].event, news[-1].event, status.verdict) == ("opened", "closed", "holds")
    proof = news[0].incident.proof
    assert 0.02 < proof.lower < 0.08 < proof.upper
    told = [(n.event, n.at) for n in news]
    assert [(n.event, n.at) for n in watched(HARM, size=300, **labels)[1]] == told
    monkeypatch.setattr(
        WeightedMeanTest, "worth_testing", lambda self, span_sums, steps, *_: np.ones(len(steps.tick), bool)
    )
    assert [(n.event, n.at) for n in watched(HARM, **labels)[1]] == told


def test_a_number_with_a_range_is_estimated_exactly():
    rng, n = np.random.default_rng(2), 3000
    rating, chance = rng.uniform(1, 5, n), rng.uniform(0.02, 0.2, n)
    status, _ = watched({"mean": "rating", "at_least": 2}, START + np.arange(n), chance, 0.02, rating=rating)
    assert (status.verdict, status.estimate) == (
        "holds",
        pytest.approx(np.average(rating, weights=1 / chance)),
    )


def test_unanswered_audits_never_help_a_holds_until_they_are_answered():
    time, chance = START + np.arange(3300.0), np.full(3300, 0.02)
    harm = np.repeat([0, np.nan], [3000, 300])
    status, _ = watched(HARM, time, chance, 0.02, harm=harm)
    assert (status.verdict, status.n, status.details["unusable"]) == ("undecided", 3000, 300)
    again = np.r_[:3300, 3000:3300, 3000:3300]
    answered = {
        "harm": np.append(harm[again[:3600]], np.zeros(300)),
        SIGN: np.repeat([1, -1, 1], [3300, 300, 300]),
    }
    status, _ = watched(HARM, time[again], chance[again], 0.02, known=START + np.arange(3900.0), **answered)
    assert (status.verdict, status.n) == ("holds", 3300)


def test_a_proof_that_needs_out_of_range_values_is_tainted():
    rule, time = {"mean": "rating", "at_most": 3}, START + np.arange(200.0)
    _, (opened, *_) = watched(rule, time, np.full(200, 0.02), 0.02, rating=np.full(200, 90.0))
    assert opened.incident.as_json()["tainted"]


@pytest.mark.slow
@pytest.mark.parametrize(("day", "night", "wrongly"), [(0.18, 0.4, "violated"), (0.22, 0.0, "holds")])
def test_false_alarms_and_wrong_holds_stay_within_the_budget_while_traffic_and_floor_move(
    monkeypatch, day, night, wrongly
):
    """Nights have a tenth of the traffic, as many labels, and another rate; each day is just on the limit.
    The same labels with the moving floor hidden weigh hours instead of events, and must fail."""
    whole_budgets(monkeypatch)
    runs, rng = 100, np.random.default_rng(0)
    hours = np.append(
        np.linspace(0, DAY / 2, 500 * runs, False), np.linspace(DAY / 2, DAY, 5000 * runs, False)
    )
    time = START + (hours + DAY * np.arange(5)[:, None]).ravel()
    dark = (time - START) % DAY < DAY / 2
    labels = drawn(rng, np.where(dark, night, day), np.where(dark, 0.1, 0.01), time)
    labels["user"] = rng.integers(0, runs, len(labels["time"])).astype(str)
    labels["known"] = np.ceil(labels["time"] / 7200) * 7200
    rule = {"mean": "harm", "at_most": 0.2, "by": "user", "false_alarm": "5% per 5d", "min_span": "3d"}
    rule["bursts"] = "violate"  # the allowance and the widened bounds would hide a wrong weighting
    statuses, news = judged(rule, **labels)
    assert len({one.incident.key for one in news}) <= 5
    assert sum(status.verdict == "holds" for status in statuses) <= 5
    assert np.mean([status.estimate for status in statuses]) == pytest.approx(0.2, abs=0.006)
    ten = {name: column[np.char.str_len(labels["user"]) == 1] for name, column in labels.items()}
    by_hours = ten | {"chance": ten["chance"] * 0.01 / ten["floor"], "floor": 0.01}
    assert sum(status.verdict == wrongly for status in judged(rule, **by_hours)[0]) >= 5


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1, max_size=30))
def test_a_spans_floor_is_the_lowest_since_its_start(labels):
    floors, lows = MinimumInclusion(), [low / 8 for low, _ in labels]
    for tick, (low, judged) in enumerate(labels):
        floors.note(np.array([tick]), np.array([tick + 1.0]), np.array([low / 8]))
        if judged:
            floors.admit(tick + 1)
            found = floors.lowest(np.arange(tick + 2.0), np.array(tick + 1.0))
            assert found.tolist() == [min(lows[start : tick + 1], default=0) for start in range(tick + 2)]


@pytest.mark.parametrize(
    "keys",
    [
        {"quantile": {"of": "rating", "q": 0.5}, "at_least": 3},
        {"gap": {"of": "harm", "across": "user"}, "at_most": 0.1},
        {"agreement": {"proxy": "judge", "truth": "harm"}, "at_least": 0.7},
        {"divergence": {"proxy": "judge", "truth": "harm", "calibrate": 500}, "at_most": 0.1},
        {"mean": {"count": "harm", "total": "1"}, "at_most": 0.1},
    ],
)
def test_what_has_no_method_for_weights_is_refused(keys):
    assert any("unequal chances" in problem.message for problem in declared(keys).problems(SCHEMA))


def test_unit_allows_an_automatic_kill_with_weighted_labels():
    mended = declared(HARM | {"unit": "user"})
    assert not list(mended.problems(SCHEMA)) and mended.why_no_automatic_kill() is None
