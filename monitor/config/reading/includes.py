"""Merges the main file with those that it includes, and traces each mistake back to its file."""

import glob
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monitor.config.reading.secret_references import Secrets
from monitor.config.reading.yaml_document import ConfigError, Document
from rules.spec.settings_base import KeyPath, Problem

MAIN = ""
"""The name that stands for the main file. An included file's name is its path from the main file's folder."""
MAX_FILES = 200
_SECTIONS = {"constraints": list, "receivers": dict, "switches": dict}

FileBlocks = dict[str, Any]
"""The sections of one included file as they are written, with `${...}` not filled in."""


def matching(path: Path, pattern: str) -> list[str]:
    """The names of the files that a pattern includes. One with no wildcard is included even if it is gone."""
    names = glob.glob(pattern, root_dir=path.parent) if glob.has_magic(pattern) else [pattern]
    return sorted(str(Path(name)) for name in names if (path.parent / name).absolute() != path.absolute())


class _ParsedFile(NamedTuple):
    document: Document
    secrets: Secrets


class ConfigFiles:
    """The main file and its included files, merged into `data`, with the main file's constraints first.

    The methods take key paths into the merged `data`, and trace them back to the file that they came from.
    """

    def __init__(
        self, path: Path, secrets: bool, instead: Mapping[str, FileBlocks | None], without_rules: bool
    ) -> None:
        """Read and merge the files.

        A file that is named in `instead` is not read: its given blocks are used, or with None it is left out.
        With `without_rules`, no file's constraints, receivers or switches are taken.
        """
        own_secrets = Secrets(required=secrets)
        main = Document(path, own_secrets.fill)
        if not isinstance(main.data, dict):
            raise ConfigError(f"{path}:1: the file must have the keys `sources` and `constraints`")
        self.data = _without_anchors(main.data)
        self.written: dict[str, FileBlocks] = {}
        """The blocks of each included file, by its name."""
        self._files = {MAIN: _ParsedFile(main, own_secrets)}
        # For each merged block from an included file: that file's name, and the block's keys in it.
        self._origins: dict[KeyPath, tuple[str, KeyPath]] = {}
        self._unreadable: dict[str, str] = {}
        if without_rules:
            self.data |= {section: kind() for section, kind in _SECTIONS.items()}
            return
        if "include" in self.data:
            self.data.setdefault("constraints", [])
        for name in sorted({*self._names(path), *instead}):
            if name not in instead or instead[name] is not None:
                try:
                    self._include(name, path.parent, secrets, instead.get(name))
                except ConfigError as error:
                    self._unreadable[name] = str(error)
        if self._unreadable:  # Stop here, or every name that they declare would be reported as unknown.
            self.raise_errors()

    def place(self, keys: KeyPath) -> str:
        """The `FILE:LINE` of these keys."""
        file, own = self._locate(keys)
        return file.document.place(own)

    def report(self, problem: Problem) -> None:
        file, own = self._locate(problem.path)
        try:
            file.document.report(Problem(own, file.secrets.explain(own, problem.message)))
        except ConfigError:  # It has too many mistakes.
            self.raise_errors()

    def raise_errors(self) -> None:
        errors = {name: text for name, file in self._files.items() if (text := file.document.errors)}
        if errors := dict(sorted((errors | self._unreadable).items())):
            raise ConfigError("\n".join(errors.values()), errors, {*self._files, *errors} - {MAIN})

    def missing_secrets(self) -> Iterator[tuple[str, str]]:
        """The place of each reference that could not be filled in, and why."""
        for document, secrets in self._files.values():
            yield from ((document.place(keys), cause) for keys, cause in secrets.missing.items())

    def constraint_names(self) -> dict[str, tuple[str, ...]]:
        """The names of each file's constraints. Call it only once they have been parsed without mistakes."""
        names: dict[str, list[str]] = {name: [] for name in self._files}
        for index, rule in enumerate(self.data["constraints"]):
            names[self._origins.get(("constraints", index), (MAIN,))[0]].append(rule.name)
        return {file: tuple(some) for file, some in names.items()}

    def _locate(self, keys: KeyPath) -> tuple[_ParsedFile, KeyPath]:
        name, block = self._origins.get(keys[:2], (MAIN, keys[:2]))
        return self._files[name], (*block, *keys[2:])

    def _names(self, path: Path) -> list[str]:
        given, names = self.data.get("include", []), list[str]()
        for pattern in given if isinstance(given, list) else [given]:
            if not isinstance(pattern, str):  # The model reports it.
                continue
            # A missing folder is an error. Otherwise an unmounted volume would look as if its files had been
            # deleted.
            folder = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
            if not pattern or "\0" in pattern:
                self.report(Problem(("include",), "write a path, such as teams/*.yaml"))
            elif glob.has_magic(pattern) and not (path.parent / folder).is_dir():
                self.report(Problem(("include",), f"there is no folder {path.parent / folder}"))
            else:
                names += matching(path, pattern)
        if len(set(names)) > MAX_FILES:
            self.report(Problem(("include",), f"at most {MAX_FILES} files may be included"))
            self.raise_errors()
        return names

    def _include(self, name: str, folder: Path, required: bool, saved: FileBlocks | None) -> None:
        document = Document(folder / name, given=saved, folder=folder)
        if not isinstance(document.data, dict):  # An empty file may be half written.
            raise ConfigError(
                f"{document.path}:1: the file must have `constraints`, `receivers` or `switches`"
            )
        secrets = Secrets(required=required and saved is None)
        self._files[name] = _ParsedFile(document, secrets)
        self.written[name] = _without_anchors(document.data)
        for section, blocks in self.written[name].items():
            if section not in _SECTIONS:
                allowed = "an included file may have only `constraints`, `receivers` and `switches`"
                document.report(Problem((section,), allowed))
            elif not isinstance(blocks, kind := _SECTIONS[section]):
                expected = "a list" if kind is list else "keys with values"
                document.report(Problem((section,), f"expected {expected}"))
            elif isinstance(self.data.setdefault(section, kind()), kind):
                self._merge(name, section, secrets.fill_all(document, (section,), blocks))

    def _merge(self, name: str, section: str, blocks: list[Any] | dict[str, Any]) -> None:
        merged = self.data[section] = self.data[section].copy()  # A YAML alias may share the original.
        for key, block in enumerate(blocks) if isinstance(blocks, list) else blocks.items():
            if isinstance(merged, list):
                self._origins[section, len(merged)] = name, (section, key)
                merged.append(block)
            elif key in merged:
                taken = f"{key!r} is already the name at {self.place((section, key))}"
                self._files[name].document.report(Problem((section, key), taken))
            else:
                self._origins[section, key], merged[key] = (name, (section, key)), block


def _without_anchors(data: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys with no value, and those that start with `x-`, which exist only to hold YAML anchors."""
    return {key: value for key, value in data.items() if not key.startswith("x-") and value is not None}
