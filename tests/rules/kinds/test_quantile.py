import numpy as np
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors import SOURCES
from monitor.engine.source_pipeline import SourcePipeline
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import bucket_count, low_edge
from rules.kinds import KINDS
from tests.support.datasets import dataset
from tests.support.engine import START, play, ready

FIELDS = {"ms": "number", "region": "text", "user": "text"}
SAMPLE, TIMED = {"fields": FIELDS}, {"fields": FIELDS, "time": "ts"}
SCRAPED = {"type": "scrape", "url": "http://127.0.0.1:1/metrics", "histograms": {"ms": "latency"}}


def quantile(q=0.99, of="ms", **keys):
    return {"quantile": {"of": of, "q": q}} | keys


def only(constraint, values, **columns):
    (status,) = play(SAMPLE, constraint, ready(ms=values, **columns)).status()
    return status


def declared(keys):
    (kind,) = (name for name in KINDS if name in keys)
    rule = KINDS[kind].model_validate({"name": "c", "source": "s"} | keys)
    return rule, SOURCES["scrape"].model_validate(SCRAPED)


def of_buckets(constraint, counts):
    """`counts` is by (lower edge, upper edge)."""
    rule, source = declared(constraint)
    assert not list(rule.problems(source))
    pipeline, (low, high) = SourcePipeline("s", source, [rule], 15.0, False), np.array(list(counts), float).T
    columns = {"ms": high, low_edge("ms"): low, bucket_count("ms"): list(counts.values())}
    frame = stamped(ready(np.full(len(low), START), **columns).frame, "events", None)
    pipeline.take([Delivery("events", frame, START)])
    pipeline.tick(START + 15)
    return pipeline.status(START + 15)[0]


def test_llmperf_failures_are_filtered_and_150_requests_never_hold_a_p99():
    table = pyarrow.csv.read_csv(dataset("llmperf_latency.csv"))
    source = {"fields": {"provider": "text", "model": "text", "latency_s": "number", "error_code": "number"}}
    keys = {"of": "latency_s", "where": "error_code is null", "at_most": 1000}
    rules = [quantile(**keys), quantile(by=["provider", "model"], **keys)]
    overall, *endpoints = play(source, rules, table.to_pydict()).status()
    assert (overall.n, overall.verdict) == (2306, "holds")
    assert overall.estimate == pytest.approx(19.07, rel=0.02)
    assert len(endpoints) == 19
    assert all(s.verdict == "undecided" and s.upper is None and s.details["needs"] > 300 for s in endpoints)


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.integers(0, 999),
    st.sampled_from([0.05, 0.5, 0.9, 0.99]),
    st.floats(-3, 6).map(lambda end: round(end, 90)),  # smaller limits are refused
    st.sampled_from([1, 40, 3000]),
    st.sampled_from(["at_most", "at_least"]),
    st.booleans(),
)
def test_the_estimate_is_within_one_percent_and_the_bounds_agree_with_the_verdict(
    seed, q, end, n, key, whole
):
    values = np.random.default_rng(seed).normal(1, 2, n)
    values, end = (np.round(values), round(end)) if whole else (values, end)
    status = only(quantile(q, **{key: end}), values)
    assert status.estimate == pytest.approx(
        np.quantile(values, q, method="inverted_cdf"), rel=0 if whole else 0.01
    )
    lower, upper = (
        -np.inf if status.lower is None else status.lower,
        np.inf if status.upper is None else status.upper,
    )
    assert lower <= status.estimate <= upper
    assert (status.verdict == "holds") == (upper <= end if key == "at_most" else lower >= end)
    if status.verdict == "violated":
        assert lower >= end if key == "at_most" else upper <= end
    else:
        assert lower <= end if key == "at_most" else upper >= end


def test_a_regression_is_proved_in_the_values_unit_and_the_window_forgets_it_once_it_is_over():
    rng = np.random.default_rng(0)
    ms = np.concatenate(
        [rng.lognormal(np.log(m), 0.3, n) for m, n in ((100, 20_000), (400, 2000), (80, 20_000))]
    )
    events = ready(START + np.arange(len(ms)), ms=ms)
    seen = []
    for size in (200_000, 900):
        played = play(TIMED, quantile(0.9, at_most=300), events, size=size)
        (incident,), (status,) = played.incidents(), played.status()
        assert 300 < incident.proof.lower <= incident.proof.estimate
        span = ms[int(incident.proof.since - START) : int(incident.opened_at - START)]
        assert incident.proof.estimate == pytest.approx(
            np.quantile(span, 0.9, method="inverted_cdf"), rel=0.01
        )
        assert "above 300" in incident.details["summary"] and incident.closed_at
        assert status.verdict == "holds"
        assert status.estimate == pytest.approx(np.quantile(ms[-status.n :], 0.9), rel=0.01)
        seen.append((incident, status))
    assert seen[0] == seen[1]


