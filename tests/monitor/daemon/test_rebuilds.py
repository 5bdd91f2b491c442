"""A new or changed constraint is rebuilt from the kept events, through the real daemon and store."""

import numpy as np
import pytest

from monitor.engine.join.log import segment_list
from monitor.engine.rebuild import constraint_rebuild, coordinator, log_merge_buffer
from monitor.store.sources import checkpoints
from rules.core.quantities import DAY
from tests.support.edited_chat import TICK, Chat
from tests.support.servers.receivers import webhook
from tests.support.stepped import stepped

pytestmark = pytest.mark.slow

WHO = {"name": "ada", "reason": "patched"}


@pytest.fixture(scope="module")
def daemon():
    with stepped() as d:
        yield d


@pytest.fixture
def chat(daemon, tmp_path):
    with webhook() as hook:
        yield Chat(daemon, tmp_path, hook)
        daemon.kill()


@pytest.fixture
def in_small_steps(monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 100)
    monkeypatch.setattr(log_merge_buffer, "READ_AHEAD", 100)
    monkeypatch.setattr(coordinator, "STEP_ROWS", 100)


def doubts(incident):
    return [doubt["reason"] for doubt in incident["doubts"]]


@pytest.mark.parametrize("mode", ["automatic", "approval"])
def test_the_page_stays_open_when_by_is_added_in_mid_incident(chat, mode):
    chat.begin(mode=mode)
    chat.post(600, False)
    chat.post(80, True, "medical")
    (before,), kills = chat.open(), chat.kills()
    rebuilt, stays = chat.check(mode=mode, by=["topic"])
    assert "is rebuilt from the kept events" in rebuilt and "would stay open, and pass" in stays
    chat.edit(mode=mode, by=["topic"])
    (after,) = chat.open()
    assert (after["key"], after["slice"]) == (before["key"], {"model": "v2", "topic": "medical"})
    assert {one["slice"]["topic"]: one["n"] for one in chat.series()} == {"code": 600, "medical": 80}
    assert chat.kills() == kills == ["engaged" if mode == "automatic" else "awaiting_approval"]
    assert {key for _, key in chat.notices()} == {before["key"]}
    assert "incident.closed" not in dict(chat.notices())


def spread_thinly(chat, **keys):
    """An incident whose bad events each have a topic of their own. Then `by: [topic]` is added."""
    chat.begin(**keys)
    for topic in range(60):
        chat.post(1, True, f"t{topic}", run=False)
    chat.d.run(TICK)
    (incident,) = chat.open()
    chat.edit(by=["topic"], **keys)
    return incident


def pages(chat):
    return [(one["key"], one["slice"]) for one in chat.open()]


@pytest.mark.parametrize("source", [{}, {"keep_events": 0}])
def test_a_violation_that_no_finer_slice_proves_stays_open_until_one_does(chat, source):
    key = spread_thinly(chat, mode="approval", source=source)["key"]
    chat.d.kill()
    chat.d.start()
    chat.d.run(TICK)
    assert (pages(chat), chat.kills()) == ([(key, {"model": "v2"})], ["awaiting_approval"])
    assert [one["slice"] for one in chat.series() if one["verdict"] == "violated"] == [{"model": "v2"}]
    assert chat.get(f"incidents/{key}/events")["total"] == (0 if source else 60)
    for page in ("/", "/constraints/harm", f"/incidents/{key}", "/metrics", "/v1/report"):
        chat.d.http.get(page).raise_for_status()
    for topic in range(60):
        chat.post(1, True, f"u{topic}", run=False, model="v3")
    chat.post(80, True, "medical")
    assert pages(chat) == [(key, {"model": "v2", "topic": "medical"})]
    assert {key for _, key in chat.notices()} == {key} and "incident.closed" not in dict(chat.notices())


@pytest.mark.parametrize("how", ["recovers", "is resolved"])
def test_such_a_violation_ends_like_any_other_and_leaves_no_state(chat, how):
    key = spread_thinly(chat, mode="dry_run")["key"]
    if how == "is resolved":
        chat.d.http.post(f"/v1/incidents/{key}/resolve", json=WHO).raise_for_status()
    for _ in range(8):
        chat.d.run(600)
        chat.post(1000, False)
    assert chat.open() == [] and chat.notices()[-1] == ("incident.closed", key)
    with chat.d.inside.database.read() as connection:
        assert not [name for name in checkpoints.load(connection, "chat", join=True) if "wider" in name]


