"""Loads a file into a `Config`, or reports all of its mistakes at once."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from alerting import RECEIVERS
from connectors import SOURCES
from connectors.source import Source
from monitor.config.event_links import link_problems
from monitor.config.model import Config
from monitor.config.reading.cross_checks import cross_check
from monitor.config.reading.includes import ConfigFiles, FileBlocks
from monitor.config.reading.validation_messages import M, invalid_keys, validate
from rules.kinds import KINDS
from rules.model.constraint import Constraint
from rules.spec.settings_base import Family, KeyPath, Problem, S, nearest, undeclared, unknown
from rules.spec.source_schema import feed_path
from rules.wording.baselines import no_reference

# The kind of name that each key declares. If the key has a mistake, the names under it are lost, so
# references to unknown names of that kind are not reported.
_DECLARES = {"sources": "source", "receivers": "receiver", "switches": "switch"} | dict.fromkeys(
    ("fields", "truth", "truths", "counters", "gauges", "histograms"), "field"
)


def load(path: Path, *, secrets: bool) -> Config:
    """Read and check a file. Without `secrets`, a secret reference that cannot be filled stays as it is."""
    return Loader(path, secrets).config


class Loader:
    """Checks each block by itself, so that one mistake hides no other."""

    def __init__(
        self,
        path: Path,
        secrets: bool,
        instead: Mapping[str, FileBlocks | None] | None = None,
        without_rules: bool = False,
    ) -> None:
        """See `ConfigFiles` for `instead` and `without_rules`."""
        self.files = ConfigFiles(path, secrets, instead or {}, without_rules)
        blocks = self.files.data
        # Names whose own block is too broken to use. References to them are not reported as unknown.
        self._broken_names: set[str] = set()
        # For each block that failed validation, the keys of it that hold a mistake.
        self._invalid_keys: dict[KeyPath, set[str]] = {}
        no_sources = blocks.get("sources") == {}
        if not isinstance(blocks.get("sources"), dict):
            self._invalid_keys[()] = {"sources"}
        sources = self._parse_named(blocks, "sources", SOURCES)
        for name, source in sources.items():
            self._check_source(name, source)
        constraints = self._constraints(blocks, sources)
        self._parse_named(blocks, "receivers", RECEIVERS)
        if no_sources:
            self._report([Problem(("sources",), "declare at least one")])
        config = self._validated(Config, blocks, ())
        if config is None:  # Go on without the invalid keys, so that the cross checks still run.
            config, _ = validate(Config, {key: blocks[key] for key in blocks.keys() - self._invalid_keys[()]})
        if config is not None:
            config._path = path
            found = list(cross_check(config))
            if secrets:  # Commands that load without secrets can get a reference from `--reference`.
                found += missing_references(config)
            self._report_cross_checks((_renumbered(problem, list(constraints)) for problem in found), ())
        self.files.raise_errors()
        assert config is not None
        config._by_file = self.files.constraint_names()
        self.config = config

    def _report(self, problems: Iterable[Problem], inside: KeyPath = ()) -> None:
        for problem in problems:
            if not (problem.unknown_name and problem.unknown_name.name in self._broken_names):
                self.files.report(problem.under(*inside))

    def _validated(self, model: type[M], block: Any, keys: KeyPath) -> M | None:
        parsed, problems = validate(model, block)
        self._report(problems, keys)
        if problems:
            self._invalid_keys[keys] = invalid_keys(model, problems)
        return parsed

    def _report_cross_checks(self, problems: Iterable[Problem], keys: KeyPath, source: KeyPath = ()) -> None:
        """Report the problems that the checks across keys found in the block at `keys`.

        The block, and its `source`, were parsed without their invalid keys. A problem that may follow from
        that is left out, so that each mistake is reported once.
        """
        own_invalid = self._invalid_keys.get(keys, set())
        all_invalid = own_invalid.union(self._invalid_keys.get(source, ()), self._invalid_keys.get((), ()))
        incomplete = {_DECLARES[key] for key in all_invalid & _DECLARES.keys()}
        for problem in problems:
            name_was_dropped = problem.unknown_name and problem.unknown_name.what in incomplete
            key_was_dropped = own_invalid.intersection(problem.depends_on)
            block_is_partial = not problem.path and keys in self._invalid_keys
            if not (name_was_dropped or key_was_dropped or block_is_partial):
                self._report([problem], keys)

    def _parse_typed(self, family: Family[S], block: Any, keys: KeyPath) -> S | None:
        if not isinstance(block, dict) or block.get("type") is None:
            self._report([Problem(keys, f"`type` is required: one of {', '.join(family)}")])
            return None
        if str(block["type"]) not in family:
            self._report([Problem((*keys, "type"), unknown("type", str(block["type"]), family))])
            return None
        return self._validated(family[block["type"]], block, keys)

    def _parse_named(self, blocks: dict[str, Any], key: str, family: Family[S]) -> dict[str, S]:
        """Replace the blocks under a key by their models."""
        if not isinstance(blocks.get(key), dict):
            return {}
        members = {name: self._parse_typed(family, block, (key, name)) for name, block in blocks[key].items()}
        self._broken_names.update(name for name, member in members.items() if member is None)
        valid = blocks[key] = {name: member for name, member in members.items() if member is not None}
        return valid

    def _check_source(self, name: str, source: Source) -> None:
        self._report_cross_checks(chain(source.problems(), link_problems(source)), ("sources", name))
        for feed, truth in source.feeds.items():
            if truth.from_ is not None:
                keys = ("sources", name, *feed_path(feed), "from")
                try:
                    self._report(source.labels(feed).problems(), keys)
                except (ValidationError, KeyError):
                    self._parse_typed(SOURCES, truth.from_, keys)

    def _constraints(self, blocks: dict[str, Any], sources: dict[str, Source]) -> dict[int, Constraint]:
        """Replace the list's blocks by their models. Returns the valid ones, by their index in the file."""
        if not isinstance(blocks.get("constraints"), list):
            return {}
        parsed: dict[int, Constraint] = {}
        first: dict[str, int] = {}
        for index, block in enumerate(blocks["constraints"]):
            keys = ("constraints", index)
            if (constraint := self._constraint(block, keys, sources)) is not None:
                parsed[index] = constraint
            if isinstance(block, dict) and isinstance(name := block.get("name"), str):
                if first.setdefault(name, index) != index:
                    earlier = self.files.place(("constraints", first[name], "name"))
                    self._report([Problem(("name",), f"{name!r} is already the name at {earlier}")], keys)
                if constraint is None:
                    self._broken_names.add(name)
        blocks["constraints"] = list(parsed.values())
        return parsed

    def _constraint(self, block: Any, keys: KeyPath, sources: dict[str, Source]) -> Constraint | None:
        kinds = [key for key in block if key in KINDS] if isinstance(block, dict) else []
        if len(kinds) != 1:
            self._report(_kind_problems(block, kinds), keys)
            return None
        constraint = self._validated(KINDS[kinds[0]], block, keys)
        if constraint is None:
            return None
        if constraint.source not in sources:
            self._report_cross_checks([undeclared(("source",), "source", constraint.source, sources)], keys)
            # Go on with the source that was probably meant, to find the constraint's other mistakes.
            meant = nearest(constraint.source, sources)
            if not meant or constraint.source in self._broken_names:
                return None
            constraint = constraint.model_copy(update={"source": meant})
        found = constraint.problems(constraint.narrowed(sources[constraint.source]))
        self._report_cross_checks(found, keys, ("sources", constraint.source))
        return constraint


def _kind_problems(block: Any, kinds: list[str]) -> Iterator[Problem]:
    if kinds:
        yield Problem((kinds[1],), f"a constraint has one kind, and this has {' and '.join(kinds)}")
        return
    keys = block if isinstance(block, dict) else ()
    if typos := [key for key in keys if difflib.get_close_matches(key.lower(), list(KINDS), cutoff=0.7)]:
        yield Problem((typos[0],), unknown("kind", typos[0], KINDS))
    else:
        yield Problem((), f"a constraint needs a kind: one of the keys {', '.join(KINDS)}")


def missing_references(config: Config) -> Iterator[Problem]:
    for index, rule in enumerate(config.constraints):
        source = config.sources.get(rule.source)
        if rule.uses_reference and source and not source.reference:
            yield Problem(("constraints", index), no_reference(rule))


def _renumbered(problem: Problem, indexes: list[int]) -> Problem:
    """Map a constraint's index in the config to that in the file, which counts broken ones too."""
    match problem.path:
        case ("constraints", int(index), *rest):
            return problem._replace(path=("constraints", indexes[index], *rest))
    return problem
