"""Gives a new or changed constraint the events that were kept from before the edit.

| Module | Job |
|---|---|
| `choose_usable_events` | Says which kept events can serve a constraint, for the daemon and for `check` |
| `log_merge_buffer` | Reads them in the order in which they became known |
| `constraint_rebuild` | Judges them, a piece at a time, and then hands the constraint over to the live rows |
| `coordinator` | A source's rebuilds, and the incidents that stay open until those have ended |
| `keep_open_after_by_added` | Keeps an incident open after a `by` is added, until a slice has a proof |

Nothing of a constraint is saved until its rebuild has ended. After a crash it therefore starts again, from
the kept events, which by then include those that arrived during the first attempt.
"""
