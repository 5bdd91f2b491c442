import numpy as np
import pytest

from rules.core.quantities import DAY
from tests.support.engine import START, play, ready

SOURCE = {"time": "t", "fields": {"token": "bool"}}
NEVER = {"never": "token"}


@pytest.mark.slow
def test_one_forbidden_token_among_a_million_is_violated_at_the_next_tick_and_named():
    count, bad = 1_000_000, 654_321
    events = {
        "id": np.arange(count),
        "t": START + np.arange(count) / 10,
        "token": np.arange(count) == bad,
    }
    played = play(SOURCE | {"id": "id"}, NEVER, events)
    (incident,), (status,) = played.incidents(), played.status()
    assert incident.opened_at == START + 65_445
    assert incident.examples == (str(bad),)
    assert incident.open and incident.proof is None
    assert (status.verdict, status.estimate, status.n, status.upper) == ("violated", 1, count, None)


def test_without_ids_it_gives_the_events_time():
    (incident,) = play(SOURCE, NEVER, ready(START + np.arange(3), token=[0, 1, 1])).incidents()
    assert incident.details["first_at"] == "2026-01-01T00:00:01Z"
    assert incident.estimate == 2


def test_it_stays_open_after_the_event_has_left_the_window():
    time = START + np.arange(100) * DAY / 10
    played = play(SOURCE, NEVER | {"window": "1d"}, ready(time, token=np.arange(100) == 0))
    assert [incident.open for incident in played.incidents()] == [True]
    assert played.status()[0].verdict == "violated"


def test_once_resolved_it_starts_afresh():
    played = play(SOURCE, NEVER, ready([START], token=[1]))
    played.pipeline.resolve(played.incidents()[0].key, played.end, "looked into")
    assert played.pipeline.tick(played.end + 15) == []
    assert played.pipeline.status(played.end + 15)[0].verdict == "undecided"


@pytest.mark.parametrize(("later", "verdict"), [(60, "undecided"), (2 * DAY, "holds")])
def test_a_null_blocks_holds_while_it_is_in_the_window(later, verdict):
    events = [{"t": START, "token": None}, {"t": START + later, "token": False}]
    assert play(SOURCE, NEVER | {"window": "1d"}, events).status()[0].verdict == verdict


def test_a_number_offends_when_it_is_above_zero_and_the_incident_carries_its_step():
    source = {"step": "step", "fields": {"leaks": "number"}}
    events = {"step": [1, 2, 3, 4], "leaks": [0, -1, 0.5, 2]}
    (incident,) = play(source, {"never": "leaks"}, events).incidents()
    assert (incident.opened_step, incident.opened_at, incident.estimate) == (3, None, 2)


def test_a_correction_does_not_close_it():
    events = [{"id": 1, "t": START, "token": True}, {"id": 1, "t": START + 600, "token": False}]
    played = play(SOURCE | {"id": "id", "on_repeat": "replace"}, NEVER, events)
    assert [incident.open for incident in played.incidents()] == [True]
