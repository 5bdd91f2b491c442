"""`gap`: how far apart the means of groups lie, as a difference or a ratio, or each against a control."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import BeforeValidator, Discriminator, Tag

from rules.core.errors import InputError
from rules.core.frame import Floats, Frame
from rules.kinds.gap.against_control import AgainstControl
from rules.kinds.gap.blind_spots import group_tolerance
from rules.kinds.gap.evidence import AmongGroups, Grouping, group_name, group_names, show_names
from rules.kinds.gap.inequalities_for_advise import pairwise_inequalities
from rules.kinds.gap.interval_history import gap_figure
from rules.model.bounded_constraint import Bounded
from rules.model.event_contributions import Comparison, Contributions, IncidentRows
from rules.model.evidence import Context, Evidence, Reading
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits, NotLinear
from rules.model.interval_history import IntervalFigure
from rules.model.simulated_traffic import TrafficModel
from rules.model.slice_numbering import slice_rows
from rules.sequential import mean_inputs
from rules.sequential.mean_inputs import Averaged
from rules.sequential.mean_over_time import mean_figure
from rules.sequential.named_metric import NamedMetric
from rules.spec.canonical_values import slice_value, spellings_of
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Names, Problem, Settings
from rules.spec.source_schema import Field, Range, Schema, field_problems
from rules.stats.two_sample import Contrast
from rules.stats.two_sample_rms import contrast_of
from rules.stats.unit_interval_scale import Scale

_MOST_ACCUMULATORS = 2_000_000  # series times groups


def _values(group: Any) -> Any:
    """A group as a list of values, with YAML's null and bools spelt as those of events are."""
    values = group if isinstance(group, list | tuple) else [group]
    return ["" if v is None else str(v).lower() if isinstance(v, bool) else v for v in values]


# A value of `across`, or one for each of its fields.
Group = Annotated[
    tuple[str, ...],
    BeforeValidator(_values, json_schema_input_type=str | float | bool | list[str | float | bool]),
]


def _form(value: Any) -> str:
    named = isinstance(value, NamedMetric) or (isinstance(value, dict) and value.keys() & {"metric", "name"})
    return "<metric>" if named else "<mean>"


def _unwrapped(value: Any) -> Any:
    """A metric may be written as on its own, under the key `metric`."""
    return value["metric"] if isinstance(value, dict) and value.keys() == {"metric"} else value


_Metric = Annotated[
    NamedMetric,
    BeforeValidator(_unwrapped, json_schema_input_type=NamedMetric | dict[Literal["metric"], NamedMetric]),
]
Of = Annotated[Annotated[Averaged, Tag("<mean>")] | Annotated[_Metric, Tag("<metric>")], Discriminator(_form)]


class GapOf(Settings):
    of: Of
    """What is measured in each group: anything that `mean` or `metric` takes."""
    across: Names = pydantic.Field(min_length=1)
    """The field that names the group, or several for their intersections."""
    groups: tuple[Group, ...] = pydantic.Field((), max_length=300)
    """The only groups to compare. Each must have events for the constraint to hold."""
    as_: Literal["difference", "ratio"] = pydantic.Field("difference", alias="as")
    baseline: Group | None = None
    """A control group. Each other group is then a slice, compared with it, and the figure has a sign."""

    @property
    def is_ratio(self) -> bool:
        return self.as_ == "ratio"


