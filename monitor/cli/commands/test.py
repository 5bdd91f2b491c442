"""`guardband test`: runs users' unit tests of their rules."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.options import Json
from monitor.cli.output import print_json, say
from monitor.cli.replay_input_files import References, given_references


def test(
    files: Annotated[list[Path], typer.Argument(help="Files of tests.")],
    references: References = None,
    json: Json = False,
) -> None:
    """Run unit tests of the rules. Events go in, verdicts and actions are expected. Exits 1 if one fails.

    Example: guardband test guardband.test.yaml
    """
    from monitor.ruletests.runner import run_file

    adapted = partial(given_references, given=references)
    results = [result for path in files for result in run_file(path, adapted)]
    failed = sum(bool(result.failures) for result in results)
    if json:
        print_json({"passed": len(results) - failed, "failed": failed, "tests": list(map(asdict, results))})
    else:
        for result in results:
            mark, colour = ("FAIL", "red") if result.failures else ("ok  ", None)
            say(f"{mark}  {result.name}", colour=colour)
            for failure in result.failures:
                say(f"      {failure}")
        say(f"{len(results) - failed} of {len(results)} tests pass.", colour="red" if failed else "green")
    raise typer.Exit(1 if failed else 0)
