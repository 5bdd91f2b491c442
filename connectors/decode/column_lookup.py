"""Picks the columns that a source declares out of a table or a list of records, as `Raw` cells.

`pa.Table.from_pylist` cannot read the records: it takes the columns from the first one alone, refuses a
column of mixed types, and converts values that nobody declared.
"""

import difflib
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from connectors.decode.cell_conversion import as_text, shown
from rules.core.errors import InputError
from rules.core.frame import whole
from rules.spec.source_schema import Schema

_PLAIN = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
_NUMBERED = re.compile(r"(.+)#([1-9][0-9]{0,3})")


@dataclass(frozen=True)
class Raw:
    """Input that has been split into cells, but not yet typed."""

    columns: dict[str, pa.Array]
    """The cells of each column, under the name that the source uses. Columns the input lacks are omitted."""
    rows: Sequence[int]
    """Each row's number in the input, for messages."""
    broken: list[tuple[int, str]] = field(default_factory=list)
    """The number of each row that could not be parsed, and why."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    """The number of each row that is kept but may not be an event, and why."""
    commas: bool | None = False
    """Whether the input uses decimal commas, or None if that is unknown."""
    unit: str = "row"
    """The word that messages use for the numbers in `rows`: "row" or "line"."""
    names: Sequence[str] = ()
    """The keys that records have, to suggest one in place of a column that is never found."""


@dataclass(frozen=True)
class Broken:
    """A placeholder, in a list of records, for one that could not be parsed."""

    cause: str


def key_columns(source: Schema) -> list[str]:
    """The columns without which a row is rejected."""
    return [name for name in (*source.id, source.time, source.step) if name]


def field_columns(source: Schema) -> dict[str, str]:
    """The column that each field is read from."""
    return {name: declared.from_ or name for name, declared in source.all_fields.items()}


def wanted(source: Schema) -> list[str]:
    """Every column that the source reads."""
    columns = [*key_columns(source), *field_columns(source).values(), *source.label_times.values()]
    return list(dict.fromkeys(columns))


def top_level_keys(source: Schema) -> set[str]:
    """The `folded` names of the columns under which the wanted ones may be found."""
    return {folded(key) for path in wanted(source) for key in (*roots(path), path.partition("#")[0])}


def number_columns(source: Schema) -> set[str]:
    """The columns that may hold numbers, and whose exact text is not needed."""
    fields = [(field.from_ or name, field.type) for name, field in source.all_fields.items()]
    numeric = {*key_columns(source), *(column for column, kind in fields if kind == "number")}
    textual = {*source.id, *(column for column, kind in fields if kind == "text")}
    return numeric - textual - ({source.time} if "%" in (source.time_format or "") else set())


def absent_columns(found: Container[str], source: Schema) -> list[str]:
    """The event columns that the input lacks. Truth is left out, since it often has its own feed."""
    columns = field_columns(source)
    return [columns[name] for name in source.event_fields if columns[name] not in found]


def require_columns(
    found: Container[str], names: Iterable[str], source: Schema, guessed: bool = False
) -> None:
    """Refuse input of which no row could be used.

    `guessed` says that the header was guessed. Its `names` may then be private data, and are not listed.
    """
    fields = list(field_columns(source).values())
    missing = [name for name in key_columns(source) if name not in found]
    if missing or (fields and not any(name in found for name in fields)):
        name, columns = (missing or fields)[0], {folded(name): name for name in islice(names, 1000)}
        near = difflib.get_close_matches(folded(name), columns, n=1)
        if near:
            hint = f"did you mean {shown(columns[near[0]])}?"
        elif not guessed or any(name in found for name in wanted(source)):
            hint = f"its columns are {', '.join(map(shown, islice(columns.values(), 20)))}"
        else:
            hint = "no line names a declared column, so is the header missing?"
        lacks = "no column" if missing else "none of the declared fields, such as"
        raise InputError(f"the input has {lacks} {name!r}; {hint}")


def folded(name: Any) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    letters = unicodedata.normalize("NFC", str(name)).casefold()
    return "".join(letters.replace("_", "").replace("-", "").split())


def places(name: str, header: Sequence[str]) -> list[int]:
    """The indexes of a name in a header: exact matches, or else `folded` ones. `score#2` is the second."""
    loose = folded(name)
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if folded(cell) == loose]
    if not found and (numbered := _NUMBERED.fullmatch(name)):
        return places(numbered[1], header)[int(numbered[2]) - 1 :][:1]
    return found


def only_one(name: str, copies: list[pa.Array]) -> pa.Array:
    """The column of this name. It may be repeated, as long as its copies agree."""
    if not all(copy.equals(copies[0]) for copy in copies[1:]):
        raise InputError(
            f"{len(copies)} columns are named {shown(name)}, and they differ; choose one by its place, "
            f'as in `from: "{name}#1"`'
        )
    return copies[0]


def from_table(table: pa.Table, source: Schema, first_row: int = 1) -> Raw:
    header, columns = table.column_names, table.columns
    found = {name: _in_table(name, header, columns) for name in wanted(source)}
    return Raw(
        {name: cells for name, cells in found.items() if cells is not None},
        range(first_row, first_row + len(table)),
    )


def roots(path: str) -> list[str]:
    """The top-level keys under which a dotted path may be found."""
    return [path, *dict(_splits(path))]


def _splits(path: str) -> Iterable[tuple[str, str]]:
    """Each way to read a dotted path as a key and the rest, since keys may hold dots too."""
    return ((path[:at], path[at + 1 :]) for at, letter in enumerate(path) if letter == ".")


def _in_table(path: str, header: list[str], columns: list[Any]) -> pa.Array | None:
    if found := places(path, header):
        return only_one(path, [whole(columns[at]) for at in found])
    for key, rest in _splits(path):
        for at in places(key, header):
            outer, inner = whole(columns[at]), None
            if pa.types.is_struct(outer.type):
                inner = _in_table(rest, [child.name for child in outer.type], outer.flatten())
            elif pa.types.is_nested(outer.type):
                values = _in_records(rest, _as_records(outer.to_pylist(maps_as_pydicts="lossy"), rest))
                inner = None if values is None else _array(values)
            if inner is not None:
                return inner
    return None


def from_records(records: list[Any], source: Schema, first_row: int) -> Raw:
    return from_record_lists([(records, range(first_row, first_row + len(records)))], source)


def from_record_lists(
    lists: Iterable[tuple[list[Any], Sequence[int]]],
    source: Schema,
    check_cells: Callable[[int], None] = lambda cells: None,
) -> Raw:
    """Extract the wanted columns from lists of records, each paired with its row numbers.

    Only the wanted values of a list are kept while the next list is parsed. `check_cells` is called with the
    number of cells so far, before they are allocated, and may raise to refuse the input.
    """
    found: dict[str, list[Any]] = {}
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    kept: list[Sequence[int]] = []
    broken: list[tuple[int, str]] = []
    names: dict[str, str] = {}
    paths, numeric, count = wanted(source), number_columns(source), 0
    for records, rows in lists:
        if set(map(type, records)) - {dict}:
            numbered = list(zip(rows, records, strict=True))
            broken += [
                (row, record.cause if isinstance(record, Broken) else "it is not a JSON object")
                for row, record in numbered
                if not isinstance(record, dict)
            ]
            rows = [row for row, record in numbered if isinstance(record, dict)]
            records = [record for record in records if isinstance(record, dict)]
        keys = _keys(records)
        names |= {name: str(spellings[0]) for name, spellings in keys.items()}
        kept.append(rows)
        earlier, count = count, count + len(records)
        for name in paths:
            if (values := _in_records(name, records, keys)) is not None:
                kinds[name] |= set(map(type, values))
                if kinds[name] & {dict, list}:  # Neither is a cell, and what they hold may take much memory.
                    values = [() if isinstance(value, dict | list) else value for value in values]
                column = found.setdefault(name, [])
                check_cells(count * len(found))
                _padded(column, earlier).extend(values)
        check_cells(count * len(found))
        del records
    columns = {
        name: _array(_padded(found.pop(name), count), name in numeric, kinds[name])
        for name in paths
        if name in found
    }
    return Raw(columns, kept[0] if len(kept) == 1 else [*chain(*kept)], broken, names=[*names.values()])


def declared_values(record: dict[Any, Any], source: Schema) -> dict[str, Any]:
    """Return a flat copy of the record with only the columns that the source reads."""
    return {path: values[0] for path in wanted(source) if (values := _in_records(path, [record]))}


def _padded(values: list[Any], length: int) -> list[Any]:
    values += repeat(None, length - len(values))
    return values


def _keys(records: list[dict[Any, Any]]) -> dict[str, list[Any]]:
    """Every key of any record, by its folded name."""
    keys: dict[str, list[Any]] = {}
    for key in set().union(*records):
        keys.setdefault(folded(key), []).append(key)
    return keys


def _as_records(values: list[Any], path: str) -> list[dict[Any, Any]]:
    """Convert nested values to dicts. Of a list, only the item at the path's leading index is kept."""
    key = path.partition(".")[0]
    at = int(key) if key.isdecimal() else sys.maxsize
    return [
        v if isinstance(v, dict) else {key: v[at]} if isinstance(v, list) and at < len(v) else {}
        for v in values
    ]


