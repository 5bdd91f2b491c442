"""Common edits for migration steps. Each changes `parts` in place. A pattern is a glob over part names."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

from rules.state.blobs import pack, unpack_unchecked


def matching(parts: dict[str, bytes], pattern: str) -> list[str]:
    """A `*` also matches slashes."""
    return [name for name in parts if fnmatchcase(name, pattern)]


def drop_parts(parts: dict[str, bytes], pattern: str) -> None:
    for name in matching(parts, pattern):
        del parts[name]


def edit_arrays(
    parts: dict[str, bytes], pattern: str, edit: Callable[[dict[str, NDArray[Any]]], object]
) -> None:
    """Let `edit` change the arrays of each matching part that `pack` wrote."""
    for name in matching(parts, pattern):
        edit(arrays := unpack_unchecked(parts[name]))
        parts[name] = pack(**arrays)


def add_column(parts: dict[str, bytes], pattern: str, column: str, value: float, beside: str) -> None:
    """Add a column to the matching pages of a `Columns` that lack it.

    Several kinds use the same part names, so only pages that have the column `beside` are changed.
    """

    def add(arrays: dict[str, NDArray[Any]]) -> None:
        columns = arrays["rows"].dtype.names or () if "rows" in arrays else ()
        if beside in columns and column not in columns:
            values = np.full(len(arrays["rows"]), value, float)
            arrays["rows"] = recfunctions.append_fields(arrays["rows"], column, values, usemask=False)

    edit_arrays(parts, pattern, add)
