"""Edits of a running daemon's file neither kill a healthy version nor let a killed one serve."""

import json

import pytest
import yaml

from rules.model.proof_doubts import Doubt
from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually

WHO = {"name": "ada", "reason": "checked"}


def file(**changes):
    return rules(receivers={}, **changes)


def renamed(config, name):
    config["switches"] = {name: config["switches"].pop("serving")}
    config["constraints"][0]["kill"] = name
    return config


@pytest.fixture
def start(tmp_path):
    return lambda config: daemon(tmp_path, config, in_process=True)


def allow(d, switch="serving", **slice):
    return d.http.get(f"/v1/switches/{switch}/allow", params=slice).status_code


def kills(d):
    return [one for switch in d.get("/v1/switches")["switches"] for one in switch["slices"]]


def states(d):
    return [one["state"] for one in kills(d)]


def post(d, good, bad, tag="", **keys):
    """The harmful events are spread evenly among the others."""
    rows = events(good, False, tag=tag, **keys)
    for index, row in enumerate(events(bad, True, tag=tag, **keys)):
        rows.insert(index * (good + bad) // bad, row)
    d.post("chat", rows)
    d.judged()


def harm(d, until, **keys):
    """Harm that goes on until a version is stopped."""
    tags = map(str, range(1000))
    eventually(lambda: post(d, 300, 300, next(tags), **keys) or until())


def restart(d, config):
    d.stop()
    d.write(config)
    d.start()
    d.judged()


@pytest.mark.parametrize("apply", [lambda d, config: d.reload(config), restart], ids=["reload", "restart"])
def test_a_mistyped_limit_asks_for_approval_and_the_request_lapses_when_it_is_undone(start, apply):
    with start(file()) as d:
        post(d, 9900, 100)
        apply(d, file(constraint={"at_most": "0.2%"}))
        d.judged()
        post(d, 1, 0, "next")
        (asked,) = eventually(lambda: kills(d))
        assert asked["state"] == "awaiting_approval" and Doubt.EDIT.message in asked["reason"]
        (incident,) = d.status()["incidents"]
        assert "edit" in [doubt["reason"] for doubt in incident["doubts"]]
        assert Doubt.EDIT.message in d.http.get(f"/incidents/{incident['key']}").text
        apply(d, file())
        eventually(lambda: not kills(d))
        assert allow(d, model="v2") == 200 and d.status()["incidents"][0]["closed_why"]


def test_a_proof_that_needs_missing_values_asks_in_the_daemon_and_in_a_replay(start):
    rows = events(4000, False) + [row | {"bad": None} for row in events(6000, False, tag="unscored")]
    rows += events(150, True)
    rows = rows[0::3] + rows[1::3] + rows[2::3]
    with start(file()) as d:
        d.post("chat", rows)
        (asked,) = eventually(lambda: kills(d))
        assert asked["state"] == "awaiting_approval" and Doubt.MISSING_VALUES.message in asked["reason"]
        assert "missing" in d.cli("incidents").stdout
        (d.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (incident,) = json.loads(d.cli("replay", "--input", "rows.jsonl", "--json").stdout)["incidents"]
        assert incident["actions"] == ["approval_requested:serving"]
        assert "missing_values" in [doubt["reason"] for doubt in incident["doubts"]]


@pytest.mark.parametrize(
    "before",
    [file(mode="dry_run"), file(mode="approval"), file(constraint={"kill": None})],
    ids=["dry_run", "approval", "no kill"],
)
def test_arming_during_an_incident_asks_at_once_and_kills_on_new_evidence(start, before):
    with start(before) as d:
        post(d, 300, 300, "first")
        d.reload(file())
        eventually(lambda: any(doubt["reason"] == "armed" for doubt in d.status()["incidents"][0]["doubts"]))
        post(d, 20, 0, "good")
        assert states(d) == ["awaiting_approval"] and allow(d, model="v2") == 200
        harm(d, until=lambda: allow(d, model="v2") == 403)
        assert states(d) == ["engaged"]


def test_going_back_to_a_dry_run_withdraws_the_request(start):
    with start(file(mode="dry_run")) as d:
        post(d, 300, 300)
        d.reload(file())
        eventually(lambda: kills(d))
        d.reload(file(mode="dry_run"))
        eventually(lambda: not kills(d))


def test_a_renamed_switch_stays_engaged_under_both_names_until_either_is_released(start):
    other = {"batch": {"mode": "approval"}}
    with start(file() | {"switches": file()["switches"] | other}) as d:
        harm(d, until=lambda: allow(d, model="v2") == 403)
        for name, apply in (("edge", d.reload), ("front", lambda config: restart(d, config))):
            config = renamed(file(), name)
            config["switches"] |= other
            apply(config)
            assert [allow(d, one, model="v2") for one in (name, "serving", "batch")] == [403, 403, 200]
            assert [allow(d, one, model="v1") for one in (name, "serving")] == [200, 200]
        post(d, 300, 300, "more")
        assert states(d) == ["engaged"]
        assert d.http.post("/v1/switches/front/release", json={"slice": {"model": "v2"}} | WHO).is_success
        assert [allow(d, one, model="v2") for one in ("front", "edge", "serving")] == [200] * 3
        harm(d, until=lambda: allow(d, "serving", model="v3") == 403, model="v3")


def test_a_request_for_approval_moves_to_the_renamed_switch(start):
    with start(file(mode="approval")) as d:
        post(d, 300, 300)
        d.reload(renamed(file(mode="approval"), "edge"))
        eventually(lambda: [one["switch"] for one in kills(d)] == ["edge"])


@pytest.mark.parametrize(
    ("before", "after", "engaged", "answers"),
    [
        (["model"], ["model", "region"], {"model": "v2"}, {"model=v1": 200, "model=v2": 403, "": 400}),
        (["model"], ["model", "region"], None, {"model=v1": 200, "model=v1&region=eu": 200}),
        ([], ["model"], None, {"": 200, "model=v1": 200}),
        ([], ["model"], {}, {"": 403, "model=v1": 403}),
        (["model"], [], {"model": "v2"}, {"": 403, "model=v2": 403, "model=v1": 200}),
        (
            ["model", "region"],
            ["model"],
            {"model": "v2", "region": "eu"},
            {"model=v1": 200, "model=v2": 403, "model=v2&region=us": 200},
        ),
    ],
)
def test_a_gateway_that_has_not_followed_an_edit_of_by_is_answered(start, before, after, engaged, answers):
    def asked():
        return {query: d.http.get(f"/v1/switches/serving/allow?{query}").status_code for query in answers}

    with start(file(switch={"by": before})) as d:
        if engaged is not None:
            assert d.http.post("/v1/switches/serving/engage", json={"slice": engaged} | WHO).is_success
        d.reload(file(switch={"by": after}))
        assert asked() == answers
        restart(d, file(switch={"by": after}))
        assert asked() == answers


def test_a_kill_outlasts_a_renamed_version_field_constraint_and_source_and_all_retention(start):
    with start(file()) as d:
        harm(d, until=lambda: allow(d, model="v2") == 403)
        config = yaml.safe_load(yaml.safe_dump(file()).replace("model", "release").replace("chat", "talk"))
        config["constraints"][0]["name"] = "safety"
        d.reload(config | {"retention": {"incidents": "1s"}})
        eventually(lambda: d.inside._prune() or not d.status()["incidents"])
        asked = [allow(d, **{field: version}) for field in ("model", "release") for version in ("v2", "v1")]
        assert asked == [403, 200, 403, 200]


def test_a_version_that_lies_in_the_overflow_is_killed_and_no_other(start):
    with start(file(constraint={"max_slices": 1})) as d:
        post(d, 10, 0, model="v1")
        post(d, 2000, 0, model="v3")
        harm(d, until=lambda: allow(d, model="v2") == 403)
        assert [one["slice"] for one in kills(d)] == [{"model": "v2"}]


def test_check_says_what_a_reload_would_do_and_changes_nothing(start):
    def check(config, *options):
        draft = d.folder / "edited.yaml"
        draft.write_text(yaml.safe_dump(config | {"listen": f"127.0.0.1:{d.port}"}))
        done = d.cli("check", draft, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with start(file(mode="approval")) as d:
        post(d, 300, 300)
        assert d.http.post("/v1/switches/serving/engage", json={"slice": {"model": "v0"}} | WHO).is_success
        key = d.status()["incidents"][0]["key"]
        assert "as they are" in check(file(mode="approval"))

        said = " ".join(check(file(mode="approval", constraint={"where": "region != 'us'"})).split())
        assert (
            "rebuilt from the kept events" in said
            and f"{key} (model=v2, region=eu) would stay open if" in said
        )

        said = " ".join(check(file(mode="approval", constraint={"where": "user != 'bot'"})).split())
        assert "starts afresh" in said and f"{key} (model=v2, region=eu) would close" in said
        assert "waits for approval lapses" in said

        edited = renamed(file(constraint={"at_most": "1%"}), "edge")
        effects = json.loads(check(edited, "--url", d.url, "--json"))["reload"]
        assert [one["on"] for one in effects] == ["evidence", "incidents", "incidents", "switch", "switch"]
        assert "engage it if new events prove" in effects[2]["message"]
        assert (
            "becomes edge" in effects[3]["message"] and "stays engaged for model=v0" in effects[3]["message"]
        )
        assert d.status()["daemon"]["reloads"] == 0

    assert json.loads(check(file(), "--json"))["reload"] is None
    assert d.cli("check", "--url", d.url).returncode == 2
