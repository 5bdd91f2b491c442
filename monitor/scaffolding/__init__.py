"""Drafts a first configuration from a sample, for `guardband init`."""

import re
from pathlib import Path

from connectors.decode.input_file import opened
from monitor.scaffolding import from_events, from_metrics_page
from monitor.scaffolding.type_inference import FileSample, sampled
from rules.core.errors import InputError

_METRICS = re.compile(
    rb"^# (HELP|TYPE) \S|\A[a-zA-Z_:][\w:]*(\{.*\})? [-+0-9.e]+( [0-9]+)?\r?$", re.MULTILINE
)


def draft(sample: str, folder: Path, labels: str | None = None, reference: str | None = None) -> str:
    """The text of a file that is to be saved in `folder`."""
    if (of_metrics := _from_metrics(sample)) is None:
        others = (_sample(name, folder) if name else None for name in (labels, reference))
        return from_events.draft(_sample(sample, folder), *others)
    if labels or reference:
        raise InputError("--labels and --reference go with a file of events, and not with metrics")
    return of_metrics


def _from_metrics(sample: str) -> str | None:
    if sample.startswith(("http://", "https://")):
        return from_metrics_page.from_url(sample)
    with opened(_plain_file(sample)) as file:
        if file.format == "csv" and _METRICS.search(file.head[:4096]):
            return from_metrics_page.from_page(file.head + file.stream.read(from_metrics_page.MAX_PAGE))
    return None


def _sample(name: str, folder: Path) -> FileSample:
    with opened(path := _plain_file(name)) as file:
        columns = sampled(file)
    path, folder = path.absolute(), folder.absolute()
    return FileSample(str(path.relative_to(folder) if path.is_relative_to(folder) else path), columns)


def _plain_file(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists() and not path.is_file():
        raise InputError(f"{name} is not a plain file")
    return path
