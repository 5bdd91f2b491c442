"""The encodings of one blob. A reader names the keys that it expects, and any difference is an error."""

import io
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.state.errors import check_names


def pack(**arrays: NDArray[Any]) -> bytes:
    """Named arrays in NumPy's `.npz` format."""
    sink = io.BytesIO()
    np.savez(sink, allow_pickle=False, **arrays)
    return sink.getvalue()


def unpack(blob: bytes, *names: str) -> dict[str, NDArray[Any]]:
    """The arrays of a blob that holds exactly these."""
    arrays = unpack_unchecked(blob)
    check_names("array", arrays, names)
    return arrays


def unpack_unchecked(blob: bytes) -> dict[str, NDArray[Any]]:
    """Whatever arrays a blob holds. Only migrations should need this."""
    return dict(np.load(io.BytesIO(blob), allow_pickle=False))


def unpack_rows(blob: bytes, dtype: np.dtype[Any], name: str = "rows") -> NDArray[Any]:
    """The one structured array of a blob. Its columns must be those of `dtype`, in any order."""
    rows, columns = unpack(blob, name)[name], list(dtype.names or ())
    check_names("column", rows.dtype.names or (), columns)
    return rows if rows.dtype == dtype else rows[columns].astype(dtype)


def pack_json(**values: Any) -> bytes:
    """Named JSON values. This uses the standard library, since orjson cannot write infinity."""
    return json.dumps(values, default=lambda value: value.tolist()).encode()


def unpack_json(blob: bytes, *names: str) -> dict[str, Any]:
    """The values of a blob that holds exactly these."""
    values: dict[str, Any] = json.loads(blob)
    check_names("key", values, names)
    return values
