"""A stand-in for `Client` in users' tests. It needs no daemon, and starts no thread."""

import json
from typing import Any

from guardband.canonical_values import spell_slice
from guardband.client import FLUSH_TIMEOUT, Client
from guardband.json_lines import as_logged, encode
from guardband.kill_matching import Kills
from guardband.sender import Counts


class FakeClient(Client):
    """Records what is logged, and answers as a test tells it to. It takes and ignores `Client`'s arguments.

    >>> client = FakeClient()
    >>> client.engage("serving", model="v2")
    >>> client.allowed("serving", model="v1"), client.allowed("serving", model="v2")
    (True, False)
    >>> client.log(request_id="r1", model="v1")
    >>> client.events
    [{'request_id': 'r1', 'model': 'v1'}]
    """

    def __init__(self, *_: object, **__: object) -> None:
        self.events: list[dict[str, Any]] = []
        """The logged events, as the daemon would receive them. `log` raises if an event cannot be encoded."""
        self.labels: list[dict[str, Any]] = []
        self.labels_by_feed: dict[str, list[dict[str, Any]]] = {}
        self.drawn: list[dict[str, Any]] = []
        """The events that `audits` will lease."""
        self.verdict = "holds"
        """The gate's verdict on a slice that no switch has stopped."""
        self._engaged: dict[str, list[dict[str, str]]] = {}
        self._multipliers: list[dict[str, Any]] = []

    def engage(self, switch: str, /, **slice: object) -> None:
        """Stop this slice, or all traffic if no slice is given."""
        self._engaged.setdefault(switch, []).append(_spelt(slice))

    def release(self, switch: str, /, **slice: object) -> None:
        self._engaged[switch] = [one for one in self._engaged[switch] if one != _spelt(slice)]

    def set_multiplier(self, constraint: str, value: float, /, **slice: object) -> None:
        series = {"name": constraint, "slice": _spelt(slice)}
        others = [one for one in self._multipliers if not series.items() <= one.items()]
        self._multipliers = [*others, series | {"value": value, "drifting": False}]

    def log(self, /, **fields: object) -> None:
        self.events.append(json.loads(encode(fields)))

    def label(self, feed: str = "", /, **fields: object) -> None:
        self.labels.append(json.loads(encode(fields)))
        self.labels_by_feed.setdefault(feed, []).append(self.labels[-1])

    def allowed(self, switch: str, /, **slice: object) -> bool:
        engaged = self._engaged.get(switch, [])
        return Kills({field for one in engaged for field in one}, engaged).allow(slice)

    @property
    def counts(self) -> Counts:
        return Counts(accepted=len(self.events) + len(self.labels))

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        return True

    def close(self, timeout: float = FLUSH_TIMEOUT) -> None:
        pass

    def multipliers(self) -> list[dict[str, Any]]:
        return list(self._multipliers)

    def multiplier(self, constraint: str, /, **slice: object) -> float:
        wanted = _spelt(slice).items()
        own = (one for one in self._multipliers if one["name"] == constraint)
        return max((float(one["value"]) for one in own if wanted <= one["slice"].items()), default=0.0)

    def gate(self, /, **slice: object) -> dict[str, Any]:
        stopped = not all(self.allowed(switch, **slice) for switch in self._engaged)
        verdict = "violated" if stopped else self.verdict
        return {"verdict": verdict, "summary": f"The fake's verdict is {verdict}.", "constraints": []}

    def audits(self, count: int = 10, feed: str = "", **slice: object) -> list[dict[str, Any]]:
        wanted = _spelt(slice).items()
        inside = [one for one in self.drawn if wanted <= _spelt({k: one[k] for k in slice}).items()]
        leased = inside[:count]
        self.drawn = [one for one in self.drawn if not any(one is taken for taken in leased)]
        return leased

    def status(self) -> dict[str, Any]:
        return {"constraints": [], "incidents": [], "sources": {}, "switches": []}


def _spelt(slice: dict[str, object]) -> dict[str, str]:
    return spell_slice({field: as_logged(value) for field, value in slice.items()}, {})
