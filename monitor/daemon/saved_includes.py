"""Saves the last valid content of the included files, for a restart at which one of them is invalid.

The content goes into the store, except for receivers that may contain a literal secret. Those go into a local
file that only the daemon's user can read.
"""

import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import orjson

from alerting.receiver import Receiver
from monitor.config import Config
from monitor.config.generated_admin_token import token_path
from monitor.config.reading.includes import FileBlocks
from monitor.store import included_files
from monitor.store.database import Database

log = logging.getLogger(__name__)

_ONLY_A_REFERENCE = re.compile(r"((Bearer|Basic) )?\$\{[^}]+\}")
_STAND_IN = {"type": "webhook", "url": "${GUARDBAND_LOST_RECEIVER}"}
"""The placeholder that is stored for a receiver that may contain a secret.

It is used if the local file is lost. A webhook is valid for every job, so the config still loads. Every
delivery to it fails, which raises a health alert.
"""


def save(database: Database, config: Config, files: dict[str, FileBlocks]) -> None:
    private = {
        name: block for name, block in _receivers(files) if _may_hold_a_secret(block, config.receivers[name])
    }
    try:
        _write_privately(_private_path(config), private)
    except OSError as error:
        log.warning(
            "a restart while an included file has a mistake would lose these receivers",
            extra={"receivers": sorted(private), "cause": f"{_private_path(config)}: {error.strerror}"},
        )
    with database.write() as connection:
        included_files.save(connection, _with_receivers(files, dict.fromkeys(private, _STAND_IN)))


def load(database: Database, config: Config) -> dict[str, FileBlocks]:
    with database.read() as connection:
        files = included_files.load(connection)
    try:
        private = orjson.loads(_private_path(config).read_bytes())
    except (OSError, ValueError):
        return files
    hidden = [name for name, block in _receivers(files) if block == _STAND_IN]
    return _with_receivers(files, {name: private[name] for name in hidden if name in private})


def _receivers(files: dict[str, FileBlocks]) -> list[tuple[str, Any]]:
    return [named for blocks in files.values() for named in blocks.get("receivers", {}).items()]


def _with_receivers(files: dict[str, FileBlocks], replaced: dict[str, Any]) -> dict[str, FileBlocks]:
    return {
        file: blocks
        | {"receivers": {name: replaced.get(name, one) for name, one in blocks.get("receivers", {}).items()}}
        for file, blocks in files.items()
    }


def _may_hold_a_secret(block: dict[str, Any], receiver: Receiver) -> bool:
    """Whether any secret or free-form setting, such as a webhook's `body`, contains literal text."""
    plain = {key for key, value in receiver if key != "body" and isinstance(value, str | int | float | None)}
    return not _only_references([value for key, value in block.items() if key not in plain])


def _only_references(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_only_references, value.values() if isinstance(value, dict) else value))
    return bool(_ONLY_A_REFERENCE.fullmatch(str(value)))


def _private_path(config: Config) -> Path:
    return token_path(config, config.path).with_name(f"{config.path.name}.receivers")


def _write_privately(path: Path, receivers: dict[str, Any]) -> None:
    if not receivers:
        if path.exists():
            path.unlink()
        return
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".receivers")  # with mode 0600
    try:
        with open(descriptor, "wb") as file:
            file.write(orjson.dumps(receivers))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
