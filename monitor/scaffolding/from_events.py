"""Drafts a file from a sample of events. Each guess is tried with the readers that later read the data."""

import re
import shlex
from datetime import UTC, datetime
from pathlib import PurePath

import numpy as np
import pyarrow.compute as pc

from connectors.decode import cell_conversion, ids
from connectors.decode.column_lookup import folded
from connectors.decode.time_column import day_month_formats, like_serials, times
from monitor.scaffolding.from_prediction_log import ModelLog
from monitor.scaffolding.type_inference import Column, FileSample, as_numbers, source_with
from monitor.scaffolding.yaml_writer import document, field, identifier, quoted, rounded_up
from rules.core.errors import InputError
from rules.core.quantities import DAY

_ID = re.compile(r"(.*[_. -])?(id|uuid|guid)|.*[a-z]Id")
_PERSON = re.compile(r"user|customer|account|session|conversation|tenant|model|item|product", re.IGNORECASE)
_TIME = re.compile(
    r"(?i)(.*[_. -])?(ts|time|timestamp|date|datetime|at|created|updated)(_?(s|ms|us|ns|utc))?|@timestamp"
)
_BAD = re.compile(r"harm|toxic|error|fail|fraud|flag|unsafe|bad|refus|abort|violat", re.IGNORECASE)
_GOOD = re.compile(r"correct|success|passed|accura|helpful|^ok$", re.IGNORECASE)
_COST = re.compile(r"latency|duration|loss|cost", re.IGNORECASE)
_VERSIONS = tuple(map(folded, ("model_version", "version", "model", "model_name", "release")))
_VERSION_LIKE = re.compile(
    r"(?i:(.*[_. -])?(version|release|revision|build))|.*[a-z](Version|Release|Revision|Build)"
)
_STEPS = ("step", "global_step", "epoch")
_DATED = r"^\d\d?[-/.]|^\d{6}"
_DATE_FORMATS = [*day_month_formats("%Y"), *day_month_formats("%y"), "%Y%m%d"]


def _reads_as_time(column: Column, pattern: str | None = None) -> bool:
    source = source_with(time_format=pattern)
    for some in (column.cells[:20], column.cells):
        read = times(some, source)
        seconds = read.values.to_numpy(zero_copy_only=False)
        good = seconds > 0
        if not pattern:  # a number is an epoch only between 2001 and now: others are durations or codes
            numeric = ~np.isnan(as_numbers(some, "."))
            good &= ~numeric | ((seconds > 1e9) & (seconds < datetime.now(UTC).timestamp() + DAY))
        if (good if read.bad is None else good & ~read.bad).mean() < (1 if pattern else 0.9):
            return False
    return True


def _time_format_lines(column: Column) -> list[str]:
    """A `time_format` line for each date pattern that can parse the whole column."""
    if not pc.all(pc.match_substring_regex(cell_conversion.texts(column.cells[:20]).values, _DATED)).as_py():
        return []
    return [f"time_format: {quoted(pattern)}" for pattern in _DATE_FORMATS if _reads_as_time(column, pattern)]


def _all_digits(column: Column) -> bool:
    text = cell_conversion.texts(column.cells).values.drop_null()
    return bool(pc.all(pc.match_substring_regex(text, r"^[-+]?[0-9]+([.,][0-9]*)?$")).as_py())


def _time(columns: list[Column]) -> tuple[Column | None, list[str]]:
    """The column that holds the events' times, if any does, and the lines that declare it."""
    named = [column for column in columns if _TIME.fullmatch(column.name)]
    # Digits alone may be a postcode or a phone number, so they count only under a name that suggests a time.
    dated = [column for column in columns if column.kind == "text" and not _all_digits(column)]
    for column in named + dated:
        key = f"time: {quoted(column.name)}"
        chosen = f"{key}  # add `timezone` if these times have no offset and are not in UTC"
        if _reads_as_time(column):
            return column, [chosen]
        formats = _time_format_lines(column)
        if len(formats) == 1:
            return column, [chosen, *formats]
        if formats:
            doubt = "The sample does not show whether the day or the month comes first. Choose:"
            return column, [f"# {line}" for line in (doubt, key, *formats[:2])]
        if len(column.values) and like_serials(column.values, source_with()).all():
            return column, [
                "# These may be a spreadsheet's serial dates. Save them as dates, and add:",
                f"# {key}",
            ]
    return None, ["# time: COLUMN  # without one, an event's time is its arrival"]


def _is_id(column: Column) -> bool:
    named = _ID.fullmatch(column.name) or _ID.fullmatch(column.name.lower())
    if not named or _PERSON.search(column.name):
        return False
    read = ids.part(column.cells)
    return not read.values.null_count and len(read.values.unique()) == len(column.cells)


