"""What a benchmark reports."""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    work: str
    result: str
    target: str = ""
    met: bool | None = None
    note: str = ""
    """Where a target is missed: where the time goes."""


def growth(work: str, usual: float, large: float) -> Figure:
    """The seconds at a usual size and at ten times that, which may take ten times as long."""
    return Figure(work, f"{usual:.1f} s and {large:.1f} s", "10x", large <= 10 * usual)


def table(figures: list[Figure]) -> str:
    """The figures in Markdown."""
    rows = ["| Work | Result | Target |", "|---|---|---|"]
    for figure in figures:
        verdict = {True: ": met", False: ": **missed**", None: ""}[figure.met]
        result = f"{figure.result}. {figure.note}" if figure.note else figure.result
        cells = (figure.work, result, figure.target + verdict)
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def main(measure: Callable[[bool], list[Figure]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--save", type=Path, help="also write the figures here, as JSON")
    arguments = parser.parse_args()
    figures = measure(arguments.quick)
    print(table(figures))
    if arguments.save:
        rows = [
            asdict(figure) | {"met": None if figure.met is None else bool(figure.met)} for figure in figures
        ]
        arguments.save.write_text(json.dumps(rows))
