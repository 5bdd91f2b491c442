"""Middleware that refuses requests from other web pages, and limits the size and memory of bodies."""

import asyncio
import ipaddress
import re
from collections import Counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from connectors.decode.http_body import MAX_BODY
from monitor.api.connection_limit import head_size
from monitor.api.dependencies import RETRY, is_allow_path
from monitor.api.error_replies import refusal
from monitor.api.memory_budget import MemoryBudget, Reservation
from monitor.config import Config
from monitor.daemon.daemon import Daemon

BODY_TIMEOUT = 60.0
"""How many seconds a sender may take to send one body."""
MAX_COMMAND = 2**20
"""The largest body of a request that carries no events."""
MAX_COMMANDS = 16 * 2**20
"""The total bytes that such bodies may hold at once.

Small bodies are not counted, so that switches can always be read and operated.
"""

_PROBES = ("/healthz", "/readyz")
_FOR_PROGRAMS = ("/v1", "/ofrep", "/metrics", "/openapi.json")
_POSTS = re.compile(r"/v1/(logs|traces|sources/[^/]+/(events|labels|labels/[^/]+|audits/sheet))")
"""The paths that take events or labels."""
_POST_COST = 16 * 2**10  # bytes of overhead for each waiting post
_SMALL_COMMAND = 16 * 2**10


class RequestChecks:
    def __init__(self, app: ASGIApp, daemon: Daemon, replies: Counter[int]) -> None:
        self._app, self._daemon, self._replies = app, daemon, replies
        self._posts = MemoryBudget(
            lambda: daemon.config.limits.in_flight_mib * 2**20,
            "too much waits to be stored (`limits.in_flight_mib`)",
        )
        self._commands = MemoryBudget(lambda: MAX_COMMANDS, "too many large requests are under way")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (path := scope["path"]) in _PROBES:
            return await self._app(scope, receive, send)

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._replies[message["status"]] += 1
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        headers = Headers(scope=scope)
        if refused := self._refusal(path, headers):
            reply = await refusal(Request(scope), refused)
            return await reply(scope, receive, counted)
        is_post = bool(_POSTS.fullmatch(path))
        reservation = scope["state"]["reservation"] = Reservation(self._posts if is_post else self._commands)
        try:
            return await self._app(scope, _limited(receive, headers, reservation, is_post), counted)
        finally:
            reservation.release()

    def _refusal(self, path: str, headers: Headers) -> HTTPException | None:
        config, host = self._daemon.config, headers.get("host", "")
        if not config.tokens and not _is_own_host(host, config):
            return HTTPException(
                421, "without `tokens`, the Host must be localhost, an address or `external_url`"
            )
        # `allow` is exempt, since a gateway forwards its caller's Origin. The page learns nothing from the
        # reply, and a gateway that fails open would take a refusal as permission to serve.
        if (
            (origin := headers.get("origin"))
            and not is_allow_path(path)
            and not _is_same_origin(origin, host, config)
        ):
            return HTTPException(403, "requests from other web pages are refused")
        if not self._daemon.ready and path.startswith(_FOR_PROGRAMS):  # Pages render their own 503.
            return HTTPException(503, "guardband is waiting for its store", RETRY)
        return None


def _limited(receive: Receive, headers: Headers, reservation: Reservation, is_post: bool) -> Receive:
    """Wrap `receive` with the limits on a body's size and time.

    Memory is reserved only when a route reads the body, which for a post is after its token is checked.
    """
    most, arrived, deadline = MAX_BODY if is_post else MAX_COMMAND, 0, 0.0
    declared = int(headers.get("content-length", 0))

    def admit(size: int) -> None:
        if size > most:
            raise HTTPException(413, f"a body may hold {most >> 20} MiB; send smaller batches")
        if is_post:
            reservation.reserve(size + _POST_COST + head_size(b"", headers.raw))
        elif size > _SMALL_COMMAND:
            reservation.reserve(size)

    async def limited() -> Message:
        nonlocal arrived, deadline
        if not deadline:
            deadline = asyncio.get_running_loop().time() + BODY_TIMEOUT
            admit(declared)
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            late = f"the body took more than {BODY_TIMEOUT:.0f} s to arrive"
            raise HTTPException(408, late, {"Connection": "close"}) from None
        if not declared:
            admit(arrived := arrived + len(message.get("body", b"")))
        return message

    return limited


def _is_own_host(host: str, config: Config) -> bool:
    """Whether the Host header is empty, localhost, an IP address or the host of `external_url`.

    This guards against DNS rebinding, in which a hostile page points its own domain name at loopback.
    """
    name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
    if name in ("", "127.0.0.1", "localhost", urlsplit(config.external_url or "").hostname):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_same_origin(origin: str, host: str, config: Config) -> bool:
    own_hosts = {host.lower(), urlsplit(config.external_url or "").netloc} - {""}
    return origin.partition("://")[2].lower() in own_hosts