def test_both_sides_can_be_limited():
    values = np.random.default_rng(0).normal(100, 10, 5000)
    verdicts = [only(quantile(0.5, equals=middle, tolerance=5), values).verdict for middle in (80, 100, 120)]
    assert verdicts == ["violated", "holds", "violated"]


def test_missing_values_count_at_their_worst():
    status = only(quantile(at_most=10), np.where(np.arange(9000) % 20, 1.0, np.nan))
    assert (status.verdict, status.estimate, status.details["unusable"]) == ("undecided", 1, 450)


def test_an_infinite_value_is_one_large_value():
    values = np.linspace(1, 5, 299)
    large, infinite = (only(quantile(0.9, at_most=10), np.append(values, last)) for last in (1e9, np.inf))
    assert infinite.as_json() == large.as_json() and infinite.verdict == "holds"
    assert only(quantile(0.1, at_least=0), np.append(values, -np.inf)).verdict == "holds"
    (incident,) = play(SAMPLE, quantile(at_most=10), ready(ms=np.repeat([1, np.inf], 100))).incidents()
    assert "out_of_range" not in incident.as_json()["doubts"]


def test_with_unit_retries_count_once_and_a_users_slow_requests_are_not_averaged_away():
    users = np.append(np.arange(3000), np.full(500, -1)).astype(str)
    retried = np.repeat([100.0, 9000], [3000, 500])
    assert only(quantile(at_most=500), retried, user=users).verdict == "violated"
    status = only(quantile(at_most=500, unit="user"), retried, user=users)
    assert (status.verdict, status.n, status.estimate) == ("undecided", 3500, 9000)
    one_in_ten = np.where(np.arange(10_000) % 10, 100.0, 900)
    status = only(quantile(at_most=500, unit="user"), one_in_ten, user=(np.arange(10_000) // 10).astype(str))
    assert (status.verdict, status.estimate) == ("violated", 900)


def test_a_limit_between_bucket_edges_is_undecided_and_names_them():
    status = of_buckets(quantile(at_most=70), {(50, 100): 100_000})
    assert (status.verdict, status.lower, status.upper) == ("undecided", 50, 100)
    assert "edges 50 and 100" in status.details["summary"]
    assert (status.details["needs"], status.details["penalty"]) == (None, 0)


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({"at_most": 0.3}, "holds"),
        ({"at_most": 0.1}, "violated"),
        ({"at_most": 0.11}, "undecided"),
        ({"at_least": 0.1}, "holds"),
        ({"at_least": 0.3}, "undecided"),
        ({"at_least": 0.31}, "violated"),
    ],
)
def test_each_verdict_on_a_histogram_uses_its_cautious_edge(keys, verdict):
    counts = {(-np.inf, 0.1): 1003, (0.1, 0.3): 98_707, (0.3, np.inf): 300}
    assert of_buckets(quantile(**keys), counts).verdict == verdict


def test_a_quantile_in_the_last_bucket_has_no_upper_bound():
    status = of_buckets(quantile(at_most=50), {(0, 100): 100, (100, np.inf): 100})
    assert (status.verdict, status.estimate, status.lower, status.upper) == ("violated", 100, 100, None)


@pytest.mark.parametrize(
    "keys",
    [
        {"mean": "ms > 3", "at_most": 0.1},
        quantile(of="ms * 1000", at_most=1),
        quantile(where="ms > 0", at_most=1),
    ],
)
def test_a_histogram_is_refused_as_a_plain_value(keys):
    rule, source = declared(keys)
    assert any("is a histogram" in problem.message for problem in rule.problems(source))


def test_editing_the_limit_starts_the_evidence_afresh():
    (a, source), (b, _) = declared(quantile(at_most=1)), declared(quantile(at_most=2))
    assert a.identity(source) != b.identity(source)


@pytest.mark.slow
@pytest.mark.parametrize("q", [0.5, 0.998])
def test_false_alarms_and_wrong_holds_stay_within_the_budget_at_the_limit(q):
    alarms = holds = 0
    for seed in range(30):
        rng, n = np.random.default_rng(seed), 20_000
        events = ready(
            START + np.arange(n) * 0.18, ms=rng.exponential(size=n), region=rng.choice(["a", "b"], n)
        )
        rule = quantile(q, at_most=-np.log(1 - q), by="region", window="1h", false_alarm="20% per 1h")
        played = play(TIMED, rule, events)
        alarms += bool(played.incidents())
        holds += any(status.verdict == "holds" for status in played.status())
    assert alarms <= 6 and holds <= 6
