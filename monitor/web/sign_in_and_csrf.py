"""Signing in with a token, and forms that only our own pages can post.

A session is a cookie signed by the token. It holds no secret, works on every replica, ends with its token,
and opens only pages, never the API.
"""

import hmac
import re
import time
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from monitor.api.dependencies import TheDaemon, accepted_tokens, authorize, demands_token, token_entry
from monitor.config.server_settings import Scope, Token
from monitor.daemon.daemon import Daemon
from monitor.web.replies import PageRoute, page, redirect
from rules.core.quantities import HOUR

COOKIE = "guardband_session"
LIFETIME = int(12 * HOUR)
UNSENT = "unsent"
"""The name of a hidden field that marks a form which is posted again after a sign-in.

Such a form is shown again for confirmation, and its action is not carried out.
"""

router = APIRouter(route_class=PageRoute, include_in_schema=False)


async def _fields(request: Request) -> dict[str, str]:
    """Parse a posted form. As a defence against CSRF, refuse it if it has no Origin header.

    Browsers send Origin with every form, and the middleware has already refused any origin but our own.
    """
    if not request.headers.get("origin"):
        raise HTTPException(403, "a form must come from one of these pages; programs use the API under /v1")
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_fields)]


def signed_in(scope: Scope) -> Any:
    """Like `needs`, but also accepts a session cookie."""

    async def check(request: Request, daemon: TheDaemon) -> None:
        _demand(request, daemon, scope)
        # Without `tokens`, show the controls to every reader. One who tries to act is then asked for the
        # generated token.
        request.state.may_act = not daemon.config.tokens or may(request, daemon, "admin")
        request.state.may_review = not daemon.config.tokens or may(request, daemon, "review")

    return Depends(check)


def may(request: Request, daemon: Daemon, scope: Scope) -> bool:
    """Whether the visitor has this scope, by session cookie or token, or needs no token for it."""
    try:
        _demand(request, daemon, scope)
    except HTTPException:
        return False
    return True


def _demand(request: Request, daemon: Daemon, scope: Scope) -> None:
    """Like `authorize`, but a session with this scope is enough."""
    cookie = request.cookies.get(COOKIE, "")
    until = cookie.partition(".")[0]
    is_number = until.isascii() and until.isdigit() and len(until) < 12
    unexpired = is_number and int(until) > time.time()
    for entry in accepted_tokens(daemon) if unexpired else ():
        if hmac.compare_digest(cookie.encode(), _session(entry, int(until)).encode()):
            request.state.signed_in = True
            if entry.allows(scope):
                return
    authorize(request, scope)


def _session(entry: Token, until: int) -> str:
    key = entry.token.get_secret_value().encode()
    return f"{until}.{hmac.digest(key, f'session until {until}'.encode(), 'sha256').hex()}"


def _scope_for(back: str) -> Scope:
    """The scope that is needed by `back`, the page to which signing in returns."""
    if re.match(r"incidents/\w+/events", back):
        return "events"
    if re.match(r"review\b", back):
        return "review"
    return "admin" if back.startswith("act/") else "read"


@router.get("/sign-in")
def ask(request: Request, daemon: TheDaemon, back: str = "", code: str = "") -> Response:
    """Show the sign-in form, or sign in with the `code` from the link that the daemon prints at its start."""
    if code:
        entry, expected = daemon.owner_token.entry, daemon.owner_token.link_code
        if entry and expected and hmac.compare_digest(code.encode(), expected.encode()):
            return _start_session(request, entry, back)
        error = "This link is not valid. Each start of the daemon shows a new one."
        return _form(request, daemon, back, error)
    if not demands_token(daemon, _scope_for(back)):
        return redirect(request, back)
    return _form(request, daemon, back, None)


@router.post("/sign-in")
def sign_in(request: Request, daemon: TheDaemon, form: Form, back: str = "") -> Response:
    """Check the submitted token, start a session, and redirect to `back`.

    A form that was posted without a valid session is redirected here too. Its fields are kept in the sign-in
    form, and are posted to `back` again after the sign-in.
    """
    unsent = {name: value for name, value in form.items() if name != "token"}
    if unsent and "token" not in form:
        return _form(request, daemon, back, None, unsent)
    entry = token_entry(daemon, form.get("token", "").strip())
    if entry and not back and entry.allows("review") and not entry.allows("read"):
        back = "review"
    scope = _scope_for(back)
    if not entry or not entry.allows(scope):
        error = (
            f"This token lacks the scope {scope}." if entry else "This token is not valid for this daemon."
        )
        return _form(request, daemon, back, error, unsent)
    return _start_session(request, entry, back, with_form=UNSENT in unsent)


def _form(
    request: Request, daemon: Daemon, back: str, error: str | None, unsent: dict[str, str] | None = None
) -> Response:
    context = {"scope": _scope_for(back), "error": error, "generated": daemon.owner_token.path}
    hidden = unsent | {UNSENT: "1"} if unsent else {}
    return page(request, "sign_in.html", 403 if error else 200, unsent=hidden, **context)


def _start_session(request: Request, entry: Token, back: str, with_form: bool = False) -> Response:
    reply = redirect(request, back, with_form)
    _set_cookie(request, reply, _session(entry, int(time.time()) + LIFETIME), LIFETIME)
    return reply


@router.post("/sign-out", dependencies=[Depends(_fields)])
def sign_out(request: Request) -> Response:
    reply = redirect(request, "sign-in")
    _set_cookie(request, reply, "", 0)
    return reply


def _set_cookie(request: Request, reply: Response, value: str, seconds: int) -> None:
    """Set the session cookie.

    It has no path, so that the browser scopes it to the prefix under which a proxy serves the pages. With
    SameSite=Lax, the browser also sends it when a person follows a link from another site, such as Slack.
    """
    secure = request.headers.get("origin", str(request.url)).startswith("https:")
    reply.set_cookie(COOKIE, value, seconds, path=None, secure=secure, httponly=True, samesite="lax")
