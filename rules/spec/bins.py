"""The function `bin(x, edges)` of the expression language, which names the range that a number lies in."""

import ast
import math
from itertools import pairwise

import numpy as np

from rules.core.frame import Floats, Text


def read_edges(node: ast.expr) -> list[float]:
    """Raises `ValueError` unless it is a list of rising numbers."""
    try:
        written = ast.literal_eval(node) if isinstance(node, ast.List | ast.Tuple) else []
    except (ValueError, TypeError):
        written = []
    edges = [float(edge) for edge in written if type(edge) in (int, float) and math.isfinite(edge)]
    if not edges or len(edges) < len(written) or any(a >= b for a, b in pairwise(edges)):
        raise ValueError("bin takes a value and a list of rising numbers, as in `bin(tokens, [1000, 4000])`")
    return edges


def binned(values: Floats, edges: list[float]) -> Text:
    """A range includes its lower edge. An unknown number gives absent text."""
    shown = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    names = [f"below {shown[0]}", *(f"{a} to {b}" for a, b in pairwise(shown)), f"{shown[-1]} and up", ""]
    return Text(np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right")), names)
