"""`compared_with`: a limit on how far a figure lies from the same figure elsewhere, called its baseline."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Discriminator, Tag

from rules.core.quantities import MINUTE, Duration, show_duration
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Limit
from rules.model.event_contributions import IncidentRows
from rules.model.evidence import Reading
from rules.model.inequalities_for_advise import NotLinear
from rules.spec.settings_base import Problem, Settings
from rules.spec.source_schema import Schema

WHOLE_PERIOD = "@whole_period"
"""A column that a reference has if it holds every event of a period, and so shows how bursty they are."""
NOW, BASELINE = "now", "baseline"
"""The names of the two figures in `details.groups`."""

_BASELINES = {"reference": "the reference", "previous_version": "the previous version"}


class Ago(Settings):
    ago: Duration
    """Each span of events is compared with the same span this much earlier."""


def _form(value: Any) -> str:
    return "<ago>" if isinstance(value, dict | Ago) else "<name>"


ComparedWith: TypeAlias = Annotated[
    Annotated[Literal["reference", "previous_version"], Tag("<name>")] | Annotated[Ago, Tag("<ago>")],
    Discriminator(_form),
]


class Compared(Bounded):
    """A constraint with bounds that may be compared with a baseline."""

    measures = (*Bounded.measures, "compared_with")

    compared_with: ComparedWith | None = None
    """`reference`, `previous_version` or `{ago: 7d}`. The limit is then on the figure now, less that one."""

    @property
    def uses_reference(self) -> bool:
        return self.compared_with == "reference"

    @property
    def uses_releases(self) -> bool:
        return self.compared_with == "previous_version"

    @abstractmethod
    def figure(self) -> str:
        """The figure on its own, in a few words, as in `mean of harmful`."""

    def measure(self) -> str:
        figure = self.figure()
        if isinstance(self.compared_with, Ago):
            return f"change in {figure} since {show_duration(self.compared_with.ago)} earlier"
        return f"change in {figure} from {_BASELINES[self.compared_with]}" if self.compared_with else figure

    def difference_problems(self, low: float, high: float) -> Iterator[Problem]:
        """Check the limit, given the values that the figure can take on its own."""
        if self.compared_with:
            low, high = low - high, high - low
        return self.limit_problems(low, high)

    def tolerance_within(self, reading: Reading | None, low: float, high: float) -> float:
        """`unusable_tolerance`, given the values that the figure can take on its own."""
        estimate = reading.estimate if reading else None
        if not self.compared_with:
            return self.limit.headroom(estimate, low, high)
        return self.limit.headroom(estimate or 0.0, low - high, high - low)

    def on_its_own(self, rows: IncidentRows) -> IncidentRows:
        """Convert the incident's estimate and limit from differences to absolute values of the figure."""
        incident = rows.incident
        if not self.compared_with or incident.estimate is None:
            return rows
        baseline = incident.details["groups"][BASELINE]["estimate"] or 0.0
        limit = Limit(*(None if end is None else end + baseline for end in incident.limit))
        return replace(rows, incident=replace(incident, limit=limit, estimate=incident.estimate + baseline))

    def refuse_advice_if_compared(self) -> None:
        if self.compared_with:
            raise NotLinear("it is compared with a baseline, and has no fixed limit")

    def groups_in_percent(self, schema: Schema) -> bool:
        return self.in_percent(schema)

    def assumptions(self) -> Iterator[str]:
        yield from super().assumptions()
        if self.compared_with:
            yield "The bounds allow for the sampling error of both the series and its baseline."

    def reach(self, schema: Schema) -> float:
        """Under `ago`, a span must not overlap the one that it is compared with."""
        if isinstance(self.compared_with, Ago):
            return min(super().reach(schema), 0.75 * self.compared_with.ago)
        return super().reach(schema)

    def longest_reach(self, schema: Schema) -> float:
        return self.reach(schema) if isinstance(self.compared_with, Ago) else super().longest_reach(schema)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if self.uses_releases and not schema.version:
            message = f"`previous_version` needs `version` on source {self.source}, to tell versions apart"
            yield Problem(("compared_with",), message)
        reference, fields = schema.reference if self.uses_reference else None, schema.all_fields
        if reference and reference.file and "histogram" in map(schema.metrics.get, self.names()):
            yield Problem(("compared_with",), "a file cannot hold a histogram; make the reference a period")
        for name in sorted(self.columns(schema) & fields.keys()) if reference and reference.to else ():
            if fields[name].keep is False:
                message = (
                    f"{name!r} has `keep: false`, so a period cannot store it; make the reference a file"
                )
                yield Problem(("compared_with",), message)
        if isinstance(self.compared_with, Ago) and self.compared_with.ago < 10 * MINUTE:
            yield Problem(("compared_with", "ago"), "`ago` must be at least 10m")
