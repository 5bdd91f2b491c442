"""Finds which constraints cannot be met together, and how far a limit would have to move."""

from collections.abc import Sequence
from itertools import combinations, islice

import numpy as np

from rules.analysis.advice.linear_program import ThresholdProgram

MAX_TRIES = 2000  # the smaller sets of constraints that are tried


def _feasible(program: ThresholdProgram, constraints: Sequence[int]) -> bool:
    return program.feasible(np.isin(program.constraint, constraints))


def smallest_conflict(program: ThresholdProgram, count: int) -> tuple[list[int], bool]:
    """Indices of constraints that conflict, none of them redundant; and whether no smaller set does."""
    conflict = list(range(count))
    for constraint in range(count):
        if not _feasible(program, rest := [one for one in conflict if one != constraint]):
            conflict = rest
    smaller = (subset for size in range(1, len(conflict)) for subset in combinations(range(count), size))
    for subset in islice(smaller, MAX_TRIES):
        if not _feasible(program, subset):
            return list(subset), True
    return conflict, next(smaller, None) is None


def smallest_loosening(program: ThresholdProgram, constraint: int, conflict: list[int]) -> tuple[float, bool]:
    """How far this one limit must move to end the conflict; and whether all constraints can then be met."""
    own = program.constraint == constraint
    enough = program.feasible(~own)
    rows = np.isin(program.constraint, conflict) | enough
    return program.stretch(rows, own.astype(float)), enough
