"""An incident's offending events: over the API, as CSV and on its page."""

import csv
import io
from unittest.mock import ANY

import pytest

from monitor.engine.incident_events import offending_events
from monitor.engine.join.log import segment_list
from rules.core.errors import InputError
from tests.support import acting
from tests.support.servers.receivers import webhook
from tests.support.stepped import stepped

pytestmark = pytest.mark.slow

HOSTILE = '=cmd|"/c calc"!A1;+1 <script>x</script>&a=/..'
FIELDS = {
    "model": "text",
    "trace": "text",
    "tokens": "number",
    "leak": "bool",
    "email": {"type": "text", "keep": False},
}
LEAKS = {"name": "leaks", "source": "chat", "never": "leak"}


def file(rule=LEAKS, link="https://traces.example.com/t/{{ trace }}?r={{ request }}", **keys):
    source = {
        "type": "http",
        "id": "request",
        "time": "ts",
        "version": "model",
        "fields": FIELDS,
        "link": link,
    }
    return {"evaluate_every": "10s", "sources": {"chat": source}, "constraints": [rule]} | keys


@pytest.fixture(scope="module")
def daemon():
    with stepped() as d:
        yield d


@pytest.fixture
def d(daemon):
    yield daemon
    daemon.kill()


def post(d, numbers, leak, ago=0, **values):
    same = {"model": "v2", "leak": leak, "email": "ada@example.com"}
    rows = [
        {"request": f"r{n}", "ts": d.clock.now - ago - 1 + n / 1e4, "trace": f"t{n}", "tokens": n}
        | same
        | values
        for n in numbers
    ]
    d.http.post("/v1/sources/chat/events", json=rows).raise_for_status()
    d.run(10)


def route(d):
    (incident,) = d.http.get("/v1/incidents?state=open").json()["incidents"]
    return f"/v1/incidents/{incident['key']}/events"


def test_21_leaks_are_21_events_in_pages_as_csv_and_on_the_page(d, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 8)
    monkeypatch.setattr(offending_events, "PERIOD_ROWS", 8)
    d.begin(tmp_path, file())
    post(d, range(100, 150), False)
    post(d, range(1, 11), True)
    post(d, range(150, 200), False)
    post(d, range(11, 21), True)
    post(d, [0], True, ago=600)  # It arrives last, and is the oldest.
    ids, whole = [f"r{n}" for n in range(21)], d.http.get(route(d)).json()
    assert ([one["id"] for one in whole["events"]], whole["total"], whole["next"]) == (ids, 21, None)
    assert whole["events"][1] == {
        "time": ANY,
        "id": "r1",
        "model": "v2",
        "trace": "t1",
        "tokens": 1,
        "leak": True,
        "link": "https://traces.example.com/t/t1?r=r1",
    }
    assert whole["events"][1]["time"].startswith("2026-01-01T00:00:09.0")
    paged, offset = [], 0
    while offset is not None:
        page = d.http.get(route(d), params={"limit": 4, "offset": offset}).json()
        paged, offset = paged + page["events"], page["next"]
    assert paged == whole["events"]
    for reply in (d.http.get(route(d) + "?format=csv"), d.http.get(route(d), headers={"Accept": "text/csv"})):
        assert [row["id"] for row in csv.DictReader(io.StringIO(reply.text))] == ids
    for page in (route(d)[3:], route(d)[3:].removesuffix("/events")):
        html = d.http.get(page).text
        assert html.count('href="https://traces.example.com/t/') == 21 and "ada@" not in html


def test_events_of_another_version_or_of_a_resolved_incident_are_left_out(d, tmp_path):
    d.begin(tmp_path, file())
    post(d, range(3), True)
    post(d, [9], False, model="v1")
    first = route(d)
    d.http.post(
        first.replace("/events", "/resolve"), json={"name": "ada", "reason": "fixed"}
    ).raise_for_status()
    d.run(10)
    post(d, range(3, 5), True)
    second = route(d)
    post(d, [7], True, model="v1")
    found = [[one["id"] for one in d.http.get(path).json()["events"]] for path in (first, second)]
    assert found == [["r0", "r1", "r2"], ["r3", "r4"]]


