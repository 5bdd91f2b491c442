"""Bounds what uvicorn holds before any token is checked: it takes any number of connections and headers."""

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
"""Of all the connections that wait for their client."""
MAX_CONNECTIONS = 10_000
HEADER_COST = 128  # of keeping a header, besides its text

_REQUEST_COST = 2048
_OWN_FILES = 256  # for the store, sources and receivers


def head_size(target: bytes, headers: list[tuple[bytes, bytes]]) -> int:
    return len(target) + sum([len(name) + len(value) + HEADER_COST for name, value in headers])


def allow_files() -> int:
    """Raise the limit on open files, often 1,024, and say how many connections it leaves room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OWN_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(files - _OWN_FILES, files // 2)


class ConnectionLimit:
    """The connections that wait for their client, the longest silent first.

    Past a limit the first are closed. Refusing new ones would let idle clients shut out `allow`.
    """

    def __init__(self, most: int) -> None:
        self._most, self._held, self._warned = most, 0, -math.inf
        self._sizes: OrderedDict[Protocol, int] = OrderedDict()

    def leave(self, connection: "Protocol") -> None:
        self._held -= self._sizes.pop(connection, 0)

    def enter(self, connection: "Protocol", size: int) -> None:
        self._sizes[connection] = size
        self._held += size
        while self._sizes and (self._held > MAX_HEADS or len(connection.connections) > self._most):
            self.leave(oldest := next(iter(self._sizes)))
            oldest.connections.discard(oldest)
            oldest.transport.abort()
            if time.monotonic() - self._warned > MINUTE:
                self._warned = time.monotonic()
                log.warning(
                    "closing the longest silent connections, to make room", extra={"most": self._most}
                )


class Protocol(HttpToolsProtocol):
    def __init__(self, lobby: ConnectionLimit, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._lobby = lobby
        self._unparsed = 0  # bytes since the parser last handed anything on
        self._heads: deque[int] = deque()  # of the request in hand, and of those that were sent behind it
        self._held = 0  # their sum

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._queue()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lobby.leave(self)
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
        self._queue()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._heads.append(_REQUEST_COST + head_size(self.url, self.headers))
        self._unparsed, self._held = 0, self._held + self._heads[-1]
        while len(self._heads) > len(self.pipeline) + 1:
            self._held -= self._heads.popleft()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle and self.cycle.response_complete:
            self.cycle.body = bytearray()  # what a refused request left unread
        self._queue()

    def _queue(self) -> None:
        """Go to the back of the lobby, unless it is our turn to answer."""
        self._lobby.leave(self)
        cycle = self.cycle
        answering = cycle and not (cycle.more_body or cycle.response_complete or self.pipeline)
        if not answering and not self.transport.is_closing():
            begun = self._unparsed and self._unparsed + HEADER_COST * len(self.headers or ())
            self._lobby.enter(self, self._held + begun)
