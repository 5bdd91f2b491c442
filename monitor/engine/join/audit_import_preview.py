"""Predicts what will happen to the answers in an audit sheet, to report it to whoever imports them."""

from typing import NamedTuple

import numpy as np

from monitor.engine.join.columns import UNTIL, event_keys
from monitor.engine.join.waiting_events import WaitingEvents
from rules.core.frame import Floats
from rules.core.hashing import Keys


class Outcomes(NamedTuple):
    """Counts of answers. Each answer is in exactly one of them."""

    new: int = 0
    repeated: int = 0
    """Answers to an audit that already has one, perhaps in the same sheet. The audit counts once."""
    expired: int = 0
    unknown_id: int = 0
    not_drawn: int = 0


def outcomes(ids: Keys, first_seen: Floats, waiting: WaitingEvents, expired_before: float) -> Outcomes:
    """`first_seen` is NaN for an unknown id. Audits first seen before `expired_before` have expired."""
    unknown, expired = np.isnan(first_seen), first_seen < expired_before
    in_time = ~unknown & ~expired
    audits, answers = np.unique(event_keys(ids[in_time], first_seen[in_time]), return_counts=True)
    drawn = ~np.isnan(waiting.events.values(audits, UNTIL))
    new = int((drawn & np.isnan(waiting.labels.values(audits, UNTIL))).sum())
    counted = int(answers[drawn].sum())
    return Outcomes(new, counted - new, int(expired.sum()), int(unknown.sum()), int(answers[~drawn].sum()))
