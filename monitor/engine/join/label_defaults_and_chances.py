"""Fills in the truth fields of joined rows whose label is missing or cannot be trusted."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.timelines_to_rows import LABELLED
from rules.core.frame import CHANCE, FLOOR, Frame, Mask, numbers, present, with_columns
from rules.spec.canonical_values import spell
from rules.spec.source_schema import Truth


def label_fields(truth: Truth) -> list[str]:
    """The truth fields whose presence makes a label. The probability field alone does not make one."""
    return [name for name in truth.fields if name != truth.probability] or list(truth.fields)


def has_label(frame: Frame, truth: Truth) -> Mask:
    found: Mask = np.any([present(frame, name) for name in label_fields(truth)], axis=0)
    return found


def completed(rows: Frame, truth: Truth) -> Frame:
    """Fill in `otherwise`, CHANCE and FLOOR.

    A blank label, or one with a wrong probability, is marked unusable, so that it cannot count as healthy.
    """
    values = label_fields(truth)
    labelled = numbers(rows, LABELLED) > 0
    blank = ~has_label(rows, truth)
    columns: dict[str, Any] = {name: rows[name] for name in values}
    unusable = blank
    if truth.sampling == "outcome":
        for name, value in truth.otherwise.items():
            filler = pa.scalar((spell(value, "text") or value) if isinstance(value, str) else float(value))
            columns[name] = pc.if_else(present(rows, name) | (blank & labelled), rows[name], filler)
    elif truth.sampling == "weighted":
        assert truth.probability is not None
        assert truth.min_probability is not None
        wrong = has_wrong_probability(rows, truth)
        unusable = blank | wrong
        chance = np.clip(numbers(rows, truth.probability), truth.min_probability, 1)
        columns[CHANCE] = np.where(wrong, truth.min_probability, chance)
        columns[FLOOR] = np.full(len(rows), truth.min_probability)
    for name in values:
        lost = unusable & labelled if name in truth.otherwise else unusable
        if lost.any():
            unusable_value = "" if truth.fields[name].type == "text" else np.nan
            columns[name] = pc.if_else(lost, unusable_value, columns[name])
    return with_columns(rows, columns)


def has_wrong_probability(rows: Frame, truth: Truth) -> Mask:
    assert truth.probability is not None
    assert truth.min_probability is not None
    chance = numbers(rows, truth.probability)
    # Allow for rounding in a probability that was computed, or stored in 32 bits.
    return ~((chance >= truth.min_probability * (1 - 1e-6)) & (chance <= 1 + 1e-6))
