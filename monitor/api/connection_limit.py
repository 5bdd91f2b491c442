"""Limits the connections and headers that uvicorn holds before any token is checked.

uvicorn's own settings cannot do this, so its HTTP protocol is subclassed:

- `limit_concurrency` answers 503 to every request once the limit is reached, including `allow`. Idle clients
  could then cut gateways off from the kill switches. It also applies only once a request's headers are
  complete, so it closes no silent connection and bounds no memory.
- `h11_max_incomplete_event_size` limits the headers of one connection, not their sum, and applies only to the
  slower h11 parser. With httptools, headers have no limit.
"""

import asyncio
import logging
import math
import resource
import time
from collections import OrderedDict, deque
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rules.core.quantities import MINUTE

log = logging.getLogger(__name__)

MAX_HEAD = 256 * 2**10
MAX_HEADS = 32 * 2**20
"""The most bytes of URLs and headers that all connections waiting for their client may hold together."""
MAX_CONNECTIONS = 10_000
HEADER_COST = 128  # bytes of overhead for each header

_REQUEST_COST = 2048
_OWN_FILES = 256  # reserved for the store, sources and receivers


def head_size(target: bytes, headers: list[tuple[bytes, bytes]]) -> int:
    """An estimate of the memory that a request's URL and headers take."""
    return len(target) + sum([len(name) + len(value) + HEADER_COST for name, value in headers])


def raise_open_file_limit() -> int:
    """Raise the limit on open files, often 1,024, and return how many connections it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OWN_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(files - _OWN_FILES, files // 2)


class ConnectionLimit:
    """The connections that wait for their client, ordered by how long they have been silent.

    Past a limit, the longest silent are closed. Refusing new ones would let idle clients shut out `allow`.
    """

    def __init__(self, max_connections: int) -> None:
        self._max_connections, self._total_bytes, self._warned_at = max_connections, 0, -math.inf
        self._sizes: OrderedDict[LimitedProtocol, int] = OrderedDict()

    def remove(self, connection: "LimitedProtocol") -> None:
        self._total_bytes -= self._sizes.pop(connection, 0)

    def add(self, connection: "LimitedProtocol", size: int) -> None:
        self._sizes[connection] = size
        self._total_bytes += size
        while self._sizes and (
            self._total_bytes > MAX_HEADS or len(connection.connections) > self._max_connections
        ):
            self.remove(oldest := next(iter(self._sizes)))
            oldest.connections.discard(oldest)
            oldest.transport.abort()
            if time.monotonic() - self._warned_at > MINUTE:
                self._warned_at = time.monotonic()
                log.warning(
                    "closing the longest silent connections, to make room",
                    extra={"most": self._max_connections},
                )


class LimitedProtocol(HttpToolsProtocol):
    """Tracks the memory that one connection's headers take, and reports it to the `ConnectionLimit`."""

    def __init__(self, limit: ConnectionLimit, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limit = limit
        self._unparsed = 0  # bytes received since the parser's last complete head or piece of body
        self._head_sizes: deque[int] = deque()  # of the current request, and those pipelined behind it
        self._total_bytes = 0  # their sum

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_limit()

    def connection_lost(self, exc: Exception | None) -> None:
        self._limit.remove(self)
        super().connection_lost(exc)
        # uvicorn's objects refer to each other, so their memory would wait for the garbage collector.
        self.headers, self.url = [], b""
        self.scope = self.cycle = None  # type: ignore[assignment]
        self.pipeline.clear()

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"a request's URL and headers may hold {MAX_HEAD >> 10} KiB")
        self._update_limit()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_sizes.append(_REQUEST_COST + head_size(self.url, self.headers))
        self._unparsed, self._total_bytes = 0, self._total_bytes + self._head_sizes[-1]
        while len(self._head_sizes) > len(self.pipeline) + 1:
            self._total_bytes -= self._head_sizes.popleft()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle and self.cycle.response_complete:
            self.cycle.body = bytearray()  # Free what a refused request left unread.
        self._update_limit()

    def _update_limit(self) -> None:
        """Report this connection's header size to the limit, and mark it as the most recently active.

        A connection that is only waiting for our reply is left out, so that the limit cannot close it.
        """
        self._limit.remove(self)
        cycle = self.cycle
        answering = cycle and not (cycle.more_body or cycle.response_complete or self.pipeline)
        if not answering and not self.transport.is_closing():
            partial_head = self._unparsed and self._unparsed + HEADER_COST * len(self.headers or ())
            self._limit.add(self, self._total_bytes + partial_head)
