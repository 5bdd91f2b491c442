"""Parses YAML into plain values, and remembers the line of each key.

PyYAML's own constructor lets the last of two equal keys win, reads `no` as false and `1:30` as 90, and
expands aliases without limit. So values are built from its parser's events, and a scalar is a number only if
nothing of its spelling is lost. The models convert the rest, knowing what they need.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from rules.core.errors import InputError
from rules.spec.settings_base import KeyPath, Problem

MAX_BYTES = 4 << 20
MAX_DEPTH = 40
MAX_VALUES = 500_000  # after aliases are expanded
MAX_MISTAKES = 200
_CHARACTERS_PER_VALUE = 16  # A long text counts as many values, so that aliases cannot multiply it.

_WORDS: dict[str, Any] = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_LEADING_WORD = re.compile(r"[A-Za-z_-]{1,30}(?=[:=\s])")
# If a secret's key lacks its space or comma, the secret ends up in another value, which a message may quote.
_STRAY_SECRET = re.compile(r"(?i)((?:key|token|tokens|secret|password|url|authorization)[:=])[^\s'][^']*")
_HINT = (
    "Indent with spaces, a block's keys all alike, and quote a whole value that has any of : { } [ ] , # "
    "or starts with > ! % * @ or a quote"
)


class ConfigError(InputError):
    """Every mistake in a file, one on each line of the message."""

    def __init__(
        self, message: str, by_file: Mapping[str, str] | None = None, read: Iterable[str] = ()
    ) -> None:
        """`by_file` maps each file's name to its part of the message. `read` lists the included files."""
        super().__init__(message)
        self.by_file, self.read = dict(by_file or {}), tuple(read)


