"""The prefixes under which the parts of a source's constraints are saved."""

from collections.abc import Iterable, Mapping

from rules.evaluation.edits.detect_renames import renamed
from rules.evaluation.evaluator import ConstraintEvaluator

WIDER = "-wider"
"""The suffix that marks the saved state of an evaluator that keeps running after a `by` was added."""


def prefix_of(evaluator: ConstraintEvaluator) -> str:
    return f"watch/{evaluator.constraint.name}/{evaluator.identity}"


def saved_prefixes(parts: Mapping[str, bytes]) -> set[str]:
    return {"/".join(name.split("/")[:3]) for name in parts if name.startswith("watch/")}


def renamed_prefixes(parts: Mapping[str, bytes], evaluators: Iterable[ConstraintEvaluator]) -> dict[str, str]:
    """The new prefix for the saved parts of each constraint that was renamed."""
    saved = dict(prefix.split("/")[1:] for prefix in saved_prefixes(parts) if not prefix.endswith(WIDER))
    names = renamed(saved, {evaluator.constraint.name: evaluator.identity for evaluator in evaluators})
    return {f"watch/{old}/{saved[old]}": f"watch/{new}/{saved[old]}" for old, new in names.items()}
