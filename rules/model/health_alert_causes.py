"""The causes of health alerts."""

from enum import StrEnum

from rules.model.blind_spot_causes import RowOutcome


class HealthCause(StrEnum):
    """Why a health alert is open. The values are stored, and shown in the status, notices and metrics."""

    # A source's data is missing or cannot be trusted.
    NO_DATA = "no_data"
    OVERFLOW = "overflow"
    NO_REFERENCE = "no_reference"
    MAX_IDS = "max_ids"
    LABEL_DELAY = "label_delay"
    WRONG_PROBABILITY = "wrong_chance"

    # Blind spots. Each has the value of the `RowOutcome` that causes it.
    REJECTED = "rejected"
    OUTSIDE_WINDOW = "outside_window"
    UNREADABLE = "unreadable"
    OUT_OF_RANGE = "out_of_range"
    UNSCORED = "unscored"
    NO_VERSION = "no_version"
    NO_BASELINE = "no_baseline"

    # Early warnings: a figure is beyond its limit, but no violation is proved.
    DRIFT = "drift"
    BURST = "burst"

    # guardband's own faults.
    EVALUATION_FAILED = "fault"
    BATCH_SET_ASIDE = "set_aside"
    UNREAD_EVENTS = "unread_events"
    UNREAD_LABELS = "unread_labels"
    FILE = "file"
    STORE = "store"
    CACHE = "cache"
    RECEIVER = "receiver"


BLIND_SPOTS = frozenset(cause for cause in HealthCause if cause.value in set(RowOutcome))
EARLY_WARNINGS = frozenset({HealthCause.DRIFT, HealthCause.BURST})
UNREAD_FEEDS = frozenset({HealthCause.UNREAD_EVENTS, HealthCause.UNREAD_LABELS})
