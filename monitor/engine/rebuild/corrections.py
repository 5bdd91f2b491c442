"""What a constraint that was added to a running source does with corrections of earlier events."""

import math

from monitor.engine.join.kept.fields import KeptFields
from rules.core.frame import ENTERED, TIME, Frame, numbers, where
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.bounded_constraint import Bounded


def countable(frame: Frame, evaluator: ConstraintEvaluator, fields: KeptFields) -> Frame:
    """Drop the rows of earlier events that no rebuild gave it: it cannot retract what it never counted."""
    if evaluator.added == -math.inf or ENTERED not in frame.column_names:
        return frame
    earlier, rule = numbers(frame, ENTERED) <= evaluator.added, evaluator.constraint
    rebuilt = earlier & (numbers(frame, TIME) > evaluator.earlier.since)
    if isinstance(rule, Bounded) and rule.unit:  # A retraction must name the unit as the rebuild saw it.
        frame = fields.with_hashes(frame, rule.unit, rebuilt)
    return where(frame, ~earlier | rebuilt)
