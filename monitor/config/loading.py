"""A file into a `Config`, or into every one of its mistakes at once."""

import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from alerting import RECEIVERS
from connectors import SOURCES
from connectors.source import Source
from monitor.config import acting, serving
from monitor.config.document import ConfigError, Document, Keys
from monitor.config.errors import M, spoilt_keys, validate
from monitor.config.model import Config
from monitor.config.secrets import Secrets
from rules.kinds import KINDS
from rules.model.constraint import Constraint
from rules.spec.settings import Family, Problem, S, nearest, unknown

# What is declared under a key, and so is unknown while that key holds a mistake.
_DECLARES = {"sources": "source", "receivers": "receiver", "switches": "switch"} | dict.fromkeys(
    ("fields", "truth", "counters", "gauges", "histograms"), "field"
)


def load(path: Path, *, secrets: bool) -> Config:
    """Read and check a file. Without `secrets`, a reference that cannot be filled stays as it is."""
    return Loader(path, secrets).config


class Loader:
    """Checks each block by itself, so that one mistake hides no other."""

    def __init__(self, path: Path, secrets: bool) -> None:
        self.secrets = Secrets(required=secrets)
        self.document = Document(path, self.secrets.fill)
        data = self.document.data
        if not isinstance(data, dict):
            raise ConfigError(f"{path}:1: the file must have the keys `sources` and `constraints`")
        # Names whose own block is too broken to use. That they are unknown is no second mistake.
        self._broken: set[str] = set()
        self._spoilt: dict[Keys, set[str]] = {}
        # Keys that start with `x-` are for anchors.
        blocks = {key: value for key, value in data.items() if not key.startswith("x-") and value is not None}
        if not isinstance(blocks.get("sources"), dict):
            self._spoilt[()] = {"sources"}
        sources = self._named(blocks, "sources", SOURCES)
        for name, source in sources.items():
            self._check_source(name, source)
        constraints = self._constraints(blocks, sources)
        self._named(blocks, "receivers", RECEIVERS)
        if data.get("sources") == {}:
            self._report([Problem(("sources",), "declare at least one")])
        config = self._validated(Config, blocks, ())
        if config is None:
            config, _ = validate(Config, {key: blocks[key] for key in blocks.keys() - self._spoilt[()]})
        if config is not None:
            config._path = path
            found = (*serving.problems(config), *acting.problems(config), *_links(config))
            self._report_further((_renumbered(problem, list(constraints)) for problem in found), ())
        self.document.raise_errors()
        assert config is not None
        self.config = config

    def _report(self, problems: Iterable[Problem], inside: Keys = ()) -> None:
        for path, message in problems:
            if not (message.startswith("unknown") and any(repr(name) in message for name in self._broken)):
                self.document.report(Problem(path, self.secrets.explain((*inside, *path), message)), inside)

    def _validated(self, model: type[M], block: Any, keys: Keys) -> M | None:
        made, problems = validate(model, block)
        self._report(problems, keys)
        if problems:
            self._spoilt[keys] = spoilt_keys(model, problems)
        return made

    def _report_further(self, problems: Iterable[Problem], keys: Keys, source: Keys = ()) -> None:
        """Report what is wrong with a block that was made without its bad keys, unless that is the cause."""
        own = self._spoilt.get(keys, set())
        lost = own.union(self._spoilt.get(source, ()), self._spoilt.get((), ()))
        undeclared = tuple(f"unknown {_DECLARES[key]} " for key in lost & _DECLARES.keys())
        for path, message in problems:
            echo = message.startswith(undeclared) or any(f"`{key}" in message for key in own)
            if not echo and (path or keys not in self._spoilt):
                self._report([Problem(path, message)], keys)

    def _typed(self, family: Family[S], block: Any, keys: Keys) -> S | None:
        if not isinstance(block, dict) or block.get("type") is None:
            self._report([Problem(keys, f"`type` is required: one of {', '.join(family)}")])
            return None
        if str(block["type"]) not in family:
            self._report([Problem((*keys, "type"), unknown("type", str(block["type"]), family))])
            return None
        return self._validated(family[block["type"]], block, keys)

    def _named(self, blocks: dict[str, Any], key: str, family: Family[S]) -> dict[str, S]:
        """Replace the blocks under a key by their models."""
        if not isinstance(blocks.get(key), dict):
            return {}
        members = {name: self._typed(family, block, (key, name)) for name, block in blocks[key].items()}
        self._broken.update(name for name, member in members.items() if member is None)
        sound = blocks[key] = {name: member for name, member in members.items() if member is not None}
        return sound

    def _check_source(self, name: str, source: Source) -> None:
        self._report_further(source.problems(), ("sources", name))
        if source.truth and source.truth.from_ is not None:
            keys = ("sources", name, "truth", "from")
            try:
                self._report(source.labels().problems(), keys)
            except (ValidationError, KeyError):
                self._typed(SOURCES, source.truth.from_, keys)

    def _constraints(self, blocks: dict[str, Any], sources: dict[str, Source]) -> dict[int, Constraint]:
        """Replace the list's blocks by their models. Returns those that could be made, by their index."""
        if not isinstance(blocks.get("constraints"), list):
            return {}
        made: dict[int, Constraint] = {}
        first: dict[str, int] = {}
        for index, block in enumerate(blocks["constraints"]):
            keys = ("constraints", index)
            if (constraint := self._constraint(block, keys, sources)) is not None:
                made[index] = constraint
            if isinstance(block, dict) and isinstance(name := block.get("name"), str):
                if first.setdefault(name, index) != index:
                    earlier = self.document.place(("constraints", first[name], "name"))
                    self._report([Problem(("name",), f"{name!r} is already the name at {earlier}")], keys)
                if constraint is None:
                    self._broken.add(name)
        blocks["constraints"] = list(made.values())
        return made

    def _constraint(self, block: Any, keys: Keys, sources: dict[str, Source]) -> Constraint | None:
        kinds = [key for key in block if key in KINDS] if isinstance(block, dict) else []
        if len(kinds) != 1:
            self._report(_kind_problems(block, kinds), keys)
            return None
        constraint = self._validated(KINDS[kinds[0]], block, keys)
        if constraint is None:
            return None
        if constraint.source not in sources:
            self._report_further([Problem(("source",), unknown("source", constraint.source, sources))], keys)
            meant = nearest(constraint.source, sources)
            if not meant or constraint.source in self._broken:
                return None
            constraint = constraint.model_copy(update={"source": meant})
        found = constraint.problems(sources[constraint.source])
        self._report_further(found, keys, ("sources", constraint.source))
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


def _links(config: Config) -> Iterator[Problem]:
    names = {constraint.name for constraint in config.constraints}
    for index, constraint in enumerate(config.constraints):
        if constraint.proxy == constraint.name:
            yield Problem(("constraints", index, "proxy"), "a constraint cannot be its own proxy")
        elif constraint.proxy and constraint.proxy not in names:
            yield Problem(("constraints", index, "proxy"), unknown("constraint", constraint.proxy, names))


def _renumbered(problem: Problem, indexes: list[int]) -> Problem:
    """A constraint's place in the config is not that in the file when an earlier one was broken."""
    match problem.path:
        case ("constraints", int(index), *rest):
            return Problem(("constraints", indexes[index], *rest), problem.message)
    return problem
