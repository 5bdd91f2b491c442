"""Cuts a large JSON array into smaller ones, since parsed JSON takes up to thirty times its size."""

from collections.abc import Iterator

import numpy as np

PIECE_BYTES = 2**20

_DEEPER = np.zeros(256, np.int8)
_DEEPER[list(b"[{")], _DEEPER[list(b"]}")] = 1, -1


def smaller_arrays(text: bytes) -> Iterator[bytes]:
    """Split a JSON array into smaller ones. If the input is invalid JSON, so is at least one piece."""
    start, opening = 0, b""
    for comma in _cuts(text):
        yield opening + text[start:comma] + b"]"
        start, opening = comma + 1, b"["
    yield opening + text[start:]


def _cuts(text: bytes) -> Iterator[int]:
    """The positions of some commas between the array's own items, about one in each `PIECE_BYTES`."""
    if len(text) < 2 * PIECE_BYTES or not text.lstrip().startswith(b"["):
        return
    unescaped = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    depth, in_string, last = 0, False, 0
    for start in range(0, len(text) - PIECE_BYTES, PIECE_BYTES):
        block = unescaped[start : start + PIECE_BYTES]
        quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        depths = np.cumsum(_DEEPER[block] * ~quoted, dtype=np.int32) + depth
        depth, in_string = int(depths[-1]), bool(quoted[-1])
        if len(commas := np.flatnonzero((block == ord(",")) & (depths == 1) & ~quoted)):
            comma = start + int(commas[-1])
            # Never cut off an empty piece: it would parse as `[]`, and hide a stray comma in the input.
            if text[last:comma].strip(b"[, \t\r\n") and text[comma + 1 :].lstrip()[:1] != b"]":
                yield (last := comma)