class Gap(Bounded):
    kind = "gap"
    measures = (*Bounded.measures, "range")

    gap: GapOf
    range: Range | None = None
    """The lowest and highest value, if it is no rate and its field declares none."""
    max_groups: int = pydantic.Field(100, ge=2, le=300)
    """Further groups of a series are pooled into one, and it then cannot hold."""

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        return mean_inputs.expressions_of(self.gap.of, ("gap", "of"))

    def names(self) -> frozenset[str]:
        return super().names().union(self.gap.across)

    def measure(self) -> str:
        what = f"{'ratio' if self.gap.is_ratio else 'gap'} of {self.gap.of}"
        if self.gap.baseline:
            return f"{what} against {'|'.join(self.gap.baseline)}"
        return f"{what} across {', '.join(self.gap.across)}"

    def is_rate(self, schema: Schema) -> bool:
        return not self.gap.is_ratio and mean_inputs.is_rate(self.gap.of, schema)

    def scale(self, schema: Schema) -> Scale:
        return mean_inputs.scale_of(self.gap.of, self.range, schema) or Scale()

    def group_fields(self, schema: Schema) -> dict[str, Field]:
        return {name: schema.all_fields[name] for name in self.gap.across}

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        contrast = Contrast(self.scale(schema), self.gap.is_ratio)
        return group_tolerance(self.limit, contrast, reading)

    def row_sizes(self, frame: Frame, schema: Schema) -> Floats | None:
        return mean_inputs.row_sizes(self.gap.of, frame, schema)

    def contributions(self, rows: IncidentRows) -> Contributions | None:
        """A cause is a segment in which the two groups of the proof differ most."""
        gap, schema, incident = self.gap, rows.schema, rows.incident
        codes, names = group_names(rows.frame, self.group_fields(schema))
        if gap.baseline:
            own = group_name(tuple(incident.slice[name] for name in gap.across))
            pair, side = [own, self.group_name(gap.baseline, schema)], rows.side
        else:
            pair, side = incident.details.get("pair", []), 1
        if not pair:
            return None
        shared = {name: value for name, value in incident.slice.items() if name not in gap.across}
        alike = slice_rows(rows.frame, self.slice_types(schema), shared)
        first, second = (alike & np.array([name == one for name in names], bool)[codes] for one in pair)
        # A group that has replaced its control can only be compared with the control's past.
        second = second & rows.during if (second & rows.during).any() else second
        values = mean_inputs.row_means(gap.of, scale := self.scale(schema), rows)
        # An event offends if it lies beyond the other group's mean. Without a control, either group could be
        # blamed, so the rarer outcomes are chosen, such as the errors. Under a ratio, the low values are.
        groups, middle = incident.details.get("groups", {}), sum(scale) / 2
        means = [groups[one]["estimate"] if one in groups else None for one in pair]
        of_first, of_second = (middle if mean is None else mean for mean in means)
        if gap.baseline or (not gap.is_ratio and of_first + of_second <= 2 * middle):
            offending = first & (side * values > side * of_second)
        else:
            offending = second & (values < of_first)
        return Contributions(
            values,
            offending,
            side,
            f"{mean_inputs.row_figure(gap.of)} for {show_names(pair[:1])}",
            self.groups_in_percent(schema),
            size=self.row_sizes(rows.frame, schema),
            comparison=Comparison(first & rows.during, second, show_names(pair[1:])),
        )

    def is_baseline(self, values: dict[str, str], schema: Schema) -> bool:
        if not self.gap.baseline or not values.keys() >= set(self.gap.across):
            return False
        try:
            group = self.group_name(tuple(values[name] for name in self.gap.across), schema)
        except ValueError:
            return False
        return group == self.group_name(self.gap.baseline, schema)

    def slice_fields(self, schema: Schema) -> tuple[str, ...]:
        others = tuple(name for name in super().slice_fields(schema) if name not in self.gap.across)
        return others + self.gap.across if self.gap.baseline else others

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        yield from self._group_problems(schema)
        yield from mean_inputs.unit_problems(self.gap.of, self.unit)
        if not self.well_typed(schema):
            return
        if unranged := list(mean_inputs.range_problems(self.gap.of, self.range, schema, ("gap", "of"))):
            yield from unranged
            return
        low, high = self.scale(schema)
        ratio, sides = self.gap.is_ratio, set(self.limit.sides)
        if ratio and low < 0:
            yield Problem(("gap", "as"), "a ratio needs values that are never negative")
        elif self.gap.baseline:
            yield from self.limit_problems(*((0, math.inf) if ratio else (low - high, high - low)))
        elif ratio and 1 in sides:
            yield Problem((), "the ratio is the smallest mean over the largest, so give only `at_least`")
        elif not ratio and -1 in sides:
            yield Problem((), "the gap is the largest mean minus the smallest, so give only `at_most`")
        else:
            yield from self.limit_problems(0, 1 if ratio else high - low)

    def _group_problems(self, schema: Schema) -> Iterator[Problem]:
        gap = self.gap
        for index, name in enumerate(gap.across):
            yield from field_problems(("gap", "across", index), name, schema.all_fields)
            if name in self.by or name in gap.across[:index]:
                yield Problem(("gap", "across", index), f"{name!r} is named twice in `across` and `by`")
        if not schema.all_fields.keys() >= set(gap.across):
            return
        listed: dict[KeyPath, tuple[str, ...]] = {("groups", i): group for i, group in enumerate(gap.groups)}
        names = set()
        for path, group in (listed | ({("baseline",): gap.baseline} if gap.baseline else {})).items():
            try:
                names.add(self.group_name(group, schema))
            except ValueError as error:
                yield Problem(("gap", *path), str(error))
                return
        if gap.groups and len(names) < 2:
            yield Problem(("gap", "groups"), "a gap needs at least two different groups")

    def group_name(self, group: tuple[str, ...], schema: Schema) -> str:
        """A declared group's name, spelt as that of its events will be."""
        fields = self.group_fields(schema)
        values = tuple(group[0].split("|")) if len(group) == 1 < len(fields) else group
        if len(values) != len(fields):
            raise ValueError(f"a group needs one value for each of {', '.join(fields)}")
        spellings, key = spellings_of([schema]), []
        for (name, field), value in zip(fields.items(), values, strict=True):
            try:
                key.append(slice_value(value, spellings[name]))
            except InputError:
                raise ValueError(f"{name!r} is a {field.type}, and {value!r} is not") from None
        return group_name(tuple(key))

    def groups_in_percent(self, schema: Schema) -> bool:
        return mean_inputs.is_rate(self.gap.of, schema)

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        from rules.kinds.gap.simulated_traffic import two_groups

        rate = self.groups_in_percent(schema)
        return two_groups(self, self.gap, self.scale(schema), rate, schema, sd, base)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        if isinstance(self.gap.of, NamedMetric):
            raise NotLinear("a gap between named metrics is not linear in a mixture")
        sums = events.sums([expression for _, expression in self.expressions()], self.gap.across)
        return LinearLimits(pairwise_inequalities(self.grouping(schema), self.limit, sums))

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        """Against a `baseline` it is the group's own figure, since the control's events are in no series."""
        means = mean_figure(self.gap.of, self.range, schema)
        if self.gap.baseline:
            return means._replace(of_one_group=True)
        return gap_figure(means, self.group_fields(schema), self.gap.is_ratio)

    def grouping(self, schema: Schema) -> Grouping:
        gap, contrast = self.gap, contrast_of(self.scale(schema), self.gap.is_ratio)
        chosen = tuple(dict.fromkeys(self.group_name(group, schema) for group in gap.groups))
        control = self.group_name(gap.baseline, schema) if gap.baseline else None
        most = len(chosen) or min(self.max_groups, _MOST_ACCUMULATORS // (self.max_slices + 1) - 1)
        return Grouping(gap.of, contrast, self.group_fields(schema), chosen, control, most)

    def evidence(self, context: Context) -> Evidence:
        test = AgainstControl if self.gap.baseline else AmongGroups
        return test(self, context, self.grouping(context.schema))
