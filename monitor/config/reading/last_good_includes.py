"""Loads the file for the daemon, replacing an included file that has a mistake by its last good blocks."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from monitor.config.model import Config
from monitor.config.reading.includes import MAIN, FileBlocks
from monitor.config.reading.loader import Loader
from monitor.config.reading.yaml_document import ConfigError


class RunningConfig(NamedTuple):
    config: Config
    blocks: dict[str, FileBlocks]
    """The blocks of each included file, from which the config was made."""
    errors: dict[str, str]
    """The error of each included file that was replaced by its last good blocks, or left out."""


def load_with_last_good(path: Path, good: Mapping[str, FileBlocks], secrets: bool = True) -> RunningConfig:
    """Load the file, using the blocks in `good` in place of any included file that has a mistake.

    Raises `ConfigError` if the configuration is invalid even with those replacements.
    """
    loader, instead = _revert_until_valid(path, good, secrets)
    # A file may have failed only because of another, so each is tried again beside those that now run.
    # Whenever one is taken, those that failed get another try.
    errors: dict[str, str] = {}
    while waiting := [name for name in instead if name not in errors]:
        fewer = {name: blocks for name, blocks in instead.items() if name != waiting[0]}
        try:
            loader, instead, errors = Loader(path, secrets, fewer), fewer, {}
        except ConfigError as error:
            errors[waiting[0]] = str(error)
    return RunningConfig(loader.config, loader.files.written, errors)


def load_before_store(path: Path, secrets: bool = True) -> Config:
    """Load enough of the configuration to listen and to open the store.

    The last good blocks of included files are in the store, so they cannot be used yet. A broken included
    file is left out, and if that is not enough, so are all constraints, receivers and switches.
    """
    try:
        return load_with_last_good(path, {}, secrets).config
    except ConfigError:
        with suppress(ConfigError):
            if (config := Loader(path, secrets, without_rules=True).config).include:
                return config
        raise


def _revert_until_valid(
    path: Path, good: Mapping[str, FileBlocks], secrets: bool
) -> tuple[Loader, dict[str, FileBlocks | None]]:
    """Replace included files by their good blocks until the whole loads. Also returns those replacements."""
    instead: dict[str, FileBlocks | None] = {}
    first: ConfigError | None = None
    while True:
        try:
            return Loader(path, secrets, instead), instead
        except ConfigError as error:
            first = first or error
            # A mistake can show in a file that was not edited, as when another drops a receiver that it uses.
            suspects = error.by_file.keys() - {MAIN, *instead} or {*error.read, *good} - instead.keys()
            if not suspects:
                raise first from None
            instead |= {name: good.get(name) for name in sorted(suspects)}
