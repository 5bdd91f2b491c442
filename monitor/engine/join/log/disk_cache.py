"""A folder of memory-mapped files that make sealed segments quick to search.

Every file can be made again from the store, so one that is missing or cannot be written is never an error.
A file ends in a checksum of its name and content. If that is wrong, as it may be after a power cut, the
file counts as missing.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64

UNPACKED = ".rows"
"""The suffix of a file that caches a segment's rows. If the file is missing, they come from the store."""
MAX_RESERVE = 2**30
_CHECKSUM_BYTES = 8
_PROBE = "probe"


def spare_bytes(folder: Path) -> int:
    """The free bytes on a folder's disk, less a reserve of 5% or 1 GiB. The folder need not exist yet."""
    usage = shutil.disk_usage(_existing(folder))
    return usage.free - min(usage.total // 20, MAX_RESERVE)


def _existing(folder: Path) -> Path:
    return next(one for one in (folder, *folder.parents) if os.path.exists(one))


class DiskCache:
    """One source's files, in a subfolder of `root`. Without a `root`, nothing is ever cached."""

    def __init__(self, root: Path | None = None, source: str = "", max_bytes: float = math.inf) -> None:
        self._root, self._source, self.max_bytes = root, source, max_bytes
        self._sizes: dict[str, int] = {}
        self._checked: set[str] = set()
        self.error: str | None = None
        """Why the last write failed, until one succeeds."""
        with suppress(OSError):
            self._sizes = {entry.name: entry.stat().st_size for entry in os.scandir(self._folder())}

    @property
    def names(self) -> Collection[str]:
        return self._sizes.keys()

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def spare(self) -> int | None:
        """The bytes that are free on its disk, or None if that is read-only."""
        return spare_bytes(self._root) if self._root and os.access(_existing(self._root), os.W_OK) else None

    def has_room(self, size: int) -> bool:
        return size < min(self.spare() or 0, self.max_bytes - self.size)

    def read(self, name: str) -> pa.Buffer | None:
        """Map a file. The first call for each reads all of it, to compare its checksum."""
        if name not in self._sizes:
            return None
        try:
            with pa.memory_map(str(self._folder() / name)) as file:
                content, saved = file.read_buffer(max(0, file.size() - _CHECKSUM_BYTES)), file.read()
        except OSError:
            return None
        if name not in self._checked:
            (checksum := xxh3_64(name.encode())).update(content)
            if checksum.digest() != saved:
                return None
            self._checked.add(name)
        return content

    def write(self, name: str, pieces: Iterable[Any]) -> pa.Buffer | None:
        """Write these buffers as one file, and map it. The name appears only once the file is whole."""
        if self._root is None:
            return None
        try:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            (folder := self._folder()).mkdir(0o700, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=folder)
            try:
                with open(descriptor, "wb") as file:
                    checksum = xxh3_64(name.encode())
                    for piece in pieces:
                        file.write(piece)
                        checksum.update(piece)
                    file.write(checksum.digest())
                    size = file.tell()
                os.replace(draft, folder / name)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            self.error = f"{self._root}: {error.strerror}"
            return None
        self._sizes[name], self.error = size, None
        self._checked.add(name)
        return self.read(name)

    def keep_only(self, names: Collection[str]) -> None:
        for name in self._sizes.keys() - names:
            self._delete(name)

    def free_reserve(self) -> None:
        """Delete unpacked segments until the disk has its reserve again, which the store may need."""
        missing = -(self.spare() or 0)
        for name in list(self._sizes) if missing > 0 else ():
            if missing > 0 and name.endswith(UNPACKED):
                missing -= self._sizes[name]
                self._delete(name)

    def recheck(self) -> None:
        """Clear the error if files can be written again, since the next write may be days away."""
        if self.error and self.has_room(0) and self.write(_PROBE, []) is not None:
            self._delete(_PROBE)

    def _delete(self, name: str) -> None:
        del self._sizes[name]
        self._checked.discard(name)
        with suppress(OSError):
            (self._folder() / name).unlink()

    def _folder(self) -> Path:
        """The source's cache folder.

        The root may be in a folder that all users share, so it is refused unless this user or the superuser
        owns it.
        """
        if self._root is None:
            raise FileNotFoundError
        if self._root.lstat().st_uid not in (os.geteuid(), 0):
            raise PermissionError(0, "it belongs to another user")
        return self._root / self._source
