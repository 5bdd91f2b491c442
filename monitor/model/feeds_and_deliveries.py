"""What goes into the engine, and what the join hands on to the constraints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from connectors.ignored_records import NONE_IGNORED, Ignored
from rules.core.frame import KNOWN, TIME, Frame, numbers, with_columns
from rules.model.rejected_row_sample import RejectedRows

Feed: TypeAlias = str
"""A feed's name, and the end of its URL: `events`, `labels` for `truth`, or `labels/NAME` for `truths`."""


def labels_of(truth: str) -> Feed:
    """The feed that carries the labels of the truth with this name."""
    return f"labels/{truth}" if truth else "labels"


def truth_of(feed: Feed) -> str:
    return feed.partition("/")[2]


def kind_of(feed: Feed) -> str:
    """`events` or `labels`."""
    return feed.partition("/")[0]


def show_feed(feed: Feed) -> str:
    """A feed's name for messages. For example, `labels/review` becomes "review labels"."""
    return " ".join(reversed(feed.split("/")))


@dataclass(frozen=True)
class Delivery:
    """Typed rows of one feed of one source.

    The frame has TIME and KNOWN columns (see `stamped`). Events may hold
    truth fields in their own rows. A label's TIME is its own, not its event's.
    """

    feed: Feed
    frame: Frame
    received: float
    """The arrival time, or in a replay the last row's KNOWN. An empty delivery shows the feed is alive."""
    rejected: int = 0
    rejected_rows: RejectedRows = ()
    reasons: tuple[str, ...] = ()
    ignored: Ignored = NONE_IGNORED
    """`rejected` and the fields after it are copied from the connector's `Batch`."""


class Joined(NamedTuple):
    """The join's output, sorted by KNOWN.

    TIME is the event's time, also in labelled rows. A row with a negative sign retracts an earlier row.
    """

    events: Frame | None = None
    """For constraints that need no labels."""
    labelled: Mapping[str, Frame] = {}
    """For constraints that need labels, by their `Schema.feed`: the event's fields and the label's."""


def by_feed(joined: Iterable[Joined]) -> dict[str | None, list[Frame]]:
    """The frames that have rows: labelled ones under their `Schema.feed`, and events under None."""
    frames: dict[str | None, list[Frame]] = {}
    for one in joined:
        for feed, frame in [(None, one.events), *one.labelled.items()]:
            if frame is not None and len(frame):
                frames.setdefault(feed, []).append(frame)
    return frames


def stamped(frame: Frame, feed: Feed, received: float | None) -> Frame:
    """Add the columns TIME (when a row happened) and KNOWN (when it became known) to a connector's frame.

    In the daemon, a row without a time gets its arrival time. In a replay `received` is None: an event
    without a time gets 0, and a label without one gets minus infinity, so it is known from the start.
    """
    if TIME in frame.column_names:
        time = numbers(frame, TIME)
    else:
        time = np.full(len(frame), (0.0 if feed == "events" else -np.inf) if received is None else received)
    return with_columns(frame, {TIME: time, KNOWN: time if received is None else np.minimum(time, received)})


def in_order(frames: list[Frame]) -> Frame:
    """Concatenate the frames, and sort the rows by KNOWN. Ties keep their order."""
    return sorted_by(pa.concat_tables(frames, promote_options="default").combine_chunks(), KNOWN)


def sorted_by(frame: Frame, column: str) -> Frame:
    values = numbers(frame, column)
    return frame.take(np.argsort(values, kind="stable")) if (values[1:] < values[:-1]).any() else frame
