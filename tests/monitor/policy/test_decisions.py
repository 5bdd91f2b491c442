"""Decisions, with the time in hand and nothing sent."""

import shlex
from dataclasses import replace

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.model.acting_state import ActingState
from monitor.model.alert_group import ALERT_GROUP
from monitor.model.decision_effects import Effects
from monitor.model.silence import Silence
from monitor.policy.actions_in_replay import dry_run
from monitor.policy.decide_tick import decide
from monitor.policy.switch_transitions import SwitchTransitions
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.proof_doubts import Doubt, doubt_if
from rules.model.statuses_and_incidents import OVERFLOW, HealthAlert, Transition
from tests.support.acting import NOW, QUIET, closed, configured, incident, opened, rules
from tests.support.engine import play, ready, traffic

DOUBTFUL = frozenset({Doubt.OUT_OF_RANGE})
ALL = ("notify:team", "notify:oncall", "retrain:nightly", "kill:serving")


def actions_of(incidents):
    return {one.key: tuple(map(str, one.actions)) for one in incidents}


class Story:
    """Groups pass through their stored form between ticks, as in the daemon."""

    def __init__(self, config):
        self.config, self.state, self.messages, self.log, self.actions = config, ActingState(), [], [], {}

    def tick(self, *news, at=0.0, catching_up=False):
        """Returns who was told what."""
        effects = Effects()
        decide(self.config, self.state, effects, list(news), NOW + at, catching_up)
        self.actions |= actions_of(self.state.incidents.values())
        self.state.incidents = {key: self.state.incidents[key] for key in self.state.groups_by_member()}
        stored = {key: orjson.dumps(ALERT_GROUP.encode(group)) for key, group in self.state.groups.items()}
        self.state.groups = {key: ALERT_GROUP.decode(orjson.loads(text)) for key, text in stored.items()}
        self.messages += effects.messages
        self.log += [entry.action for entry in effects.entries]
        return sorted(f"{message.receiver} {message.notice.event}" for message in effects.messages)

    def told(self, receiver):
        return [message.notice for message in self.messages if message.receiver == receiver]

    @property
    def kills(self):
        return [(kill.slice, kill.engaged) for kill in self.state.kills.values()]


@pytest.fixture
def story(tmp_path):
    return lambda **keys: Story(configured(tmp_path, rules(**keys)))


def health_alert(cause, event="opened"):
    return HealthAlert(event, "t1", cause, "chat", ("harm",), "Nothing has arrived.", NOW)


def test_a_proof_pages_retrains_and_kills_its_version_once_and_recovery_releases_nothing(story):
    s, one = story(), incident(details={"online_multiplier": {"value": 1.5}})
    assert s.tick(opened(one)) == ["edge engaged", "nightly retrain", "oncall opened", "team opened"]
    assert s.tick(at=15) == []
    assert s.tick(closed(one), at=30) == ["oncall closed", "team closed"]
    assert s.actions["a1"] == ALL and s.kills == [({"model": "v2"}, True)]
    assert all("switch serving for model=v2 is ENGAGED" in notice.text for notice in s.told("team"))
    request = s.told("nightly")[0].as_json()
    assert (request["constraint"], request["slice"], request["proof"]["n"]) == ("harm", one.slice, 2000)
    assert (request["since"], request["until"]) == ("2025-12-31T23:50:00Z", "2026-01-01T00:00:00Z")
    assert request["multipliers"] == {"harm": 1.5}


def test_a_dry_run_is_only_recorded(story):
    s = story(mode="dry_run")
    assert "edge engaged" not in s.tick(opened(incident()))
    assert (s.actions["a1"][-1], s.kills, s.log) == ("dry_run:serving", [], ["dry_run"])


def test_a_request_for_approval_stops_nothing_and_lapses_with_its_last_incident(story):
    s, eu, us = story(mode="approval"), incident(), incident("a2", region="us")
    assert "edge engaged" not in s.tick(opened(eu), opened(us))
    assert "NEEDS APPROVAL" in s.told("oncall")[0].text
    s.tick(closed(eu))
    assert s.kills == [({"model": "v2"}, False)]
    s.tick(closed(us))
    assert (s.kills, s.log) == ([], ["approval_requested", "withdrawn"])


