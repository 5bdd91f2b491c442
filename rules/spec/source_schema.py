"""What a source's events and labels look like, wherever they come from."""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from rules.core.frame import LABEL_TIME
from rules.core.quantities import DAY, Duration, Number, Rate, parse_duration
from rules.spec.expressions import Expression
from rules.spec.reference import Reference
from rules.spec.settings_base import KeyPath, Names, Problem, Settings, undeclared, unknown

FieldType = Literal["number", "bool", "text"]
MetricType = Literal["counter", "gauge", "histogram"]
MAX_FEEDS = 16
EPOCH_UNITS = {"epoch_s": 1.0, "epoch_ms": 1e3, "epoch_us": 1e6, "epoch_ns": 1e9}


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("a range is [lowest, highest], and the lowest must be smaller")
    return ends


def _identifier(name: str) -> str:
    if not name.isidentifier():
        raise ValueError(
            f"{name!r} cannot be used in expressions; name the field with letters, digits and _, "
            f"and give it `from: {name}`"
        )
    return name


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name[:60]!r} is not a time zone; write one such as UTC or Europe/Berlin"
        ) from None
    return name


def _time_format(pattern: str) -> str:
    if pattern not in EPOCH_UNITS:
        try:
            year = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern).year
        except (ValueError, re.error):
            year = None
        if year != 2001:
            raise ValueError(
                f"{pattern[:60]!r} is not a time format; write a strptime pattern with a year, such as "
                f'"%d-%m-%Y %H:%M", or one of {", ".join(EPOCH_UNITS)}'
            )
    return pattern


def _duration_or_zero(text: Any) -> float:
    return 0.0 if re.fullmatch(r"0+(ms|[smhdwy])?", str(text)) else parse_duration(text)


Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
FeedName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]*$", max_length=50)]
FieldName = Annotated[str, AfterValidator(_identifier)]


class Field(Settings):
    type: FieldType
    range: Range | None = None
    """The lowest and highest value of a number. A mean needs it."""
    from_: str | None = pydantic.Field(None, alias="from")
    """The column or dotted path to read, if it is not the field's name."""
    keep: bool | None = None
    """`false` leaves it out of the kept events. `true` keeps long text, and a `unit` without hashing it."""


def _expand_shorthand(field: Any) -> Any:
    return {"type": field} if isinstance(field, str) else field


Fields = dict[
    FieldName, Annotated[Field, BeforeValidator(_expand_shorthand, json_schema_input_type=FieldType | Field)]
]

# The keys of `truth` that apply to only one `sampling` mode, each with that mode and whether the key is
# required in it.
_SAMPLING_KEYS = {
    "otherwise": ("outcome", False),
    "alive_with": ("outcome", False),
    "probability": ("weighted", True),
    "min_probability": ("weighted", True),
    "per_day": ("audit", True),
    "guided_by": ("audit", False),
    "lease": ("audit", False),
}


class Truth(Settings):
    """Ground truth that arrives later and is joined to its event by id."""

    fields: Fields = pydantic.Field(min_length=1)
    sampling: Literal["random", "outcome", "weighted", "audit"]
    """How events come to be labelled. It has no default, because a wrong choice makes the bounds invalid."""
    within: Duration = 7 * DAY
    """How long an event waits for its label."""
    time: str | None = None
    """A label's own time. It orders corrections, and is the label's arrival in a replay."""
    where: Expression | None = None
    """Which events can have an outcome at all."""
    otherwise: dict[str, bool | float | str] = {}
    """Under `outcome`: what an event counts as when no label came."""
    alive_with: Literal["events"] | None = None
    """Under `outcome`: after its first label, a quiet feed counts as alive for as long as events come."""
    probability: str | None = None
    """Under `weighted`: the field that holds each event's chance of being labelled."""
    min_probability: Number | None = pydantic.Field(None, gt=0, le=1)
    """Under `weighted`: the smallest such chance."""
    per_day: int | None = pydantic.Field(None, gt=0)
    """Under `audit`: how many labels may be asked for in a day."""
    guided_by: str | None = None
    """Under `audit`: the proxy field that decides which events are more likely to be audited."""
    lease: Duration = 3600.0
    """Under `audit`: how long a labeller has before an id is served again."""
    traffic: Rate | None = None
    """How many labels to expect, as in 200/d. Only `plan` and `check` use it."""
    from_: dict[str, Any] | None = pydantic.Field(None, alias="from")
    """A connector that reads the labels: its `type` and its own keys."""

    @property
    def weighted(self) -> bool:
        return self.sampling in ("weighted", "audit")

    def problems(self, events: Fields) -> Iterator[Problem]:
        for key, (sampling, required) in _SAMPLING_KEYS.items():
            if sampling != self.sampling and key in self.model_fields_set:
                yield Problem((key,), f"`{key}` belongs to `sampling: {sampling}`")
            elif sampling == self.sampling and required and getattr(self, key) is None:
                yield Problem(("sampling",), f"`sampling: {sampling}` needs `{key}`")
        for name in self.fields.keys() & events.keys():
            yield Problem(("fields", name), f"{name!r} is declared for both events and truth; keep one")
        for name, value in self.otherwise.items():
            if name not in self.fields:
                yield Problem(("otherwise", name), unknown("truth field", name, self.fields))
            elif isinstance(value, str) != (self.fields[name].type == "text"):
                yield Problem(
                    ("otherwise", name), f"{name!r} is a {self.fields[name].type}, and {value!r} is not"
                )
        if self.where:
            yield from self.where.problems(("where",), events, "bool")
        if self.probability:
            yield from field_problems(("probability",), self.probability, events | self.fields, "number")
        if self.guided_by:
            yield from field_problems(("guided_by",), self.guided_by, events, "number", "bool")


