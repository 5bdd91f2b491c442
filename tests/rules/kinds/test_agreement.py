import numpy as np
import pyarrow.csv
import pytest
from scipy.stats import norm

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.kinds.agreement.pair_ranking_evidence import _diagnose
from tests.support.datasets import dataset
from tests.support.engine import START, pipeline, play, ready

FIELDS = {"score": "number", "good": "bool", "stars": "number", "region": "text"}
SAMPLE, TIMED = {"fields": FIELDS}, {"fields": FIELDS, "time": "ts"}


def agreement(limit, proxy="score", truth="good", **keys):
    return {"agreement": {"proxy": proxy, "truth": truth}, "at_least": limit} | keys


def ranked(rng, auc, positives=0.3):
    good = rng.random(len(auc)) < positives
    return {"good": good, "score": rng.normal(good * norm.ppf(auc) * np.sqrt(2))}


@pytest.mark.slow
def test_a_fall_from_09_to_05_is_proved_within_1200_labels_on_average():
    delays = []
    for seed in range(12):
        events = ready(
            START + 60 * np.arange(6000), **ranked(np.random.default_rng(seed), np.repeat([0.9, 0.5], 3000))
        )
        (incident,) = play(TIMED, agreement(0.7), events, every=300).incidents()
        delays.append((incident.opened_at - START) / 60 - 3000)
        assert incident.details["diagnosis"] == "ranking lost"
    assert min(delays) > 0 and np.mean(delays) < 1200


@pytest.mark.parametrize("auc, diagnosis", [(0.5, "ranking lost"), (0.1, "ranking reversed")])
def test_the_diagnosis_does_not_depend_on_the_noise_in_a_short_proof(auc, diagnosis):
    """Sixty slices, each judged after every few pairs, so that many proofs rest on a short, unlucky span."""
    step = np.arange(60 * 800) // 60
    columns = ranked(np.random.default_rng(0), np.where(step < 300, 0.98, auc), positives=0.5)
    events = ready(START + 60 * step, region=np.tile(np.arange(60), 800).astype(str), **columns)
    played = play(TIMED, agreement(0.9, by="region", bursts="violate"), events, every=300)
    assert [status.details["diagnosis"] for status in played.status()] == [diagnosis] * 60
    assert {incident.details["diagnosis"] for incident in played.incidents()} <= {"ranking lost", diagnosis}


@pytest.mark.parametrize("pairs, diagnosis", [(20, "ranking lost"), (200, "ranking reversed")])
def test_a_low_score_is_a_reversal_only_on_enough_pairs(pairs, diagnosis):
    assert _diagnose(0.2, pairs) == diagnosis


def test_compas_has_its_published_auc_in_any_order():
    table = pyarrow.csv.read_csv(dataset("compas_two_year.csv"))
    source = {"fields": {"decile_score": "number", "two_year_recid": "bool"}}
    rule = agreement(0.6, "decile_score", "two_year_recid")
    (status,), (by_truth,) = (
        play(source, rule, rows.to_pydict(), size=1000).status()
        for rows in (table, table.sort_by("two_year_recid"))
    )
    assert status == by_truth
    assert (status.verdict, status.estimate) == ("holds", pytest.approx(0.702, abs=0.025))


def test_ties_score_a_half_and_equal_truths_make_no_pair():
    stars = np.random.default_rng(0).integers(1, 6, 4000)
    rules = [agreement(0.7, proxy, "stars") for proxy in ("stars * 2", "0", "-stars")]
    statuses = play(SAMPLE, rules, ready(stars=stars)).status()
    assert [(s.estimate, s.details.get("diagnosis")) for s in statuses] == [
        (1, None),
        (0.5, "ranking lost"),
        (0, "ranking reversed"),
    ]
    assert statuses[0].n == pytest.approx(1600, rel=0.05)


