"""Every kind that takes `compared_with`, against every form of baseline."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rules.core.frame import bucket_count, low_edge
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START, play, ready
from tests.support.simulations import bursty
from tests.support.simulations.audits import whole_budgets
from tests.support.simulations.baselines import (
    BURSTY_FORMS,
    PERIOD,
    against_file,
    days_against_baseline,
    evenly,
    figures,
    opened,
)

FIELDS = {"model": "text", "run": "text", "score": {"type": "number", "range": [0, 1]}, "chance": "number"}
TRUTH = {"bad": "bool", "loss": "number"}
SOURCE = {"time": "ts", "fields": FIELDS | TRUTH}
FORMS = {"reference": "reference", "previous": "previous_version", "ago": {"ago": "2d"}}
PAIR = {"proxy": "score", "truth": "bad"}
KINDS = {
    "mean": {"mean": "bad", "at_most": 0.05},
    "metric": {"metric": {"name": "recall", "predicted": "score > 0.4", "actual": "bad"}, "at_least": -0.1},
    "quantile": {"quantile": {"of": "loss", "q": 0.9}, "at_most": 60},
    "divergence": {"divergence": PAIR, "at_most": 0.05},
    "agreement": {"agreement": PAIR, "at_least": -0.08},
}

every_form = pytest.mark.parametrize("form", FORMS)
every_kind = pytest.mark.parametrize("kind", KINDS)


def traffic(seed, days, per_day, worse_from=np.inf, worse_until=np.inf):
    """v2 replaces v1 on day 2. A worse model has more harm and loss, and a score that tells nothing."""
    rng, n = np.random.default_rng(seed), round(days * per_day)
    time = evenly(n, days)
    worse = (time >= START + worse_from * DAY) & (time < START + worse_until * DAY)
    bad = rng.random(n) < np.where(worse, 0.5, 0.25)
    score = np.clip(0.2 + 0.3 * bad * ~worse + rng.normal(0, 0.15, n), 0, 1)
    loss = rng.lognormal(5, 0.5, n) * np.where(worse, 2, 1)
    model = np.where(time < START + 2 * DAY, "v1", "v2")
    return {"id": np.arange(n), "ts": time, "model": model, "bad": bad, "score": score, "loss": loss}


def compared(form, rule, events, source=SOURCE, **options):
    source = source | {"reference": PERIOD} | ({"version": "model"} if form == "previous" else {})
    return play(source, rule | {"compared_with": FORMS[form]}, events, **{"every": HOUR} | options)


@pytest.mark.slow
@every_form
@every_kind
def test_a_change_is_proved_with_both_figures_and_its_end_closes_the_incident(kind, form):
    (incident,) = compared(form, KINDS[kind], traffic(0, 4.2, 15_000, 2.5, 3)).incidents()
    assert START + 2.5 * DAY < incident.opened_at < START + 3 * DAY < incident.closed_at
    now, then = figures(incident)
    assert incident.proof.lower <= incident.proof.estimate == pytest.approx(now - then)
    assert incident.limit.excess(incident.proof.estimate) > 0
    baseline = {"reference": "in the reference (", "previous": "version (v1)", "ago": "from 2d earlier"}[form]
    assert baseline in incident.details["summary"]


@pytest.mark.slow
@every_form
@every_kind
def test_no_change_holds(kind, form):
    status = compared(form, KINDS[kind], traffic(1, 3.4, 25_000)).status()[-1]
    assert (status.verdict, status.lower < 0 < status.upper) == ("holds", True)


@pytest.mark.slow
@every_form
@pytest.mark.parametrize("kind", ["quantile", "agreement"])
def test_batches_of_any_size_give_the_same_result(kind, form):
    def result(size):
        played = compared(form, KINDS[kind], traffic(2, 3.5, 4000, 2.5), size=size, every=900)
        return opened(played), [
            (s.n, s.verdict, s.details["groups"]["baseline"]["n"]) for s in played.status()
        ]

    assert result(777) == result(200_000)


def test_the_figures_are_those_of_the_two_samples():
    now, then = traffic(3, 1, 20_000, 0), traffic(4, 1, 20_000)
    then = {name: column[np.argsort(then["bad"])] for name, column in then.items()}
    rules = [KINDS[kind] for kind in ("quantile", "divergence", "agreement")]
    rules.append({"agreement": {"proxy": "score", "truth": "bad + score / 9"}, "at_least": -0.1})
    rules = [rule | {"compared_with": "reference"} for rule in rules]
    quantile, divergence, auc, ranks = against_file(SOURCE | {"time": None}, rules, now, then).status()
    assert figures(quantile) == pytest.approx(
        [np.quantile(one["loss"], 0.9) for one in (now, then)], rel=0.01
    )
    assert figures(divergence) == pytest.approx([np.mean(one["score"] - one["bad"]) for one in (now, then)])
    assert figures(auc)[1] == pytest.approx(roc_auc_score(then["bad"], then["score"]))
    differing = 2 * then["bad"].mean() * (1 - then["bad"].mean())
    assert figures(ranks)[1] == pytest.approx(1 - differing * (1 - figures(auc)[1]), abs=0.005)


def test_a_quantile_that_falls_breaks_a_lower_limit():
    rule = {"quantile": {"of": "loss", "q": 0.5}, "at_least": -30, "compared_with": "reference"}
    (status,) = against_file(SOURCE, rule, traffic(5, 1, 3000), traffic(6, 1, 3000, 0), every=HOUR).status()
    assert (status.verdict, status.estimate) == ("violated", pytest.approx(-148, abs=15))


def test_a_quantile_skips_a_version_in_an_incident_and_the_first_is_no_fault():
    events = traffic(7, 4, 4000, 2)
    events["model"][events["ts"] > START + 3 * DAY] = "v3"
    played = compared("previous", KINDS["quantile"], events)
    assert [status.verdict for status in played.status()] == ["holds", "violated", "violated"]
    assert "(v1)" in played.incidents()[1].details["summary"]


@pytest.mark.parametrize("form", ["reference", "ago"])
def test_a_histogram_is_compared_by_the_edges_of_its_buckets(form):
    source = {"type": "scrape", "url": "http://127.0.0.1:1/metrics", "histograms": {"ms": "latency"}}
    time, bucket = evenly(96, 4).repeat(4), np.tile(np.arange(4), 96)
    counts = np.where(time < START + 3 * DAY, np.array([500, 450, 40, 10])[bucket], 250)
    edges = {"ms": 100.0 * (bucket + 1), low_edge("ms"): 100.0 * bucket, bucket_count("ms"): counts}
    rule = {"quantile": {"of": "ms", "q": 0.9}, "at_most": 100}
    (incident,) = compared(form, rule, ready(time, **edges), source).incidents()
    assert (incident.opened_at // DAY - START // DAY, figures(incident)) == (3, (400, 200))


def at_the_limit(kind, events):
    """The events with their figure moved by exactly the limit from day 2 on, and that limit."""
    later = events["ts"] >= START + 2 * DAY
    if kind == "quantile":
        return events | {"loss": events["loss"] + 60 * later}, KINDS[kind]
    if kind == "mean":
        raised = np.random.default_rng(0).random(len(later)) < 0.05 / 0.75
        return events | {"bad": events["bad"] | (later & raised)}, KINDS[kind]
    return events, KINDS[kind] | {"at_most" if kind == "divergence" else "at_least": 0}


@pytest.mark.slow
@every_form
@every_kind
def test_false_alarms_at_the_limit_stay_within_the_budget(kind, form, monkeypatch):
    """Each run has a small baseline, whose own error a test against its estimate would take for a change."""
    whole_budgets(monkeypatch)
    runs = 60
    early, late = traffic(8, 2, 100 * runs), traffic(9, 3.5, 1500 * runs)
    events = {name: np.append(early[name], late[name][late["ts"] >= START + 2 * DAY]) for name in early}
    events, rule = at_the_limit(kind, events | {"run": (np.arange(len(events["ts"])) % runs).astype(str)})
    rule = rule | {"by": "run", "false_alarm": "10% per 2d", "bursts": "violate"}
    played = compared(form, rule, events, every=6 * HOUR)
    assert len({incident.slice["run"] for incident in played.incidents()}) <= 0.1 * runs


@pytest.mark.slow
@pytest.mark.parametrize("form", BURSTY_FORMS)
@pytest.mark.parametrize(
    "generate", [bursty.conversations(0.3), bursty.weekends(2)], ids=["talk", "weekends"]
)
def test_bursts_open_nothing_and_a_lasting_rise_does(form, generate):
    for seed in range(2):
        n, bad = generate(np.random.default_rng(seed), bursty.rates((28, 0.015), (3, 0.06)), 20)
        days = [day for day in days_against_baseline(form, n, bad, START, HOUR) if day > 14]
        assert 28 < days[0] < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("metric", "previous"),
        ("quantile", "reference"),
        ("quantile", "ago"),
        ("divergence", "reference"),
        ("agreement", "reference"),
    ],
)
def test_every_kind_learns_its_bursts(kind, form):
    """In one hour of every day the model is worse, and never in the same hour."""
    usual, worse = traffic(10, 22, 3000), traffic(11, 22, 3000, 0)
    hour = ((usual["ts"] - START) // HOUR).astype(int)
    burst = (hour % 24 == hour // 24 * 7 % 24) | (hour >= 20 * 24)
    events = {name: np.where(burst, worse[name], usual[name]) for name in usual}

    def late_days(**keys):
        rule = KINDS[kind] | {"false_alarm": "20% per 30d"} | keys
        return [day for *_, day in opened(compared(form, rule, events)) if day > 10]

    assert min(late_days()) > 20
    assert form == "ago" or min(late_days(bursts="violate")) < 20


@pytest.mark.parametrize("form", ["reference", "previous version"])
def test_the_bursts_of_a_baseline_are_remembered_after_a_series_first_week(form):
    n, bad = bursty.conversations(0.1)(np.random.default_rng(0), bursty.rates((24, 0.015)), 20)
    for day in (3, 8, 12, 23):
        minute = day * bursty.MINUTES_A_DAY
        n[minute : minute + 60] += 10
        bad[minute : minute + 60] += 10
    assert [day for day in days_against_baseline(form, n, bad, START, HOUR) if day > 14] == []


def sampled(sampling, events, rng):
    """A source whose labels are mostly of high scores, and its labels."""
    if sampling == "audit":
        truth = {"sampling": "audit", "per_day": 5000, "guided_by": "score"}
        return {"id": "id", "time": "ts", "fields": FIELDS, "truth": truth | {"fields": TRUTH}}, events, None
    chance = np.where(events["score"] > 0.4, 0.9, 0.15)
    drawn = rng.random(len(chance)) < chance
    truth = {"sampling": "weighted", "probability": "chance", "min_probability": 0.15, "fields": TRUTH}
    labels = {name: events[name][drawn] for name in ("id", *TRUTH)}
    events = {name: column for name, column in events.items() if name not in TRUTH} | {"chance": chance}
    return {"id": "id", "time": "ts", "fields": FIELDS, "truth": truth}, events, labels


@pytest.mark.slow
@pytest.mark.parametrize(("sampling", "form"), [("weighted", "reference"), ("audit", "previous")])
@every_kind
def test_labels_drawn_with_unequal_chances_give_the_true_figures_and_prove_a_change(kind, sampling, form):
    whole = traffic(12, 3.5, 20_000, 2.8)
    source, events, labels = sampled(sampling, whole, np.random.default_rng(13))
    played = compared(form, KINDS[kind], events, source, labels=labels)
    assert [day > 2.8 for *_, day in opened(played)] == [True]
    expected = figures(compared(form, KINDS[kind], whole).status()[-1])
    assert figures(played.status()[-1]) == pytest.approx(expected, rel=0.08, abs=0.02)


def test_unanswered_audits_count_in_the_models_favour():
    events = traffic(14, 3, 5000)
    answered = events["bad"] | (events["model"] == "v1")
    source = sampled("audit", events, None)[0]
    labels = {name: events[name][answered] for name in ("id", "bad")}
    events = {name: column for name, column in events.items() if name not in TRUTH}
    played = compared("previous", KINDS["mean"], events, source, labels=labels)
    assert (figures(played.status()[-1])[0], played.incidents()) == (1, [])
