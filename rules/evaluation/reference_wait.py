"""Tracks whether a constraint has its reference, and says why not. Until it does, its rows are skipped."""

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
            revision=0,  # the revision of the reference that the evidence holds; 0 for none
            passed=0,  # whether a row from after the period has come
        )
        self._lacking: list[str] = []

    @property
    def over(self) -> bool:
        """Whether the evidence has its reference."""
        return bool(self.state["revision"])

    @property
    def overdue(self) -> bool:
        """Whether the reference is still missing although events that need it may already be arriving."""
        return not self.over and (not self._period or bool(self.state["passed"]))

    @property
    def in_part(self) -> bool:
        """Whether the reference is loaded but has no values for some of the constraint's fields."""
        return self.over and bool(self._evidence.fields_without_reference())

    def after_period(self, frame: Frame) -> Frame:
        """The rows that are to be compared with the reference."""
        return where(frame, numbers(frame, TIME) >= self._period[1]) if self._period else frame

    def offer(
        self, revision: int, rows: Callable[[], Frame], coming: Frame | None, lacking: list[str]
    ) -> None:
        """Give the evidence the reference, if this revision is new, lacks no field, and any period is over.

        `coming` holds the rows that are about to be folded. `lacking` lists the fields that the constraint
        needs and the reference does not have.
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
