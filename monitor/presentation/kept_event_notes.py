"""Messages for when the kept events cannot supply an incident's offending events, or a rebuild."""

# Why no offending event can be listed, or some may be missing.
MEASURE_CHANGED = "The constraint now measures something else, so this incident's events cannot be told."
KIND_HAS_NO_OFFENDERS = "A `{kind}` does not judge events one by one, so none of them offends."
NO_EVENTS_KEPT = "No events are kept, since the source has `keep_events: 0`."
VALUES_NOT_KEPT = "The offending events cannot be told, since the values of `{field}` are not kept."
IN_OVERFLOW = "The events of the overflow cannot be told from those of other slices; raise `max_slices`."
OLDER_EVENTS_MISSING = "Some of the events from before {time} are not kept."
LONG_TEXT_MISSING = "Events whose `{field}` has over {length} characters may be missing, as it is not kept."

# Clauses that say why a constraint is rebuilt from no kept events, or from only the newer ones.
KEEP_EVENTS_ZERO = "its source has `keep_events: 0`"
FIELD_LEFT_OUT = "`{field}` has `keep: false`"
FIELD_HASHED = "`{field}` is a `unit`, which is kept only as a hash without `keep: true`"
FEED_NOT_KEPT = "no {feed} were kept under the present settings"
FEED_KEPT_SINCE = "the kept events reach back only to {time}"
FIELD_NOT_KEPT = "`{field}` was not kept"
FIELD_KEPT_SINCE = "`{field}` has been kept only since {time}"
FIELD_TOO_LONG = (
    "values of `{field}` that have over {length} characters are not kept without `keep: true`, and one is "
    "from {time}"
)
REBUILD_FAILED = "its rebuild failed"

# What an edit of the file has done to a series or its incident.
REBUILDING = "The constraint was edited, and is being rebuilt from the kept events."
PROVED_BEFORE_RESLICING = (
    "Proved before a `by` was added. It stays until it recovers or is resolved, or a finer slice has a proof."
)
