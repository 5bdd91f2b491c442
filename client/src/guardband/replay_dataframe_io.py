"""Writes DataFrames to Parquet files for a replay, and turns its JSON into DataFrames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guardband.errors import Error

try:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet
except ImportError as error:
    raise Error(f"a replay needs pandas and pyarrow: {error}") from None

_TIMES = ("since", "opened_at", "closed_at", "at")


def columns_of(frame: Any) -> list[tuple[str, Any]]:
    """The name and values of each column of a pandas or Polars DataFrame, or of an Arrow table."""
    if isinstance(frame, pd.DataFrame):
        levels = [(at, name) for at, name in enumerate(frame.index.names) if name and name not in frame]
        index = [(str(name), frame.index.get_level_values(at)) for at, name in levels]
        return [*index, *((str(name), values) for name, values in frame.items())]
    if not hasattr(frame, "__arrow_c_stream__"):
        raise Error(f"expected a DataFrame or a path, and got {type(frame).__name__}")
    table = pa.table(frame)
    return list(zip(table.column_names, table.columns, strict=True))


def write(columns: list[tuple[str, Any]], chosen: set[str], path: Path) -> None:
    """If no column is chosen all are written, so that the engine's error can list them."""
    columns = [(name, values) for name, values in columns if name in chosen] or columns
    table = pa.table([_arrow(values) for _, values in columns], names=[name for name, _ in columns])
    pyarrow.parquet.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)


def _arrow(values: Any) -> Any:
    """A column of mixed types becomes text, which the engine reads as it would in a CSV file."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.array.to_timestamp()
    # NaN stays a number, as it may be the loss of a run that has diverged.
    plain_floats = values.dtype in ("float64", "float32")
    try:
        array = pa.array(values.to_numpy(), from_pandas=False) if plain_floats else pa.array(values)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([str(value) for value in values], pa.string(), mask=pd.Series(values).isna().to_numpy())


def from_records(records: list[dict[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    """`keys` are the columns of an empty result. Times become timestamps in UTC."""
    frame = pd.DataFrame(records) if records else pd.DataFrame(columns=list(keys))
    for name in frame.columns.intersection(list(_TIMES)):
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601")
    for name in frame.columns.intersection(["estimate", "lower", "upper"]):
        frame[name] = frame[name].astype(float)
    return frame
