"""Drops repeated events, and joins labels to their events.

`Joiner` is the entry point. Its output is signed rows: a correction retracts the old row, with sign -1, and
adds the new one. Here a *version* is one of the rows that share an event's id, and not a model's version.

| Module | Job |
|---|---|
| `known_ids` | Recognises an id that was seen before |
| `reused_id_detection` | Finds a sender that gives many events one id |
| `replace_or_merge_repeats` | Treats the rows of one id as versions of one event |
| `all_label_joins` | Runs a `label_join` for each feed of truth, and a `two_truth_feeds_join` for a pair |
| `label_join` | Joins the labels of one feed, using the next five |
| `label_wait_watermark` | Tracks the times up to which events have stopped waiting |
| `early_labels` | Keeps labels that arrive before their event |
| `waiting_events` | Keeps events that wait for a label, and their labels |
| `timelines_to_rows` | Works out the signed rows from the history of each event |
| `label_defaults_and_chances` | Fills in what a missing or unusable label means |
| `audit_join`, `audit_sampler` | Choose the events to label under `sampling: audit` |
| `sample_when_full` | Chooses a sample of events to wait, when the disk has no room for all |
| `kept` | Keeps the output, so that it can be read again |
| `log` | Stores rows, the newest in memory and the rest in the store, and finds them by hash |
"""

from monitor.engine.join.deliveries_to_signed_rows import Joiner

__all__ = ["Joiner"]
