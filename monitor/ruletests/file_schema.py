"""The model and the checks of the file that `guardband test` reads."""

from collections.abc import Iterator
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Discriminator, Tag, model_validator

from monitor.config import Config
from rules.core.quantities import Duration, Number, parse_duration
from rules.model.statuses_and_incidents import Verdict
from rules.spec.settings_base import Problem, Settings, undeclared

MAX_EVENTS = 10_000_000

Scalar = bool | int | float | str | None


class Pattern(Settings):
    """Values that change from event to event, with no randomness."""

    share: Number | None = pydantic.Field(None, ge=0, le=1)
    """This fraction of the events, evenly spread, get `then`, and the others `otherwise`."""
    then: Scalar = True
    otherwise: Scalar = False
    ramp: tuple[Number, Number] | None = None
    """A straight line from the first event to the last."""
    distinct: int | None = pydantic.Field(None, gt=0, le=MAX_EVENTS)
    """Cycle through this many different values, for example to stand for users."""

    @model_validator(mode="after")
    def _is_one_pattern(self) -> "Pattern":
        if [self.share, self.ramp, self.distinct].count(None) != 2:
            raise ValueError("give one of `share`, `ramp` and `distinct`")
        return self


def _form(value: Any) -> str:
    """Which alternative of `Values` applies, so that an error is reported for that one alone."""
    return "<pattern>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<one>"


Values = Annotated[
    Annotated[Pattern, Tag("<pattern>")]
    | Annotated[list[Scalar], pydantic.Field(min_length=1), Tag("<list>")]
    | Annotated[Scalar, Tag("<one>")],
    Discriminator(_form),
]


def bool_as_text(value: Any) -> Any:
    """Turn a bool into `true` or `false`, as YAML and JSON write it. Other values are unchanged."""
    return str(value).lower() if isinstance(value, bool) else value


Offset = Annotated[float, BeforeValidator(lambda text: 0 if text in (0, "0s") else parse_duration(text))]
SliceValue = Annotated[str, BeforeValidator(bool_as_text)]


class Events(Settings):
    """One block of generated events."""

    source: str | None = None
    """May be left out when the rules have one source."""
    count: int = pydantic.Field(1, gt=0, le=MAX_EVENTS)
    at: Offset | None = None
    """When it begins, from the start of the test. Default: when the previous block ends."""
    over: Duration | None = None
    """How long it lasts. Default: a second for each event."""
    values: dict[str, Values] = {}
    """For each field: one value, a list that repeats, or a pattern."""
    labels_after: Duration | None = None
    """How long after its event each label comes. Default: at once."""

    def source_in(self, config: Config) -> str:
        return self.source or next(iter(config.sources))


class Expectation(Settings):
    constraint: str
    slice: dict[str, SliceValue] = {}
    """Every series that has these values must meet the expectation, and there must be one."""
    at: Duration | None = None
    """From the start of the test. Default: just after the last event or label."""
    verdict: Verdict | None = None
    estimate: Number | None = None
    tolerance: Number | None = pydantic.Field(None, ge=0)
    """How far the estimate may be from `estimate`. Default: 1% of it."""
    n: int | None = None
    details: dict[str, Any] = {}
    incidents: int | None = None
    """How many have opened by then."""
    actions: list[str] | None = None
    """Every action that those incidents trigger, as in `notify:oncall`."""

    @model_validator(mode="after")
    def _expects_something(self) -> "Expectation":
        checks = (self.verdict, self.estimate, self.n, self.incidents, self.actions)
        if not self.details and all(check is None for check in checks):
            raise ValueError(
                "expect something: `verdict`, `estimate`, `n`, `details`, `incidents` or `actions`"
            )
        return self


class RuleTest(Settings):
    name: str
    events: list[Events] = []
    expect: list[Expectation] = pydantic.Field(min_length=1)

    def problems(self, config: Config) -> Iterator[Problem]:
        if sum(events.count for events in self.events) > MAX_EVENTS:
            yield Problem(("events",), f"a test may have at most {MAX_EVENTS:,} events")
        for index, events in enumerate(self.events):
            if events.source is None and len(config.sources) > 1:
                yield Problem(("events", index), f"`source` is required: one of {', '.join(config.sources)}")
            elif (source := config.sources.get(events.source_in(config))) is None:
                yield undeclared(("events", index, "source"), "source", str(events.source), config.sources)
            else:
                for name in events.values.keys() - source.all_fields.keys():
                    yield undeclared(("events", index, "values", name), "field", name, source.all_fields)
        for index, expected in enumerate(self.expect):
            if (rule := config.constraint(expected.constraint)) is None:
                names = (rule.name for rule in config.constraints)
                yield undeclared(("expect", index, "constraint"), "constraint", expected.constraint, names)
                continue
            fields = rule.slice_names(config.sources[rule.source])
            for name in expected.slice.keys() - set(fields):
                yield undeclared(("expect", index, "slice", name), "slice field", name, fields)


class Suite(Settings):
    rules: str = "guardband.yaml"
    """The configuration under test, relative to this file's folder."""
    tests: list[RuleTest] = pydantic.Field(min_length=1)
