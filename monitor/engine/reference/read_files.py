"""Reads a source's reference from its files."""

from collections.abc import Container, Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.decode.chunks import FilePosition
from connectors.decode.column_lookup import field_columns
from connectors.decode.input_file import opened
from connectors.decode.typed_frames import merged
from connectors.decode.whole_file import read_file
from connectors.source import Batch, Source
from monitor.config import Config
from monitor.engine.join.columns import empty_columns
from monitor.engine.join.label_defaults_and_chances import completed, has_label, label_fields
from monitor.engine.join.timelines_to_rows import LABELLED
from monitor.engine.reference.stored_reference import blocking_fields
from rules.core.errors import InputError
from rules.core.frame import ID, TIME, Frame, present, where, with_columns
from rules.model.constraint import Constraint
from rules.spec.reference import Reference
from rules.spec.source_schema import Field, Truth
from rules.wording.baselines import no_reference

_HEAD = 1 << 16  # the bytes that show whether a file has times
_MOST_REJECTED = 0.01


def with_references(config: Config, files: Mapping[str, str]) -> Config:
    """The config with these files in place of the sources' own `reference`."""
    sources = dict(config.sources)
    for name in sources.keys() & files.keys():
        reference = Reference.model_validate({"file": files[name]})
        sources[name] = sources[name].model_copy(update={"reference": reference})
    return config.model_copy(update={"sources": sources})


def needed_reference(config: Config, name: str) -> Frame | None:
    """For a replay, the rows of a source's reference, if that is a file and a constraint reads it."""
    readers, setting = _readers(config, name), config.sources[name].reference
    if readers and not setting:
        raise InputError(f"{no_reference(readers[0])}, or give --reference {name}=FILE")
    return read_reference(config, name) if readers and setting and setting.file else None


def read_reference(config: Config, name: str) -> Frame:
    """The rows of a source's `reference.file`."""
    source = config.sources[name]
    assert source.reference and source.reference.file
    path, labels = config.folder / source.reference.file, source.reference.labels
    try:
        as_read = source.for_reference(_columns(path, source))
        if not labels:
            return _reference_rows(config, name, read_file(path, as_read))
        events = _whole(read_file(path, as_read.model_copy(update={"id": source.id})))
        feed = source.labels().for_reference().model_copy(update={"id": source.id})
        answers = _whole(read_file(config.folder / labels, feed))
        return _reference_rows(config, name, [_with_labels(events, answers, list(source.truth_fields))])
    except InputError as error:
        raise InputError(f"the reference of source {name}, {source.reference}: {error}") from None


def _columns(path: Path, source: Source) -> Container[str]:
    """The columns that are found at the start of the file.

    The time column is read as an ordinary field, so that a file without one is not an error.
    """
    fields = source.fields | {TIME: Field.model_validate({"type": "text", "from": source.time})}
    with_time = source.for_reference().model_copy(update={"fields": fields})
    with opened(path) as file:
        pieces = file.pieces(with_time, FilePosition(), _HEAD)
        return next((piece.cells().columns for piece in pieces), ())


def _reference_rows(config: Config, name: str, batches: Iterable[Batch]) -> Frame:
    """Batches that were typed with `for_reference`, as one frame whose truth is as the join would give it."""
    source, frame = config.sources[name], _whole(batches).frame
    frame = frame.select([column for column in (*source.all_fields, TIME) if column in frame.column_names])
    read = {feed for rule in _readers(config, name) for feed in rule.feeds(source)}
    truths = [truth for feed, truth in source.feeds.items() if feed in read or not feed]
    if sum(truth.weighted for truth in truths) > 1 and any(_has_chances(frame, truth) for truth in truths):
        raise InputError("a file with chances can be the reference of only one weighted or audited feed")
    for truth in truths:
        frame = _with_truth(frame, truth, source.version)
    empty = empty_columns(frame)
    lacking = {rule.name: blocking_fields(rule, source, empty) for rule in _readers(config, name)}
    if lacking and all(lacking.values()):  # Refuse the file only if no constraint can use it.
        reader, (field, *_) = next(iter(lacking.items()))
        raise InputError(f"it has no values in column {field_columns(source)[field]!r}, which {reader} needs")
    return frame


def _whole(batches: Iterable[Batch]) -> Batch:
    """Merge the batches into one.

    Fails if it is empty, or if so many rows were rejected that the reference would not be the intended one.
    """
    whole = merged(batches) if (batches := list(batches)) else Batch(pa.table({}))
    if whole.rejected > _MOST_REJECTED * len(whole.frame):
        raise InputError(f"{whole.rejected:,} of its rows cannot be read, as in {whole.reasons[0]}")
    if not len(whole.frame):
        raise InputError("it has no rows")
    return whole


def _readers(config: Config, name: str) -> list[Constraint]:
    return [rule for rule in config.constraints_on(name) if rule.uses_reference]


def _with_labels(events: Batch, labels: Batch, fields: list[str]) -> Batch:
    """Add the labels to their events. If an event has several labels, the last one is used."""
    newest_first = labels.frame.take(np.arange(len(labels.frame))[::-1])
    found = pc.index_in(events.frame[ID], newest_first[ID])
    columns = {name: pc.coalesce(newest_first[name].take(found), events.frame[name]) for name in fields}
    return Batch(with_columns(events.frame, columns))


def _has_chances(frame: Frame, truth: Truth) -> bool:
    return bool(truth.probability and present(frame, truth.probability).any())


def _with_truth(frame: Frame, truth: Truth, version: str | None) -> Frame:
    """Fill in `otherwise` and the sampling probabilities.

    A file without probabilities is assumed to be labelled in full or uniformly at random.
    """
    labelled = has_label(frame, truth)
    if truth.sampling != "outcome" and not _has_chances(frame, truth):
        return frame
    counts = labelled | (truth.sampling == "outcome")
    if truth.where:
        counts &= truth.where.evaluate(frame, version) != 0
    filled = completed(with_columns(where(frame, counts), {LABELLED: 1.0 * labelled[counts]}), truth)
    others = where(frame, ~counts).drop_columns(label_fields(truth))
    return pa.concat_tables([filled, others], promote_options="default")
