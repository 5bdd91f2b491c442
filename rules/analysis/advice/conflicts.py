"""Which constraints cannot be met together, and how far a limit would have to move."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from rules.analysis.advice.linear_program import Program

MAX_TRIES = 2000


class Move(NamedTuple):
    by: float
    enough: bool
    """Whether all constraints can then be met, or only those of this conflict."""


def _feasible(program: Program, owners: Sequence[int]) -> bool:
    return program.feasible(np.isin(program.owner, owners))


def smallest_conflict(program: Program, count: int) -> tuple[list[int], bool]:
    """A set of which every member is needed, and whether all smaller sets were tried."""
    conflict = list(range(count))
    for owner in range(count):
        if not _feasible(program, rest := [one for one in conflict if one != owner]):
            conflict = rest
    smaller = (subset for size in range(1, len(conflict)) for subset in combinations(range(count), size))
    for subset in islice(smaller, MAX_TRIES):
        if not _feasible(program, subset):
            return list(subset), True
    return conflict, next(smaller, None) is None


def move(program: Program, owner: int, conflict: list[int]) -> Move:
    """The least loosening of this limit alone that ends the conflict."""
    own = program.owner == owner
    enough = program.feasible(~own)
    rows = np.isin(program.owner, conflict) | enough
    return Move(program.stretch(rows, own.astype(float)), enough)