@pytest.mark.parametrize("by", [None, []])
@pytest.mark.parametrize(
    "doubtful", [incident(doubts=DOUBTFUL), incident(model=""), incident(model=OVERFLOW, region=OVERFLOW)]
)
def test_a_doubtful_proof_pages_and_never_kills_by_itself(story, doubtful, by):
    s = story(switch={"by": by})
    sent = s.tick(opened(doubtful))
    assert "oncall opened" in sent and "edge engaged" not in sent
    assert not any(engaged for _, engaged in s.kills) and "kill:serving" not in s.actions["a1"]


def test_a_clean_proof_after_a_doubtful_one_kills_and_says_so_at_once(story):
    s = story()
    s.tick(opened(incident(doubts=DOUBTFUL)))
    assert s.tick(Transition("worse", incident(), NOW), at=15) == [
        "edge engaged",
        "oncall updated",
        "team updated",
    ]
    assert s.actions["a1"] == ALL


@pytest.mark.parametrize(
    ("cause", "severity"), [("no_data", "error"), ("overflow", "error"), ("drift", "info")]
)
def test_a_health_alert_notifies_and_never_kills_or_retrains(story, cause, severity):
    s = story()
    told = ["team"] if severity == "info" else ["oncall", "team"]
    assert s.tick(health_alert(cause)) == [f"{name} opened" for name in told]
    assert s.tick(health_alert(cause, "closed")) == [f"{name} closed" for name in told]
    assert s.told("team")[0].severity == severity and not s.kills


def test_incidents_that_outlast_a_cooldown_share_the_next_request_and_each_asks_once(story):
    s = story()
    for key, at in {"old": 0, "ended": HOUR, "b": 2 * HOUR, "c": 23 * HOUR}.items():
        s.tick(opened(incident(key, model=key)), at=at)
    s.tick(closed(incident("ended", model="ended")), at=DAY - 1)
    assert len(s.told("nightly")) == 1 and s.log.count("cooldown") == 3
    for days in (1, 2, 3):
        s.tick(at=days * DAY)
    asked = [[one["key"] for one in notice.data["incidents"]] for notice in s.told("nightly")]
    assert asked == [["old"], ["b", "c"]]
    assert s.actions["b"] == ALL and s.actions["ended"][2] == "cooldown:nightly"


def test_a_dry_run_makes_a_waiting_request_only_if_it_lasts_past_the_cooldown(story):
    news, config = [opened(incident()), opened(incident("a2", "v3"), NOW + HOUR)], story().config
    asked = [str(dry_run(config, news, NOW + end)[1].actions[2]) for end in (DAY - HOUR, DAY + HOUR)]
    assert asked == ["cooldown:nightly", "retrain:nightly"]


def test_a_clean_proof_that_comes_during_a_backlog_kills_once_that_is_over(story):
    s = story()
    s.tick(opened(incident(doubts=DOUBTFUL)))
    assert s.tick(Transition("worse", incident(), NOW), at=15, catching_up=True) == []
    assert "edge engaged" in s.tick(at=30)


def test_a_request_for_approval_gives_the_command_with_the_slice_as_one_word(story):
    s = story(mode="approval")
    s.tick(opened(incident(model="v2; reboot '$(x)'")))
    words = shlex.split(s.told("oncall")[0].facts["To approve"])
    assert words[:6] == ["guardband", "switch", "approve", "serving", "--slice", "model=v2; reboot '$(x)'"]
    (kill,) = s.state.kills.values()
    assert words[6:8] == ["--kill", kill.key]


def test_a_backlog_records_what_has_ended_and_acts_on_what_is_still_open(story):
    s, past, present = story(), incident("a1", model="v1"), incident("a2")
    assert s.tick(opened(past), health_alert("no_data"), catching_up=True) == []
    assert s.tick(closed(past), opened(present), health_alert("no_data", "closed"), catching_up=True) == []
    assert s.tick(opened(incident("a3", "v3")), closed(incident("a3", "v3")), at=15) == [
        "edge engaged",
        "nightly retrain",
        "oncall opened",
        "team opened",
    ]
    assert s.actions == {"a1": (), "a2": ALL, "a3": ()} and s.kills == [({"model": "v2"}, True)]