def test_values_stay_text_in_links_in_csv_and_on_the_page(d, tmp_path):
    d.begin(tmp_path, file())
    for number, trace in enumerate([HOSTILE, "..", None]):
        post(d, [number], True, trace=trace)
    hostile, *others = d.http.get(route(d)).json()["events"]
    assert hostile["trace"] == HOSTILE and [one["link"] for one in others] == [None, None]
    value = hostile["link"].removeprefix("https://traces.example.com/t/").removesuffix("?r=r0")
    assert set(value).isdisjoint('/&"<>=?# ')
    row = next(csv.DictReader(io.StringIO(d.http.get(route(d)[3:] + ".csv").text)))
    assert row["trace"] == "'" + HOSTILE.replace(";+", ";'+")
    assert "<script>x" not in (html := d.http.get(route(d)[3:]).text) and "&lt;script&gt;x" in html


def test_without_tokens_events_need_the_generated_one(d, tmp_path):
    d.begin(tmp_path, file())
    post(d, [1], True, trace="private")
    page = route(d)[3:]
    assert d.stranger.get(route(d)).status_code == 401
    assert all("sign-in" in d.stranger.get(path).headers["location"] for path in (page, f"{page}.csv"))
    html = d.stranger.get(page.removesuffix("/events")).text
    assert "private" not in html and "Sign in</a> to see them" in html
    assert "To see events" in d.stranger.get("/sign-in", params={"back": page[1:]}).text


def test_events_need_their_own_scope_which_admin_includes(d, tmp_path):
    d.begin(tmp_path, file())
    post(d, [1], True, trace="private")
    path, scopes = route(d), ("ingest", "read", "events", "admin")
    assert d.edit(file(tokens=[{"token": f"is-{scope}", "scopes": [scope]} for scope in scopes]))

    def get(path, scope):
        return d.stranger.get(path, headers={"Authorization": f"Bearer is-{scope}"})

    assert [get(path, scope).status_code for scope in scopes] == [403, 403, 200, 200]
    page = path[3:].removesuffix("/events")
    assert ["private" in get(page, scope).text for scope in scopes] == [False, False, False, True]
    assert get("/v1/incidents/0123/events", "events").status_code == 404


def test_the_retraining_request_says_where_its_events_are(d, tmp_path):
    rule = {"name": "long", "source": "chat", "mean": "leak", "at_most": "2%", "retrain": "nightly"}
    with webhook() as hook:
        d.begin(tmp_path, file(rule, receivers={"nightly": hook.receiver}, external_url="http://127.0.0.1"))
        post(d, range(300, 320), False)
        post(d, range(200), True)
        d.run(60)
        (request,) = hook.bodies
    assert d.http.get(request["events_url"]).json()["total"] == 200


@pytest.mark.parametrize(
    ("rule", "note"),
    [
        ({"never": "email != ''"}, "the values of `email` are not kept"),
        ({"value": "tokens", "at_most": 0}, "does not judge events one by one"),
    ],
)
def test_it_says_why_it_can_list_none(d, tmp_path, rule, note):
    d.begin(tmp_path, file({"name": "rule", "source": "chat"} | rule))
    post(d, [1], False)
    found = d.http.get(route(d)).json()
    assert found["events"] == [] and note in found["note"]


@pytest.mark.parametrize(
    ("link", "problem"),
    [
        ("https://{{ trace }}.example.com/", "only after its host"),
        ("https://example.com{{ trace }}", "only after its host"),
        ("javascript:{{ trace }}", "only after its host"),
        ("https://example.com/{{ trac }}", "trace"),
        ("https://example.com/{{ email }}", "`keep: false`"),
    ],
)
def test_a_bad_link_is_refused(tmp_path, link, problem):
    with pytest.raises(InputError, match=problem):
        acting.configured(tmp_path, file(link=link))
