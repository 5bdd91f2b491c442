"""Drafts a first configuration from a sample, for `guardband init`."""

import re
from pathlib import Path

from connectors.decode.formats import opened
from monitor.scaffolding import events, metrics
from rules.core.errors import InputError

_METRICS = re.compile(
    rb"^# (HELP|TYPE) \S|\A[a-zA-Z_:][\w:]*(\{.*\})? [-+0-9.e]+( [0-9]+)?\r?$", re.MULTILINE
)


def draft(sample: str, folder: Path) -> str:
    """The text of a file that is to be saved in `folder`."""
    if sample.startswith(("http://", "https://")):
        return metrics.from_url(sample)
    path = Path(sample).expanduser()
    if path.exists() and not path.is_file():
        raise InputError(f"{sample} is not a plain file")
    with opened(path) as file:
        if file.format == "csv" and _METRICS.search(file.head[:4096]):
            return metrics.from_page(file.head + file.stream.read(metrics.MAX_PAGE))
        columns = events.sampled(file)
    return events.draft(columns, path, folder)
