"""A reference and the previous version, in the daemon and at the command line."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import yaml

from monitor.config import load
from monitor.config.reading.warnings import warnings
from monitor.engine.reference import stored_reference
from monitor.engine.replays.all_sources import from_files, play
from monitor.model.feeds_and_deliveries import Joined
from rules.core.quantities import show_time
from tests.support.cli import guardband, guardband_json
from tests.support.engine import START, pipeline, ready
from tests.support.programs import eventually
from tests.support.simulations.baselines import PERIOD
from tests.support.stepped import stepped

SOURCE = {"type": "http", "id": "id", "version": "model", "fields": {"model": "text", "bad": "bool"}}
RULE = {
    "name": "harm",
    "source": "chat",
    "mean": "bad",
    "compared_with": "reference",
    "at_most": "5%",
    "hard": True,
}


def rules(*constraints, **keys):
    return {"sources": {"chat": SOURCE | keys}, "constraints": list(constraints or [RULE])}


def events(model, every, count=2000):
    """One in `every` is bad."""
    return [{"id": f"{model}-{every}-{n}", "model": model, "bad": n % every == 0} for n in range(count)]


def save(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.fixture
def d():
    with stepped() as daemon:
        yield daemon


def status(d, *rows):
    for some in rows:
        d.http.post("/v1/sources/chat/events", json=some).raise_for_status()
        d.run(30)
    d.run(30)
    return d.http.get("/v1/status").json()


def baselines(found):
    return {row["name"]: row["details"]["groups"]["baseline"] for row in found["constraints"]}


def test_a_reference_outlives_its_file_and_serves_a_constraint_that_is_added_later(d, tmp_path):
    file, setting = (
        save(tmp_path / "jan.csv", [{"bad": n % 50 == 0} for n in range(5000)]),
        {"file": "jan.csv"},
    )
    d.begin(tmp_path, rules(reference=setting))
    status(d)
    file.unlink()
    d.kill()
    d.start()
    assert d.edit(rules(RULE, RULE | {"name": "later"}, reference=setting))
    found = status(d, [], events("v1", 4))
    assert baselines(found) == {name: {"n": 5000, "estimate": 0.02} for name in ("harm", "later")}
    assert "against 2% over 5,000 in the reference (jan.csv)" in found["incidents"][0]["details"]["summary"]
    assert "against 2% over 5,000" in d.http.get("/constraints/harm").text


def test_a_missing_file_is_an_alert_until_it_comes_and_another_file_starts_afresh(d, tmp_path):
    d.begin(tmp_path, rules(reference={"file": "jan.csv"}))
    found = status(d, events("v1", 50))
    assert [row["verdict"] for row in found["constraints"]] == ["no_data"]
    assert "Cannot read the reference of source chat, jan.csv" in str(found)
    save(tmp_path / "jan.csv", events("v0", 50))
    found = status(d, events("v1", 51))
    assert (found["constraints"][0]["n"], "no_reference" in str(found)) == (2000, False)
    save(tmp_path / "feb.csv", events("v0", 10))
    assert d.edit(rules(reference={"file": "feb.csv"}))
    assert baselines(status(d, [], events("v1", 52))) == {"harm": {"n": 2000, "estimate": 0.1}}


def test_a_period_that_has_passed_is_taken_from_the_kept_events(d, tmp_path):
    plain = {key: value for key, value in RULE.items() if key != "compared_with"}
    d.begin(tmp_path, rules(plain))
    began = d.clock.now
    status(d, events("v1", 50))
    assert d.edit(rules(reference={"from": show_time(began), "to": show_time(d.clock.now)}))
    assert baselines(status(d, [], events("v2", 4))) == {"harm": {"n": 2000, "estimate": 0.02}}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["file deleted", "no such column", "declared all along", "period"])
def test_a_field_that_the_stored_reference_lacks_is_an_alert_and_no_drift(case, d, tmp_path):
    def sized(model):
        return [row | {"size": n % 7} for n, row in enumerate(events(model, 50))]

    fields, setting = SOURCE["fields"] | {"size": "number"}, {"file": "jan.csv"}
    file, began = save(tmp_path / "jan.csv", events("v0", 50)), d.clock.now
    if case == "period":
        setting = {"from": show_time(began), "to": show_time(began + 60)}
    first = fields if case == "declared all along" else SOURCE["fields"]
    d.begin(tmp_path, rules(reference=setting, fields=first))
    status(d, events("v0", 50))
    d.clock.skip(60)
    if case == "file deleted":
        file.unlink()
    drift = {"name": "inputs", "source": "chat", "drift": ["size"], "at_most": 0.2}
    assert d.edit(rules(RULE, drift, reference=setting, fields=fields))
    found = status(d, [], sized("v1"))
    verdicts = {row["name"]: row["verdict"] for row in found["constraints"]}
    assert (verdicts, found["incidents"]) == ({"harm": "holds", "inputs": "no_data"}, [])
    assert "was stored without size" in str(found)
    assert "no_reference" in str(found)
    if case != "period":
        save(file, sized("v0"))
        assert {row["verdict"] for row in status(d, [], sized("v2"))["constraints"]} == {"holds"}


def test_a_file_that_lacks_one_constraints_field_serves_the_others(d, tmp_path):
    save(tmp_path / "jan.csv", events("v0", 50))
    slow = RULE | {"name": "slow", "mean": "slow"}
    d.begin(
        tmp_path, rules(RULE, slow, reference={"file": "jan.csv"}, fields=SOURCE["fields"] | {"slow": "bool"})
    )
    found = status(d, [row | {"slow": False} for row in events("v1", 50)])
    assert {row["name"]: row["verdict"] for row in found["constraints"]} == {
        "harm": "holds",
        "slow": "no_data",
    }
    assert "was stored without slow" in str(found)


def test_a_field_that_was_kept_for_only_part_of_a_period_is_no_drift(d, tmp_path):
    drift = {"name": "inputs", "source": "chat", "drift": ["bad"], "at_most": 0.2}
    d.begin(tmp_path, rules(drift | {"compared_with": {"ago": "1d"}}))
    began = d.clock.now
    status(d, events("v0", 50))
    period = {"from": show_time(began - 1), "to": show_time(d.clock.now + 100)}
    fields = SOURCE["fields"] | {"size": "number"}
    assert d.edit(rules(drift | {"drift": ["bad", "size"]}, reference=period, fields=fields))
    status(d, [row | {"size": 1} for row in events("v1", 50)])
    d.clock.skip(100)
    found = status(d, [row | {"size": 1} for row in events("v2", 50)])
    verdicts = {row["slice"]["field"]: row["verdict"] for row in found["constraints"]}
    assert (verdicts, found["incidents"]) == ({"bad": "holds", "size": "undecided"}, [])
    assert "no_reference" in str(found)


@pytest.mark.slow
def test_another_replica_takes_over_a_reference_and_its_drift_without_the_file(postgresql, start, tmp_path):
    def sized(model, every, shift):
        return [row | {"size": n % 100 + shift} for n, row in enumerate(events(model, every))]

    def verdicts(replica):
        return [(row["name"], row["verdict"], row["n"]) for row in replica.judged()["constraints"]]

    drift = {"name": "inputs", "source": "chat", "drift": ["size"], "at_most": 0.2}
    canary = drift | {"name": "canary", "compared_with": "previous_version"}
    fields = SOURCE["fields"] | {"size": "number"}
    config = rules(RULE, drift, canary, reference={"file": "jan.csv"}, fields=fields)
    config["store"] = postgresql.database()
    (tmp_path / "a").mkdir()
    save(tmp_path / "a" / "jan.csv", sized("v0", 50, 0))
    holder = start(config, "a")
    holder.post("chat", sized("v1", 50, 0))
    healthy = {(name, "holds", 2000) for name in ("harm", "inputs", "canary")}
    eventually(lambda: set(verdicts(holder)) == healthy)
    other = start(config, "b")
    eventually(lambda: set(verdicts(other)) == healthy)
    holder.stop()
    other.post("chat", sized("v2", 4, 50))
    eventually(lambda: len(other.status()["incidents"]) == 3)
    found = other.status()
    assert found["sources"]["chat"]["judged_by"] == other.inside.replica
    assert "no_reference" not in str(found)
    proved = {one["name"]: (one["slice"]["model"], one["estimate"]) for one in found["incidents"]}
    expected = {"harm": 0.23, "inputs": 0.5, "canary": 0.5}
    assert proved == {name: ("v2", pytest.approx(figure, abs=0.02)) for name, figure in expected.items()}


def test_a_field_that_is_not_kept_is_compared_and_never_stored(d, tmp_path):
    fields = SOURCE["fields"] | {"user": {"type": "text", "keep": False}}
    save(tmp_path / "jan.csv", [row | {"user": "alice"} for row in events("v0", 50)])
    d.begin(
        tmp_path, rules(RULE | {"where": "user == 'alice'"}, fields=fields, reference={"file": "jan.csv"})
    )
    assert baselines(status(d, [row | {"user": "alice"} for row in events("v1", 50)]))["harm"]["n"] == 2000
    with closing(sqlite3.connect(tmp_path / "guardband.db")) as store:
        ((blob,),) = store.execute("select blob from parts where name = 'reference/events/0'")
    assert pd.read_parquet(io.BytesIO(blob))["user"].isna().all()
    assert not d.edit(
        rules(
            RULE | {"where": "user == 'alice'"},
            fields=fields,
            reference={"from": "2026-01-01", "to": "2026-02-01"},
        )
    )


def test_a_version_that_a_person_killed_is_no_baseline(d, tmp_path):
    file = rules(RULE | {"compared_with": "previous_version", "kill": "serving"}) | {
        "switches": {"serving": {"mode": "approval"}}
    }
    d.begin(tmp_path, file)
    for model in ("v1", "v2", "v3"):
        d.clock.skip(1000)
        found = status(d, events(model, 50))
    assert "(v2)" in found["constraints"][-1]["details"]["summary"]
    body = {"slice": {"model": "v2"}, "name": "me", "reason": "slow"}
    d.http.post("/v1/switches/serving/engage", json=body).raise_for_status()
    assert "(v1)" in status(d)["constraints"][-1]["details"]["summary"]
    assert d.http.get("/v1/gate", params={"model": "v1"}).json()["verdict"] == "holds"


@pytest.mark.slow
def test_offline_commands_take_a_reference_and_name_what_is_wrong_with_one(tmp_path):
    (tmp_path / "guardband.yaml").write_text(yaml.safe_dump(rules()))
    for name, every in (("good", 50), ("bad", 4)):
        save(tmp_path / f"{name}.csv", events("v1", every))
    save(tmp_path / "other.csv", [{"model": "v1", "flag": 1}])

    def gate(*words, code):
        done = guardband("gate", "--input", *words, cwd=tmp_path, code=code)
        return " ".join((done.stdout + done.stderr).split())

    assert "holds" in gate("good.csv", "--reference", "chat=good.csv", code=0)
    assert "25% over 2,000 events, against 2%" in gate("bad.csv", "--reference", "good.csv", code=1)
    assert "or give --reference chat=FILE" in gate("bad.csv", code=2)
    assert "no values in column 'bad', which harm needs" in gate(
        "bad.csv", "--reference", "other.csv", code=2
    )
    assert "which `run` needs" in " ".join(guardband_json("check", cwd=tmp_path)["warnings"])


@pytest.mark.parametrize(
    ("truth", "estimate"),
    [
        ({"sampling": "random"}, 0.5),
        ({"sampling": "outcome", "otherwise": {"bad": False}}, 0.25),
        ({"sampling": "weighted", "probability": "p", "min_probability": 0.25}, 0.2),
    ],
    ids=["random", "outcome", "weighted"],
)
def test_a_references_labels_may_be_a_second_file_and_are_read_as_the_truth_says(truth, estimate, tmp_path):
    save(tmp_path / "jan.csv", [{"id": n, "p": 1 if n % 4 == 0 else 0.25} for n in range(400)])
    answers = [{"id": n, "bad": bad} for n in range(400) if n % 4 < 2 for bad in (True, n % 4 == 0)]
    save(tmp_path / "answers.csv", answers)
    keys = {"fields": {"model": "text", "p": "number"}, "truth": truth | {"fields": {"bad": "bool"}}}
    (file := tmp_path / "guardband.yaml").write_text(
        yaml.safe_dump(rules(reference={"file": "jan.csv", "labels": "answers.csv"}, **keys))
    )
    config, now = (
        load(file, secrets=False),
        save(tmp_path / "now.csv", [row | {"p": 1} for row in events("v1", 4)]),
    )
    (found,) = play(config, from_files(config, {"chat": [now]}, {})).statuses
    assert found.details["groups"]["baseline"]["estimate"] == pytest.approx(estimate)


@pytest.mark.parametrize(("limit", "warned"), [("2%", True), ("-2%", False)])
def test_check_warns_of_a_limit_that_an_unchanged_model_breaks(limit, warned, tmp_path):
    (file := tmp_path / "guardband.yaml").write_text(yaml.safe_dump(rules(RULE | {"at_least": limit})))
    messages = [warning.message for warning in warnings(load(file, secrets=False))]
    assert any("equals its baseline" in message for message in messages) == warned


def test_a_large_reference_is_an_even_sample(monkeypatch):
    monkeypatch.setattr(stored_reference, "MAX_ROWS", 1000)
    stored = stored_reference.StoredReference(
        pipeline({"fields": {"x": "number"}, "reference": PERIOD}).source, []
    )
    for part in np.split(np.arange(20_000), 40):
        stored.collect(Joined(ready(START + part, x=part).frame))
    kept = stored.rows(None)["x"].to_numpy()
    assert 800 < len(kept) <= 1000
    assert np.histogram(kept, 4, (0, 20_000))[0] == pytest.approx([len(kept) / 4] * 4, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("compared_with", ["reference", "previous_version"])
@pytest.mark.parametrize(
    "kind",
    [{"mean": "bad"}, {"quantile": {"of": "1 * bad", "q": 0.9}}],
    ids=["mean", "quantile"],
)
def test_a_switch_made_automatic_engages_once_later_events_alone_prove_it(kind, compared_with, d, tmp_path):
    def file(mode):
        rule = {key: value for key, value in RULE.items() if key != "mean"} | kind
        rule |= {"compared_with": compared_with, "bursts": "violate", "kill": "serving"}
        return rules(rule, reference={"file": "jan.csv"}) | {"switches": {"serving": {"mode": mode}}}

    def switches():
        (switch,) = status(d)["switches"]
        return [kill["state"] for kill in switch["slices"]]

    save(tmp_path / "jan.csv", events("v0", 50))
    d.begin(tmp_path, file("approval"))
    status(d, events("v1", 50), events("v2", 4))
    assert d.edit(file("automatic"))
    assert switches() == ["awaiting_approval"]
    d.kill()
    d.start()
    status(d, events("v2", 3))
    assert switches() == ["engaged"]