def draft(events: FileSample, labels: FileSample | None, reference: FileSample | None) -> str:
    place, columns = events
    name = identifier(PurePath(place).name.partition(".")[0] or "events")
    lines = ["type: file  # or `http`, with no `path`, to have events posted", f"path: {quoted(place)}"]

    event_id = next(filter(_is_id, columns), None)
    lines += [f"id: {quoted(event_id.name)}  # a repeated id counts once"] if event_id else []
    numeric = [column for column in columns if len(column.values) == len(column.cells)]
    step = next((column for name in _STEPS for column in numeric if column.name.lower() == name), None)
    time, time_lines = _time([c for c in columns if c is not event_id])
    if step and not time:
        time, time_lines = step, [f"step: {quoted(step.name)}  # orders a trainer's readings"]
    lines += time_lines
    if any(column.unclear for column in columns):
        lines += [
            '# Numbers such as 1,234 can be read two ways. Choose the decimal mark, "." or ",":',
            '# decimal: "."',
        ]

    fields: dict[str, Column] = {}
    for column in [c for c in columns if c is not event_id and c is not time] or columns[:1]:
        is_label = (
            _ID.fullmatch(column.name.lower())
            or _VERSION_LIKE.fullmatch(column.name)
            or folded(column.name) in _VERSIONS
        )
        fields[identifier(column.name, fields)] = column._replace(kind="text") if is_label else column
    version = next((key for known in _VERSIONS for key in fields if folded(key) == known), None)
    if version and fields[version].kind == "text":
        lines.append(f"version: {version}  # each version has its own evidence and incidents")
    truth, truth_lines = _truth(labels, event_id, fields) if labels else ({}, [])
    log = ModelLog(events, fields, truth, labels, reference, event_id, version)
    lines.append("fields:  # what is not listed is never read or stored: remove what you do not need")
    lines += _field_lines(log.fields)
    if truth:
        lines += ["truth:", *(f"  {line}" for line in (*truth_lines, "fields:", *_field_lines(log.truth)))]
    lines += log.reference_lines()

    files = {"--input": events, "--labels": labels}
    options = " ".join(f"{option} {_argument(name, file.place)}" for option, file in files.items() if file)
    advice = f"\n# To judge the sample: guardband replay {options}"
    stepped = step is not None and time is step
    constraints = log.constraints() or _constraints(truth | fields, version, stepped)
    return document(name, lines, constraints, advice)


def _argument(source: str, place: str) -> str:
    return shlex.quote(f"{source}={place}") if place.isprintable() else f"{source}=FILE"


def _field_lines(fields: dict[str, Column]) -> list[str]:
    return [
        field(key, column.name, column.kind, ", range: [0, 1]" if column.is_fraction else "")
        for key, column in fields.items()
    ]


def _truth(
    labels: FileSample, event_id: Column | None, fields: dict[str, Column]
) -> tuple[dict[str, Column], list[str]]:
    """Draft a source's `truth` from a sample of labels. Returns its fields, and its other lines.

    A column that the events also have stays a field of the events, and is not taken as a label.
    """
    if not event_id:
        raise InputError(
            "--labels needs an id in the events, such as `id` or `request_id`, that never repeats"
        )
    if not (label_id := labels.column(event_id.name)):
        raise InputError(f"{labels.place} has no column {event_id.name!r}, by which a label finds its event")
    others = [column for column in labels.columns if column is not label_id]
    time = next((c for c in others if _TIME.fullmatch(c.name) and _reads_as_time(c)), None)
    taken, truth = {folded(column.name) for column in fields.values()}, dict[str, Column]()
    for column in others:
        if column is not time and folded(column.name) not in taken:
            truth[identifier(column.name, fields | truth)] = column
    if not truth:
        raise InputError(f"{labels.place} has no column that the events lack, so it holds no labels")
    return truth, [
        f"from: {{type: file, path: {quoted(labels.place)}}}  # or leave it out, to have labels posted",
        *([f"time: {quoted(time.name)}"] if time else []),
        "sampling: random  # right only if whether and when a label comes does not depend on the outcome",
        "within: 30d  # how long an event waits for its label",
    ]


def _constraints(fields: dict[str, Column], version: str | None, stepped: bool) -> list[list[str]]:
    """Draft example constraints: one on a bool's rate and one on a number, or if neither fits a `never`."""
    bools = [key for key, column in fields.items() if column.kind == "bool"]
    numbers = [key for key, column in fields.items() if column.kind == "number"]
    slices = [
        key for key, c in fields.items() if c.kind == "text" and 1 < c.distinct <= 20 and key != version
    ]
    by = [f"# by: [{slices[0]}]  # one verdict for each value"] if slices else []
    found = []
    if bools and not stepped:
        key = min(bools, key=lambda key: not (_BAD.search(key) or _GOOD.search(key)))
        rate = float(fields[key].values.mean())
        good = bool(_GOOD.search(key)) and not _BAD.search(key)
        allowed_percent = min(float(rounded_up(max(125 * (1 - rate if good else rate), 1))), 99)
        limit = f"at_least: {100 - allowed_percent:g}%" if good else f"at_most: {allowed_percent:g}%"
        found.append([f"{key}_rate", f"mean: {key}", f"{limit}  # the sample has {rate:.1%}", *by])
    if numbers:
        key = min(numbers, key=lambda key: (not _COST.search(key), not (fields[key].values % 1).any()))
        high = float(np.quantile(fields[key].values, 0.95, method="nearest"))
        above = min(max(high + abs(high) / 4, -1e99), 0.99 if fields[key].is_fraction else 1e99)
        most = rounded_up(above if abs(above) > 1e-99 else 0.01)
        limit = f"at_most: {most}  # the sample's 95th percentile is {high:.4g}"
        kind = f"value: {key}" if stepped else f"quantile: {{of: {key}, q: 0.95}}"
        found.append([f"{key}_cap" if stepped else f"{key}_p95", kind, limit, *by])
    key = next(iter(fields))
    test = f"{key} == 'forbidden'" if fields[key].kind == "text" else key
    return found or [[f"{key}_forbidden", f'never: "{test}"  # one such event is a violation']]
