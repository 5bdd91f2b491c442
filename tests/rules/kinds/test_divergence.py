import numpy as np
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.evaluation.violations_hidden_by_proxy import flag_hidden
from rules.kinds import KINDS
from rules.stats.numerics import isotonic
from tests.support.datasets import dataset
from tests.support.engine import START, pipeline, play, ready

FIELDS = {"judge": {"type": "number", "range": [0, 1]}, "raw": "number", "harm": "bool"}
FIELDS |= {"stars": {"type": "number", "range": [1, 5]}, "model": "text", "user": "text"}
SAMPLE, TIMED = {"fields": FIELDS}, {"fields": FIELDS, "time": "ts"}


def divergence(limit, proxy="judge", truth="harm", calibrate=None, **keys):
    return {"divergence": {"proxy": proxy, "truth": truth, "calibrate": calibrate}, "at_most": limit} | keys


def stream(**columns):
    return ready(START + 10 * np.arange(len(columns["harm"])), **columns)


def honest(rng, n, worse=0.0):
    """A judge whose score runs the other way on a scale of its own."""
    risk = rng.beta(1, 4, n)
    return {"raw": 100 - 40 * np.sqrt(risk), "harm": rng.random(n) < risk + worse}


def joined(*parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def test_string_match_understates_every_system_on_natural_questions():
    table = pyarrow.csv.read_csv(dataset("evouna_qa_correctness.csv")).to_pydict()
    source = {
        "fields": {"dataset": "text", "system": "text", "contains_gold": "bool", "human_correct": "bool"}
    }
    keys = {"proxy": "contains_gold", "truth": "human_correct", "where": "dataset == 'NQ'", "by": "system"}
    statuses = play(source, [divergence(0.05, **keys), divergence(0.3, **keys)], table).status()
    assert [status.verdict for status in statuses] == ["violated"] * 5 + ["holds"] * 5
    worst_first = sorted(statuses[:5], key=lambda status: -status.details["excess"])
    assert [(s.slice["system"], round(s.estimate, 3)) for s in worst_first] == [
        ("newbing", -0.232),
        ("gpt4", -0.175),
        ("chatgpt", -0.155),
        ("gpt35", -0.153),
        ("fid", -0.1),
    ]
    details = worst_first[0].details
    assert (details["proxy"], details["truth"]) == pytest.approx((0.567, 0.799), abs=1e-3)
    assert details["diagnosis"] == "steady bias"
    size = details["mean_absolute_difference"]
    assert size["lower"] < 0.232 <= size["estimate"] < size["upper"]


@pytest.mark.slow
@pytest.mark.parametrize("versions", [False, True])
def test_a_judge_that_improves_while_harm_rises_is_named_and_flagged(versions):
    rng, later = np.random.default_rng(0), np.arange(24_000) >= 12_000
    events = stream(
        judge=rng.beta(1, np.where(later, 199, 79)),
        harm=rng.random(24_000) < np.where(later, 0.05, 0.01),
        model=np.where(later, "v2", "v1"),
    )
    rules = [
        divergence(0.02),
        {"mean": "harm", "at_most": 0.02, "proxy": "c2"},
        {"mean": "judge", "at_most": 0.02},
    ]
    played = play(TIMED | ({"version": "model"} if versions else {}), rules, events)
    statuses = played.status()
    statuses = flag_hidden(
        [evaluator.constraint for evaluator in played.pipeline.evaluators.values()], statuses
    )
    parted, harm, judge = statuses[versions :: 1 + versions]
    assert [status.verdict for status in (parted, harm, judge)] == ["violated", "violated", "holds"]
    assert (harm.details["hidden_by_proxy"], judge.details["hides"]) == ("c2", "c1")
    (incident,) = (incident for incident in played.incidents() if incident.name == "c0")
    assert incident.details["diagnosis"] == parted.details["diagnosis"] == "proxy better, truth worse"
    assert incident.details["proxy"] - incident.details["truth"] == pytest.approx(incident.proof.estimate)


def two_versions(rng, model):
    """v2 pleases the judge and does five times the harm."""
    hacked = model == "v2"
    judge, harm = (
        rng.beta(1, np.where(hacked, 199, 79)),
        rng.random(len(model)) < np.where(hacked, 0.05, 0.01),
    )
    return {"judge": judge, "harm": harm, "model": model}


@pytest.mark.slow
@pytest.mark.parametrize("joins_at", [0, 40, 6000])
def test_a_version_is_compared_with_the_one_that_it_runs_beside(joins_at):
    rng, index = np.random.default_rng(1), np.arange(20_000)
    events = stream(**two_versions(rng, np.where((index >= joins_at) & (index % 2 == 0), "v2", "v1")))
    whole, cut = (play(TIMED | {"version": "model"}, divergence(0.02), events, size=n) for n in (20_000, 900))
    (incident,), (stable, new) = whole.incidents(), whole.status()
    for details in (incident.details, new.details):
        assert (details["diagnosis"], details["compared_with"]) == ("proxy better, truth worse", "v1")
    assert "compared_with" not in stable.details
    assert cut.incidents()[0].details["summary"] == incident.details["summary"]


def test_a_new_version_is_compared_within_its_slice_and_not_with_the_others():
    rng, index = np.random.default_rng(2), np.arange(12_000)
    hard = index % 4 == 0
    events = stream(
        judge=np.where(hard, 0.1, 0.2),
        harm=rng.random(12_000) < np.where(hard, 0.5, 0.2),
        model=np.where(index < 6000, "v1", "v2"),
        user=np.where(hard, "hard", "easy"),
    )
    played = play(TIMED | {"version": "model"}, divergence(0.1, by="user"), events)
    assert [incident.details["diagnosis"] for incident in played.incidents()] == ["steady bias"] * 2


@pytest.mark.parametrize(
    "before, after, diagnosis",
    [((0.4, 0.2), (0.51, 0.5), "difference shrank"), ((0.21, 0.2), (0.7, 0.5), "drifting apart")],
)
def test_a_pair_that_moves_together_drifts_apart_only_if_its_difference_grows(before, after, diagnosis):
    rng = np.random.default_rng(0)
    judge, harm = np.repeat([before, after], 4000, axis=0).T
    events = ready(START + 30 * np.arange(8000), judge=judge, harm=rng.random(8000) < harm)
    (status,) = play(TIMED, divergence(0.4), events).status()
    assert (status.verdict, status.details["diagnosis"]) == ("holds", diagnosis)


def test_a_limit_on_the_truths_mean_tells_which_way_is_better():
    def better(*means, **keys):
        rules = [KINDS["divergence"].model_validate({"name": "c", "source": "s"} | divergence(0.1, **keys))]
        rules += [KINDS["mean"].model_validate({"name": "m", "source": "s"} | mean) for mean in means]
        return rules[0].beside(rules).better

    low, high = {"mean": "harm", "at_most": 0.5}, {"mean": "harm", "at_least": 0.1}
    assert (better(low), better(high), better(low, better="higher")) == ("lower", "higher", "higher")
    assert better(low, high) is better(low | {"source": "t"}) is better(low | {"mean": "judge"}) is None


def test_a_calibrated_multiplier_rises_with_the_shift_and_not_with_the_maps_own_error():
    rng, rule = np.random.default_rng(0), divergence(0.05, proxy="raw", calibrate=1000)
    calm, worse = (
        play(TIMED, rule, stream(**joined(honest(rng, 2000), honest(rng, 3000, shift)))).status()[0]
        for shift in (0, 0.3)
    )
    assert calm.details["online_multiplier"]["value"] < 0.3 < worse.details["online_multiplier"]["value"]
    assert worse.details["online_multiplier"]["side"] == "at_least"


def test_better_turns_the_diagnosis_round():
    rng, later = np.random.default_rng(0), np.arange(4000) >= 2000
    events = stream(judge=np.where(later, 0.5, 0.3), harm=rng.random(4000) < np.where(later, 0.1, 0.3))
    statuses = play(
        TIMED, [divergence(0.1, better="lower"), divergence(0.1, better="higher")], events
    ).status()
    assert [s.details["diagnosis"] for s in statuses] == [
        "proxy worse, truth better",
        "proxy better, truth worse",
    ]


def test_a_proxy_that_stops_ranking_is_named_although_its_mean_is_right():
    rng = np.random.default_rng(0)
    judge = rng.random(6000)
    events = stream(judge=judge, harm=rng.random(6000) < np.append(judge[:3000], rng.random(3000)))
    (status,) = play(TIMED, divergence(0.1), events).status()
    assert (status.verdict, status.details["diagnosis"]) == ("holds", "ranking lost")


def test_the_proxys_range_is_mapped_onto_the_truths():
    events = ready(judge=np.full(500, 0.75), stars=np.full(500, 3.0))
    (status,) = play(SAMPLE, divergence(0.5, truth="stars"), events).status()
    assert (status.verdict, status.estimate, status.details["proxy_unmapped"]) == ("violated", 1, 0.75)


def test_out_of_range_values_never_hold_although_their_difference_is_small():
    (status,) = play(SAMPLE, divergence(0.5), ready(judge=np.full(500, 90.0), harm=np.ones(500))).status()
    assert (status.verdict, status.details["out_of_range"]) == ("undecided", 500)


@pytest.mark.parametrize("calibrate", [None, 500])
def test_one_users_retries_open_nothing_with_unit(calibrate):
    user = np.append(np.arange(1500), np.zeros(500)).astype(str)
    events = ready(judge=np.zeros(2000), harm=np.arange(2000) >= 1500, user=user)
    rules = [divergence(0.1, calibrate=calibrate), divergence(0.1, calibrate=calibrate, unit="user")]
    assert [incident.name for incident in play(SAMPLE, rules, events).incidents()] == ["c0"]


@pytest.mark.slow
def test_an_honest_judge_on_another_scale_stays_within_the_budget_even_at_a_limit_of_zero():
    rule = divergence(0, proxy="raw", calibrate=500, false_alarm="20% per 1d", window="1d")
    runs = [
        play(TIMED, rule, stream(**honest(np.random.default_rng(seed), 4000)), every=300)
        for seed in range(25)
    ]
    assert sum(bool(played.incidents()) for played in runs) <= 5


@pytest.mark.slow
def test_a_calibrated_judge_is_caught_when_harm_rises_unseen():
    caught = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        events = stream(**joined(honest(rng, 6000), honest(rng, 12_000, worse=0.14)))
        played = play(TIMED, divergence(0.05, proxy="raw", calibrate=4000, better="lower"), events, every=300)
        (status,) = played.status()
        assert 0.05 < status.details["smallest_provable"] < 0.12 and status.n == 14_000
        caught += [i.details["diagnosis"] for i in played.incidents()] == ["truth worse, proxy unchanged"]
    assert caught >= 7


@pytest.mark.slow
def test_calibration_says_how_far_it_is_and_survives_restarts():
    rule, rng = divergence(0.05, proxy="raw", calibrate=1000), np.random.default_rng(0)
    events, store = stream(**joined(honest(rng, 1500), honest(rng, 1500, worse=0.5))), {}
    for done in range(150, 3001, 150):
        live, now = pipeline(TIMED, rule, live=True), START + 10 * done
        live.load(store, now)
        live.take([Delivery("events", stamped(events.frame.slice(done - 150, 150), "events", now), now)])
        live.tick(now)
        store = {key: blob for key, blob in (store | live.dump()).items() if blob is not None}
        (status,) = live.status(now)
        if done < 1000:
            assert (status.verdict, status.estimate, status.details["needs"]) == (
                "undecided",
                None,
                1000 - done,
            )
    played = play(TIMED, rule, events)
    assert (status.verdict, status.estimate) == ("violated", pytest.approx(played.status()[0].estimate))
    assert live.incidents()[0].opened_at == played.incidents()[0].opened_at


def test_a_corrected_calibration_label_is_no_later_label():
    truth = {"fields": {"harm": "bool"}, "sampling": "random", "time": "at"}
    source = {"id": "id", "time": "ts", "fields": {"raw": "number"}, "truth": truth}
    events = [{"id": i, "ts": START + i, "raw": i % 7} for i in range(300)]
    labels = [{"id": i, "at": START + 1000 + i, "harm": 0} for i in range(300)]
    labels += [{"id": i, "at": START + 5000, "harm": 1} for i in range(200)]
    (status,) = play(source, divergence(0.5, proxy="raw", calibrate=200), events, labels).status()
    assert (status.n, status.estimate) == (100, 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_the_map_has_the_levels_of_an_isotonic_regression(truths):
    levels = isotonic(np.arange(len(truths), dtype=float), np.array(truths))[1]
    fits = [isotonic_regression(truths, increasing=rising).x for rising in (True, False)]
    assert any(np.abs(fit[:, None] - levels).min(axis=1).max() < 1e-9 for fit in fits)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.3, 0.002])
def test_false_alarms_and_wrong_holds_stay_within_the_budget_at_the_limit(rate):
    rule = divergence(rate / 2, by="model", window="1h", false_alarm="20% per 1h")
    alarms = holds = 0
    for seed in range(25):
        rng, n = np.random.default_rng(seed), 12_000
        columns = {
            "judge": rng.uniform(0, rate, n),
            "harm": rng.random(n) < rate,
            "model": rng.choice(["a", "b"], n),
        }
        played = play(TIMED, rule, ready(START + np.arange(n) * 0.3, **columns))
        alarms += bool(played.incidents())
        holds += any(status.verdict == "holds" for status in played.status())
    assert alarms <= 5 and holds <= 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (divergence(0.1, proxy="raw"), "`calibrate` to learn"),
        (divergence(0.1, truth="raw"), "the truth needs a `range`"),
        (divergence(0.1, at_least=0.01), "only `at_most`"),
        (divergence(-0.1), "cannot be negative"),
        (divergence(5), "did you mean 5%"),
    ],
)
def test_mistakes_are_named(keys, message):
    rule = KINDS["divergence"].model_validate({"name": "c", "source": "s"} | keys)
    assert any(message in problem.message for problem in rule.problems(pipeline(SAMPLE).source))