def test_the_page_stays_open_while_one_by_after_another_is_tried(chat):
    chat.begin(mode="approval", fields={"plan": "text"})
    for plan in range(60):
        chat.post(1, True, "medical", run=False, plan=f"p{plan}")
    chat.d.run(TICK)
    ((key, whole),) = pages(chat)
    medical = whole | {"topic": "medical"}
    tries = [("topic", medical), ("plan", whole), ("topic", medical), ("plan topic", medical), ("", whole)]
    for by, slice in tries:
        chat.edit(mode="approval", fields={"plan": "text"}, by=by.split())
        assert (pages(chat), chat.kills()) == ([(key, slice)], ["awaiting_approval"])
    assert "incident.closed" not in dict(chat.notices())


def test_an_incident_that_is_taken_over_gets_the_causes_of_its_new_slice(chat):
    chat.begin(mode="dry_run")
    chat.post(600, False, run=False)
    chat.post(120, False, "medical", run=False)
    chat.post(80, True, "medical")
    assert [cause["where"] for cause in chat.open()[0]["causes"]] == [{"topic": "medical"}]
    chat.edit(mode="dry_run", by=["topic"])
    assert [(one["causes"], one["cause_search"]["n"]) for one in chat.open()] == [([], 200)]


def test_a_kill_that_does_not_cover_the_wider_slice_is_asked_for_again(chat):
    file = chat.file(by=["topic"]) | {
        "switches": {"serving": {"mode": "automatic", "by": ["model", "topic"]}}
    }
    chat.d.begin(chat.folder, file)
    chat.post(80, True, "medical")
    chat.edit()
    assert sorted(chat.kills()) == ["awaiting_approval", "engaged"]


def test_a_proof_from_kept_events_asks_and_new_events_alone_kill(chat):
    chat.begin(where="topic == 'code'")
    chat.post(80, True, "medical")
    chat.edit()
    (incident,) = chat.open()
    assert (doubts(incident), chat.kills()) == (["edit"], ["awaiting_approval"])
    chat.post(1, True, "medical")
    assert chat.kills() == ["awaiting_approval"]
    chat.post(80, True, "medical")
    assert (doubts(chat.open()[0]), chat.kills()) == ([], ["engaged"])


def test_a_later_proof_that_needs_the_kept_events_asks_too(chat):
    chat.begin(where="topic == 'code'")
    chat.post(2, True, "medical")
    chat.edit()
    assert chat.open() == []
    while not chat.open():
        chat.post(1, True, "medical")
    assert (doubts(chat.open()[0]), chat.kills()) == (["edit"], ["awaiting_approval"])


def test_an_incident_closes_if_the_new_measure_holds_and_a_new_one_opens_if_that_is_undone(chat):
    chat.begin(mode="approval")
    chat.post(80, True, "medical")
    (first,) = chat.open()
    chat.edit(mode="approval", where="topic == 'code'")
    assert (chat.open(), chat.kills()) == ([], [])
    assert (
        "counts NONE of the kept events, so check its `where`"
        in chat.get(f"incidents/{first['key']}")["closed_why"]
    )
    chat.edit(mode="approval")
    (second,) = chat.open()
    assert second["key"] != first["key"] and ("incident.opened", second["key"]) in chat.notices()


def test_incidents_merge_when_by_is_removed(chat):
    chat.begin(by=["topic"])
    chat.post(80, True, "medical")
    chat.post(80, True, "legal")
    keys = {one["key"] for one in chat.open()}
    chat.edit()
    (merged,) = chat.open()
    (other,) = keys - {merged["key"]}
    assert merged["key"] in chat.get(f"incidents/{other}")["closed_why"]


