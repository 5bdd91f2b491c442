"""`guardband plan`: estimates how many events a proof needs."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from monitor.cli.options import DEFAULT_FILE, Json, RulesFile, parsed
from monitor.cli.output import print_json, say


def _option(help: str, metavar: str = "VALUE") -> Any:
    return typer.Option(help=help, metavar=metavar)


def plan(
    file: RulesFile = DEFAULT_FILE,
    constraint: Annotated[
        str | None, _option("Default: every constraint with confidence bounds.", "NAME")
    ] = None,
    regression: Annotated[
        str | None, _option("The bad value to detect. Default: twice the limit, in odds.")
    ] = None,
    healthy: Annotated[str | None, _option("The usual value. Default: half the limit, in odds.")] = None,
    traffic: Annotated[str | None, _option("The rate of events in one slice, as in 20/m.", "RATE")] = None,
    labels: Annotated[str | None, _option("The rate of labels in one slice, as in 500/d.", "RATE")] = None,
    slices: Annotated[
        int, typer.Option(min=1, max=100_000, help="How many slices there are. Plans for the last one.")
    ] = 1,
    sd: Annotated[str | None, _option("The standard deviation of one value, if it is not a bool.")] = None,
    base: Annotated[str | None, _option("A gap's usual mean, or an agreement's share of positives.")] = None,
    json: Json = False,
) -> None:
    """Estimate the events, labels and hours that a proof needs.

    Example: guardband plan --constraint harm --regression 6% --healthy 1.5% --traffic 20/m
    """
    from monitor.config import load
    from monitor.presentation.commands.plan import in_words
    from monitor.reports.sample_size_plan import PlanQuestion, answers
    from rules.core.quantities import parse_number, parse_rate

    def read(parse: Callable[[str], float], **given: str | None) -> dict[str, float]:
        return {name: parsed(f"--{name}", parse, text) for name, text in given.items() if text is not None}

    values = read(parse_number, regression=regression, healthy=healthy, sd=sd, base=base)
    question = PlanQuestion(constraint, slices, **values, **read(parse_rate, traffic=traffic, labels=labels))
    plans = answers(load(file, secrets=False), question)
    if json:
        print_json({"plans": plans})
        return
    for line in "\n\n".join(map(in_words, plans)).split("\n"):
        say(line)
