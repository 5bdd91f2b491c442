"""Structured logs: a line of JSON for each record, or plain text for a terminal."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime", "color_message"}


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        head = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            # Log only the exception's type and location, since its message may quote a secret or an event.
            frames = traceback.extract_tb(error.__traceback__)
            fields |= {"error": type(error).__name__, "at": [f"{f.filename}:{f.lineno}" for f in frames[-8:]]}
        if self._as_json:
            return _json(head | fields)
        words = [time, f"{head['level']:7}", _json(head["message"])[1:-1]]
        return " ".join([*words, *(f"{key}={_json(value)}" for key, value in fields.items())])


def configure(as_json: bool, level: str) -> None:
    """Set up logging. Libraries log only warnings, since at `info` httpx would print secret URLs."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("monitor", "connectors", "alerting"):
        logging.getLogger(package).setLevel(level.upper())


def _json(value: Any) -> str:
    return orjson.dumps(value, default=str).decode()
