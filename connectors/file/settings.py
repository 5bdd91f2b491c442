"""The settings of a `file` source: files that match a glob, followed as they grow, rotate and appear."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic

from connectors.source import Pulled, Reader
from rules.spec.settings_base import Problem


class File(Pulled):
    cursor_keys = ("since", "files")

    type: Literal["file"]
    path: str = pydantic.Field(min_length=1)
    """A path or a glob, from this file's folder: CSV, JSON Lines, JSON or Parquet, with or without gzip."""

    def read_by_each_replica(self) -> bool | None:
        return self.per_replica  # No default: a shared volume cannot be told from a local disk.

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.start not in (None, "beginning", "end") and not self.time:
            yield Problem(
                ("start",),
                "without `time`, a file can start only at its `beginning` or its `end`",
                depends_on=("time",),
            )

    def rewind_cursor(self, cursor: dict[str, Any], now: float) -> dict[str, Any]:
        return cursor | {"since": cursor["since"] and min(cursor["since"], now)}

    def reader(self, folder: Path) -> Reader:
        from connectors.file.reader import FileReader

        return FileReader(self, folder)