class Document:
    """A parsed file, and the mistakes found in it so far."""

    def __init__(
        self,
        path: Path,
        fill: Callable[["Document", KeyPath, str], str] | None = None,
        given: Any = None,
        folder: Path | None = None,
    ) -> None:
        """`fill` may rewrite each text value. With `given` data, the file is not read."""
        self.path, self._fill = path, fill
        self.folder = folder or path.parent
        """The folder from which relative paths in the document are resolved."""
        self._lines: dict[KeyPath, int] = {}
        self._errors: set[tuple[int, str]] = set()
        # For each anchor: its value, how many values that holds, and how deep they nest.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._deepest = 0
        self.data = self._read() if given is None else given

    def place(self, keys: KeyPath) -> str:
        """The `FILE:LINE` of these keys."""
        return f"{self.path}:{self._line(keys)}"

    def report(self, problem: Problem) -> None:
        keys = problem.path
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        self._add(self._line(keys), f"{where}: {problem.message}" if where else problem.message)

    @property
    def errors(self) -> str:
        return "\n".join(f"{self.path}:{line}: {text}" for line, text in sorted(self._errors))

    def raise_errors(self) -> None:
        if self._errors:
            raise ConfigError(self.errors)

    def _add(self, line: int, message: str) -> None:
        self._errors.add((line, _STRAY_SECRET.sub(r"\1...", message).replace("\n", " ")))
        if len(self._errors) >= MAX_MISTAKES:
            self._errors.add((max(self._errors)[0] + 1, f"stopped looking after {MAX_MISTAKES} mistakes"))
            self.raise_errors()

    def _line(self, keys: KeyPath) -> int:
        """The line of these keys, or else of the nearest block that contains them."""
        return next((self._lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self._lines), 1)

    def _fatal(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self.path}:{line}: {message}")

    def _read(self) -> Any:
        try:
            with self.path.open("rb") as file:
                raw = file.read(MAX_BYTES + 1)
            if len(raw) > MAX_BYTES:
                raise ConfigError(f"{self.path}: the file may be at most {MAX_BYTES >> 20} MiB")
            return self._only_document(yaml.parse(raw, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            raise self._fatal(*_syntax_error(error, raw)) from None
        except yaml.reader.ReaderError as error:
            message = f"not readable as text ({error.reason}); save the file as UTF-8"
            raise self._fatal(_line_at(raw, error.position), message) from None

    def _only_document(self, events: Iterator[Any]) -> Any:
        """The value of the file's one YAML document. Empty ones, as after a last `---`, do not count."""
        data = None
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                root = next(events)
                value = self._build(root, events, ())
                if data is None:
                    data = value
                elif value is not None:
                    raise self._fatal(_line_of(root), "the file holds a second YAML document")
        return data

    def _build(self, event: Any, events: Iterator[Any], keys: KeyPath) -> Any:
        """Build the value that starts with `event`, within the limits on size and depth."""
        self._lines.setdefault(keys, _line_of(event))
        before, deepest, self._deepest = self._values, self._deepest, len(keys)
        self._values += 1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fatal(
                    _line_of(event),
                    f"*{event.anchor} must refer to an anchor that is fully defined before it",
                )
            value, size, height = self._anchors[event.anchor]
            self._values, self._deepest = before + size, len(keys) + height
        if self._deepest > MAX_DEPTH:
            raise self._fatal(_line_of(event), f"values may nest at most {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            raise self._fatal(_line_of(event), f"more than {MAX_VALUES:,} values, with aliases expanded")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, keys)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                value.append(self._build(item, events, (*keys, len(value))))
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(events, keys, bool(event.flow_style))
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before, self._deepest - len(keys)
        self._deepest = max(self._deepest, deepest)
        return value

    def _mapping(self, events: Iterator[Any], keys: KeyPath, in_braces: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(key := next(events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._fatal(_line_of(key), "a key must be plain text; quote a value that holds { or }")
            value = next(events)
            if in_braces and _lacks_colon(key, value):
                raise self._fatal(_line_of(key), _no_colon(key))
            inner = (*keys, key.value)
            self._values += len(key.value) // _CHARACTERS_PER_VALUE
            if key.value in own:
                line = _line_of(key)
                self._add(line, f"`{key.value}` is given twice, on lines {self._lines[inner]} and {line}")
            self._lines[inner] = _line_of(key)
            own[key.value] = self._build(value, events, inner)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._fatal(self._line((*keys, "<<")), "`<<` merges mappings only")
            own = other | own
        return own

    def _scalar(self, event: Any, keys: KeyPath) -> Any:
        text: str = event.value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._fatal(_line_of(event), "YAML reads a value that starts with ! as a tag; quote it")
        if not event.style and not event.tag:
            if text.lower() in _WORDS:
                return _WORDS[text.lower()]
            if found := _NUMBER.fullmatch(text):
                number = float(text) if found[1] else int(text)
                if str(number) == text:
                    return number
        return self._fill(self, keys, text) if self._fill else text


def _syntax_error(error: yaml.MarkedYAMLError, raw: bytes) -> tuple[int, str]:
    """The line and the message. Avoid `str(error)`: it quotes the line, which may hold a secret."""
    if error.context_mark and error.problem == "could not find expected ':'":
        return error.context_mark.line + 1, "not valid YAML: write `key: value`, with a space after the colon"
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    begun = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    hint = _HINT
    if (hidden := raw.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        hint = f"Line {_line_at(raw, hidden)} has a no-break space, which YAML takes for a letter. {hint}"
    return line, f"not valid YAML: {error.problem}{begun}. {hint}"


def _lacks_colon(key: Any, value: Any) -> bool:
    """Whether this is an entry such as `{a:b}`, which YAML reads as the key `a:b` with no value."""
    empty = isinstance(value, yaml.ScalarEvent) and not value.value and not value.style
    return empty and (
        value.start_mark.index - key.end_mark.index < 2 or bool(re.search(r"[:=\s]", key.value))
    )


def _no_colon(key: Any) -> str:
    """The message for such an entry. It quotes only the first word, since the rest may be a secret."""
    word = _LEADING_WORD.match(key.value)
    which = f"that starts with `{word[0]}`" if word else f"at column {key.start_mark.column + 1}"
    return f"the entry {which} has no value; write `key: value`, with a space after the colon"


def _line_at(raw: bytes, position: int) -> int:
    return raw.count(b"\n", 0, position) + 1


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1