def test_one_users_retries_open_nothing_with_unit_in_any_batches():
    rng, retries = np.random.default_rng(0), np.arange(4000) >= 3000
    columns = ranked(rng, np.where(retries, 0.01, 0.9))
    columns["region"] = np.where(retries, 0, np.arange(4000)).astype(str)
    events, rules = (
        ready(START + np.arange(4000) / 2, **columns),
        [agreement(0.7), agreement(0.7, unit="region")],
    )
    whole, cut = (play(TIMED, rules, events, size=n) for n in (10_000, 300))
    assert {incident.name for incident in whole.incidents()} == {"c0"}
    assert whole.status()[1] == cut.status()[1]
    assert (whole.status()[1].verdict, whole.status()[1].estimate) == (
        "undecided",
        whole.status()[0].estimate,
    )


def test_labels_of_one_class_say_that_nothing_can_be_ranked():
    (status,) = play(SAMPLE, agreement(0.7), ready(score=np.arange(50), good=np.zeros(50))).status()
    assert status.verdict == "no_data" and "different truths" in status.details["summary"]


def test_needs_counts_labels_and_not_pairs():
    def status(n):
        good = np.arange(n) % 20 == 0
        return play(SAMPLE, agreement(0.9), ready(score=good, good=good)).status()[0]

    needs = status(400).details["needs"]
    assert [status(round((400 + needs) * f)).verdict for f in (0.7, 1.3)] == ["undecided", "holds"]


def test_corrected_labels_unmake_their_pairs_in_any_batches():
    truth = {"fields": {"good": "bool"}, "sampling": "random", "time": "at"}
    source = {"id": "id", "time": "ts", "fields": {"score": "number"}, "truth": truth}
    events = [{"id": i, "ts": START + i, "score": i % 2} for i in range(600)]
    labels = [{"id": i, "at": START + 1000 + i, "good": i % 2 == 0} for i in range(600)]
    labels += [{"id": i, "at": START + 5000 + i, "good": i % 2 == 1} for i in range(600)]
    (status,), (cut,) = (play(source, agreement(0.7), events, labels, size=n).status() for n in (10_000, 70))
    assert (status.estimate, status.n) == (cut.estimate, cut.n)
    assert status.estimate == 1 and 100 < status.n <= 300


def test_labels_that_are_corrected_and_changed_back_pair_alike_in_any_batches():
    truth = {"fields": {"good": "bool"}, "sampling": "random", "time": "at"}
    source = {"id": "id", "time": "ts", "fields": {"score": "number"}, "truth": truth}
    rng = np.random.default_rng(0)
    events = {"id": np.arange(300), "ts": START + np.arange(300), "score": rng.random(300)}
    good = rng.random(300) < 0.3
    labels = {"id": np.tile(np.arange(300), 3), "at": START + 1000 + np.arange(900)}
    labels["good"] = np.concatenate([good, ~good, good])
    whole, cut = (play(source, agreement(0.1), events, labels, size=n).status() for n in (10_000, 70))
    assert whole == cut and whole[0].n > 50


@pytest.mark.slow
@pytest.mark.parametrize("positives", [0.3, 0.01])
def test_false_alarms_and_wrong_holds_stay_within_the_budget_at_the_limit(positives):
    rule = agreement(0.7, by="region", window="1h", false_alarm="20% per 1h")
    alarms = holds = 0
    for seed in range(25):
        rng, n = np.random.default_rng(seed), 12_000
        columns = ranked(rng, np.full(n, 0.7), positives) | {"region": rng.choice(["a", "b"], n)}
        played = play(TIMED, rule, ready(START + np.arange(n) * 0.3, **columns))
        alarms += bool(played.incidents())
        holds += any(status.verdict == "holds" for status in played.status())
    assert alarms <= 5 and holds <= 5


@pytest.mark.slow
def test_a_unit_is_still_left_out_after_a_restart():
    rng, rule, store = np.random.default_rng(0), agreement(0.7, unit="region"), {}
    for now in START + 15 * np.arange(1, 40):
        columns = ranked(rng, np.full(40, 0.01)) | {"region": ["one"] * 40}
        live = pipeline(TIMED, rule, live=True)
        live.load(store, now)
        frame = stamped(ready(np.full(40, now - 1), **columns).frame, "events", now)
        live.take([Delivery("events", frame, now)])
        live.tick(now)
        store = {name: blob for name, blob in (store | live.dump()).items() if blob is not None}
    assert live.status(now)[0].verdict == "undecided" and live.status(now)[0].upper < 0.2
