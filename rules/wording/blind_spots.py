"""What users are told about rows that a constraint does not judge."""

from rules.core.quantities import show_number
from rules.model.blind_spot_causes import BlindSpot, RowCause, RowOutcome

MAX_NAMED = 10
# For each outcome: the advice where no one field is at fault, and the advice that names the field.
_ADVICE = {
    RowOutcome.REJECTED: (
        "they were rejected for a bad id or time, or are no records. Fix the sender's ids and clock, or the "
        "source's `time_format` and `timezone`",
        "",
    ),
    RowOutcome.OUTSIDE_WINDOW: (
        "their time lies outside the window. Fix the sender's clock or the source's `time_format`, or raise "
        "`window`. After old history was posted, this is expected",
        "their `{}` is at or near 0 (the year 1970), outside the window. Have the sender set the time, or "
        "fix the source's `time_format`",
    ),
    RowOutcome.UNREADABLE: (
        "its expression gives no usable value for them, as in a division by zero. Fix the expression, or "
        "leave them out with `where`",
        "their `{}` is unreadable. Fix the sender, or the field's `type`",
    ),
    RowOutcome.OUT_OF_RANGE: (
        "a value lies outside its field's `range`. Fix the sender, or the `range`",
        "their `{}` lies outside its `range`. Fix the sender, or the `range`",
    ),
    RowOutcome.UNSCORED: (
        "they get no labels, while other slices do. Have them labelled, or leave them out with `where`",
        "their `{}` is missing. Fix whatever should supply it, or the field's `from`; if only a sample is "
        "scored on purpose, declare that with `where`",
    ),
    RowOutcome.NO_VERSION: (
        "",
        "they have no version (`{}` is missing), so they count at their worst for every version. Send the "
        "version with every event, failed calls included",
    ),
}


def advice_on(cause: RowCause) -> str:
    """What is wrong with such rows, and how to fix it."""
    plain, with_field = _ADVICE[cause.outcome]
    return with_field.format(cause.field) if cause.field else plain


def cannot_judge(spot: BlindSpot, subject: str = "It", place: str = "") -> str:
    place += f" in group {spot.group}" if spot.group else ""
    return f"{subject} cannot judge {show_number(spot.share, True)} of its rows{place}: {spot.advice}."


def with_hint_for_optional_text(advice: str, field: str) -> str:
    return f"{advice}. If it is often absent with no fault, write `{field} is not null and ...`"


def not_judged(slices: list[str]) -> list[str]:
    """The entries of `details.not_judged`: the first few slices, and a count of the rest."""
    more = [f"and {len(slices) - MAX_NAMED:,} more"] if len(slices) > MAX_NAMED else []
    return sorted(slices)[:MAX_NAMED] + more
