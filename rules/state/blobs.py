"""The encodings of one blob. A reader names the keys that it expects, and any difference is an error."""

import io
import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import orjson
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from rules.state.errors import StateError, check_names

_ARRAYS = b"\x93arrays\n"
_NPZ = b"PK\x03\x04"  # how format 1 saved arrays
_CHECKSUM_BYTES = 8
_describe = cache(dtype_to_descr)


def pack(**arrays: NDArray[Any]) -> bytes:
    """Named arrays: a line of JSON with their types and shapes, their bytes, and a checksum.

    NumPy's own `.npz` adds 250 bytes and a tenth of a millisecond for each array, which is more than most
    changes take.
    """
    header = orjson.dumps({name: (_describe(array.dtype), array.shape) for name, array in arrays.items()})
    body = b"".join([_ARRAYS, header, b"\n", *(array.tobytes() for array in arrays.values())])
    return body + xxh3_64_digest(body)


def holds_arrays(blob: bytes) -> bool:
    return blob.startswith((_ARRAYS, _NPZ))


def unpack(blob: bytes, *names: str) -> dict[str, NDArray[Any]]:
    """The arrays of a blob that holds exactly these."""
    arrays = unpack_unchecked(blob)
    check_names("array", arrays, names)
    return arrays


def unpack_unchecked(blob: bytes) -> dict[str, NDArray[Any]]:
    """Whatever arrays a blob holds. Only migrations should need this."""
    if blob.startswith(_NPZ):
        return dict(np.load(io.BytesIO(blob), allow_pickle=False))
    if xxh3_64_digest(memoryview(blob)[:-_CHECKSUM_BYTES]) != blob[-_CHECKSUM_BYTES:]:
        raise StateError("cannot be decoded (its checksum is wrong)")
    arrays, start = {}, blob.index(b"\n", len(_ARRAYS)) + 1
    for name, (description, shape) in orjson.loads(blob[len(_ARRAYS) : start]).items():
        array = np.frombuffer(blob, descr_to_dtype(description), math.prod(shape), start)
        arrays[name], start = array.reshape(shape).copy(), start + array.nbytes
    return arrays


def unpack_rows(blob: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The one structured array of a blob. Its columns must be those of `dtype`, in any order."""
    return with_columns_in_order(unpack(blob, "rows")["rows"], dtype.names or ()).astype(dtype, copy=False)


def with_columns_in_order(rows: NDArray[Any], columns: Sequence[str]) -> NDArray[Any]:
    """A structured array that must have exactly these columns, in their order."""
    check_names("column", rows.dtype.names or (), columns)
    return rows[list(columns)].astype([(name, rows.dtype[name]) for name in columns], copy=False)


def pack_json(**values: Any) -> bytes:
    """Named JSON values. This uses the standard library, since orjson cannot write infinity."""
    return json.dumps(values, default=lambda value: value.tolist()).encode()


def unpack_json(blob: bytes, *names: str) -> dict[str, Any]:
    """The values of a blob that holds exactly these."""
    values: dict[str, Any] = json.loads(blob)
    check_names("key", values, names)
    return values
