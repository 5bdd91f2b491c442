"""What every request passes first: no web pages, and no more bytes than there is room for."""

import asyncio
import ipaddress
from collections import Counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from connectors.decode.http_body import MAX_BODY
from monitor.api.connection_limit import head_size
from monitor.api.dependencies import RETRY, asks_a_switch
from monitor.api.memory_budget import Claim, MemoryBudget
from monitor.api.refusals import refusal
from monitor.config import Config
from monitor.daemon.daemon import Daemon

BODY_TIMEOUT = 60.0
"""How long a sender may take over one body."""
MAX_COMMAND = 2**20
"""The largest body of a request that carries no events."""
MAX_COMMANDS = 16 * 2**20
"""Of all those that are larger than usual. The usual ones always get in: they work and ask the switches."""

_PROBES = ("/healthz", "/readyz")
_POSTS = ("/events", "/labels", "/audits/sheet", "/v1/logs", "/v1/traces")
_POST_COST = 16 * 2**10  # of a waiting post besides its head and body
_USUAL_COMMAND = 16 * 2**10


class Guard:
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
            reply = refusal(Request(scope), refused.status_code, refused.detail, refused.headers)
            return await reply(scope, receive, counted)
        is_post = path.startswith("/v1/") and path.endswith(_POSTS)
        claim = scope["state"]["claim"] = Claim(self._posts if is_post else self._commands)
        try:
            return await self._app(scope, _limited(receive, headers, claim, is_post), counted)
        finally:
            claim.release()

    def _refusal(self, path: str, headers: Headers) -> HTTPException | None:
        config, host = self._daemon.config, headers.get("host", "")
        if not config.tokens and not _ours(host, config):
            return HTTPException(
                421, "without `tokens`, the Host must be localhost, an address or `external_url`"
            )
        # A gateway passes on its caller's Origin. The page learns nothing, and a refusal would lift a kill.
        if (origin := headers.get("origin")) and not asks_a_switch(path) and not _same(origin, host, config):
            return HTTPException(403, "requests from other web pages are refused")
        if not self._daemon.ready:
            return HTTPException(503, "guardband is waiting for its store", RETRY)
        return None


def _limited(receive: Receive, headers: Headers, claim: Claim, is_post: bool) -> Receive:
    """Room is claimed only when a route reads the body, which a post's does after checking the token."""
    most, arrived, deadline = MAX_BODY if is_post else MAX_COMMAND, 0, 0.0
    declared = int(headers.get("content-length", 0))

    def admit(size: int) -> None:
        if size > most:
            raise HTTPException(413, f"a body may hold {most >> 20} MiB; send smaller batches")
        if is_post:
            claim.ask(size + _POST_COST + head_size(b"", headers.raw))
        elif size > _USUAL_COMMAND:
            claim.ask(size)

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


def _ours(host: str, config: Config) -> bool:
    """A page can point a name of its own at loopback, but it cannot be served from one of these."""
    name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
    if name in ("", "127.0.0.1", "localhost", urlsplit(config.external_url or "").hostname):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _same(origin: str, host: str, config: Config) -> bool:
    return origin.partition("://")[2].lower() in {
        host.lower(),
        urlsplit(config.external_url or "").netloc,
    } - {""}
