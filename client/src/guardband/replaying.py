"""`guardband.replay`: judging history from a script or a notebook."""

import copy
import html
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardband.errors import Error
from guardband.json_lines import as_logged
from guardband.replay_process import run_replay

if TYPE_CHECKING:
    import pandas as pd

_OPTIONS = {"events": "--input", "labels": "--labels", "reference": "--reference"}
# The columns of results that have no rows.
_VERDICT = "name slice verdict estimate lower upper n since limit percent details description labels"
_INCIDENT = (
    "key name source slice hard measure limit percent opened_at opened_step closed_at closed_why estimate "
    "proof doubts examples actions details tainted causes cause_search"
)
_INTERVAL = "name slice at n estimate lower upper"


def replay(
    rules: str | os.PathLike[str] | Mapping[str, Any], events: Any, labels: Any = None, reference: Any = None
) -> "Replay":
    """Judge the rules over history, storing and sending nothing. Bad rules or input raise `guardband.Error`.

    `rules` is a path, or a dict with the file's keys. Each of the others is a DataFrame, a path or a list of
    these; where the rules have several sources, it is a dict of those by source.
    """
    return Replay(rules, {"events": events, "labels": labels, "reference": reference})


class Replay:
    """The result of `replay`. A notebook shows it as the report.

    `history` and `report` each replay the input again when first asked for. For that, the columns that the
    rules read stay in a private temporary folder for as long as this object lives.
    """

    def __init__(self, rules: str | os.PathLike[str] | Mapping[str, Any], feeds: dict[str, Any]) -> None:
        from guardband import replay_dataframe_io

        if not _by_source(feeds["events"]):
            raise Error("`events` must be a DataFrame or a path")
        self._folder = Path(tempfile.mkdtemp(prefix="guardband-replay-"))
        weakref.finalize(self, _remove, self._folder, os.getpid())
        self._versions: dict[Path, tuple[int, int] | None] = {}
        self._histories: dict[str, list[dict[str, Any]]] = {}
        self._arguments = [str(self._save(rules) if isinstance(rules, Mapping) else self._watch(rules))]
        unwritten: dict[Path, list[tuple[str, Any]]] = {}
        for feed, given in feeds.items():
            for prefix, item in _by_source(given):
                if isinstance(item, str | os.PathLike):
                    path = self._watch(item)
                else:
                    taken = sum(path.name.startswith(feed) for path in unwritten)
                    path = self._folder / (f"{feed} {taken + 1}" if taken else feed)
                    unwritten[path] = replay_dataframe_io.columns_of(item)
                self._arguments.append(f"{_OPTIONS[feed]}={prefix}{path}")

        def write(chosen: set[str]) -> None:
            for path, columns in unwritten.items():
                replay_dataframe_io.write(columns, chosen, path)

        names = [name for columns in unwritten.values() for name, _ in columns]
        self.json: dict[str, Any] = self._run([], names, write if unwritten else None)
        """All that `guardband replay --json` prints, such as each source's counts under `sources`."""
        self.verdicts: pd.DataFrame = replay_dataframe_io.from_records(
            self.json["constraints"], _VERDICT.split()
        )
        """One row for each series, as it stood at the end."""
        self.incidents: pd.DataFrame = replay_dataframe_io.from_records(
            self.json["incidents"], _INCIDENT.split()
        )
        """One row for each incident, in the order in which they opened."""
        _warn_of_bad_rows(self.json["sources"])

    def history(self, step: str | timedelta = "1h") -> "pd.DataFrame":
        """Each series' `n`, `estimate` and bounds in each interval alone. `at` is its start, in UTC."""
        from guardband import replay_dataframe_io

        step = str(_setting(step))
        if step not in self._histories:
            self._histories[step] = self._run([f"--history={step}"])["history"]
        rows = [
            {"name": series["name"], "slice": series["slice"], **point}
            for series in self._histories[step]
            for point in series["points"]
        ]
        return replay_dataframe_io.from_records(rows, _INTERVAL.split())

    @cached_property
    def report(self) -> str:
        """One HTML page with the verdicts, charts and incidents. It fetches nothing and runs no script."""
        self._run([f"--report={self._folder / 'report.html'}"])
        return (self._folder / "report.html").read_text(encoding="utf-8")

    def __repr__(self) -> str:
        verdicts = ", ".join(
            f"{n} {verdict}" for verdict, n in self.verdicts["verdict"].value_counts().items()
        )
        return f"<Replay: {verdicts}; incidents: {len(self.incidents)}>"

    def _repr_html_(self) -> str:
        """The report has a frame of its own, so that its styles and the notebook's stay apart."""
        # Without this base, a link within the report would load the notebook into the frame.
        page = html.escape(self.report.replace("<head>", '<head><base href="about:srcdoc">', 1))
        frame = f'<iframe sandbox title="Report" srcdoc="{page}" width="100%" height="720" frameborder="0">'
        return f"<div>{frame}</iframe></div>"

    def _run(
        self, options: list[str], columns: Sequence[str] = (), write: Callable[[set[str]], None] | None = None
    ) -> dict[str, Any]:
        if changed := [path for path, version in self._versions.items() if _version(path) != version]:
            raise Error(f"{changed[0]} has changed since the replay; call `replay` again")
        try:
            return run_replay([*self._arguments, *options], columns, write)
        except Error as error:
            # Remove the temporary folder and its file's line numbers, which would mean nothing to the user.
            folder = re.escape(f"{self._folder}{os.sep}")
            message = re.sub(rf"{folder}(?:(rules)(?::\d+)+)?", r"\1", str(error))
            raise Error(message) from None

    def _watch(self, given: str | os.PathLike[str]) -> Path:
        """Note the file's version, so that a later run can tell whether it has changed."""
        path = Path(given).expanduser().absolute()
        self._versions[path] = _version(path)
        return path

    def _save(self, rules: Mapping[str, Any]) -> Path:
        """Write the rules to a temporary file as JSON, which is valid YAML.

        Reference paths are made absolute first, so that they resolve against the working directory and not
        the temporary folder.
        """
        rules = copy.deepcopy(dict(rules))
        sources = rules.get("sources")
        for source in sources.values() if isinstance(sources, dict) else ():
            reference = source.get("reference") if isinstance(source, dict) else None
            for key in reference.keys() & {"file", "labels"} if isinstance(reference, dict) else ():
                source["reference"][key] = self._watch(str(source["reference"][key]))
        path = self._folder / "rules"
        path.write_text(json.dumps(rules, ensure_ascii=False, indent=1, default=_setting), encoding="utf-8")
        return path


def _setting(value: object) -> object:
    """Convert a value that JSON cannot represent, such as a `timedelta`, to its form in a rules file."""
    return f"{value.total_seconds()}s" if isinstance(value, timedelta) else as_logged(value)


def _by_source(given: Any) -> list[tuple[str, Any]]:
    """Return (prefix, DataFrame or path) pairs. The prefix is the command line's `SOURCE=`, or empty."""
    if isinstance(given, Mapping):
        return [(f"{source}=", item) for source, items in given.items() for _, item in _by_source(items)]
    return [
        ("", item) for item in (given if isinstance(given, list | tuple) else [given]) if item is not None
    ]


def _warn_of_bad_rows(sources: dict[str, Any]) -> None:
    import warnings

    for name, counts in sources.items():
        if counts.get("reasons"):
            unreadable = sum(counts.get("unreadable", {}).values())
            lost = f"{counts['rejected']:,} events were rejected, and {unreadable:,} values could not be read"
            warnings.warn(f"{name}: {lost}: {'; '.join(counts['reasons'])}", stacklevel=4)


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.is_file() else None


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
