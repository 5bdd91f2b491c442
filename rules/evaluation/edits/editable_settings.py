"""The settings of a constraint that can be edited while it keeps its evidence."""

from typing import Any, Literal, NamedTuple

from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint, Limit
from rules.model.evidence import Change

Mode = Literal["dry_run", "approval", "automatic"]

# Keys that play no part in whether a violation is proved. Any other key is taken to play one.
_NOT_JUDGED = {
    *("name", "source", "hard", "weight", "proxy", "notify", "retrain", "kill", "runbook"),
    *("description", "labels", "traffic", "max_slices", "max_groups"),
}
_LIMIT_KEYS = {"at_most", "at_least", "equals", "tolerance"}
# Raising one of these can only make a proof harder.
_HARDER_WHEN_RAISED = ("min_span", "for", "time_between_false_alarms")


class Arming(NamedTuple):
    """The switch that a proof of one constraint engages, and how."""

    switch: str
    mode: Mode
    by: tuple[str, ...]


class EditableSettings(NamedTuple):
    """The settings by which evidence is judged."""

    limit: Limit
    settings: dict[str, Any]
    """The settings other than the limit, as plain JSON."""

    @classmethod
    def of(cls, rule: Constraint, window: float) -> "EditableSettings":
        left_out = {rule.kind, *rule.measures, *_NOT_JUDGED, *_LIMIT_KEYS, "false_alarm"}
        settings = rule.model_dump(
            mode="json", by_alias=True, exclude=left_out, exclude_defaults=True, warnings=False
        )
        settings["window"] = window
        if isinstance(rule, Bounded):
            settings["time_between_false_alarms"] = rule.false_alarm.period / rule.false_alarm.chance
        return cls(rule.limit, settings)

    def accepts(self, change: Change, proved_under: "EditableSettings") -> bool:
        """Whether a proof that was made under other settings is certain to stand under these too."""
        for key in self.settings.keys() | proved_under.settings.keys():
            ours, theirs = self.settings.get(key), proved_under.settings.get(key)
            if (ours or 0) > (theirs or 0) if key in _HARDER_WHEN_RAISED else ours != theirs:
                return False
        if self.limit == proved_under.limit:
            return True
        proof, estimate = change.proof, change.estimate
        for side, end in self.limit.sides.items():
            bound = (proof.lower if side > 0 else proof.upper) if proof else estimate
            if bound is not None and side * (bound - end) > 0:
                return True
            # The bound of a proof that has only just passed may equal the limit that it was tested against.
            tested = proved_under.limit.sides.get(side)
            if tested is not None and estimate is not None and side * end <= side * tested < side * estimate:
                return True
        return False
