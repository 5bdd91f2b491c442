"""`guardband advise`: finds the cheapest thresholds that meet the constraints."""

from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_FILE, Json, RulesFile, parsed
from monitor.cli.output import print_json
from monitor.cli.replay_input_files import Inputs, Labels, files_by_source, progress_bar
from rules.core.errors import InputError


def advise(
    file: RulesFile = DEFAULT_FILE,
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
    from monitor.cli.advice_tables import print_advice
    from monitor.cli.status_tables import print_sources
    from monitor.config import load
    from monitor.engine.replays.all_sources import from_files
    from monitor.engine.replays.joined_tables_for_advise import gather
    from rules.analysis.advice.advise import AdviceQuestion, advise
    from rules.spec.expressions import Expression

    config = load(file, secrets=False)
    files, truth = files_by_source(config, inputs, "--input"), files_by_source(config, labels, "--labels")
    if len(files) != 1 or {config.feeds_of_truth[key][0] for key in truth} - files.keys():
        raise InputError(
            f"name the events of one source, as in --input {next(iter(config.sources))}=events.csv"
        )
    (name,) = files
    source, rules = config.sources[name], config.constraints_on(name)
    question = AdviceQuestion(score, decision, parsed("--minimize", Expression, minimize), per)
    question.check(source)
    # One feed of truth is read: that of the objective, or else that of the first constraint with one.
    if len(of_objective := source.feeds_with(question.minimize.names)) > 1:
        raise InputError("--minimize: it can read only one feed of truth")
    read = [*of_objective, *(feed for rule in rules for feed in rule.feeds(source))][:1]
    others = [rule for rule in rules if rule.feeds(source) not in ([], read)]
    rules = [rule for rule in rules if rule not in others]
    source = source.narrowed(*(read or list(source.feeds)[:1]))
    truth = {key: paths for key, paths in truth.items() if config.feeds_of_truth[key][1] in source.feeds}

    needed = {score, per or score, *question.minimize.names}.union(*(rule.columns(source) for rule in rules))
    with progress_bar([*files[name], *(path for paths in truth.values() for path in paths)]) as progress:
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
    advice["skipped"] |= {rule.name: "it reads another feed of truth" for rule in others}
    if json:
        print_json(advice | {"sources": {name: counts}})
    else:
        print_advice(advice, minimize)
        print_sources({name: counts})
