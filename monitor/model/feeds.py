"""What goes into the engine, and what the join hands on to the constraints."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from connectors.ignored_records import NONE_IGNORED, Ignored
from rules.core.frame import KNOWN, TIME, Frame, numbers, with_columns

Feed = Literal["events", "labels"]


@dataclass(frozen=True)
class Delivery:
    """Typed rows of one feed of one source.

    The frame has TIME and KNOWN columns (see `stamped`). Events may hold
    truth fields in their own rows. A label's TIME is its own, not its event's.
    """

    feed: Feed
    frame: Frame
    received: float
    """When it arrived; in a replay, the KNOWN of its last row. An empty delivery shows that a feed lives."""
    rejected: int = 0
    rejected_versions: dict[str, int] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()
    ignored: Ignored = NONE_IGNORED
    """These three are as in a `Batch`."""


class Joined(NamedTuple):
    """Signed rows for the constraints, each frame in the order of KNOWN. TIME is always the event's."""

    events: Frame | None = None
    """For constraints that need no truth."""
    labelled: Frame | None = None
    """For those that do: the event's fields and the truth's. A truth field that has no label yet is null."""


def stamped(frame: Frame, feed: Feed, received: float | None) -> Frame:
    """Give a connector's frame its TIME and KNOWN.

    In the daemon, a row without a time gets that of its arrival. In a replay `received` is None: an event
    without a time is at 0, and a label without one is there from the start.
    """
    if TIME in frame.column_names:
        time = numbers(frame, TIME)
    else:
        time = np.full(len(frame), (0.0 if feed == "events" else -np.inf) if received is None else received)
    return with_columns(frame, {TIME: time, KNOWN: time if received is None else np.minimum(time, received)})


def in_order(frames: list[Frame]) -> Frame:
    """The frames as one, in the order of KNOWN and otherwise as they came."""
    return sorted_by(pa.concat_tables(frames, promote_options="default").combine_chunks(), KNOWN)


def sorted_by(frame: Frame, column: str) -> Frame:
    values = numbers(frame, column)
    return frame.take(np.argsort(values, kind="stable")) if (values[1:] < values[:-1]).any() else frame
