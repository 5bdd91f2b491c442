"""The settings of a `sql` source: the rows of a query, from any database that SQLAlchemy can reach."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import PlainValidator, SecretStr

from connectors.source import Pulled, Reader
from connectors.sql.cursor import Overlap
from rules.core.quantities import parse_duration, parse_number


def _overlap(text: Any) -> Overlap:
    if str(text)[-1:].isalpha():
        return Overlap(parse_duration(text), timed=True)
    if (amount := parse_number(text)) <= 0:
        raise ValueError("`overlap` must be a duration such as 5m, or a number above 0")
    return Overlap(amount, timed=False)


class Sql(Pulled):
    cursor_keys = ("column", "seen")
    optional_cursor_keys = ("floor", "type", "watched")

    type: Literal["sql"]
    url: SecretStr
    """A SQLAlchemy URL, such as `postgresql://user:password@host/db`."""
    query: str = pydantic.Field(min_length=1)
    """A SELECT. It needs no ORDER BY and no filter on the cursor, but may use `:cursor` to narrow a scan."""
    cursor: str
    """The column of the result that grows as rows are written: a time or a serial number."""
    overlap: Annotated[Overlap, PlainValidator(_overlap, json_schema_input_type=str | float)] | None = None
    """How far behind the newest row each read starts. Default: 1m for times, and 1000 for serials."""

    def reader(self, folder: Path) -> Reader:
        from connectors.sql.reader import SqlReader

        return SqlReader(self, folder)
