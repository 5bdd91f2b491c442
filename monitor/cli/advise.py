"""`guardband advise`."""

import decimal
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from monitor.cli.common import DEFAULT_FILE, File, Json, print_json, print_table, say
from monitor.cli.inputs import Inputs, Labels, files_by_source, progress_bar


def advise(
    file: File = DEFAULT_FILE,
    *,
    inputs: Inputs = None,
    labels: Labels = None,
    score: Annotated[
        str, typer.Option(metavar="FIELD", help="The number that is compared with a threshold.")
    ],
    decision: Annotated[str, typer.Option(metavar="FIELD", help="The bool that becomes score >= threshold.")],
    minimize: Annotated[
        str, typer.Option(metavar="EXPR", help="The cost of an event, whose mean is minimised.")
    ],
    per: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Allow each group its own threshold.")
    ] = None,
    json: Json = False,
) -> None:
    """Find the cheapest thresholds that meet all constraints. If there are none, name those that conflict.

    Example: guardband advise --input loans.csv --score risk --decision flag --minimize "flag != fraud"
    """
    from monitor.cli.tables import print_sources
    from monitor.config import load
    from monitor.engine.joined_tables import gather
    from monitor.engine.replay_all import from_files
    from rules.analysis.advice.advise import AdviceQuestion, advise
    from rules.core.errors import InputError
    from rules.spec.expressions import Expression

    config = load(file, secrets=False)
    files, truth = files_by_source(config, inputs, "--input"), files_by_source(config, labels, "--labels")
    if len(files) != 1 or truth.keys() - files.keys():
        raise InputError(
            f"name the events of one source, as in --input {next(iter(config.sources))}=events.csv"
        )
    (name,) = files
    source, rules = config.sources[name], [rule for rule in config.constraints if rule.source == name]
    try:
        question = AdviceQuestion(score, decision, Expression(minimize), per)
    except ValueError as error:
        raise InputError(f"--minimize: {error}") from None
    question.check(source)

    needed = {score, per or score, *question.minimize.names}.union(
        *((*rule.names(), *rule.slice_fields(source)) for rule in rules)
    )
    with progress_bar([*files[name], *truth.get(name, ())]) as progress:
        # The decision is recomputed, so its column may be missing although constraints read it.
        feeds = from_files(config.model_copy(update={"constraints": []}), files, truth, progress)[name]
        events, labelled, played = gather(name, source, feeds, config.evaluate_every)
    counts = played.counts()
    if missing := sorted((needed - {decision}).intersection(counts.get("missing_columns", ()))):
        raise InputError(
            f"the input has no column for {', '.join(missing)}; a field's `from` names its column"
        )

    advice = advise(question, source, rules, events, labelled)
    advice["skipped"] |= {
        r.name: f"it is on source {r.source}" for r in config.constraints if r.source != name
    }
    if json:
        print_json(advice | {"sources": {name: counts}})
    else:
        _print(advice, minimize)
        print_sources({name: counts})


def _print(advice: dict[str, Any], minimize: str) -> None:
    solved = advice["objective"] is not None
    _print_verdict(advice, solved)
    _print_choices(advice, minimize)
    if solved:
        _print_thresholds(advice)
    say()
    for line in _prices(advice) if solved else _conflict(advice):
        say(line)
    for name, why in advice["skipped"].items():
        say(f"{name} was left out: {why}.", colour="yellow")
    for note in advice["notes"]:
        say(note)


def _print_verdict(advice: dict[str, Any], solved: bool) -> None:
    events = f"on these {advice['n']:,} events"
    if advice["feasible"]:
        which = "The constraints that a threshold can change" if advice["skipped"] else "The constraints"
        say(f"{which} can all be met {events}.", colour="green")
    elif solved:
        say(
            f"Cannot tell: {', '.join(advice['unchecked'])} could not be checked, and the thresholds below "
            f"take no account of that. The other constraints can be met {events}.",
            colour="yellow",
        )
    else:
        say(f"No mixture of thresholds meets all constraints {events}.", colour="red")


def _print_choices(advice: dict[str, Any], minimize: str) -> None:
    from rules.core.quantities import show_number

    known = {"BEST MIXTURE": advice, "BEST SINGLE": advice["best_single"], "TODAY": advice["today"]}
    choices = {title: one for title, one in known.items() if one and one["objective"] is not None}
    if not choices:
        return
    rows = [[f"mean of {minimize}", "", *(f"{choice['objective']:.6g}" for choice in choices.values())]]
    for name, rule in advice["constraints"].items():
        figures = (show_number(choice["values"][name], rule["percent"]) for choice in choices.values())
        rows.append([name, _limit(rule["limit"], rule["percent"]), *figures])
    say()
    print_table(["", "LIMIT", *choices], rows, right=list(choices))


def _print_thresholds(advice: dict[str, Any]) -> None:
    from rules.core.quantities import show_number

    best = advice["best_single"]["thresholds"] if advice["best_single"] else ()
    single = {one["group"]: f"{one['threshold']:.8g}" for one in best}
    mixtures: dict[str | None, list[str]] = {}
    for one in advice["thresholds"]:
        share = "" if one["weight"] > 1 - 1e-9 else f" for {show_number(one['weight'], True)} of events"
        mixtures.setdefault(one["group"], []).append(f"{one['threshold']:.8g}{share}")
    rows = [
        ["(all)" if group is None else group or "(unknown)", ", ".join(parts), single.get(group, "none")]
        for group, parts in mixtures.items()
    ]
    say()
    print_table(["GROUP", "THRESHOLDS, MIXED AT RANDOM", "SINGLE THRESHOLD"], rows)


def _limit(ends: dict[str, float | None], percent: bool) -> str:
    from rules.model.constraint import Limit

    return Limit(ends["at_least"], ends["at_most"]).show(percent)


def _prices(advice: dict[str, Any]) -> Iterator[str]:
    for name, price in advice["shadow_prices"].items():
        rule = advice["constraints"][name]
        words, step = ("for each percentage point", 0.01) if rule["percent"] else ("for each unit", 1)
        if price:
            yield (
                f"{name} binds, at a shadow price of {price:.3g}: tightening its limit on the "
                f"{rule['measure']} a little raises the objective by {price * step:.3g} {words}."
            )
        else:
            yield f"{name} costs nothing: loosening its limit would not lower the objective."
    if advice["room"]:
        yield f"There is room: every limit could be {advice['room']:.1%} tighter at once, and still be met."
    elif advice["room"] is not None:
        yield "There is no room: some limit can only just be met."


def _conflict(advice: dict[str, Any]) -> Iterator[str]:
    from rules.core.quantities import show_number

    names = advice["conflicts"]
    together = " together" if len(names) > 1 else ""
    yield f"{' and '.join(names)} cannot be met{together}. Retrain the model, or move a limit:"
    for name, move in advice["moves"].items():
        percent = advice["constraints"][name]["percent"]
        rest = "" if move["enough"] else "; another conflict would remain"
        by = show_number(move["by"], percent)
        yield f"  {name} by {by}, to {_loosened(move['to'], percent)}{rest}"


def _loosened(ends: dict[str, float | None], percent: bool) -> str:
    """Rounded outwards, so that a limit which is copied from here can be met."""
    words = []
    for key, rounding in (("at_least", decimal.ROUND_FLOOR), ("at_most", decimal.ROUND_CEILING)):
        if (end := ends[key]) is not None:
            rounded = float(decimal.Context(4, rounding).create_decimal(f"{end:.12g}"))
            words.append(f"{key.replace('_', ' ')} {f'{rounded * 100:g}%' if percent else f'{rounded:g}'}")
    return " and ".join(words)
