"""Common edits for migration steps. Each changes `parts` in place. A pattern is a glob over part names."""

import json
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

from rules.state.blobs import pack, pack_json, unpack_unchecked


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


def drop_column(parts: dict[str, bytes], pattern: str, column: str) -> None:
    """Remove a column from the matching pages of a `Columns` that have it."""

    def drop(arrays: dict[str, NDArray[Any]]) -> None:
        if "rows" in arrays and column in (arrays["rows"].dtype.names or ()):
            arrays["rows"] = recfunctions.drop_fields(arrays["rows"], column, usemask=False)

    edit_arrays(parts, pattern, drop)


def add_key(parts: dict[str, bytes], pattern: str, key: str, value: Any) -> None:
    """Add a key to each matching part that `pack_json` wrote."""
    for name in matching(parts, pattern):
        parts[name] = pack_json(**json.loads(parts[name]) | {key: value})
