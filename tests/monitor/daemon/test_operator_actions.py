"""An act applies to what the person saw: over forms, the API and the command line, alone and in races."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.daemon.ingest.intake import Unavailable
from tests.support.acting import events, rules
from tests.support.cli import guardband
from tests.support.daemon import daemon
from tests.support.forms import Form, click, link, open_form, text
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres

pytestmark = pytest.mark.slow

TOKEN = "sesame"
_numbers = itertools.count()


def file(**keys):
    tokens = [{"token": TOKEN, "scopes": ["admin", "read", "ingest"]}]
    return rules({}, mode="approval", tokens=tokens, evaluate_every="100ms", **keys)


class Scene:
    """A model version of its own, on one daemon or on two replicas."""

    def __init__(self, a, b):
        self.a, self.b, self.model = a, b, f"v{next(_numbers)}"

    def harm(self, region="eu"):
        """Prove a violation in a region. Returns its incident's key."""
        self.a.post("chat", events(50, True, self.model, region, tag=next(_numbers)))
        key = eventually(lambda: self.open().get(region))
        eventually(lambda: all(key in (self.kill(d) or {}).get("incidents", ()) for d in (self.a, self.b)))
        return key

    def open(self):
        found = self.a.get("/v1/incidents", limit=1000)["incidents"]
        ours = (one for one in found if one["slice"]["model"] == self.model and not one["closed_why"])
        return {one["slice"]["region"]: one["key"] for one in ours}

    def kill(self, d=None):
        (switch,) = (d or self.a).get("/v1/switches")["switches"]
        return next((one for one in switch["slices"] if one["slice"] == {"model": self.model}), None)

    def serves(self):
        return self.a.http.get("/v1/switches/serving/allow", params={"model": self.model}).status_code == 200

    def log(self):
        entries = self.a.get("/v1/log", limit=1000)["entries"]
        ours = [one for one in reversed(entries) if (one["slice"] or {}).get("model") == self.model]
        return [(one["action"], one["who"]) for one in ours if one["who"] != "guardband"]

    def silences(self):
        return [one for one in self.a.get("/v1/silences")["silences"] if one["slice"]["model"] == self.model]

    def form(self, act, d=None):
        return open_form((d or self.a).http, act, "harm" if act == "silence" else "serving", model=self.model)

    def api(self, act, name, d=None, **more):
        body = {"name": name, "reason": "looked into it", "slice": {"model": self.model}} | more
        return (d or self.a).http.post(f"/v1/switches/serving/{act}", json=body)

    def cli(self, *words, **options):
        who = ("--name", "bob", "--reason", "looked into it")
        return guardband(*words, *who, "--url", self.a.url, "--token", TOKEN, **options)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("alone"), file(), in_process=True, token=TOKEN) as d:
        yield d, d


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with postgres() as server:
        shared = file(store=server.database())
        with (
            daemon(tmp_path_factory.mktemp("a"), shared, token=TOKEN) as a,
            daemon(tmp_path_factory.mktemp("b"), shared, token=TOKEN) as b,
        ):
            yield a, b


@pytest.fixture
def one(alone):
    return Scene(*alone)


@pytest.fixture(params=["alone", "replicas"])
def daemons(request):
    return request.getfixturevalue(request.param)


