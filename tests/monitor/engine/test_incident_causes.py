"""Causes in a replay: for every kind that rests on events, and with labels, versions and slices."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.decode.typed_frames import typed
from monitor.engine.incident_events.search_causes import prepare_search
from monitor.engine.join.log import segment_list
from monitor.engine.replays.all_sources import play
from rules.kinds import KINDS
from rules.model.statuses_and_incidents import Incident
from tests.support.acting import configured
from tests.support.engine import START
from tests.support.kind_examples import EXAMPLES, SOURCE, story

N = 12_000
FIELDS = {"model": "text", "topic": "text", "region": "text", "group": "text", "tokens": "number"}
SCORE = {"type": "number", "range": [0, 1]}
MEDICAL = {"topic": "medical"}


def traffic(rng):
    return {
        "id": np.arange(N).astype(str),
        "ts": START + 3.0 * np.arange(N),
        "model": np.full(N, "v1"),
        "topic": rng.choice(["medical", "legal", "code", "travel", "food"], N),
        "region": rng.choice(["eu", "us", "asia"], N),
        "group": rng.choice(["a", "b"], N),
        "tokens": rng.integers(10, 5000, N),
    }


def replayed(tmp_path, rule, events, fields, labels=None, **source):
    source = {
        "type": "http",
        "id": "id",
        "time": "ts",
        "version": "model",
        "fields": FIELDS | fields,
    } | source
    file = {"sources": {"s": source}, "constraints": [{"name": "c", "source": "s"} | rule]}
    config = configured(tmp_path, file)
    feeds = {"events": lambda: [typed(pa.table(events), config.sources["s"])]}
    if labels:
        feeds["labels"] = lambda: [typed(pa.table(labels), config.sources["s"].labels())]
    return play(config, {"s": feeds})


def incidents(*given, **source):
    return replayed(*given, **source).incidents


# Each is a constraint, and the columns in which the `sick` events violate it.
def _scores(rng, sick):
    label = rng.random(N) < 0.5
    return {"label": label, "score": np.where(sick, 0.0, 0.8 * label) + rng.uniform(0, 0.2, N)}


def _bad(rng, sick):
    return {"bad": rng.random(N) < np.where(sick, 0.5, 0.01)}


def _load(rng, sick):
    return {"load": rng.uniform(0.5, 1.5, N) + 4 * sick * (rng.random(N) < 0.7)}


CASES = {
    "mean": ({"mean": "bad", "at_most": 0.03}, _bad),
    "mean of a number": (
        {"mean": "score", "at_least": 0.47},
        lambda *given: {"score": _scores(*given)["score"]},
    ),
    "mean of counted rows": (
        {"mean": {"count": "load", "total": "10"}, "at_most": 0.12},
        lambda rng, sick: {"load": rng.binomial(10, np.where(sick, 0.4, 0.1))},
    ),
    "mean against its past": (
        {"mean": "bad", "compared_with": {"ago": "3h"}, "window": "2h", "at_most": 0.02},
        _bad,
    ),
    "quantile": ({"quantile": {"of": "load", "q": 0.95}, "at_most": 2}, _load),
    "never": ({"never": "load > 2"}, _load),
    "total": ({"total": "load", "at_most": 1600, "window": "1h"}, _load),
    "gap": ({"gap": {"of": "bad", "across": "group"}, "at_most": 0.02}, _bad),
    "gap to a baseline": ({"gap": {"of": "bad", "across": "group", "baseline": "a"}, "at_most": 0.02}, _bad),
    "gap by a fall": (
        {"gap": {"of": "bad", "across": "group"}, "at_most": 0.02},
        lambda rng, sick: {"bad": rng.random(N) < np.where(sick, 0.0, 0.9)},
    ),
    "divergence": ({"divergence": {"proxy": "score", "truth": "label"}, "at_most": 0.02}, _scores),
    "divergence from a calibration": (
        {"divergence": {"proxy": "score", "truth": "label", "calibrate": 2000}, "at_most": 0.02},
        _scores,
    ),
    "agreement": ({"agreement": {"proxy": "score", "truth": "label"}, "at_least": 0.95}, _scores),
    "metric": (
        {"metric": {"name": "recall", "predicted": "score > 0.5", "actual": "label"}, "at_least": 0.95},
        _scores,
    ),
    "drift": ({"drift": "bad", "compared_with": {"ago": "3h"}, "window": "2h", "at_most": 0.02}, _bad),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if not KINDS[name.split()[0]].sparse])
def test_every_kind_that_rests_on_events_has_its_incidents_searched(tmp_path, name):
    explanation = incidents(tmp_path, EXAMPLES[name].keys, story(), SOURCE["fields"])[0].explanation
    assert explanation.n >= 100 and explanation.baseline
    assert explanation.until > START + 2 * 3600  # when the story turns bad


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_kind_names_the_segment_that_broke_it(tmp_path, name):
    events, (rule, outcomes) = traffic(rng := np.random.default_rng(0)), CASES[name]
    sick = (events["topic"] == "medical") & (np.arange(N) > 0.6 * N)
    columns = outcomes(rng, sick & (events["group"] == "b") if "gap" in rule else sick)
    fields = {one: {"score": SCORE, "load": "number"}.get(one, "bool") for one in columns}
    incident = incidents(tmp_path, rule, events | columns, fields)[0]
    assert [(cause.where, cause.change) for cause in incident.explanation.causes] == [(MEDICAL, "worse")]
    assert Incident.from_record(incident.as_record()) == incident
    summary = incident.as_json()["causes"][0]["summary"]
    assert ("is where the groups differ: the mean of bad for" in summary) == ("gap" in rule)


@pytest.mark.parametrize(("limit", "change"), [({"at_most": 1050}, "more"), ({"at_least": 800}, "fewer")])
def test_a_total_changes_with_the_number_of_a_segments_events(tmp_path, limit, change):
    events, late = traffic(rng := np.random.default_rng(0)), np.arange(N) > 0.6 * N
    events["topic"] = np.where(rng.random(N) < 0.3, "medical", events["topic"])
    thinned = (events["topic"] == "medical") & (late if change == "fewer" else ~late)
    kept = ~thinned | (rng.random(N) < 0.1)
    events = {name: column[kept] for name, column in (events | {"cost": rng.uniform(0.5, 1.5, N)}).items()}
    cause = incidents(tmp_path, {"total": "cost", "window": "1h"} | limit, events, {"cost": "number"})[
        0
    ].cause
    assert (cause.where, cause.change) == (MEDICAL, change)


def test_a_canary_is_compared_with_the_other_versions(tmp_path):
    events = traffic(rng := np.random.default_rng(0))
    events["model"] = np.where((np.arange(N) > N / 2) & (rng.random(N) < 0.3), "v2", "v1")
    sick = (events["model"] == "v2") & (events["topic"] == "medical") & (events["tokens"] >= 3000)
    (incident,) = incidents(
        tmp_path, CASES["mean"][0] | {"at_most": 0.02}, events | _bad(rng, sick), {"bad": "bool"}
    )
    assert incident.cause.where == MEDICAL | {"tokens": {"at_least": 3000}}
    assert incident.explanation.baseline == "other versions" and incident.cause.before < 0.03


@pytest.mark.parametrize("segment_rows", [300, 5000, 100_000])
def test_a_bounded_search_gets_its_rows_however_large_the_segments(tmp_path, monkeypatch, segment_rows):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", segment_rows)
    events = traffic(rng := np.random.default_rng(0))
    events |= _bad(rng, (events["topic"] == "medical") & (np.arange(N) > 0.6 * N))
    outcome = replayed(tmp_path, CASES["mean"][0], events, {"bad": "bool"})
    config, kept = outcome.config, outcome.played["s"].pipeline.kept()
    search = prepare_search(config, config.constraints[0], kept, outcome.incidents, [], 1000)
    found = search(outcome.incidents[0])
    assert (found.n, found.baseline, found.causes[0].where) == (1000, "before", MEDICAL)


def test_each_slice_has_its_own_cause(tmp_path):
    events = traffic(rng := np.random.default_rng(0))
    sick = np.where(events["tokens"] < 2500, events["topic"] == "medical", events["region"] == "eu")
    rule = CASES["mean"][0] | {"by": "bin(tokens, [2500])"}
    found = incidents(tmp_path, rule, events | _bad(rng, sick), {"bad": "bool"}, time=None)
    assert {one.slice["bin(tokens, [2500])"]: one.cause.where for one in found} == {
        "below 2500": MEDICAL,
        "2500 and up": {"region": "eu"},
    }


@pytest.mark.parametrize("even", [True, False])
def test_labels_count_by_their_weights(tmp_path, even):
    """Bad events in Asia are labelled far more often, which alone would make Asia the cause."""
    events = traffic(rng := np.random.default_rng(0))
    bad = rng.random(N) < (0.1 if even else np.where(events["topic"] == "medical", 0.4, 0.02))
    events["chance"] = np.where(bad & (events["region"] == "asia"), 1, 0.25)
    labelled = rng.random(N) < events["chance"]
    truth = {
        "fields": {"bad": "bool"},
        "sampling": "weighted",
        "probability": "chance",
        "min_probability": 0.25,
    }
    labels = {"id": events["id"][labelled], "bad": bad[labelled]}
    (incident,) = incidents(
        tmp_path, CASES["mean"][0], events, {"chance": "number"}, labels, truth=truth, time=None
    )
    found = [(cause.where, cause.estimate) for cause in incident.explanation.causes]
    assert found == ([] if even else [(MEDICAL, pytest.approx(0.4, abs=0.05))])


@pytest.mark.parametrize(
    "source", [{"keep_events": 0}, {"fields": {"topic": {"type": "text", "keep": False}}}]
)
def test_what_is_not_kept_is_not_named(tmp_path, source):
    events = traffic(rng := np.random.default_rng(0))
    events |= _bad(rng, events["topic"] == "medical")
    source = dict(source)
    fields = {"bad": "bool"} | source.pop("fields", {})
    (incident,) = incidents(tmp_path, CASES["mean"][0], events, fields, **source)
    assert incident.as_json()["causes"] == []
