"""Comparisons between slices, which map field names to values."""


def within(slice: dict[str, str], wider: dict[str, str]) -> bool:
    return wider.items() <= slice.items()
