"""`compared_with`: a limit on how far a figure lies from the same figure elsewhere, called its baseline."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Discriminator, Tag

from rules.core.quantities import MINUTE, Duration, show_duration
from rules.model.constraint import Bounded, Constraint
from rules.spec.schema import Schema
from rules.spec.settings import Problem, Settings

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


def no_reference(rule: Constraint) -> str:
    return f"{rule.name} is compared with a reference, and source {rule.source} has none; give it `reference`"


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

    def less_baseline(self, measure: str) -> str:
        """What is measured, given the words for the figure on its own."""
        if isinstance(self.compared_with, Ago):
            return f"change in {measure} since {show_duration(self.compared_with.ago)} earlier"
        return f"change in {measure} from {_BASELINES[self.compared_with]}" if self.compared_with else measure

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
        if isinstance(self.compared_with, Ago) and self.compared_with.ago < 10 * MINUTE:
            yield Problem(("compared_with", "ago"), "`ago` must be at least 10m")
