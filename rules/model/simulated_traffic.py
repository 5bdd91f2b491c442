"""Simulated traffic for `plan` and `check`. Each kind with bounds supplies a model of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rules.core.errors import InputError
from rules.core.frame import Floats, Ints
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Limit
from rules.model.evidence import Context, Evidence

Draw = Callable[[Floats, Floats], Floats]
"""Given event counts and hit probabilities, the number of hits: a random draw, or its expectation."""


class Traffic(NamedTuple):
    """Batches of simulated events, with one entry in each array for each batch."""

    run: Ints
    time: Floats
    tick: Floats
    n: Floats
    value: Floats
    """The true value of the constraint's figure while the batch arrived."""


@dataclass(frozen=True)
class TrafficModel(ABC):
    """Turns simulated traffic into real evidence, in counts and not event by event."""

    rule: Bounded
    limit: Limit
    scale: tuple[float, float]
    """The lowest and highest value that the figure can take."""
    figure: str
    """What the figure is, in a few words."""
    percent: bool
    """Whether people read the figure as a percentage."""
    assumes: str = ""
    counted: float = 1.0
    """The share of events that end up in the evidence's count."""
    sd: float | None = None
    """The standard deviation of one event. None is the largest that the range allows, as for a rate."""
    never_holds: str = ""
    """Why no events can ever prove `holds`, or empty if they can. It is printed after the word "never"."""

    @abstractmethod
    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        """Evidence that has taken in the traffic, with a series for each run."""

    @abstractmethod
    def at_its_easiest(self) -> "TrafficModel":
        """This model with the smallest variance that the configuration allows."""

    def why_impossible(self, value: float) -> str | None:
        """Why a value within `scale` cannot be simulated, or None. It is printed after an option's name."""
        return None

    @property
    def side(self) -> int:
        return next(iter(self.limit.sides))

    @property
    def best(self) -> float:
        """The value at which it is easiest to prove that the constraint holds."""
        return self.limit.safest(*self.scale)

    def toward(self, odds: float) -> float:
        """The value whose odds are `odds` times the limit's, on a scale from the best value to the worst."""
        worst = self.scale[1] if self.side > 0 else self.scale[0]
        limit = (self.limit.sides[self.side] - self.best) / ((worst - self.best) or 1)
        return self.best + (worst - self.best) * limit * odds / (1 - limit + limit * odds)


def checked_base(base: float, low: float, high: float) -> float:
    """The value of `--base`, once it is known to lie in this range."""
    if not low <= base <= high:
        raise InputError(f"--base must lie from {low:g} to {high:g}")
    return base
