"""Routes that say, from memory, whether a slice may serve: for gateways, and as OpenFeature flags."""

from typing import Any

import orjson
from fastapi import APIRouter, HTTPException, Request, Response
from starlette.datastructures import QueryParams

from alerting.notice import digest
from monitor.api.dependencies import RETRY, DirectRoute, as_json, authorize, needs
from monitor.api.query_parameters import slice_in_query
from monitor.daemon.acting.switch_cache import SwitchCache
from monitor.model.errors import NotFound
from rules.core.errors import InputError

router = APIRouter(dependencies=[needs("read")], tags=["switches"])

_OTHER_METHODS = ["HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT"]
_UNREADABLE = {"errorCode": "PARSE_ERROR", "errorDetails": 'the body must be JSON, as in {"context": {...}}'}


async def allow(request: Request) -> Response:
    """200 while the slice in the query may serve, and 403 once it is killed, for any method.

    A `Guardband-Slice` header, such as `model=v2`, takes the place of the query.
    """
    authorize(request, "read")
    header = request.headers.get("guardband-slice")
    slice = slice_in_query(request.query_params if header is None else QueryParams(header))
    allowed = switch_cache_of(request).allows(request.path_params["name"], slice)
    return as_json({"allow": allowed}, 200 if allowed else 403, {"Cache-Control": "no-store"})


_ALLOW = "/v1/switches/{name}/allow"
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
router.add_api_route(_ALLOW, allow, openapi_extra={"parameters": [_NAME]}, route_class_override=DirectRoute)
# Envoy's authorisation check uses the method of the original request and appends its path, so `allow` accepts
# every method and any suffix.
for path, methods in ((_ALLOW, _OTHER_METHODS), (_ALLOW + "/{path:path}", ["GET", *_OTHER_METHODS])):
    router.add_api_route(
        path, allow, methods=methods, include_in_schema=False, route_class_override=DirectRoute
    )


async def kills(request: Request) -> Response:
    """What a client needs to answer `allow` itself. If `known` is still the `revision`, only that is sent."""
    authorize(request, "read")
    current = switch_cache_of(request).for_clients
    unchanged = request.query_params.get("known") == current["revision"]
    reply = {"revision": current["revision"]} if unchanged else current
    return as_json(reply, headers={"Cache-Control": "no-store"})


_KNOWN = {"name": "known", "in": "query", "schema": {"type": "string"}}
router.add_api_route(
    "/v1/kills", kills, openapi_extra={"parameters": [_KNOWN]}, route_class_override=DirectRoute
)


@router.get("/v1/switches")
async def switches(request: Request) -> Response:
    """Every switch, with its slices that are engaged or wait for approval, and how far each is enforced."""
    switch_cache_of(request)  # This refuses the request until the switches have been read.
    return as_json({"switches": request.app.state.daemon.acting.switches()})


@router.post("/ofrep/v1/evaluate/flags/{key}")
async def evaluate_flag(request: Request, key: str) -> Response:
    """A switch as a boolean flag: true while the slice in the context may serve."""
    if (slice := await _context(request)) is None:
        return as_json({"key": key} | _UNREADABLE, 400)
    flag = _flag(switch_cache_of(request), key, slice)
    return as_json(flag, {None: 200, "FLAG_NOT_FOUND": 404}.get(flag.get("errorCode"), 400))


@router.post("/ofrep/v1/evaluate/flags")
async def evaluate_flags(request: Request) -> Response:
    """Every switch as a flag. Honours `If-None-Match`."""
    if (slice := await _context(request)) is None:
        return as_json(_UNREADABLE, 400)
    switch_cache = switch_cache_of(request)
    flags = [_flag(switch_cache, key, slice) for key in switch_cache.names()]
    etag = {"ETag": f'"{digest(flags)}"'}
    if etag["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=etag)
    return as_json({"flags": flags}, headers=etag)


def switch_cache_of(request: Request) -> SwitchCache:
    switch_cache: SwitchCache | None = request.app.state.daemon.acting.switch_cache
    if switch_cache is None:
        raise HTTPException(503, "the switches have not been read from the store yet", RETRY)
    return switch_cache


async def _context(request: Request) -> dict[str, object] | None:
    """The scalar values in an OpenFeature request's `context`, or None if the body cannot be read."""
    try:
        context = orjson.loads(await request.body() or b"{}").get("context") or {}
        return {name: value for name, value in context.items() if not isinstance(value, dict | list | None)}
    except (ValueError, AttributeError):
        return None


def _flag(switch_cache: SwitchCache, key: str, slice: dict[str, object]) -> dict[str, Any]:
    try:
        allowed = switch_cache.allows(key, slice)
    except InputError as error:
        code = "FLAG_NOT_FOUND" if isinstance(error, NotFound) else "INVALID_CONTEXT"
        return {"key": key, "errorCode": code, "errorDetails": str(error)}
    reason = "TARGETING_MATCH" if switch_cache.fields[switch_cache.name(key)] else "STATIC"
    return {"key": key, "value": allowed, "variant": "allowed" if allowed else "killed", "reason": reason}
