"""The settings of a constraint that can be edited while it keeps its evidence, and the log of their edits."""

from typing import Any, Literal, NamedTuple

from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint, Limit
from rules.model.evidence import Change
from rules.state import SinglePart, pack_json, unpack_json

Mode = Literal["dry_run", "approval", "automatic"]

# Keys that do not affect whether a violation is proved. Every other key is assumed to affect it.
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
            may_be_harder = (ours or 0) > (theirs or 0) if key in _HARDER_WHEN_RAISED else ours != theirs
            if may_be_harder:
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


class EditLog(SinglePart):
    """A constraint's settings as the daemon last ran them, and those that they replaced."""

    def __init__(self) -> None:
        self.settings: EditableSettings | None = None
        self.arming: Arming | None = None
        self.earlier: list[tuple[float, EditableSettings]] = []
        """The earlier settings, each with the time at which it was replaced."""
        self.edited_at: float | None = None
        """The time of the last edit. It is set only while new evidence is collected for every series."""

    def to_blob(self) -> bytes:
        arming = self.arming
        return pack_json(
            terms=self.settings and _record(self.settings),
            arming=arming and {"switch": arming.switch, "mode": arming.mode, "by": arming.by},
            earlier=[_record(settings) | {"until": until} for until, settings in self.earlier],
            edited_at=self.edited_at,
        )

    def restore(self, blob: bytes) -> None:
        saved = unpack_json(blob, "terms", "arming", "earlier", "edited_at")
        self.settings, self.edited_at = _from_record(saved["terms"]), saved["edited_at"]
        self.earlier = [(one["until"], _from_record(one)) for one in saved["earlier"]]
        if arming := saved["arming"]:
            self.arming = Arming(arming["switch"], arming["mode"], tuple(arming["by"]))


def _record(settings: EditableSettings) -> dict[str, Any]:
    return {"at_least": settings.limit.low, "at_most": settings.limit.high, "settings": settings.settings}


def _from_record(record: dict[str, Any]) -> EditableSettings:
    return EditableSettings(Limit(record["at_least"], record["at_most"]), record["settings"])
