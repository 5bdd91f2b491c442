"""What will become of the answers in an audit sheet, so that whoever imports it can be told."""

from typing import NamedTuple

import numpy as np

from monitor.engine.join.columns import UNTIL, Keys, event_keys
from monitor.engine.join.waiting_events import WaitingEvents
from rules.core.frame import Floats


class Outcomes(NamedTuple):
    """Numbers of answers. Each answer is in one of them."""

    new: int = 0
    repeated: int = 0
    """Its audit has an answer already, perhaps in the same sheet. The audit counts once."""
    expired: int = 0
    unknown_id: int = 0
    not_drawn: int = 0


def outcomes(ids: Keys, born: Floats, pairs: WaitingEvents, born_since: float) -> Outcomes:
    """`born` is NaN for an id that is not known. Audits from before `born_since` have expired."""
    unknown, expired = np.isnan(born), born < born_since
    in_time = ~unknown & ~expired
    audits, answers = np.unique(event_keys(ids[in_time], born[in_time]), return_counts=True)
    drawn = ~np.isnan(pairs.events.values(audits, UNTIL))
    new = int((drawn & np.isnan(pairs.labels.values(audits, UNTIL))).sum())
    counted = int(answers[drawn].sum())
    return Outcomes(new, counted - new, int(expired.sum()), int(unknown.sum()), int(answers[~drawn].sum()))
