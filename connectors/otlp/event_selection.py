"""Picks a source's events out of the records of an OTLP request, and types them."""

from dataclasses import replace
from typing import Any

from connectors.decode.cell_conversion import as_text
from connectors.decode.column_lookup import Broken, declared_values, field_columns, folded, roots, wanted
from connectors.decode.typed_frames import typed_records
from connectors.ignored_records import Ignored, shortlist
from connectors.otlp.flat_record import RESPONSE_ID, Record, names_a_model
from connectors.otlp.model_call_ids import ResponseIds
from connectors.otlp.openinference import SPAN_KIND, completed
from connectors.otlp.parent_attributes import ParentSpans
from connectors.otlp.settings import EVALUATION, PARENT, Otlp
from connectors.otlp.span_deduplication import NestedSpans
from connectors.otlp.span_memory_interface import Marks, Revise
from connectors.source import Batch
from rules.spec.canonical_values import spell

_SCORES = {
    "value": "gen_ai.evaluation.score.value",
    "label": "gen_ai.evaluation.score.label",
    "error": "error.type",
}
_SPAN_COLUMNS = {"name", "duration_ms", "failed"}
_GENERAL = {*_SPAN_COLUMNS, "error.type", "server.address", "server.port"}
"""Columns that the spans of HTTP requests and database queries have too."""
_GENAI = "gen_ai."
_DETAILS_PREFIXES = (_GENAI, "openai.", "error.", "server.")
"""The prefixes of the attributes that instrumentation gives to both a call's span and its details log."""
_DERIVED = {*_SPAN_COLUMNS, "time", "span", "trace_id", "call"}
_INFERENCE = (None, "chat", "text_completion", "generate_content")
"""The values of `gen_ai.operation.name` in a call that generates an answer."""
_NON_CALL_PREFIXES = ("gen_ai.tool.", "gen_ai.agent.", "gen_ai.embeddings.", "gen_ai.data_source.")
_AMBIGUOUS = Broken(f"several calls have its `{RESPONSE_ID}`; send it with the span context of its call")


def events(
    records: list[Record],
    source: Otlp,
    now: float,
    revise: Revise,
    responses: ResponseIds | None = None,
    labels: bool = False,
    parents: Marks | None = None,
) -> Batch:
    """Select the source's events from the records of one request, and return them as a typed batch.

    An evaluation is selected if the source reads an evaluation of that name. A span or a log is selected if
    it holds a declared field.

    `revise` updates the stored spans of each trace, so that a call with several spans counts once.
    `responses` is given for a source that joins by response id, and `labels` says that the records are for
    its label feed. `parents` is given for a source that reads `parent.` columns. Its "marks" are stored keys
    whose values describe the spans of earlier requests.
    """
    record_filter = _RecordFilter(source)
    taken, unmatched = list[Record](), list[Record]()
    if source.convention == "openinference":
        records = completed(records, [*wanted(source), *source.only, *source.skip], responses is not None)
    request = records  # A span that is filtered out may still be the parent of one that is not.
    if source.only or source.skip:
        records = [record for record in records if _passes_only_and_skip(record, source)]
    for record in records:
        if record.kind in record_filter.relevant_kinds:
            (taken if record_filter.matches(record) else unmatched).append(record)
    if "span" in record_filter.relevant_kinds:
        taken = NestedSpans(source, taken, record_filter.declared).once_each(request, revise)
    if responses:
        # Copies, since `call` differs from source to source.
        taken = [Record(kind, dict(columns), resource, parent) for kind, columns, resource, parent in taken]
        calls = () if labels else ("span", "details")
        responses.name_calls([record.columns for record in taken if record.kind in calls])
        responses.find_calls([record.columns for record in taken if record.kind not in (*calls, "log")])
    rows = [
        _AMBIGUOUS
        if responses and record.columns.get(RESPONSE_ID) and not record.columns["call"]
        else record_filter.row(record)
        for record in taken
    ]
    if parents and source.parent_columns:
        ancestors = ParentSpans(request, source.parent_columns, parents)
        values, late_parts = ancestors.join(taken, [*source.id, *filter(None, [source.time])])
        rows = [
            given | row if isinstance(row, dict) else row for given, row in zip(values, rows, strict=True)
        ]
        rows += late_parts
    return replace(typed_records(rows, source, now=now), ignored=record_filter.ignored(unmatched))