def test_an_incident_that_recovers_while_silenced_is_still_resolved(story):
    s = story()
    s.tick(opened(incident()))
    s.state.silences = [Silence("s", "harm", {}, NOW + DAY, "ada", "known")]
    assert s.tick(at=5 * HOUR) == []
    assert s.tick(closed(incident()), at=6 * HOUR) == ["oncall closed", "team closed"]


def test_a_silence_mutes_only_its_slice_stops_no_kill_and_pages_when_it_expires(story):
    s = story()
    s.state.silences = [Silence("s", None, {"region": "eu"}, NOW + HOUR, "ada", "known")]
    assert s.tick(opened(incident())) == ["edge engaged", "nightly retrain"]
    assert s.actions["a1"] == ("silenced:team", "silenced:oncall", *ALL[2:])
    assert s.tick(opened(incident("a2", region="us")), at=15) == ["oncall opened", "team opened"]
    assert s.tick(at=HOUR) == ["oncall opened", "team opened"]
    assert s.actions["a1"] == ALL


def test_updates_are_spaced_and_only_slack_is_reminded(story):
    s = story()
    s.tick(opened(incident()))
    assert s.tick(Transition("worse", incident(estimate=0.2), NOW), at=15) == []
    assert s.tick(at=5 * MINUTE) == ["oncall updated", "team updated"]
    assert s.tick(at=4 * HOUR) == []
    assert s.tick(at=5 * HOUR) == ["team reminder"]
    assert "is 20%" in s.told("team")[-1].title and len({one.id for one in s.told("team")}) == 3


def test_200_slices_in_one_tick_are_200_incidents_one_notice_and_one_job(story):
    s = story()
    many = [incident(f"k{n}", region=f"r{n}", estimate=0.05 + n / 1000) for n in range(200)]
    assert s.tick(*map(opened, many)) == ["edge engaged", "nightly retrain", "oncall opened", "team opened"]
    assert list(s.actions.values()) == [ALL] * 200
    assert "in 200 slices" in s.told("team")[0].title and "r199" in s.told("team")[0].facts["Worst slice"]
    assert len(s.told("nightly")[0].data["incidents"]) == 200
    assert s.tick(*map(closed, many[1:]), at=15) == []
    assert s.tick(closed(many[0]), at=30) == ["oncall closed", "team closed"]
    assert len({notice.key for notice in s.told("oncall")}) == 1


@pytest.mark.parametrize(("hard", "groups"), [(False, 1), (True, 5)])
def test_slices_that_are_proved_one_after_another_become_a_group_too(story, hard, groups):
    """Hard ones page anew every five minutes."""
    s = story()
    for n in range(100):
        s.tick(opened(incident(f"k{n}", region=f"r{n}", hard=hard)), at=15 * n)
    assert len({notice.key for notice in s.told("oncall")}) == 5 + groups
    assert len(s.told("team")) <= 5 + groups + 100 * 15 // 300


def test_a_later_incident_has_a_page_of_its_own_beside_a_group(story):
    s = story()
    s.tick(*(opened(incident(f"k{n}", region=f"r{n}")) for n in range(200)))
    assert s.tick(opened(incident("late")), at=15) == ["oncall opened", "team opened"]
    assert s.told("oncall")[-1].key == "late"


def test_a_spreading_group_names_its_newcomers_and_takes_in_no_other_version_and_not_for_ever(story):
    s = story()
    for n in range(30):
        s.tick(opened(incident(f"k{n}", region=f"r{n}", estimate=0.5 - n / 100, hard=False), NOW + n), at=n)
    s.tick(at=6 * MINUTE)
    assert s.told("team")[-1].facts["Also"].startswith("model=v2, region=r29;")
    assert "oncall opened" in s.tick(opened(incident("other", model="v3")), at=7 * MINUTE)
    sent = [
        s.tick(opened(incident(f"m{n}", region=f"m{n}", hard=False)), at=9 * MINUTE * n) for n in range(1, 8)
    ]
    assert ["oncall opened" in one for one in sent] == [False] * 6 + [True]


def test_a_group_is_updated_when_the_silence_on_some_of_its_members_ends(story):
    s = story()
    s.state.silences = [Silence("s", "harm", {"region": "r0"}, NOW + HOUR, "ada", "known")]
    s.tick(*(opened(incident(f"k{n}", region=f"r{n}")) for n in range(7)))
    assert s.tick(at=HOUR - 1) == []
    assert s.tick(at=HOUR) == ["oncall updated", "team updated"]
    assert ["in 6 slices" in s.told("team")[0].title, "in 7 slices" in s.told("team")[1].title] == [
        True,
        True,
    ]