class Schema(Settings):
    """The keys that every type of source shares."""

    id: Names = ()
    """The column, or columns, that identify an event. Repeats are dropped, and labels are joined by it."""
    time: str | None = None
    """The column that holds an event's time. Default: its arrival."""
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    """A strptime pattern, or `epoch_s`, `epoch_ms`, `epoch_us` or `epoch_ns`, where times are ambiguous."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The zone of times that carry no offset."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles numbers such as 1,234."""
    step: str | None = None
    """The column that orders a trainer's readings, in place of `time`."""
    version: str | None = None
    """The field that names the model's version. Each has its own evidence, incidents and switch."""
    fields: Fields = {}
    """What to read. Everything else is dropped, and never stored or logged."""
    truth: Truth | None = None
    truths: dict[FeedName, Truth] = pydantic.Field({}, max_length=MAX_FEEDS)
    """Several feeds of truth by name, in place of `truth`. Each has the keys of a `truth`."""
    reference: Reference | None = None
    """What `compared_with: reference` compares with: `{file: PATH}`, or `{from: TIME, to: TIME}`."""
    on_repeat: Literal["ignore", "replace", "merge"] = "ignore"
    """What a repeated id does."""
    complete_within: Duration | None = None
    """Under `merge`: how long the parts of an event may take to arrive."""
    remember_ids: Duration = 7 * DAY
    """How long an id is known, so that its repeat is noticed. Never shorter than `truth.within`."""
    max_ids: int = pydantic.Field(2_000_000_000, gt=0)
    """The most ids that are kept, if the disk has room. Past it, only a sample of events waits for labels."""
    keep_events: (
        Annotated[float, BeforeValidator(_duration_or_zero, json_schema_input_type=str | Literal[0])] | None
    ) = None
    """How long events are kept once their wait for labels is over. Default: the longest window, up to 30d."""
    link: str | None = None
    """The address of one event elsewhere, as in `https://traces.example.com/{{ trace_id }}`."""
    traffic: Rate | None = None
    """How many events to expect, as in 20/m. Only `plan` and `check` use it."""
    stale_after: Duration | None = None
    """How long until a quiet series is `no_data`. Default: an hour, or three ticks or reads if longer."""
    retire_after: Duration | None = None
    """How long until a quiet version, slice or run is retired. Default: each constraint's window."""

    @property
    def event_fields(self) -> dict[str, Field]:
        """The fields of an event. A connector adds those that its own keys declare."""
        return self.fields

    @property
    def feeds(self) -> dict[str, Truth]:
        """The feeds of truth by name. A single `truth` has the empty string as its name."""
        return self.truths or ({"": self.truth} if self.truth else {})

    def feeds_with(self, fields: Collection[str]) -> list[str]:
        """The feeds that declare any of these fields."""
        return [name for name, truth in self.feeds.items() if not truth.fields.keys().isdisjoint(fields)]

    def narrowed(self, *feeds: str) -> Self:
        """The source as a reader of these feeds sees it: with only their fields, and with one `truth`.

        With two feeds, `truth` is the one whose sampling is not `random`, or else the one with the longer
        wait.
        """
        if not (self.truths and feeds):
            return self
        truths = {name: self.truths[name] for name in sorted(feeds)}
        # Sort by fields, so that renaming a feed cannot change how a tie is broken.
        by_fields = sorted(truths.values(), key=lambda one: sorted(one.fields))
        leading = max(by_fields, key=lambda one: (one.sampling != "random", one.within))
        return self.model_copy(update={"truth": leading, "truths": truths})

    @property
    def feed(self) -> str:
        """The name of a `narrowed` source's feed. The names of two feeds are joined by a +."""
        return "+".join(self.truths)

    @property
    def longest_wait(self) -> float:
        return max((truth.within for truth in self.feeds.values()), default=0.0)

    @property
    def label_times(self) -> dict[str, str]:
        """For each feed with a `time`, map the internal column of label times to the input's column."""
        return {label_time(name): truth.time for name, truth in self.feeds.items() if truth.time}

    @property
    def truth_fields(self) -> dict[str, Field]:
        return {name: field for truth in self.feeds.values() for name, field in truth.fields.items()}

    def field_path(self, name: str) -> tuple[str, ...]:
        """The keys under which a field is declared."""
        feeds = [] if name in self.fields else self.feeds_with([name])
        return (*(feed_path(feeds[0]) if feeds else ()), "fields", name)

    @property
    def all_fields(self) -> dict[str, Field]:
        return self.event_fields | self.truth_fields

    @property
    def reference_name(self) -> str:
        return f"the reference ({self.reference})" if self.reference else "the reference"

    @property
    def metrics(self) -> dict[str, MetricType]:
        """The fields that are read from metrics. In a row of another metric they are absent, not unusable."""
        return {}

    @property
    def timed(self) -> bool:
        """Whether the input says when each event happened."""
        return self.time is not None

    @property
    def read_every(self) -> float:
        """The seconds between reads, or 0 for a source that is pushed."""
        return 0.0

    def problems(self) -> Iterator[Problem]:
        if self.version:
            yield from field_problems(("version",), self.version, self.event_fields, "text")
        for name, field in self.all_fields.items():
            if field.range and field.type != "number":
                yield Problem((*self.field_path(name), "range"), "only a number has a range")
        if self.on_repeat != "ignore" and not self.id:
            yield Problem(("on_repeat",), "`on_repeat` needs `id`", depends_on=("id",))
        if (self.on_repeat == "merge") != (self.complete_within is not None):
            yield Problem(
                ("on_repeat",),
                "`on_repeat: merge` and `complete_within` go together",
                depends_on=("on_repeat", "complete_within"),
            )
        if self.reference:
            yield from (problem.under("reference") for problem in self.reference.problems(self.timezone))
            if self.reference.labels and not self.truth:
                message = "`labels` needs `truth`; with `truths`, put the labels in the rows of `file`"
                yield Problem(("reference", "labels"), message, depends_on=("truth",))
        yield from self._feed_problems()

    def _feed_problems(self) -> Iterator[Problem]:
        if self.truth and self.truths:
            yield Problem(("truth",), "give `truth` a name, and move it under `truths`")
        if self.feeds and not self.id:
            key = "truths" if self.truths else "truth"
            yield Problem((key,), f"`{key}` needs `id`, by which a label finds its event", depends_on=("id",))
        for feed, truth in self.feeds.items():
            yield from (problem.under(*feed_path(feed)) for problem in truth.problems(self.event_fields))
            for name in truth.fields:
                if (first := self.feeds_with([name])[0]) != feed:
                    message = f"{name!r} is also a field of {first}; rename one, and give it `from: {name}`"
                    yield Problem(("truths", feed, "fields", name), message)

    def why_not_together(self, feeds: Collection[str]) -> str | None:
        """Why one constraint cannot read all of these feeds, or None if it can.

        Such a constraint counts only the events that have a label from every feed.
        """
        truths = [self.feeds[name] for name in feeds]
        if len(truths) > 2:
            return f"it reads the feeds {', '.join(feeds)}, and a constraint can read at most two"
        if len(truths) < 2:
            return None
        both = " and ".join(f"{name} (`sampling: {self.feeds[name].sampling}`)" for name in feeds)
        wheres = [truth.where and truth.where.normal for truth in truths]
        if all(truth.sampling != "random" for truth in truths):
            return (
                f"it reads {both}. Each decides in its own way which events count and when, so the events "
                "that have both labels are no fair sample; one of the two must have `sampling: random`"
            )
        leading = self.narrowed(*feeds).truth
        if wheres[0] != wheres[1] and any(truth.where and truth is not leading for truth in truths):
            return f"it reads {both}, which are about different events; give both the same `where`"
        return None


def feed_path(feed: str) -> tuple[str, ...]:
    """The keys under which a source declares a feed of truth."""
    return ("truths", feed) if feed else ("truth",)


def label_time(feed: str) -> str:
    return f"{LABEL_TIME}.{feed}" if feed else LABEL_TIME


def field_problems(
    path: KeyPath, name: str, fields: dict[str, Field], *types: FieldType
) -> Iterator[Problem]:
    """Check that a key names a declared field, of one of these types if any are given."""
    if name not in fields:
        yield undeclared(path, "field", name, fields)
    elif types and fields[name].type not in types:
        yield Problem(path, f"{name!r} must be declared as {' or '.join(types)}, not {fields[name].type}")
