"""A call counts once, however many spans describe it, and in whatever order they arrive."""

import itertools
import json
import random

import pytest

from connectors.otlp import span_deduplication
from connectors.otlp.event_selection import events
from connectors.otlp.export_requests import decode
from tests.support.sources import source
from tests.support.telemetry.otlp import AT, span, traces

FIELDS = {
    "tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"},
    "model": {"type": "text", "from": "gen_ai.request.model"},
}


class Receiver:
    """A source, and the marks that the store keeps between its requests."""

    def __init__(self, **keys):
        self.marks, self.settings = {}, source(type="otlp", fields=FIELDS, **keys)

    def revise(self, marks, merge):
        for mark, value in marks.items():
            if mark in self.marks or value:
                self.marks[mark] = merge(mark, self.marks[mark]) if mark in self.marks else value

    def tokens(self, spans):
        records = decode(json.dumps(traces(*spans)).encode(), "traces", True)
        return events(records, self.settings, AT + 10, self.revise).frame["tokens"].to_pylist()


def counted(*requests, **keys):
    return [len(tokens) for tokens in map(Receiver(**keys).tokens, requests)]


def arrivals(spans):
    """Every order of the spans, each in a request of its own, and every split into two requests."""
    yield from ([[one] for one in order] for order in itertools.permutations(spans))
    for first in itertools.product((True, False), repeat=len(spans)):
        yield [[one for one, early in zip(spans, first, strict=True) if early == turn] for turn in (1, 0)]


def used(tokens):
    return {"gen_ai.usage.output_tokens": tokens}


USED, FAILED = used(25), {"gen_ai.request.model": "v1", "error.type": "500"}
AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOP, MIDDLE, CALL, TWIN = span(1, USED), span(2, USED, 1), span(3, USED, 2), span(4, USED, 2)
HTTP = span(2, {}, 1)
COUSINS = [span(2, {}, 1), span(3, USED, 2), span(4, {}, 1), span(5, USED, 4)]


@pytest.mark.parametrize(
    ("spans", "total"),
    [
        ([TOP, MIDDLE, CALL], 25),
        ([TOP, MIDDLE, CALL, span(4, USED, 3)], 25),
        ([TOP, HTTP, CALL], 25),
        ([TOP, CALL], 25),
        ([TOP, MIDDLE, CALL, TWIN], 50),
        ([TOP, HTTP, CALL, TWIN], 50),
        ([span(1, used(32) | AGENT), span(2, USED, 1), span(3, used(7), 1)], 32),
        ([CALL, span(5, USED, 4, at=AT + 1)], 50),
        ([span(n, USED | {"gen_ai.response.id": f"r{n}"}, n + 10) for n in (1, 2)], 50),
    ],
    ids=[
        *("three nested", "four nested", "a span between", "a span between that is never sent"),
        *("siblings", "siblings below a span between", "an agent and its calls"),
        *("one after the other", "two response ids"),
    ],
)
def test_tokens_count_once_in_every_order_of_arrival(spans, total):
    for requests in arrivals(spans):
        assert sum(itertools.chain(*map(Receiver().tokens, requests))) == total, requests


@pytest.mark.slow
def test_a_random_tree_has_as_many_calls_as_leaves():
    rng = random.Random(0)
    for _ in range(150):
        parents = {n: rng.randrange(1, n) for n in range(2, rng.randrange(3, 10))} | {1: None}
        leaves = parents.keys() - parents.values()
        spans = [span(n, USED if n in leaves or rng.random() < 0.6 else {}, p) for n, p in parents.items()]
        rng.shuffle(spans)
        while not spans[0]["attributes"]:  # A trace is remembered from its first call on.
            rng.shuffle(spans)
        cuts = sorted(rng.sample(range(1, len(spans)), rng.randrange(len(spans))))
        requests = [spans[a:b] for a, b in itertools.pairwise([0, *cuts, len(spans)])]
        assert sum(counted(*requests)) == len(leaves), requests


def test_a_call_that_looks_like_another_counts_once_the_spans_between_show_that_it_is_not():
    left, first, right, second = COUSINS
    assert counted([first, left], [second], [right]) == [1, 0, 1]
    assert counted(COUSINS) == [2]


def test_a_request_that_is_sent_again_gives_the_same_events():
    left, first, right, second = COUSINS
    assert counted([MIDDLE], [CALL], [MIDDLE], [CALL]) == [1, 0, 1, 0]
    assert counted([first, left], [second], [right], [right], [span(1, {})]) == [1, 0, 1, 1, 0]


def test_a_span_that_is_held_leaves_only_its_declared_values_in_the_store():
    receiver = Receiver()
    receiver.tokens([TOP])
    assert not receiver.tokens([span(3, USED | {"prompt": "private", "gen_ai.request.model": "v1"}, 2)])
    (mark,) = receiver.marks.values()
    assert b"v1" in mark and b"private" not in mark


def test_a_parent_that_adds_up_its_calls_is_no_call():
    calls = [span(2, USED, 1), span(3, used(7), 1)]
    assert counted(calls, [span(1, used(32))]) == [2, 0]
    assert counted(calls, [span(1, used(9))]) == [2, 1]
    assert counted([span(1, used(32) | AGENT)]) == [1]


def test_a_call_that_failed_counts_once_and_so_does_each_failed_attempt():
    assert counted([span(3, FAILED, 2), HTTP], [span(1, FAILED)]) == [1, 0]
    assert counted([span(2, FAILED, 1), span(3, USED, 1), TOP]) == [2]
    assert counted([span(3, FAILED, 2)], [span(5, FAILED, 4)]) == [1, 1]


def test_a_parent_and_its_child_with_one_response_id_are_one_call_and_two_siblings_are_two():
    about, other = (used(n) | {"gen_ai.response.id": "r"} for n in (25, 7))
    parent, child, sibling = span(1, other), span(2, about, 1), span(3, about, 1)
    assert counted([parent], [child]) == counted([child], [parent]) == [1, 0]
    assert counted([child], [sibling]) == [1, 1]


def test_a_child_with_its_parents_id_is_left_for_the_join_to_merge():
    assert counted([MIDDLE], [CALL], id="trace_id") == [1, 1]


def test_spans_that_are_each_others_parents_do_no_harm():
    assert counted([CALL, span(2, {}, 5), span(5, {}, 2), span(6, used(7), 6)]) == [2]


@pytest.mark.parametrize("size", [1, 7, 30])
def test_a_held_span_counts_when_its_trace_has_too_many_calls_to_remember_it(size, monkeypatch):
    monkeypatch.setattr(span_deduplication, "MAX_CALLS", 10)
    calls = [span(n, USED, 100 + n) for n in range(1, 31)]
    parents = [span(100 + n, {}) for n in range(1, 31)]
    assert sum(counted(*(calls[at : at + size] for at in range(0, 30, size)), parents)) == 30


def test_the_marks_that_stores_hold_do_not_change():
    receiver = Receiver()
    receiver.tokens([span(2, USED | {"gen_ai.response.id": "r"}, 1, at=1_800_000)])
    assert {mark.hex(): json.loads(value) for mark, value in receiver.marks.items()} == {
        "d99e1d682fa69d09": [
            {"0000000000000002": "0000000000000001"},
            [["0000000000000002", 1_800_000, 250, None, 25, False, 13653569331843238709, None, False]],
        ]
    }
