"""Reads the first rows of a file, and infers the type of each column."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.decode import cell_conversion
from connectors.decode.chunks import FilePosition, require_text, whole_lines
from connectors.decode.column_lookup import folded, places
from connectors.decode.csv_header import guess_names
from connectors.decode.input_file import InputFile
from connectors.decode.json_rows import parsed
from connectors.http_push import Http
from rules.core.errors import InputError
from rules.core.frame import Floats, is_written_nan

MAX_COLUMNS = 200
_ROWS = 20_000
_DEPTH = 4
_FEW_VERSIONS = 50
# As in 2027.01-rc, 2.1b3 or 1.2.3, but not 1.234.567 or 2.5ms.
_VERSION_NUMBER = r"^[0-9]+(\.[0-9]+)+([-+][a-z].*|(a|b|rc)[0-9]+|\.[0-9]{1,2})$"


class Column(NamedTuple):
    name: str
    kind: str
    cells: pa.Array
    values: Floats
    """The finite values of a number or a bool."""
    distinct: int
    unclear: bool
    """Whether it has numbers such as 1,234, whose decimal mark cannot be told."""

    @property
    def is_fraction(self) -> bool:
        return self.kind == "number" and bool(((self.values >= 0) & (self.values <= 1)).all())


class FileSample(NamedTuple):
    place: str
    """The file's path, as the draft writes it."""
    columns: list[Column]

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if folded(column.name) == folded(name)), None)


def source_with(**keys: Any) -> Http:
    """A source with these settings, for trying the readers on a sample."""
    return Http.model_validate({"type": "http", **keys})


def as_numbers(cells: pa.Array, decimal: str | None = None) -> Floats:
    """NaN for each cell that holds no number."""
    values: Floats = cell_conversion.numbers(cells, decimal).values.to_numpy(zero_copy_only=False)
    return values


def sampled(file: InputFile) -> list[Column]:
    """The first rows of every column."""
    names = list(dict.fromkeys(filter(None, _names(file))))[:MAX_COLUMNS]
    fields = {f"f{at}": {"type": "number", "from": name} for at, name in enumerate(names)}
    source = source_with(fields=fields)
    with file.again() as again:
        for piece in again.pieces(source, FilePosition(), 4 * 2**20) if names else ():
            if (raw := piece.cells()).rows:
                categories = _categories(file)
                return [
                    _typed(name, column[:_ROWS], raw.commas, name in categories)
                    for name, column in raw.columns.items()
                ]
    raise InputError("it holds no events: a header with rows below it, or JSON objects")


def _categories(file: InputFile) -> set[str]:
    """The columns that a Parquet file marks as categorical. Only pandas' metadata marks numeric ones."""
    if file.format != "parquet":
        return set()
    schema = file.parquet.schema_arrow
    described = (schema.pandas_metadata or {}).get("columns", ())
    marked = {column["name"] for column in described if column.get("pandas_type") == "categorical"}
    return marked | {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _names(file: InputFile) -> Iterator[str]:
    if file.format == "csv":
        require_text(file.head[: whole_lines(file.head)])
        header = guess_names(file.head)
        for at, name in enumerate(header[:MAX_COLUMNS]):
            same = places(name, header)
            yield name if len(same) == 1 or not name else f"{name}#{same.index(at) + 1}"
        return
    if file.format == "parquet":
        records: list[Any] = next((batch.to_pylist() for batch in file.parquet.iter_batches(1000)), [])
    elif file.format == "json":
        records = list(islice(file.rows(source_with()), 1000))
    else:
        records = list(map(parsed, file.head.splitlines()[:1000]))
    for record in records:
        yield from _paths(record, "")


def _paths(record: Any, prefix: str) -> Iterator[str]:
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and prefix.count(".") < _DEPTH:
            yield from _paths(value, f"{prefix}{key}.")
        elif not isinstance(value, dict | list | None):
            yield f"{prefix}{key}"


def _typed(name: str, column: pa.Array, commas: bool | None, category: bool) -> Column:
    """Infer a column's type.

    A few bad cells do not make it text, but a leading zero does, and so does a version number among few
    values. A column with a number above 1 is not a bool.
    """
    text = cell_conversion.texts(column).values.drop_null()
    distinct = len(text.unique())
    no_number = r"^0[0-9]" + (f"|{_VERSION_NUMBER}" if distinct <= _FEW_VERSIONS else "")
    if not category and not pc.any(pc.match_substring_regex(text, no_number)).as_py():
        for kind, read in (
            ("bool", cell_conversion.bools(column)),
            ("number", cell_conversion.numbers(column, None, commas)),
        ):
            unclear = read.unclear is not None
            values = (cell_conversion.numbers(column, ".") if unclear else read).values.drop_null().to_numpy()
            values = values[~is_written_nan(values)]
            good = values[np.isfinite(values)]
            mostly = len(good) >= 0.9 * len(values) - 1 and len(good) * 2 > len(values)
            if mostly and not (kind == "bool" and (as_numbers(column) > 1).any()):
                return Column(name, kind, column, good, distinct, unclear)
    return Column(name, "text", column, np.empty(0), distinct, False)