class _RecordFilter:
    """Decides which records a source takes, and turns them into rows."""

    def __init__(self, source: Otlp) -> None:
        self._source, columns = source, field_columns(source)
        self._columns = {column for name, column in columns.items() if name in source.fields}
        self._declared = {root for column in self._columns for root in roots(column)}
        inherited = {column.removeprefix(PARENT) for column in source.parent_columns}
        self._of_parents = inherited - _DERIVED - _GENERAL
        self._only_llm_spans = source.convention == "openinference" and SPAN_KIND not in source.only
        self._identity = {*source.id, source.time, columns.get(source.version or "")}
        self._folded_keys = {folded(key) for column in wanted(source) for key in roots(column)}
        self._resources: dict[int, dict[str, Any]] = {}
        genai_columns = {column for column in self._columns if column.startswith(_GENAI)}
        # If the events are model calls, a generic column such as `duration_ms` is not enough to select a
        # span, since HTTP and database spans have it too.
        counts_calls = bool(genai_columns) and {*source.id} <= {"call", "span", RESPONSE_ID}
        self._distinctive = self._declared - _GENERAL if counts_calls else self._declared
        self._non_call_keys = self._declared - genai_columns - _GENERAL
        self._span_only_paths = [
            roots(column)
            for column in (*self._columns, *source.skip)
            if not column.startswith((*_DETAILS_PREFIXES, EVALUATION))
        ]
        evaluations = {column for column in self._columns if column.startswith(EVALUATION)}
        self.relevant_kinds = {"span", "log", "details"} if self._columns - evaluations else set()
        """The kinds of record that this feed reads. Other kinds are skipped without counting as ignored."""
        if evaluations:
            self.relevant_kinds.add("evaluation")
        self._expects_calls = any(
            column.startswith((_GENAI, "llm.")) and not column.startswith(_NON_CALL_PREFIXES)
            for column in self._columns
        )

    def ignored(self, records: list[Record]) -> Ignored:
        """Summarize the records that did not match, so that users can correct their field declarations."""
        calls = [record for record in records if _is_answered_call(record)] if self._expects_calls else []
        if self._of_parents:  # A span that supplies a `parent.` column does not count as ignored.
            records = [
                record
                for record in records
                if self._of_parents.isdisjoint(record.columns) or (calls and _is_answered_call(record))
            ]
        names = set[str]()
        for record in calls or records:
            names.update(_scores(record.columns) if record.kind == "evaluation" else record.columns)
        return Ignored(len(records), len(calls), shortlist(names - _DERIVED))

    def matches(self, record: Record) -> bool:
        """Whether the record holds a field that the source declares."""
        kind, columns = record.kind, record.columns
        if kind == "evaluation":
            return not self._columns.isdisjoint(_scores(columns))
        if kind == "span" and self._only_llm_spans and columns.get(SPAN_KIND) != "LLM":
            return False
        if kind == "span" and self._of_parents and self._is_only_a_parent(columns):
            return False
        if kind == "details" and self._needs_span(record):
            return False
        if kind == "log" and str(columns.get("event")).startswith(_GENAI):
            # A message or an exception repeats some of its call's attributes, but is not itself a call.
            return not self._non_call_keys.isdisjoint(columns)
        return not self._distinctive.isdisjoint(columns) or (
            not self._declared.isdisjoint(columns) and _is_genai(columns)
        )

    def _is_only_a_parent(self, columns: dict[str, Any]) -> bool:
        """Whether the span only supplies `parent.` columns, and is not an event itself.

        Such a span names no model, and has no declared column other than generic ones such as `name`.
        """
        return (
            not self._of_parents.isdisjoint(columns)
            and (self._declared - _GENERAL).isdisjoint(columns)
            and not names_a_model(columns)
        )

    def _needs_span(self, details: Record) -> bool:
        """Whether the call's span may hold declared fields that its details log lacks.

        If so, the log is skipped. It arrives first with the same id, so the more complete span would
        otherwise be dropped as a duplicate.
        """
        return bool(details.columns["span"]) and not all(
            any(key in details.columns or key in details.resource for key in keys)
            for keys in self._span_only_paths
        )

    def row(self, record: Record) -> dict[str, Any]:
        columns = record.columns
        if record.kind == "evaluation":
            # Its other attributes describe the judge, and must not replace those of the call.
            return _scores(columns) | {key: columns.get(key) for key in self._identity if key}
        if (shared := self._resources.get(id(record.resource))) is None:
            shared = {
                key: value for key, value in record.resource.items() if folded(key) in self._folded_keys
            }
            self._resources[id(record.resource)] = shared
        return shared | columns if shared else columns

    def declared(self, span: Record) -> dict[str, Any]:
        """Return only the span's ids and the columns that the source reads."""
        ids = {key: span.columns[key] for key in ("span", "call", RESPONSE_ID) if key in span.columns}
        return declared_values(self.row(span), self._source) | ids


def _is_answered_call(record: Record) -> bool:
    """Whether the record is the span of a successful inference call.

    Failed calls are excluded: they have no tokens or response, so they may rightly lack every declared field.
    """
    columns = record.columns
    return (
        record.kind == "span"
        and names_a_model(columns)
        and columns.get(SPAN_KIND, "LLM") == "LLM"
        and columns.get("gen_ai.operation.name") in _INFERENCE
        and not (columns["failed"] or "error.type" in columns)
    )


def _is_genai(columns: dict[str, Any]) -> bool:
    return any(key.startswith(_GENAI) for key in columns)


def _scores(columns: dict[str, Any]) -> dict[str, Any]:
    name = columns.get("gen_ai.evaluation.name")
    return {f"{EVALUATION}{name}.{part}": columns.get(key) for part, key in _SCORES.items()}


def _passes_only_and_skip(record: Record, source: Otlp) -> bool:
    def has(key: str, values: tuple[str, ...]) -> bool | None:
        value = record.columns.get(key, record.resource.get(key))
        return None if value is None else spell(as_text(value), "text") in values

    # An evaluation carries few of its call's attributes, so an `only` filter on an attribute that it lacks
    # does not exclude it.
    passes_if_absent = record.kind == "evaluation"
    return not any(has(*rule) for rule in source.skip.items()) and all(
        passes_if_absent if (found := has(*rule)) is None else found for rule in source.only.items()
    )
