"""What all routers share: access to the daemon, the check of a caller's token, and JSON replies."""

import base64
import hashlib
import hmac
from typing import Annotated, Any

import orjson
from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers

from connectors.source import Source
from monitor.config.server_settings import Scope, Token
from monitor.daemon.daemon import Daemon
from monitor.model.errors import NO_INCIDENT, NotFound
from monitor.model.feeds_and_deliveries import Feed
from rules.model.statuses_and_incidents import Incident
from rules.spec.settings_base import unknown

RETRY = {"Retry-After": "1"}


class DirectRoute(APIRoute):
    """A route that calls its function with the raw request, and runs no FastAPI dependencies.

    FastAPI's resolution of parameters takes longer than storing an event.
    """

    def get_route_handler(self) -> Any:
        return self.endpoint


async def the_daemon(request: Request) -> Daemon:
    daemon: Daemon = request.app.state.daemon
    return daemon


TheDaemon = Annotated[Daemon, Depends(the_daemon)]


def needs(scope: Scope, *others: Scope) -> Any:
    """A dependency that requires a token with any of these scopes, as in `dependencies=[needs("read")]`."""

    async def check(request: Request) -> None:
        authorize(request, scope, *others)

    return Depends(check)


def authorize(request: Request, scope: Scope, *others: Scope) -> None:
    """Raise a 401 for a missing or wrong token, and a 403 for one with neither the scope nor the `others`.

    On `allow`, a 403 means that the slice is killed, so a lack of scope is a 401 there too.
    """
    daemon: Daemon = request.app.state.daemon
    if not demands_token(daemon, scope):
        return
    entry = token_entry(daemon, _presented_token(request.headers))
    if entry and any(map(entry.allows, (scope, *others))):
        return
    detail = f"this needs a token with the scope `{scope}`"
    if not daemon.config.tokens:
        what, verb = ("acts need", "act") if scope == "admin" else ("reading events needs", "read them")
        detail = (
            f"{what} the token that the daemon keeps in a `.token` file beside its store or rules; "
            f"to {verb} as another user or on several replicas, add `tokens` to the file"
        )
    if entry and not is_allow_path(request.scope["path"]):
        raise HTTPException(403, detail)
    # A browser prompts for Basic, and takes the token as the password.
    scheme = "Basic" if "text/html" in request.headers.get("accept", "") else "Bearer"
    raise HTTPException(401, detail, {"WWW-Authenticate": f'{scheme} realm="guardband"'})


def has_scope(request: Request, scope: Scope) -> bool:
    """Whether the caller's token has this scope."""
    entry = token_entry(request.app.state.daemon, _presented_token(request.headers))
    return bool(entry and entry.allows(scope))


def demands_token(daemon: Daemon, scope: Scope) -> bool:
    """Whether a request for this scope needs a token. Without `tokens`, only `admin` and `events` do.

    Those two then need the daemon's generated token, and this raises a 403 if generating it failed.
    """
    if daemon.config.tokens:
        return True
    if scope not in ("admin", "events"):
        return False
    if error := daemon.owner_token.error:
        raise HTTPException(403, error)
    return True


def accepted_tokens(daemon: Daemon) -> tuple[Token, ...]:
    generated = daemon.owner_token.entry
    return daemon.config.tokens or ((generated,) if generated else ())


def token_entry(daemon: Daemon, token: str) -> Token | None:
    given = _digest(token)
    matches = [
        entry
        for entry in accepted_tokens(daemon)
        if hmac.compare_digest(given, _digest(entry.token.get_secret_value()))
    ]
    return matches[0] if matches else None


def is_allow_path(path: str) -> bool:
    return path.startswith("/v1/switches/") and path.split("/")[4:5] == ["allow"]


def feeds_named(daemon: Daemon, source: str) -> dict[Feed, Source]:
    if (feeds := daemon.feeds.get(source)) is None:
        raise HTTPException(404, unknown("source", source[:100], daemon.feeds))
    return feeds


def incident_with_key(daemon: Daemon, key: str) -> Incident:
    if incident := daemon.incident(key):
        return incident
    raise NotFound(NO_INCIDENT)


def as_json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """A reply in which NaN and infinity are null, and NumPy's numbers are numbers."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, "application/json")


def _presented_token(headers: Headers) -> str:
    if key := headers.get("x-api-key"):
        return key
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _digest(token: str) -> bytes:
    """Hash a token to a fixed length, so that the time a comparison takes does not reveal its length."""
    return hashlib.sha256(token.encode()).digest()
