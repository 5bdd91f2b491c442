"""Keeps Arrow from importing pandas in a command that has no use for it.

Arrow imports pandas the first time that it builds an array, only to recognise pandas' types. That is a sixth
of a replay of a million events. If the import fails, Arrow tries again only when asked for a pandas object.
"""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

import pyarrow as pa


class _WithoutPandas(MetaPathFinder):
    """Makes the import fail. Arrow would take a None in `sys.modules` for the module itself."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def defer_pandas() -> None:
    """Call it before any thread is started, and only where no pandas object will be passed to Arrow."""
    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def resume_pandas_for(schema: pa.Schema) -> None:
    """Undo `defer_pandas` if the schema may hold times with nanoseconds, at any depth.

    Without pandas, Arrow cannot turn those into Python values.
    """
    if any(mark in str(kind) for kind in schema.types for mark in ("[ns", "extension<")):
        pa.array([0]).to_pandas()
