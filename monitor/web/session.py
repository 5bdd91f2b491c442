"""Signing in with a token, and forms that only our own pages can post.

A session is a cookie signed by the token. It holds no secret, works on every replica, ends with its token,
and opens only pages, never the API.
"""

import hmac
import time
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from monitor.api.dependencies import TheDaemon, accepted_tokens, authorize, demands_token, token_entry
from monitor.config.serving import Scope, Token
from monitor.daemon.daemon import Daemon
from monitor.web.live import PageRoute, go, page
from rules.core.quantities import HOUR

COOKIE = "guardband_session"
LIFETIME = int(12 * HOUR)

router = APIRouter(route_class=PageRoute, include_in_schema=False)


async def _fields(request: Request) -> dict[str, str]:
    """The guard has refused every Origin but ours, and a browser names one with each form."""
    if not request.headers.get("origin"):
        raise HTTPException(403, "a form must come from one of these pages; programs use the API under /v1")
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_fields)]


def signed_in(scope: Scope) -> Any:
    """Like `needs`, but a session will do."""

    async def check(request: Request, daemon: TheDaemon) -> None:
        cookie = request.cookies.get(COOKIE, "")
        until = cookie.partition(".")[0]
        current = until.isascii() and until.isdigit() and len(until) < 12 and int(until) > time.time()
        for entry in accepted_tokens(daemon) if current else ():
            if hmac.compare_digest(cookie.encode(), _session(entry, int(until)).encode()):
                request.state.signed_in = True
                if entry.allows(scope):
                    return
        authorize(request, scope)

    return Depends(check)


def _session(entry: Token, until: int) -> str:
    key = entry.token.get_secret_value().encode()
    return f"{until}.{hmac.digest(key, f'session until {until}'.encode(), 'sha256').hex()}"


def _scope_for(back: str) -> Scope:
    return "admin" if back.startswith("act/") else "read"


@router.get("/sign-in")
def ask(request: Request, daemon: TheDaemon, back: str = "", code: str = "") -> Response:
    """`code` comes from the link that the daemon shows on its terminal."""
    if code:
        entry, expected = daemon.owner_token.entry, daemon.owner_token.link_code
        if entry and expected and hmac.compare_digest(code.encode(), expected.encode()):
            return _start_session(request, entry, back)
        return _form(
            request, daemon, back, "This link is not valid. Each start of the daemon shows a new one."
        )
    if not demands_token(daemon, _scope_for(back)):
        return go(request, back)
    return _form(request, daemon, back, None)


@router.post("/sign-in")
def sign_in(request: Request, daemon: TheDaemon, form: Form, back: str = "") -> Response:
    entry, scope = token_entry(daemon, form.get("token", "").strip()), _scope_for(back)
    if not entry or not entry.allows(scope):
        error = f"This token lacks the scope {scope}." if entry else "This is none of this daemon's tokens."
        return _form(request, daemon, back, error)
    return _start_session(request, entry, back)


def _form(request: Request, daemon: Daemon, back: str, error: str | None) -> Response:
    context = {"scope": _scope_for(back), "error": error, "generated": daemon.owner_token.path}
    return page(request, "sign_in.html", 403 if error else 200, **context)


def _start_session(request: Request, entry: Token, back: str) -> Response:
    reply = go(request, back)
    _set_cookie(request, reply, _session(entry, int(time.time()) + LIFETIME), LIFETIME)
    return reply


@router.post("/sign-out", dependencies=[Depends(_fields)])
def sign_out(request: Request) -> Response:
    reply = go(request, "sign-in")
    _set_cookie(request, reply, "", 0)
    return reply


def _set_cookie(request: Request, reply: Response, value: str, seconds: int) -> None:
    """With no path it covers the prefix that the browser sees. `lax` lets a link from Slack work."""
    secure = request.headers.get("origin", str(request.url)).startswith("https:")
    reply.set_cookie(COOKIE, value, seconds, path=None, secure=secure, httponly=True, samesite="lax")
