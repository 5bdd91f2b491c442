"""Comparisons between slices, which map field names to values."""


def within(slice: dict[str, str], wider: dict[str, str]) -> bool:
    """Whether `slice` has every value that `wider` has. Every slice lies within the empty one."""
    return wider.items() <= slice.items()
