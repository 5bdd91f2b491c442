"""Holds back a constraint's rows until it has its reference, and says why it has none."""

from collections.abc import Callable

from rules.core.frame import TIME, Frame, numbers, where
from rules.evaluation.row_selection import RowSelection
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence
from rules.state import Scalars
from rules.wording.baselines import without_values
from rules.wording.status_summaries import without_reference


class ReferenceWait:
    def __init__(
        self, rule: Constraint, context: Context, evidence: Evidence, selection: RowSelection
    ) -> None:
        self._rule, self._schema, self._evidence, self._selection = rule, context.schema, evidence, selection
        setting = context.schema.reference
        self._period = setting.period(context.schema.timezone) if setting else None
        self.state = Scalars(
            revision=0,  # that of the reference which the evidence has; 0 for none
            passed=0,  # whether a row from after the period has come
        )
        self._lacking: list[str] = []

    @property
    def over(self) -> bool:
        """Whether the evidence has its reference."""
        return bool(self.state["revision"])

    @property
    def overdue(self) -> bool:
        """Whether events are going unjudged that should have been compared."""
        return not self.over and (not self._period or bool(self.state["passed"]))

    @property
    def in_part(self) -> bool:
        """Whether it has a reference, which serves for only some of its fields."""
        return self.over and bool(self._evidence.fields_without_reference())

    def after_period(self, frame: Frame) -> Frame:
        """The rows that are to be compared with the reference."""
        return where(frame, numbers(frame, TIME) >= self._period[1]) if self._period else frame

    def offer(
        self, revision: int, rows: Callable[[], Frame], coming: Frame | None, lacking: list[str]
    ) -> None:
        """Give the evidence the reference, if it is new and whole, and any period has passed.

        `coming` holds the rows that are about to be folded, and `lacking` the needed fields that it lacks.
        """
        self._lacking = lacking
        if coming is not None and not self.state["passed"]:
            self.state["passed"] = len(self.after_period(self._selection.relevant(coming))) > 0
        usable = revision and not lacking and (self.state["passed"] or not self._period)
        if usable and revision != self.state["revision"]:
            self._evidence.take_reference(self._selection.reference_rows(rows()))
            self.state["revision"] = revision

    def summary(self) -> str:
        if self.in_part:
            return without_values(self._schema.reference_name, self._evidence.fields_without_reference())
        return without_reference(self._rule, self._schema, self._lacking, self.overdue)