def test_a_runbook_that_is_no_url_is_shown_as_text(story):
    s = story(constraint={"runbook": "call the on-call engineer"})
    s.tick(opened(incident()))
    assert not s.told("oncall")[0].links and "Runbook: call the" in s.told("oncall")[0].text


def test_a_reload_tells_a_new_receiver_and_resolves_with_the_old(story, tmp_path):
    s = story(receivers={"oncall": QUIET["oncall"]})
    s.tick(opened(incident()))
    s.config = configured(tmp_path, rules({"team": QUIET["team"]}))
    assert s.tick(at=15) == ["team opened"]
    assert s.tick(closed(incident()), at=30) == ["oncall closed", "team closed"]


@pytest.mark.parametrize(("mode", "by"), [("approval", None), ("automatic", []), ("automatic", ["region"])])
def test_a_new_enforcer_hears_of_no_mere_request_and_of_no_slice_of_another_shape(story, tmp_path, mode, by):
    s, effects = story(receivers={}, mode=mode), Effects()
    s.tick(opened(incident()))
    SwitchTransitions(
        configured(tmp_path, rules(switch={"by": by})), s.state, effects, NOW
    ).notify_new_enforcers()
    assert s.kills and not effects.messages


def test_an_enforcer_that_left_the_file_hears_of_the_release_and_of_no_further_engagement(story, tmp_path):
    s, effects = story(), Effects()
    s.tick(opened(incident()))
    transitions = SwitchTransitions(configured(tmp_path, rules({})), s.state, effects, NOW)
    transitions.release(transitions.engage("serving", {"model": "v2"}, "ada", "again"), "ada", "patched")
    assert [(message.receiver, message.notice.event) for message in effects.messages] == [
        ("edge", "released")
    ]


@pytest.mark.slow
def test_a_mean_that_hovers_around_its_limit_for_a_week_triggers_once(story):
    s = story(constraint={"name": "c0", "kill": None})
    time, bad = traffic(np.random.default_rng(1), (HOUR, 0.1), *[(HOUR, 0.024), (HOUR, 0.016)] * 84)
    source = {"time": "ts", "fields": {"bad": "bool"}}
    for item in play(source, {"mean": "bad", "at_most": 0.02}, ready(time, bad=bad)).news:
        if isinstance(item, Transition):
            s.tick(item, at=item.at - NOW)
    assert [notice.event for notice in s.told("oncall")] in (["opened"], ["opened", "closed"])


@pytest.fixture(scope="module", params=["dry_run", "approval", "automatic"])
def config(request, tmp_path_factory):
    return configured(tmp_path_factory.mktemp("rules"), rules(mode=request.param))


@pytest.mark.slow
@given(
    st.lists(st.lists(st.tuples(st.integers(0, 11), st.booleans(), st.booleans()), max_size=9), max_size=8)
)
def test_every_page_is_resolved_once_and_a_dry_run_decides_as_the_daemon_does(config, ticks):
    s, live, history = Story(config), {}, []
    for number, changes in enumerate([*ticks, None]):
        at, news = number * 7 * HOUR, []
        for series, doubted, worse in [(one, False, False) for one in live] if changes is None else changes:
            if series not in live:
                key = f"{number}x{len(news)}"
                live[series] = incident(
                    key, f"v{series % 3}", f"r{series}", doubts=doubt_if(Doubt.EDIT, doubted)
                )
                news.append(opened(live[series], NOW + at))
            elif worse:
                news.append(
                    Transition("worse", replace(live[series], doubts=doubt_if(Doubt.EDIT, doubted)), NOW + at)
                )
            else:
                news.append(closed(live.pop(series), NOW + at))
        s.tick(*news, at=at)
        for hours in range(1, 7):
            s.tick(at=at + hours * HOUR)
        history += news
    for key in {notice.key for notice in s.told("oncall")}:
        events = [notice.event for notice in s.told("oncall") if notice.key == key]
        assert events == ["opened", *["updated"] * (len(events) - 2), "closed"]
    assert not s.state.groups and all(engaged for _, engaged in s.kills)
    assert actions_of(dry_run(config, history)) == s.actions
