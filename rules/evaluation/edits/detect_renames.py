"""Distinguishes a renamed constraint from one that was removed."""

from collections.abc import Hashable, Mapping


def renamed(before: Mapping[str, Hashable], after: Mapping[str, Hashable]) -> dict[str, str]:
    """Maps each name that is gone to a new name that has the same value, if there is one."""
    added = sorted(after.keys() - before.keys())
    new_names = {}
    for name in sorted(before.keys() - after.keys()):
        if successor := next((new for new in added if after[new] == before[name]), None):
            new_names[name] = successor
            added.remove(successor)
    return new_names
