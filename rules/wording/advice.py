"""The notes that `advise` gives with its thresholds."""

from collections.abc import Iterable, Mapping

IN_SAMPLE = (
    "These figures are in-sample: the thresholds were fitted to these events, and will do somewhat worse on "
    "new ones. Leave room inside each limit. No limit has been changed."
)


def rows_left_out(score: str, unscored: int, for_objective: int, by_name: Mapping[str, int]) -> list[str]:
    """Say how many rows were left out for lacking a score, or a value for the objective or a constraint."""
    unusable = {score: unscored, "value for the objective": for_objective}
    unusable |= {f"value for {name}": n for name, n in by_name.items()}
    return [f"{n:,} rows have no usable {what}, and were left out." for what, n in unusable.items() if n]


def truth_only_where(condition: object) -> str:
    return f"Only events with `{condition}` have ground truth, and nothing is known of the rest."


def unaffected_by(decision: str, objective_too: bool, constraints: Iterable[str]) -> list[str]:
    names = ["The objective", *constraints] if objective_too else constraints
    return [f"{name} does not read `{decision}`, so no threshold changes it." for name in names]


def met_without_events(constraint: str) -> str:
    return f"{constraint} is met only because these thresholds leave it no event to count."
