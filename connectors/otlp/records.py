"""Which of a request's records are a source's events."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from connectors.decode.cells import as_text
from connectors.decode.columns import Broken, field_columns, folded, roots, wanted
from connectors.decode.typed_frames import typed_records
from connectors.ignored_records import Ignored, shortlist
from connectors.otlp.calls import RESPONSE_ID, ResponseIds, digest
from connectors.otlp.settings import EVALUATION, Otlp
from connectors.source import Batch
from rules.spec.spelling import spell

_SCORES = {
    "value": "gen_ai.evaluation.score.value",
    "label": "gen_ai.evaluation.score.label",
    "error": "error.type",
}
_USAGE = {
    "gen_ai.usage.input_tokens": "gen_ai.usage.prompt_tokens",
    "gen_ai.usage.output_tokens": "gen_ai.usage.completion_tokens",
}
"""Each with the name that older instrumentation gives it."""
_OF_SPANS = {"name", "duration_ms", "failed"}
_GENERAL = {*_OF_SPANS, "error.type", "server.address", "server.port"}
"""Columns that the spans of HTTP requests and database queries have too."""
_GENAI = "gen_ai."
_IN_DETAILS = (_GENAI, "openai.", "error.", "server.")
"""The prefixes of the attributes that instrumentation gives to both a call's span and its details log."""
_DERIVED = {*_OF_SPANS, "time", "span", "trace_id", "call"}
_MODEL_NAMES = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_INFERENCE = (None, "chat", "text_completion", "generate_content")
"""The values of `gen_ai.operation.name` in a call that generates an answer."""
_NOT_OF_CALLS = ("gen_ai.tool.", "gen_ai.agent.", "gen_ai.embeddings.", "gen_ai.data_source.")
_CHILD = b""
_AMBIGUOUS = Broken(f"several calls have its `{RESPONSE_ID}`; send it with the span context of its call")


class Record(NamedTuple):
    kind: Literal["span", "log", "details", "evaluation"]
    """`details` is a log that tells of the same call as a span, under the same id."""
    own: dict[str, Any]
    """Its attributes, and the columns that guardband derives, such as `duration_ms`."""
    resource: dict[str, Any]
    parent: str | None = None


Claim = Callable[[dict[bytes, bytes]], set[bytes]]
"""Gives each mark to the owner beside it, unless it has one, and says which belong to another."""


def events(
    records: list[Record],
    source: Otlp,
    now: float,
    claim: Claim,
    responses: ResponseIds | None = None,
    labels: bool = False,
) -> Batch:
    """An evaluation is an event if the source reads its name; a span or log, if it holds a declared field.

    `responses` is for a source that joins by response id, and `labels` says that this is its label feed.
    """
    reads = _Reads(source)
    taken, unmatched = list[Record](), list[Record]()
    for record in records:
        if reads.looks_at(record) and _chosen(record, source):
            (taken if reads.matches(record) else unmatched).append(record)
    repeats = _repeats([record for record in taken if record.kind == "span"], source, claim)
    # Copies, since `call` differs from source to source.
    kept = [
        (record, dict(record.own))
        for record in taken
        if record.kind != "span" or record.own["span"] not in repeats
    ]
    if responses:
        calls = () if labels else ("span", "details")
        responses.name_calls([own for record, own in kept if record.kind in calls])
        responses.find_calls([own for record, own in kept if record.kind not in (*calls, "log")])
    rows = [
        _AMBIGUOUS if responses and own.get(RESPONSE_ID) and not own["call"] else reads.row(record, own)
        for record, own in kept
    ]
    return replace(typed_records(rows, source, now=now), ignored=reads.ignored(unmatched))


