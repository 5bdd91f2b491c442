"""`guardband plan`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from monitor.cli.common import DEFAULT_FILE, File, Json, print_json, say


def _value(help: str, metavar: str = "VALUE") -> Any:
    return typer.Option(help=help, metavar=metavar)


def plan(
    file: File = DEFAULT_FILE,
    constraint: Annotated[str | None, _value("Default: each one that has bounds.", "NAME")] = None,
    regression: Annotated[str | None, _value("The value to catch. Default: twice the limit's odds.")] = None,
    healthy: Annotated[str | None, _value("The usual value. Default: half the limit's odds.")] = None,
    traffic: Annotated[str | None, _value("Events that one slice counts, as in 20/m.", "RATE")] = None,
    labels: Annotated[str | None, _value("Labels that one slice gets, as in 500/d.", "RATE")] = None,
    slices: Annotated[int, typer.Option(min=1, max=100_000, help="Plan for the last of so many slices.")] = 1,
    sd: Annotated[str | None, _value("The standard deviation of single values that are no rate.")] = None,
    base: Annotated[str | None, _value("A gap's usual mean, or an agreement's share of positives.")] = None,
    json: Json = False,
) -> None:
    """Say what it takes to catch a regression, or to prove `holds`. It counts events, labels and hours.

    Example: guardband plan --constraint harm --regression 6% --healthy 1.5% --traffic 20/m
    """
    from monitor.config import load
    from monitor.planning import PlanQuestion, answers, in_words
    from rules.core.errors import InputError
    from rules.core.quantities import parse_number, parse_rate

    def read(parse: Callable[[str], float], **given: str | None) -> dict[str, float]:
        values: dict[str, float] = {}
        for option, text in given.items():
            try:
                values |= {} if text is None else {option: parse(text)}
            except ValueError as error:
                raise InputError(f"--{option}: {error}") from None
        return values

    values = read(parse_number, regression=regression, healthy=healthy, sd=sd, base=base)
    question = PlanQuestion(constraint, slices, **values, **read(parse_rate, traffic=traffic, labels=labels))
    plans = answers(load(file, secrets=False), question)
    if json:
        print_json({"plans": plans})
        return
    for line in "\n\n".join(map(in_words, plans)).split("\n"):
        say(line)
