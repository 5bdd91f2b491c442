"""How a kind states its limit to `advise`: as linear inequalities over sums of events."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rules.core.errors import InputError
from rules.spec.expressions import Expression

MAX_INEQUALITIES = 2000

LinearForm = dict[int, float]
"""A coefficient for each of some sums, by the sum's index. Sum 0 is the constant 1."""
ONE: LinearForm = {0: 1.0}


class NotLinear(Exception):
    """`advise` must leave a constraint out. The message says why."""


class Inequality(NamedTuple):
    """A limit on a ratio: `side * numerator <= side * end * denominator`."""

    numerator: LinearForm
    denominator: LinearForm
    side: int
    """+1 for an upper limit, -1 for a lower one."""
    end: float


class SliceSums(NamedTuple):
    """The sums behind a mean. Each list has an entry for each slice, or group of a slice, with events."""

    keys: list[tuple[str, ...]]
    numerators: list[int]
    """The index of the sum of the values."""
    denominators: list[int]
    """The index of the sum that counts the events."""
    sizes: list[float]
    fixed: bool
    """Whether the same events count under every threshold."""

    def limit_means(self, sides: Mapping[int, float]) -> list[Inequality]:
        """Hold each slice's mean to a limit, given as its `sides`."""
        return [
            Inequality({numerator: 1 / size}, {denominator: 1 / size}, side, end)
            for numerator, denominator, size in zip(
                self.numerators, self.denominators, self.sizes, strict=True
            )
            for side, end in sides.items()
        ]


class AdviceEvents(Protocol):
    """The events that `advise` was given, as one constraint sees them through its `where` and slices."""

    @property
    def duration(self) -> float:
        """Seconds from the first event to the last. Only for a source with times."""

    def sums(self, parts: Sequence[Expression], across: tuple[str, ...] = ()) -> SliceSums:
        """Sum `parts` in each slice: a value, and optionally the number of events that a row stands for.

        `across` splits each slice into groups, whose values then end each key.
        """


class LinearLimits(NamedTuple):
    inequalities: list[Inequality]
    share: str | None = None
    """A description of the share of events that the inequalities limit; None if they limit the figure."""


def check_size(inequalities: int) -> None:
    if inequalities > MAX_INEQUALITIES:
        raise InputError(
            f"the constraints have more than {MAX_INEQUALITIES:,} slices and pairs of groups, which is the "
            "most that advise takes; narrow them with `where` or `groups`"
        )
