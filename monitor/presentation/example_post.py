"""The `curl` command that the dashboard offers for a source that has had no events."""

import json
import shlex
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from monitor.config import Config
from monitor.presentation.status_notes import JsonObject
from rules.spec.source_schema import EPOCH_UNITS, Schema


def first_post(config: Config, name: str, address: str) -> list[str]:
    """The lines of a `curl` command that posts an example event with the source's own fields.

    It is a dry run, since a made-up event could change a verdict.
    """
    source = config.sources[name]
    event: JsonObject = dict.fromkeys(source.id, "1")
    for key, field in source.fields.items():
        number = field.range[0] if field.range else 1
        event[field.from_ or key] = {"text": "example", "bool": False, "number": number}[field.type]
    if source.step:
        event[source.step] = 1
    if source.time:
        event[source.time] = _time_as(source, time.time())
    token = ['  -H "Authorization: Bearer $TOKEN" \\'] if config.tokens else []
    return [
        f"curl {shlex.quote(f'{address}/v1/sources/{name}/events?dry_run=true')} \\",
        *token,
        f"  -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(event))}",
    ]


def _time_as(source: Schema, now: float) -> str | int:
    if source.time_format in EPOCH_UNITS:
        return round(now * EPOCH_UNITS[source.time_format])
    local = datetime.fromtimestamp(int(now), ZoneInfo(source.timezone))
    return local.strftime(source.time_format) if source.time_format else local.isoformat()
