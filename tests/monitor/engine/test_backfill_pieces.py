import pytest

from monitor.engine import backfill_pieces
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, batch, pipeline
from tests.support.kind_examples import EXAMPLES, SOURCE, has_bounds, story

NOW = START + 7 * 3600


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if has_bounds(name)])
def test_a_posted_history_has_the_same_incidents_whole_and_in_pieces(name, monkeypatch):
    def judged():
        live = pipeline(SOURCE, EXAMPLES[name].keys, live=True)
        frame = stamped(batch(story(), live.source).frame, "events", NOW - 1)
        live.take([Delivery("events", frame, NOW - 1)])
        changes = [
            (one.event, one.incident.slice, one.at) for one in live.tick(NOW) if isinstance(one, Transition)
        ]
        figures = [(one.slice, one.verdict, one.n) for one in live.status(NOW)]
        return changes, figures, len(backfill_pieces.history_pieces(frame, 15.0))

    whole = judged()
    monkeypatch.setattr(backfill_pieces, "PIECE_ROWS", 1500)
    in_pieces = judged()
    assert (whole[2], in_pieces[2]) == (1, 5)
    assert in_pieces[:2] == whole[:2]