def together(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


def test_a_stale_release_does_not_lift_a_new_kill_and_says_who_released_the_old_one(daemons):
    s = Scene(*daemons)
    s.harm()
    old = s.api("approve", "kim").json()["id"]
    adas, bobs = s.form("release", s.a), s.form("release", s.b)
    assert adas.submit("ada", "patched").status_code == 303
    s.harm()
    s.api("approve", "lee")

    refused = bobs.submit("bob")
    said = text(refused)
    assert refused.status_code == 409 and not Form(s.b.http, refused).hidden
    assert "ada released the earlier kill at 20" in said and "(patched)" in said
    assert "A new kill is engaged" in said and "lee engaged it at" in said and "`" not in said
    assert "A new kill" in text(adas.submit("ada", "patched"))
    reply = s.api("release", "bob", s.b, expect={"kill": old})
    assert reply.status_code == 409 and "ada released the earlier kill" in reply.json()["detail"]
    assert not s.serves() and s.open()
    assert s.log() == [("approved", "kim"), ("released", "ada"), ("approved", "lee")]


@pytest.mark.parametrize("way", ["form", "api"])
def test_of_an_approve_and_a_decline_one_wins_and_the_other_is_told(daemons, way):
    for _ in range(3):
        s = Scene(*daemons)
        s.harm()
        if way == "form":
            approve, decline = s.form("approve", s.a), s.form("decline", s.b)
            yes, no = together(lambda f=approve: f.submit("ada"), lambda f=decline: f.submit("bob"))
        else:
            yes, no = together(lambda s=s: s.api("approve", "ada"), lambda s=s: s.api("decline", "bob", s.b))
        assert [yes.status_code, no.status_code].count(409) == 1
        if no.status_code == 409:
            assert "ada approved this kill meanwhile, at 20" in text(no) and s.log() == [("approved", "ada")]
            assert s.open() and not s.serves()
        else:
            assert "bob declined the" in text(yes) and s.log() == [("declined", "bob")]
            assert not s.open() and s.serves()


def test_of_an_approve_and_a_resolve_of_the_last_incident_one_wins(daemons):
    for _ in range(2):
        s = Scene(*daemons)
        resolve, approve = open_form(s.b.http, "resolve", s.harm()), s.form("approve")
        yes, no = together(lambda f=approve: f.submit("ada"), lambda f=resolve: f.submit("bob"))
        assert sorted([yes.status_code, no.status_code]) == [303, 409]
        assert s.log() == [("approved", "ada") if yes.status_code == 303 else ("resolved", "bob")]
        assert "ada approved" in text(no) or "resolved by bob" in text(yes)


def test_of_two_releases_and_of_two_resolves_the_loser_is_told_who_won(daemons):
    s = Scene(*daemons)
    s.harm()
    s.api("approve", "kim")
    ada, bob = together(lambda: s.api("release", "ada"), lambda: s.api("release", "bob", s.b))
    _, winner = s.log()[-1]
    assert sorted([ada.status_code, bob.status_code]) == [200, 409] and len(s.log()) == 2
    assert f"{winner} released the last kill at" in (bob if winner == "ada" else ada).text

    key = s.harm()
    forms = {name: open_form(d.http, "resolve", key) for name, d in (("ada", s.a), ("bob", s.b))}
    ada, bob = together(lambda: forms["ada"].submit("ada"), lambda: forms["bob"].submit("bob"))
    _, winner = s.log()[-1]
    assert sorted([ada.status_code, bob.status_code]) == [303, 409] and len(s.log()) == 3
    assert f"resolved by {winner}" in text(bob if winner == "ada" else ada)


@pytest.mark.parametrize("act", ["engage", "approve", "decline", "release", "resolve", "silence"])
def test_a_form_that_is_submitted_twice_has_one_effect_and_no_error(daemons, act):
    s = Scene(*daemons)
    key = s.harm() if act not in ("engage", "silence") else None
    if act == "release":
        s.api("approve", "kim")
    forms = [open_form(d.http, act, key) if act == "resolve" else s.form(act, d) for d in daemons]
    replies = together(*(lambda form=form: form.submit("ada", duration="2h") for form in forms))
    replies.append(forms[0].submit("ada", duration="2h"))
    assert [reply.status_code for reply in replies] == [303] * 3
    assert [who for _, who in s.log()].count("ada") == 1


def test_the_same_call_twice_engages_once_and_silences_once(daemons):
    s = Scene(*daemons)
    first, second = together(lambda: s.api("engage", "ada"), lambda: s.api("engage", "ada", s.b))
    assert first.json()["id"] == second.json()["id"]
    body = {"name": "ada", "reason": "x", "constraint": "harm", "slice": {"model": s.model}, "duration": "2h"}
    first, second = together(*(lambda d=d: d.http.post("/v1/silences", json=body) for d in daemons))
    assert first.json() == second.json() and s.log() == [("engaged", "ada"), ("silenced", "ada")]
    longer = s.a.http.post("/v1/silences", json=body | {"duration": "3h"}).json()
    assert s.silences() == [longer] and longer["until"] > first.json()["until"]


def test_a_form_that_is_submitted_again_does_not_undo_what_was_done_since(one):
    engage, silence = one.form("engage"), one.form("silence")
    engage.submit("ada"), silence.submit("ada", duration="2h")
    one.api("release", "bob")
    ending = open_form(one.a.http, "unsilence", one.silences()[0]["id"])
    assert "Notices go out again" in ending.text
    assert ending.submit("bob").status_code == ending.submit("bob").status_code == 303
    assert "bob ended this silence at" in text(ending.submit("kim"))
    assert "bob released the last kill at" in text(engage.submit("ada"))
    assert "bob ended it at" in text(silence.submit("ada", duration="2h"))
    assert one.serves() and not one.silences()


def test_the_second_to_engage_or_silence_is_told_of_the_first(one):
    engage, silence = one.form("engage"), one.form("silence")
    engage.submit("ada"), silence.submit("ada", duration="2h")
    assert "engaged already: ada engaged it at" in text(engage.submit("bob"))
    refused = silence.submit("bob", duration="3d")
    assert refused.status_code == 409 and "ada silenced harm" in text(refused)
    assert one.log() == [("engaged", "ada"), ("silenced", "ada")]

    # Bob has now seen Ada's silence, and may add his own. Ending either does not promise notices.
    assert Form(one.a.http, refused).submit("bob", duration="3d").status_code == 303
    adas, bobs = one.silences()
    ending = open_form(one.a.http, "unsilence", adas["id"])
    assert "Notices go out again" not in ending.text and "Another silence mutes harm" in ending.text
    assert f"Silence {adas['id']}, by ada, still mutes harm" in one.cli("unsilence", bobs["id"]).stdout


def test_decline_lists_every_incident_that_it_resolves_and_resolves_no_other(one):
    key, _ = one.harm("eu"), one.harm("us")
    form = click(one.a.http, f"/incidents/{key}", "Decline")
    for region in ("eu", "us"):
        assert f"Resolves the incident harm model={one.model} region={region}" in form.text
    one.harm("apac")
    mistyped = Form(one.a.http, form.submit(" "))
    refused = mistyped.submit("ada")
    assert refused.status_code == 409 and len(one.open()) == 3
    assert f"would now also resolve harm for model={one.model}, region=apac" in text(refused)
    assert Form(one.a.http, refused).submit("ada").status_code == 303 and not one.open()


def test_resolve_says_when_a_waiting_kill_will_lapse(one):
    eu, us = (open_form(one.a.http, "resolve", key) for key in [one.harm("eu"), one.harm("us")])
    assert "goes on waiting for approval" in us.text and "Withdraws" not in us.text
    assert eu.submit("ada").status_code == 303
    refused = us.submit("bob")
    assert refused.status_code == 409 and one.kill()
    assert f"Withdraws the kill that waits for approval on serving model={one.model}" in text(refused)
    assert Form(one.a.http, refused).submit("bob").status_code == 303 and not one.kill()


def test_a_button_on_an_old_page_opens_no_form_for_a_new_kill(one):
    address = link(one.a.http, f"/incidents/{one.harm()}", "Approve the kill")
    one.api("decline", "ada")
    one.harm()
    form = Form(one.a.http, one.a.http.get(address))
    assert not form.hidden and "ada declined the earlier kill" in form.text
    assert "A new kill waits for approval" in form.text


def test_a_dry_run_changes_nothing_and_gives_the_preconditions_for_the_act(one):
    key = one.harm()
    plan = one.api("decline", "ada", dry_run=True).json()
    assert [incident["key"] for incident in plan["resolves"]] == [key] and not one.log()
    assert (plan["expect"]["kill"], plan["expect"]["state"]) == (one.kill()["id"], "awaiting_approval")
    assert one.api("release", "ada", expect={"kill": one.kill()["id"]}).status_code == 409
    assert one.api("release", "ada", expect={"state": "stopped"}).status_code == 422
    assert one.api("release", "ada", expect=plan["expect"]).json()["resolved"] == [key]


def test_the_command_line_names_the_kill_and_says_all_that_it_did(one):
    key, slice = one.harm(), ("serving", "--slice", f"model={one.model}")
    old = one.kill()["id"]
    assert old in guardband("switch", "list", "--url", one.a.url, "--token", TOKEN).stdout
    planned = one.cli("switch", "decline", *slice, "--dry-run").stdout
    assert key in planned and f"--kill {old} --state awaiting_approval" in planned and one.kill()
    assert planned.splitlines()[0] == "Nothing was done. If you go ahead:"
    assert f"The waiting kill on serving (model={one.model}) is withdrawn" in one.cli("resolve", key).stdout
    one.harm()
    assert "resolved by bob" in one.cli("switch", "approve", *slice, "--kill", old, code=2).stderr
    one.cli("switch", "engage", *slice, "--state", "serving", code=2)
    assert one.serves()
    one.cli("switch", "approve", *slice, "--kill", one.kill()["id"])
    assert "bob approved" in one.cli("switch", "decline", *slice, code=2).stderr and not one.serves()


def test_the_incidents_of_a_release_close_even_if_its_replica_does_not_wait_for_them(one, monkeypatch):
    def away(*_):
        raise Unavailable("no answer")

    one.harm()
    one.api("approve", "kim")
    monkeypatch.setattr(one.a.inside, "result", away)
    assert one.api("release", "ada").status_code == 503 and one.serves()
    eventually(lambda: not one.open())
    one.harm()


def test_after_a_rename_the_loser_is_still_told_who_released_the_kill(tmp_path):
    with daemon(tmp_path, file(), in_process=True, token=TOKEN) as d:
        s = Scene(d, d)
        s.api("engage", "kim")
        renamed = file(constraint={"kill": "gateway"}) | {"switches": {"gateway": {"mode": "approval"}}}
        d.reload(renamed)
        body = {"reason": "patched", "slice": {"model": s.model}}
        ada, bob = (
            d.http.post("/v1/switches/gateway/release", json=body | {"name": n}) for n in ("ada", "bob")
        )
        assert (ada.status_code, bob.status_code) == (200, 409) and "ada released the last kill" in bob.text