def _in_records(
    path: str, records: list[dict[Any, Any]], keys: dict[str, list[Any]] | None = None
) -> list[Any] | None:
    """Each record's value at this path, or None if no record has it."""
    keys = _keys(records) if keys is None else keys
    spellings = sorted(keys.get(folded(path), ()), key=lambda key: (key != path, str(key)))
    if len(spellings) > 1:  # Each record gives the best spelling that it has.
        rank = {key: at for at, key in enumerate(spellings)}
        found = [[r.get(min(rank.keys() & r, key=rank.__getitem__, default=path)) for r in records]]
    else:
        found = [list(map(dict.get, records, repeat(key))) for key in spellings]
    for key, rest in _splits(path):
        outer = _in_records(key, records, keys) if folded(key) in keys else None
        if outer and (inner := _in_records(rest, _as_records(outer, rest))):
            found.append(inner)
    if len(found) > 1:
        return [next((v for v in values if v is not None), None) for values in zip(*found, strict=True)]
    return found[0] if found else None


def _array(values: list[Any], numeric: bool = False, types: set[type] | None = None) -> pa.Array:
    """Values of one plain type as they are, and any others as the text that a CSV file would hold."""
    kinds = (types or set(map(type, values))) - {type(None)}
    if numeric and kinds <= {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, pa.float64())
    if numeric and float in kinds:  # Write floats in a form that no `decimal` setting can misread.
        values = [f"{v:.17e}" if isinstance(v, float) else v for v in values]
    with suppress(OverflowError, UnicodeError):
        if len(kinds) == 1 and (plain := _PLAIN.get(kinds.pop())):
            return pa.array(values, plain)
    return pa.array(
        [None if v is None else as_text(v).encode(errors="surrogatepass") for v in values], pa.binary()
    )
