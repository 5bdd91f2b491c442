"""What users are told about rows that a constraint does not judge."""

MAX_NAMED = 10


def with_hint_for_optional_text(advice: str, field: str) -> str:
    return f"{advice}. If it is often absent with no fault, write `{field} is not null and ...`"


def not_judged(slices: list[str]) -> list[str]:
    """The entries of `details.not_judged`: the first few slices, and a count of the rest."""
    more = [f"and {len(slices) - MAX_NAMED:,} more"] if len(slices) > MAX_NAMED else []
    return sorted(slices)[:MAX_NAMED] + more