@pytest.mark.parametrize("kind", [{}, {"mean": None, "at_most": None, "unit": None, "never": "bad"}])
def test_what_a_person_resolved_does_not_come_back(chat, kind):
    chat.begin(mode="dry_run", **kind)
    chat.post(80, True, "medical")
    chat.d.http.post(f"/v1/incidents/{chat.open()[0]['key']}/resolve", json=WHO).raise_for_status()
    chat.post(50, False, "medical")
    chat.edit(mode="dry_run", by=["topic"], **kind)
    assert (chat.open(), [one["n"] for one in chat.series()]) == ([], [50])


@pytest.mark.parametrize("seed", range(4))
def test_every_event_counts_once_through_live_ticks_crashes_and_further_edits(chat, in_small_steps, seed):
    rng, other = np.random.default_rng(seed), [{"name": "other", "mean": "not bad", "at_least": 0.001}]
    chat.begin(more=other)
    posted = sum(len(chat.post(110, bad, "medical")) for bad in (False, False, False, True, True))
    (incident,) = chat.open()
    chat.edit(more=other, by=["topic"])
    (waiting,) = chat.series()
    assert waiting["verdict"] == "violated" and "being rebuilt" in waiting["details"]["summary"]
    for step in range(5):
        posted += len(chat.post(int(rng.integers(1, 30)), True, "medical", run=False))
        if step == seed:
            assert chat.d.edit(chat.file(more=other, by=["topic"] * (seed % 2) + ["region"] * (seed == 1)))
        chat.d.die_after(rng.choice([None, None, 0, 1, 2, 3]))
        chat.d.run(TICK)
        assert [one["n"] for one in chat.series("other")] == [posted]
        assert [one["key"] for one in chat.open()] == [incident["key"]]
    for _ in range(12):
        chat.d.run(0)
    assert [(one["n"], one["verdict"]) for one in chat.series()] == [(posted, "violated")]
    assert [one["key"] for one in chat.open()] == [incident["key"]]


def test_an_incident_can_be_resolved_during_the_rebuild(chat, in_small_steps):
    chat.begin(mode="dry_run")
    for _ in range(5):
        chat.post(110, True)
    chat.edit(mode="dry_run", by=["topic"])
    chat.d.http.post(f"/v1/incidents/{chat.open()[0]['key']}/resolve", json=WHO).raise_for_status()
    for _ in range(8):
        chat.d.run(TICK)
    assert chat.open() == [] and chat.series()[0]["slice"] == {"model": "v2", "topic": "code"}


@pytest.mark.parametrize(("sampling", "waited"), [("random", False), ("outcome", False), ("outcome", True)])
def test_labels_are_rebuilt_and_can_be_corrected_afterwards(chat, sampling, waited):
    truth = {"fields": {"harmful": "bool"}, "sampling": sampling, "within": "1h"}
    rule = {"mean": "harmful", "at_most": 0.5, "unit": "user", "by": ["topic"]}
    source, old = {"truth": truth}, {"name": "old"} | rule

    def label(ids, harmful):
        chat.d.http.post("/v1/sources/chat/labels", json=[{"id": id, "harmful": harmful} for id in ids])
        chat.d.run(TICK)

    def end_the_wait():
        chat.d.run(3600)
        label(["unknown"], False)

    chat.begin(source=source, more=[old])
    ids = chat.post(200, False)
    label(ids[:100], False)
    label(ids[:20], True)
    if waited:
        end_the_wait()
    chat.edit(source=source, more=[old, old | {"name": "new", "where": "topic != 'legal'"}])
    label(ids[10:30], False)
    label(ids[90:150], True)
    if sampling == "outcome" and not waited:
        end_the_wait()
    (expected,), (found,) = chat.series("old"), chat.series("new")
    assert expected["n"] >= 100 and expected["estimate"] > 0
    assert [found[key] for key in ("n", "estimate", "verdict")] == [
        expected[key] for key in ("n", "estimate", "verdict")
    ]


