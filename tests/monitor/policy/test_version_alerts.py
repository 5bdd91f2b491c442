"""One bad version is one alert for each receiver, however many constraints it violates."""

import random

import pytest

from monitor.model.silence import Silence
from rules.core.quantities import HOUR, MINUTE
from tests.monitor.policy.test_decisions import Story
from tests.support.acting import NOW, QUIET, UNUSED, closed, configured, incident, opened, rules

RECEIVERS = {name: QUIET[name] for name in ("team", "oncall")} | {
    "manager": {"type": "alertmanager", "url": UNUSED}
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """`c0` to `c3` are hard. Only the even ones notify `team`."""
    file = rules(RECEIVERS)
    file["constraints"] = [
        file["constraints"][0]
        | {"name": f"c{n}", "hard": n < 4, "kill": None, "labels": {"team": "ab"[n % 2], "app": "chat"}}
        | {"notify": ["oncall", "manager"] + ["team"] * (n % 2 == 0)}
        for n in range(8)
    ]
    return configured(tmp_path_factory.mktemp("rules"), file)


def of(number, model="v2", region="eu", key=""):
    return incident(f"{key}{number}{model}{region}", model, region, name=f"c{number}", hard=number < 4)


def pages(story, receiver="oncall"):
    return [notice for notice in story.told(receiver) if notice.event == "opened"]


def test_each_receiver_has_one_alert_of_its_own_constraints_which_ends_with_the_last_of_them(config):
    s = Story(config)
    s.tick(*(opened(of(n)) for n in range(8)))
    (page,), (post,) = pages(s), pages(s, "team")
    assert page.title.startswith("8 constraints are violated for model=v2, worst c0: mean of bad is 7%")
    assert (page.severity, page.slice, page.data["labels"]) == ("critical", {"model": "v2"}, {"app": "chat"})
    assert [one["constraint"] for one in post.data["incidents"]] == ["c0", "c2", "c4", "c6"]
    assert "c7 for model=v2, region=eu" in page.facts["Also"]
    assert [one for one in s.tick(*(closed(of(n)) for n in range(7)), at=15) if "manager" not in one] == [
        "team closed"
    ]
    assert "oncall updated" in s.tick(at=5 * MINUTE)
    assert s.told("oncall")[-1].title.startswith("Update: c7 is violated")
    s.tick(closed(of(7)), at=HOUR)
    end = s.told("oncall")[-1]
    assert (end.event, end.key, end.data["count"]) == ("closed", page.key, 8)
    assert end.title == "Resolved: 8 constraints for model=v2, last c7: recovered"


def test_alertmanager_gets_an_alert_for_each_set_of_labels_and_severity_that_it_may_route_by(config):
    s = Story(config)
    s.tick(*(opened(of(n)) for n in range(8)))
    routes = sorted((one.data["labels"]["team"], one.severity) for one in pages(s, "manager"))
    assert routes == [("a", "critical"), ("a", "warning"), ("b", "critical"), ("b", "warning")]


@pytest.mark.parametrize(
    ("later", "after", "pages_anew"),
    [
        (of(1), 5 * MINUTE, False),
        (of(1), 5 * MINUTE + 15, True),
        (of(5), 9 * MINUTE, False),
        (of(5), 10 * MINUTE, True),
        (of(1, model="v3"), 15, True),
        (of(1, model=""), 15, True),
        (of(1), -HOUR, True),
    ],
)
def test_who_joins_an_open_alert(config, later, after, pages_anew):
    s = Story(config)
    s.tick(opened(of(0)))
    assert ("oncall opened" in s.tick(opened(later), at=after)) == pages_anew


def test_a_hard_incident_that_joins_a_warning_is_told_at_once_and_later_ones_wait(config):
    s = Story(config)
    s.tick(opened(of(4)))
    assert "oncall updated" in s.tick(opened(of(0)), at=15)
    assert [(one.severity, one.key) for one in s.told("oncall")] == [
        (severity, of(4).key) for severity in ("warning", "critical")
    ]
    assert "oncall updated" not in s.tick(opened(of(1)), at=30)
    assert "oncall updated" in s.tick(at=15 + 5 * MINUTE)


@pytest.mark.parametrize("seed", range(30))
def test_every_alert_opens_and_closes_once_and_no_lasting_incident_goes_untold(config, seed):
    s, draw, live, at = Story(config), random.Random(seed), {}, 0.0
    for step in range(25):
        at, news = at + draw.choice([15, 15, 2 * MINUTE, 7 * MINUTE]), []
        for _ in range(draw.randrange(4)):
            series = draw.randrange(8), draw.choice(["v1", "v2", "v2"]), draw.choice("abc")
            if series in live:
                news.append(closed(live.pop(series), NOW + at))
            else:
                live[series] = of(*series, key=f"{step}x{len(news)}x")
                news.append(opened(live[series], NOW + at))
        s.state.silences = [Silence("s", f"c{draw.randrange(16)}", {}, NOW + at + 1, "ada", "known")]
        s.tick(*news, at=at, catching_up=draw.random() < 0.1)
    s.tick(at=at + HOUR)
    s.tick(at=at + 2 * HOUR)
    latest = {notice.key: notice for notice in s.told("oncall")}.values()
    still_open = [notice for notice in latest if notice.event != "closed"]
    listed = [one["key"] for notice in still_open for one in notice.data["incidents"]]
    assert {one.key for one in live.values()} <= set(listed) and len(listed) == len(set(listed))
    s.tick(*map(closed, live.values()), at=at + 3 * HOUR)
    for receiver in RECEIVERS:
        told = s.told(receiver)
        assert len({notice.id for notice in told}) == len(told)
        for key in {notice.key for notice in told}:
            events = [notice.event for notice in told if notice.key == key]
            assert events == ["opened", *["updated"] * (len(events) - 2), "closed"]
