"""Mixing of 64-bit hashes. Saved state holds its results, so it must never change."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Keys: TypeAlias = NDArray[np.uint64]
"""64-bit hashes that identify events, units or series."""


def mixed(values: Keys, salt: int = 0) -> Keys:
    """Hashes that are unrelated to these, and to those of another salt (SplitMix64's last step)."""
    values = values + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
