"""Checks and fills in a source's `link`: the address of one event elsewhere, with placeholders."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from alerting.template import PLACEHOLDER
from rules.spec.settings_base import Problem, unknown, unresolved
from rules.spec.source_schema import Schema

# The scheme and the host must be written out, so that no event can choose where its link leads.
_ADDRESS = re.compile(r"https?://[^\s/?#{}\\]+([/?#]\S*)?")


def link_names(source: Schema) -> dict[str, str]:
    """Each name that a placeholder may have, with the key of an event's record that fills it."""
    ids = dict.fromkeys(["id", *source.id] if len(source.id) == 1 else ["id"], "id") if source.id else {}
    return ids | {"time": "time"} | {name: record_key(source, name) for name in source.event_fields}


def record_key(source: Schema, field: str) -> str:
    """A field's key in an event's record: its name, or `fields.NAME` if that name is reserved.

    The record reserves `time` and `link`, and also `id` if the source has ids.
    """
    return f"fields.{field}" if field in ("time", "link") or (field == "id" and source.id) else field


class EventLinks:
    def __init__(self, source: Schema) -> None:
        pieces, names = PLACEHOLDER.split(source.link or ""), link_names(source)
        self._texts, self._keys = pieces[::2], [names[name.strip()] for name in pieces[1::2]]

    def of(self, record: Mapping[str, object]) -> str | None:
        """The link for an event's record. None if the source has no `link`, or a value is missing or empty.

        The values `.` and `..` also give None. A browser treats them as relative path segments even when they
        are percent-encoded, so the link would lead to another page.
        """
        link = self._texts[0]
        for key, text in zip(self._keys, self._texts[1:], strict=True):
            if (value := record.get(key)) in (None, "", ".", ".."):
                return None
            link += quote(str(value).lower() if isinstance(value, bool) else str(value), safe="") + text
        return link or None


def link_problems(source: Schema) -> Iterator[Problem]:
    if source.link is None:
        return
    if not unresolved(source.link) and not _ADDRESS.fullmatch(PLACEHOLDER.sub("{}", source.link)):
        yield Problem(
            ("link",),
            'write a URL with placeholders only after its host, as in "https://example.com/{{ trace_id }}"',
        )
    for name in map(str.strip, PLACEHOLDER.findall(source.link)):
        if name not in (names := link_names(source)):
            yield Problem(("link",), unknown("field", name, names), depends_on=("fields",))
        elif name in source.event_fields and source.event_fields[name].keep is False:
            yield Problem(("link",), f"{name!r} has `keep: false`, so no link can be made from it")
