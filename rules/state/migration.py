"""Upgrades older saved state to the current format, by running the steps in `rules.migrations`.

The steps are looked up by name when old state is loaded, because they depend on higher layers.
"""

import copy
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from rules.spec.settings_base import Settings
from rules.spec.source_schema import Schema
from rules.state.errors import StateError, reading
from rules.state.named_blob_tree import prefixed, under

FORMAT = 2
"""What this version writes. Format 1 had no version marks."""


@cache
def steps(package: str, name: str) -> list[Callable[..., Any]]:
    """The functions of this name in a package's modules, by each module's `ORDER` (default 0), then name."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    modules = [importlib.import_module(f"{package}.{module.name}") for module in found]
    modules.sort(key=lambda module: (getattr(module, "ORDER", 0), module.__name__))
    return [getattr(module, name) for module in modules if hasattr(module, name)]


def upgrade_record(kind: str, record: Mapping[str, Any]) -> Mapping[str, Any]:
    for package in _packages_after(record.get("format", 1)):
        record = copy.deepcopy(dict(record))
        for step in steps(package, f"upgrade_{kind}"):
            step(record)
    return record


def upgrade_parts(
    found: int, parts: Mapping[str, bytes], schema: Schema, constraints: Mapping[str, Settings]
) -> dict[str, bytes]:
    """One source's parts in the current format. `constraints` has each constraint by its parts' prefix."""
    parts = dict(parts)
    for package in _packages_after(found):
        for step in steps(package, "upgrade_source"):
            with reading(""):
                step(parts, schema, constraints)
        for prefix, constraint in constraints.items():
            if own := under(prefix, parts):
                for name in prefixed(prefix, own):
                    del parts[name]
                for step in steps(package, "upgrade_constraint"):
                    with reading(prefix):
                        step(own, schema, constraint)
                parts |= prefixed(prefix, own)
    return parts


def _packages_after(found: int) -> list[str]:
    if found not in range(1, FORMAT + 1):
        raise StateError(f"has format {found}, and this guardband reads formats 1 to {FORMAT}")
    return [f"rules.migrations.format{number}" for number in range(found + 1, FORMAT + 1)]
