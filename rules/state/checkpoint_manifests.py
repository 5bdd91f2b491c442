"""Checks, upgrades and lists one source's saved parts. Manifests reveal a part that is lost or unknown."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping

from rules.spec.settings_base import Settings
from rules.spec.source_schema import Schema
from rules.state.blobs import pack_json, unpack_json
from rules.state.errors import check_names, reading
from rules.state.migration import FORMAT, upgrade_parts
from rules.state.named_blob_tree import Parts

ROOT = "manifest"
"""The name of the root manifest, which lists the other manifests.

Each of those lists the parts of one group, without the group's prefix. Adding a part therefore rewrites only
one small manifest.
"""
SEALED = "sealed"
"""A folder of parts that may be very many. Each of its subfolders is a group of its own."""
HOLDER_ONLY = ("join", "reference")
"""The large groups of parts. Only the holder of the source's lease needs them; a status report does not."""
_CONSTRAINTS = "watch"
"""The folder of the constraints' parts."""


class Checkpoint:
    """Every load and dump of a source passes through here."""

    def __init__(self) -> None:
        self._groups: dict[str, set[str]] = defaultdict(set)
        self._migrated: Parts = {}
        self._root = b""

    def open(
        self,
        stored: Mapping[str, bytes],
        schema: Schema,
        constraints: Mapping[str, Settings],
        without: Container[str] = (),
    ) -> dict[str, bytes]:
        """The stored parts, checked and in the current format. The next `seal` includes any migration.

        `constraints` has each constraint by its parts' prefix. `without` has the groups that were not read.
        """

        def needed(group: str) -> bool:
            """Whether to verify this group.

            Removed constraints are skipped, so that damage to their parts cannot stop the others.
            """
            return group.partition("/")[0] not in without and (
                group in constraints or not group.startswith(f"{_CONSTRAINTS}/")
            )

        parts = {name: blob for name, blob in stored.items() if not is_manifest(name)}
        found = _verified_format(stored, needed) if len(parts) < len(stored) else 1
        if found != FORMAT and stored:
            parts = upgrade_parts(found, parts, schema, constraints)
            self._migrated = dict.fromkeys(stored.keys() - parts.keys())
            self._migrated |= {name: blob for name, blob in parts.items() if stored.get(name) != blob}
        else:
            self._root = stored.get(ROOT, b"")
        for name in parts:
            self._groups[_group(name)].add(name)
        return parts

    def seal(self, changed: Parts) -> Parts:
        """The changed parts, and the manifests that change with them. Write all in one transaction."""
        changed, self._migrated = self._migrated | changed, {}
        stale = set() if self._root else set(self._groups)
        for name, blob in changed.items():
            if is_manifest(name):
                continue
            listed, exists = self._groups[_group(name)], blob is not None
            if exists != (name in listed):  # the part was added or deleted
                listed ^= {name}
                stale.add(_group(name))
        for group in stale:
            names = [name.removeprefix(group) for name in self._groups[group]]
            changed[f"{ROOT}/{group}"] = pack_json(parts=sorted(names)) if names else None
        if stale:
            root = pack_json(format=FORMAT, groups=sorted(g for g, names in self._groups.items() if names))
            if root != self._root:
                changed[ROOT] = self._root = root
        return changed


def is_manifest(name: str) -> bool:
    return name.partition("/")[0] == ROOT


def _group(name: str) -> str:
    """Each constraint's parts are a group, and other parts are grouped by the start of their names."""
    path = name.split("/")
    if path[0] == _CONSTRAINTS:
        return "/".join(path[:3])
    return "/".join(path[: path.index(SEALED) + 2]) if SEALED in path else path[0]


def _verified_format(stored: Mapping[str, bytes], needed: Callable[[str], bool]) -> int:
    """The format of parts that have manifests, once the needed groups are found to match theirs."""
    check_names("part", stored.keys() & {ROOT}, [ROOT])
    with reading(ROOT):
        root = unpack_json(stored[ROOT], "format", "groups")
    listed = [ROOT]
    for group in filter(needed, root["groups"]):
        with reading(name := f"{ROOT}/{group}"):
            endings = unpack_json(stored[name], "parts")["parts"] if name in stored else ()
            listed += [name, *(group + ending for ending in endings)]
    check_names("part", (name for name in stored if needed(_group(name.removeprefix(f"{ROOT}/")))), listed)
    found: int = root["format"]
    return found