class _Reads:
    """What a source reads from records."""

    def __init__(self, source: Otlp) -> None:
        columns = field_columns(source)
        self._columns = {column for name, column in columns.items() if name in source.fields}
        self._declared = {root for column in self._columns for root in roots(column)}
        self._identity = {*source.id, source.time, columns.get(source.version or "")}
        self._loose = {folded(key) for column in wanted(source) for key in roots(column)}
        self._resources: dict[int, dict[str, Any]] = {}
        of_calls = {column for column in self._columns if column.startswith(_GENAI)}
        self._counts_calls = bool(of_calls) and {*source.id} <= {"call", "span", RESPONSE_ID}
        self._distinctive = self._declared - _GENERAL if self._counts_calls else self._declared
        self._beyond_calls = self._declared - of_calls - _GENERAL
        self._custom = [
            roots(column)
            for column in (*self._columns, *source.skip)
            if not column.startswith((*_IN_DETAILS, EVALUATION))
        ]
        evaluations = {column for column in self._columns if column.startswith(EVALUATION)}
        self._reads_evaluations, self._reads_others = bool(evaluations), bool(self._columns - evaluations)
        self._expects_calls = any(
            column.startswith((_GENAI, "llm.")) and not column.startswith(_NOT_OF_CALLS)
            for column in self._columns
        )

    def looks_at(self, record: Record) -> bool:
        """Spans are not meant for a feed of evaluations, nor the reverse, so neither counts as ignored."""
        return self._reads_evaluations if record.kind == "evaluation" else self._reads_others

    def ignored(self, records: list[Record]) -> Ignored:
        calls = [record for record in records if _is_answered_call(record)] if self._expects_calls else []
        names = set[str]()
        for record in calls or records:
            names.update(_scores(record.own) if record.kind == "evaluation" else record.own)
        return Ignored(len(records), len(calls), shortlist(names - _DERIVED))

    def matches(self, record: Record) -> bool:
        own = record.own
        if record.kind == "evaluation":
            return not self._columns.isdisjoint(_scores(own))
        if record.kind == "details" and self._needs_span(record):
            return False
        if record.kind == "log" and str(own.get("event")).startswith(_GENAI):
            # A message or an exception of a call repeats some of the call's attributes, and is no call.
            return not self._beyond_calls.isdisjoint(own)
        return not self._distinctive.isdisjoint(own) or (
            not self._declared.isdisjoint(own) and _is_genai(own)
        )

    def _needs_span(self, details: Record) -> bool:
        """Whether the span may hold more. The log comes first, so the span would be dropped as its repeat."""
        return bool(details.own["span"]) and not all(
            any(key in details.own or key in details.resource for key in keys) for keys in self._custom
        )

    def row(self, record: Record, own: dict[str, Any]) -> dict[str, Any]:
        if record.kind == "evaluation":
            # Its other attributes describe the judge, and must not replace those of the call.
            return _scores(own) | {key: own.get(key) for key in self._identity if key}
        if (shared := self._resources.get(id(record.resource))) is None:
            shared = {key: value for key, value in record.resource.items() if folded(key) in self._loose}
            self._resources[id(record.resource)] = shared
        return shared | own


def _is_answered_call(record: Record) -> bool:
    """A call that failed has no tokens or response, so it may rightly lack every declared field."""
    own = record.own
    return (
        record.kind == "span"
        and any(name in own for name in _MODEL_NAMES)
        and own.get("gen_ai.operation.name") in _INFERENCE
        and not (own["failed"] or "error.type" in own)
    )


def _is_genai(own: dict[str, Any]) -> bool:
    return any(key.startswith(_GENAI) for key in own)


def _scores(own: dict[str, Any]) -> dict[str, Any]:
    name = own.get("gen_ai.evaluation.name")
    return {f"{EVALUATION}{name}.{part}": own.get(key) for part, key in _SCORES.items()}


def _repeats(spans: list[Record], source: Otlp, claim: Claim) -> set[str]:
    """The spans that tell of a call that another one counts for.

    Those are a parent and its child with the same tokens or the same response id. They may come in separate
    requests, in either order, so whichever comes first claims the parent's mark.
    """
    marked, above = {}, {}
    for span in spans:
        usage = [str(span.own.get(key, span.own.get(older, ""))) for key, older in _USAGE.items()]
        for signature in (any(usage) and usage, span.own.get(RESPONSE_ID)):
            if signature and span.own["span"]:
                marked[mark := digest(span.own["span"], signature)] = span.own
                if span.parent:
                    above[mark] = digest(span.parent, signature)
    wrappers = marked.keys() & above.values()
    columns = source.id or ["span"]
    owners = {span.own["span"]: digest(*map(span.own.get, columns)) for span in spans}
    ids = {mark: owners[own["span"]] for mark, own in marked.items() if mark not in wrappers}
    below = dict[bytes, bytes]()  # for each ancestor's mark, the first of the innermost spans under it
    for inner in ids:
        mark = inner
        while mark in above and (mark := above[mark]) not in below:
            below[mark] = inner
    lost = claim(ids | dict.fromkeys(below, _CHILD))
    repeats = wrappers | (lost & ids.keys())
    # A parent that came first stands for one child only. One with the same id is merged or dropped by that.
    late = {mark: below[mark] for mark in lost & below.keys()}
    places = {mark + b"+": inner for mark, inner in late.items()}
    lost = claim({mark: ids[inner] for mark, inner in late.items()} | places)
    repeats |= {inner for mark, inner in late.items() if mark in lost and mark + b"+" not in lost}
    return {marked[mark]["span"] for mark in repeats}


def _chosen(record: Record, source: Otlp) -> bool:
    def has(key: str, values: tuple[str, ...]) -> bool | None:
        value = record.own.get(key, record.resource.get(key))
        return None if value is None else spell(as_text(value), "text") in values

    lacking = record.kind == "evaluation"  # it has few of its call's attributes, and is not dropped for that
    return not any(has(*rule) for rule in source.skip.items()) and all(
        lacking if (found := has(*rule)) is None else found for rule in source.only.items()
    )