@pytest.mark.parametrize(
    ("keys", "edit", "reason"),
    [
        (
            {"fields": {"topic": {"type": "text", "keep": False}}},
            {"by": ["topic"]},
            "`topic` has `keep: false`",
        ),
        ({}, {"by": ["plan"], "fields": {"plan": "text"}}, "`plan` was not kept"),
        ({}, {"by": ["user"]}, "`user` is a `unit`, which is kept only as a hash"),
        ({"source": {"keep_events": 0}}, {"by": ["topic"]}, "its source has `keep_events: 0`"),
    ],
)
def test_a_constraint_says_what_was_not_kept_and_check_foretells_it(chat, keys, edit, reason):
    edit = edit | {"where": "bad or not bad"}  # since a page outlasts a new `by` alone
    chat.begin(**keys)
    chat.post(80, True)
    afresh, closes = chat.check(**keys | edit)[:2]
    assert f"starts afresh, since {reason}" in afresh and "would close" in closes
    chat.edit(**keys | edit)
    (status,) = chat.series()
    assert (status["verdict"], chat.open()) == ("no_data", []) and reason in status["details"]["summary"]


def test_text_that_was_too_long_to_keep_is_not_taken_for_missing(chat):
    chat.begin()
    chat.post(5, False, "x" * 201)
    chat.post(7, False)
    more = [{"name": "empty", "never": "topic == ''"}]
    assert "over 200 characters" in chat.check(more=more)[0]
    chat.edit(more=more)
    (status,) = chat.series("empty")
    assert (status["n"], chat.open()) == (7, []) and "over 200 characters" in status["details"]["not_rebuilt"]


def test_a_feed_that_runs_a_day_late_is_not_silent_after_a_rebuild(chat):
    source = {"time": "ts"}
    chat.begin(source=source)
    chat.post(900, False, ts=chat.d.clock.now - DAY)
    chat.edit(source=source, by=["topic"])
    assert [(one["n"], one["verdict"]) for one in chat.series()] == [(900, "holds")]
    assert chat.get("status")["sources"]["chat"]["troubles"] == []


def test_a_rebuild_that_fails_leaves_the_constraint_to_start_afresh(chat, monkeypatch):
    monkeypatch.setattr(constraint_rebuild.Rebuild, "step", lambda *_: 1 / 0)
    chat.begin()
    chat.post(50, False)
    chat.post(30, False, run=False)
    chat.edit(by=["topic"])
    (status,) = chat.series()
    assert status["n"] == 30 and "its rebuild failed" in status["details"]["not_rebuilt"]


@pytest.mark.parametrize(
    "sampling",
    [
        {"sampling": "weighted", "probability": "chance", "min_probability": 0.1},
        {"sampling": "audit", "per_day": 100_000},
    ],
    ids=["weighted", "audit"],
)
def test_labels_that_were_drawn_with_unequal_chances_keep_their_weights(chat, sampling):
    keys = {"source": {"truth": {"fields": {"harmful": "bool"}} | sampling}, "fields": {"chance": "number"}}
    old = {"name": "old", "mean": "harmful", "at_most": 0.9}
    chat.begin(more=[old], **keys)
    ids = chat.post(100, False, chance=0.2) + chat.post(100, False, chance=0.9)
    if sampling["sampling"] == "audit":
        leased = chat.d.http.post("/v1/sources/chat/audits?count=150").raise_for_status().json()
        ids = [one["id"] for one in leased["audits"]]
    labels = [{"id": id, "harmful": number < 30} for number, id in enumerate(ids[:120])]
    chat.d.http.post("/v1/sources/chat/labels", json=labels).raise_for_status()
    chat.d.run(TICK)
    chat.edit(more=[old, old | {"name": "new", "where": "topic != 'legal'"}], **keys)
    (expected,), (found,) = chat.series("old"), chat.series("new")
    assert expected["n"] >= 30
    for key in ("n", "estimate", "upper", "verdict"):
        assert found[key] == pytest.approx(expected[key])


def test_a_constraint_that_is_compared_with_a_period_is_rebuilt_with_its_reference(chat):
    source = {"reference": {"from": "2026-01-01T00:00:00Z", "to": "2026-01-01T01:00:00Z"}}
    chat.begin(mode="dry_run")
    chat.post(500, False, "code")
    chat.d.run(3600)
    chat.post(500, False, "legal")
    more = [{"name": "inputs", "drift": ["topic"], "at_most": 0.1}]
    chat.edit(mode="dry_run", source=source, more=more)
    assert [(one["n"], one["verdict"]) for one in chat.series("inputs")] == [(500, "violated")]
