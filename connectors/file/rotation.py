"""Finding each followed file again, whatever has been done to it since the last read.

Names and inodes are only hints: files are renamed, copied, compressed and rewritten, and inodes are used
again. A file is the one we knew if it holds what we read at its start, and just before our place.
"""

import glob
import os
import stat
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from connectors.decode.chunks import Piece
from connectors.decode.formats import Input, opened
from rules.core.errors import InputError
from rules.spec.schema import Schema

Statuses = dict[str, os.stat_result]

_HEAD_BYTES = 4096
_HEAD_ROWS = 20_000
_TRAINER = "trainer_state.json"


class Known(NamedTuple):
    """One file's entry in the cursor."""

    inode: int
    offset: int = 0
    lines: int = 0
    head: str = ""
    """A digest of what was read first."""
    tail: str = ""
    """A digest of the `tail_size` bytes before `offset`."""
    tail_size: int = 0
    done: str = ""
    """The file's `version` when all of it had been read."""


def version(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def statuses(paths: Iterable[str]) -> Statuses:
    """The regular files among these, oldest first, and each only once however many links lead to it."""
    found = {}
    for path in sorted(paths, key=lambda path: (not os.path.islink(path), path)):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                found[status.st_dev, status.st_ino] = path, status
    return dict(sorted(found.values(), key=lambda item: (item[1].st_mtime_ns, item[0])))


def after(known: Known, piece: Piece, file: Input, source: Schema) -> Known:
    """The entry of a file that has been read to the end of this piece."""
    head = (
        known.head if known.offset >= max(_HEAD_BYTES, _HEAD_ROWS) else _head(file, source, piece.end.offset)
    )
    return Known(known.inode, *piece.end, head, xxh3_64_hexdigest(piece.tail), len(piece.tail))


def _head(file: Input, source: Schema, offset: int) -> str:
    if file.has_lines:
        return xxh3_64_hexdigest(file.head[: min(offset, _HEAD_BYTES)])
    with file.again() as again:
        return xxh3_64_hexdigest(ascii(list(islice(again.rows(source), min(offset, _HEAD_ROWS)))).encode())


def continues(file: Input, known: Known, source: Schema) -> bool:
    """Whether this file holds what was read of the known one."""
    if not known.offset:
        return True
    if _head(file, source, known.offset) != known.head:
        return False
    if not file.has_lines:
        return True
    with file.again() as again:
        again.stream.seek(known.offset - known.tail_size)
        return xxh3_64_hexdigest(again.stream.read(known.tail_size)) == known.tail


class _Folder:
    """The files beside a lost one, indexed, since thousands may be deleted at once."""

    def __init__(self, path: str) -> None:
        self.files = statuses(glob.glob(os.path.join(glob.escape(path), "*")))
        self._inodes = {status.st_ino: path for path, status in self.files.items()}
        self._names = sorted(self.files)

    def with_inode(self, inode: int) -> list[str]:
        return [self._inodes[inode]] if inode in self._inodes else []

    def named_after(self, path: str) -> list[str]:
        """As `events.log.1` and `events-20260301.log.gz` are after `events.log`. The newest come first."""
        found: set[str] = set()
        for start in (f"{path}.", f"{path}-", f"{os.path.splitext(path)[0]}-"):
            first, end = (bisect_left(self._names, edge) for edge in (start, start + "\U0010ffff"))
            found.update(self._names[first:end])
        return sorted(found, key=lambda name: (self.files[name].st_mtime_ns, name), reverse=True)


class RotationSearch:
    """Matches the files that are there now with the entries of the last read."""

    def __init__(self, matches: Statuses, source: Schema) -> None:
        self.files = dict(matches)
        """The matches, and known files that have been renamed out of the glob."""
        self.entries: dict[str, Known] = {}
        self._unreadable: set[str] = set()
        self._source = source
        self._start = cache(self._read_start)
        self._folder = cache(_Folder)

    def run(self, before: dict[str, Known]) -> None:
        inodes = {status.st_ino: path for path, status in self.files.items()}
        lost = {}
        for path, known in before.items():
            if known.offset and not self._claim(
                known, [inodes[known.inode]] if known.inode in inodes else [], {}
            ):
                lost[path] = known
        new = [path for path in self.files if path not in self.entries]
        lost = self._still_lost(lost, new)
        for path, known in before.items():  # with nothing read yet, only its inode and its name tell a file
            if not known.offset and inodes.get(known.inode) != path:
                near = self._folder(os.path.dirname(path))
                self._claim(
                    known, set(near.with_inode(known.inode)).intersection(near.named_after(path)), near.files
                )
        for path in new:
            if path not in self.entries:
                self._adopt(path)
        if lost and (self._unreadable or not self.files):
            self._wait_for(lost)

    def _still_lost(self, lost: dict[str, Known], new: list[str]) -> dict[str, Known]:
        """Look for each as renamed, copied, saved again, moved to another folder, or compressed."""
        zipped, by_name = [path for path in new if path.endswith(".gz")], defaultdict(list)
        for path in new:
            by_name[os.path.basename(path)].append(path)
        left = {}
        for path, known in lost.items():
            near, moved = self._folder(os.path.dirname(path)), by_name[os.path.basename(path)]
            candidates = chain(near.with_inode(known.inode), near.named_after(path), [path], moved, zipped)
            if not self._claim(known, candidates, near.files):
                left[path] = known
        return left

    def _wait_for(self, lost: dict[str, Known]) -> None:
        """A lost file may be on a mount that comes back, or be one of those that cannot be read just now."""
        for path in self._unreadable:
            if path in self.entries and not self.entries[path].offset:
                del self.entries[path]
        self.entries = lost | self.entries

    def _claim(self, known: Known, candidates: Iterable[str], near: Statuses) -> bool:
        for path in candidates:
            status = self.files.get(path) or near.get(path)
            if (
                status
                and path not in self.entries
                and (version(status) == known.done or self._fits(path, known))
            ):
                self.files[path], self.entries[path] = status, known._replace(inode=status.st_ino)
                return True
        return False

    def _adopt(self, path: str) -> None:
        """A new file is read from its start, unless it is a copy of one that is still being followed."""
        original = self.entries.get(path.rpartition(".")[0])
        if original and original.offset and (self._fits(path, original) or path in self._unreadable):
            del self.files[path]
        else:
            self.entries[path] = Known(self.files[path].st_ino)

    def _fits(self, path: str, known: Known) -> bool:
        try:
            start = self._start(path)
            if known.offset and start is not None and xxh3_64_hexdigest(start[: known.offset]) != known.head:
                return False
            with opened(Path(path)) as file:
                return continues(file, known, self._source)
        except InputError:
            self._unreadable.add(path)
            return False

    def _read_start(self, path: str) -> bytes | None:
        with opened(Path(path)) as file:
            return file.head[:_HEAD_BYTES] if file.has_lines else None


def earlier_checkpoint(path: str, entries: dict[str, Known]) -> Iterator[Known]:
    """Each checkpoint of a trainer repeats the log of those before it. The longest come first."""
    if os.path.basename(path) == _TRAINER:
        others = (known for other, known in entries.items() if os.path.basename(other) == _TRAINER)
        yield from sorted(others, key=lambda known: -known.offset)
